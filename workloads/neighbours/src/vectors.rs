//! A file of vectors, and pieces of it in buffers.

use std::ops::Range;

use tallyho_sdk::{
    Error, File, Result,
    arrays::{Array, Element},
    compute::Buffer,
};

/// The values in one piece of the reference: 256 MiB.
const PIECE: usize = 1 << 26;
/// With longer vectors, float32 would estimate too poorly to be of use.
const MOST_WIDTH: usize = 1 << 16;
/// Between vectors with this squared length, a squared distance still fits a float32.
const MOST_NORM: f64 = 1e37;

pub struct Vectors {
    file: File,
    array: Array,
    pub count: usize,
    pub width: usize,
}

/// Consecutive vectors of a file.
pub struct Piece {
    /// The row of the first.
    pub first: usize,
    pub values: Buffer<f32>,
    /// The squared length of each.
    pub norms: Vec<f64>,
}

impl Vectors {
    /// It reads only the header.
    pub fn open(file: &File) -> Result<Self> {
        let array = file.array()?;
        match *array.shape() {
            _ if array.element() == Element::Text => {
                Err(Error::bad_input(format!("{file} holds text, not numbers")))
            }
            [count, width @ 1..=MOST_WIDTH] => Ok(Self { file: file.clone(), array, count, width }),
            ref shape => Err(Error::bad_input(format!(
                "{file} has the shape {shape:?}, and must have a row of 1 to {MOST_WIDTH} numbers for each vector"
            ))),
        }
    }

    pub fn require_width(&self, reference: usize) -> Result<()> {
        let Self { file, width, .. } = self;
        if *width != reference {
            return Err(Error::bad_input(format!(
                "{file} has vectors of {width} numbers, and the reference of {reference}"
            )));
        }
        Ok(())
    }

    pub fn read(&self, rows: Range<usize>) -> Result<Vec<f32>> {
        self.array.read_rows(rows)
    }

    pub fn load_all(&self) -> Result<Vec<Piece>> {
        ranges(self.count, PIECE / self.width).map(|rows| self.load(rows)).collect()
    }

    pub fn load(&self, rows: Range<usize>) -> Result<Piece> {
        let values = self.array.load_rows(rows.clone())?;
        let (origin, mut norms) = (vec![0.0; self.width], Vec::with_capacity(rows.len()));
        for some in ranges(rows.len(), 64) {
            norms.extend(values.read_rows(some).chunks(self.width).map(|vector| distance(vector, &origin)));
        }
        if let Some(at) = norms.iter().position(|norm| !(0.0..=MOST_NORM).contains(norm)) {
            let (file, row) = (&self.file, rows.start + at);
            return Err(Error::bad_input(format!(
                "{file}: row {row} has a number that is NaN, infinite or too large to square"
            )));
        }
        Ok(Piece { first: rows.start, values, norms })
    }
}

impl Piece {
    pub fn count(&self) -> usize {
        self.values.shape().0
    }

    pub fn width(&self) -> usize {
        self.values.shape().1
    }
}

/// `0..count`, in ranges of at most `most`.
pub fn ranges(count: usize, most: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(most).map(move |start| start..count.min(start + most))
}

/// The squared Euclidean distance. It has several sums, so that the compiler can use Wasm's vectors.
pub fn distance(a: &[f32], b: &[f32]) -> f64 {
    let square = |(&a, &b): (&f32, &f32)| (f64::from(a) - f64::from(b)).powi(2);
    let ((a, rest_of_a), (b, rest_of_b)) = (a.as_chunks::<8>(), b.as_chunks::<8>());
    let mut sums = [0.0; 8];
    for (a, b) in a.iter().zip(b) {
        for (sum, pair) in sums.iter_mut().zip(a.iter().zip(b)) {
            *sum += square(pair);
        }
    }
    sums.into_iter().chain(rest_of_a.iter().zip(rest_of_b).map(square)).sum()
}

/// A sum over vectors of this `width` in float32 is off by less than this share of the size of its terms.
pub fn rounding(width: usize) -> f64 {
    (width + 8) as f64 * f64::from(f32::EPSILON)
}
