//! A small image with a middle pixel, in the guest's memory: a cut-out or a kernel.

use tallyho_sdk::compute::{Buffer, Element};

use super::Point;

#[derive(Clone, Debug)]
pub struct Patch {
    /// The rows and the columns on either side of the middle.
    pub reach: (usize, usize),
    /// Row by row.
    pub values: Vec<f64>,
}

impl Patch {
    /// A square around a pixel, with NaN for what is outside the image.
    pub fn cut<T: Element>(image: &Buffer<T>, place: (usize, usize), reach: usize) -> Self {
        Self { reach: (reach, reach), values: image.read_around(place, (reach, reach)) }
    }

    /// The product of a line along y and one along x.
    pub fn outer(along_y: &[f64], along_x: &[f64]) -> Self {
        let values = along_y.iter().flat_map(|y| along_x.iter().map(move |x| y * x)).collect();
        Self { reach: (along_y.len() / 2, along_x.len() / 2), values }
    }

    /// Σ weight·patch, of patches with this reach.
    pub fn blend<'a>(reach: (usize, usize), terms: impl IntoIterator<Item = (f64, &'a Self)>) -> Self {
        let length = (2 * reach.0 + 1) * (2 * reach.1 + 1);
        let terms = terms.into_iter().map(|(weight, patch)| (weight, &patch.values));
        Self { reach, values: super::basis::blend(length, terms) }
    }

    /// Rows and columns.
    pub fn shape(&self) -> [usize; 2] {
        [2 * self.reach.0 + 1, 2 * self.reach.1 + 1]
    }

    pub fn rows(&self) -> impl Iterator<Item = &[f64]> {
        self.values.chunks(self.shape()[1])
    }

    /// The value this many rows and columns from the middle. NaN outside.
    pub fn at(&self, down: isize, right: isize) -> f64 {
        let [rows, columns] = self.shape();
        match (self.reach.0.checked_add_signed(down), self.reach.1.checked_add_signed(right)) {
            (Some(row), Some(column)) if row < rows && column < columns => {
                self.values[row * columns + column]
            }
            _ => f64::NAN,
        }
    }

    /// Each value, with its place from the middle.
    pub fn pixels(&self) -> impl Iterator<Item = (Point, f64)> {
        let middle = Point::of_pixel(self.reach);
        self.rows().enumerate().flat_map(move |(row, values)| {
            values
                .iter()
                .enumerate()
                .map(move |(column, &value)| (Point::of_pixel((row, column)) - middle, value))
        })
    }

    /// The values of the outermost rows and columns.
    pub fn rim(&self) -> impl Iterator<Item = f64> {
        let [rows, columns] = self.shape();
        let sides = self.rows().flat_map(move |row| [row[0], row[columns - 1]]);
        self.values[..columns].iter().chain(&self.values[(rows - 1) * columns..]).copied().chain(sides)
    }

    pub fn sum(&self) -> f64 {
        self.values.iter().sum()
    }

    pub fn dot(&self, other: &Self) -> f64 {
        self.values.iter().zip(&other.values).map(|(a, b)| a * b).sum()
    }

    pub fn map(mut self, function: impl Fn(f64) -> f64) -> Self {
        for value in &mut self.values {
            *value = function(*value);
        }
        self
    }

    /// Convolved with `line` along both axes, and as much larger as that makes it.
    pub fn blurred(&self, line: &[f64]) -> Self {
        self.convolved_and_turned(line).convolved_and_turned(line)
    }

    fn convolved_and_turned(&self, line: &[f64]) -> Self {
        let [rows, columns] = self.shape();
        let mut values = vec![0.0; rows * (columns + line.len() - 1)];
        for (y, row) in self.rows().enumerate() {
            for (x, value) in row.iter().enumerate() {
                for (at, tap) in line.iter().enumerate() {
                    values[(x + at) * rows + y] += value * tap;
                }
            }
        }
        Self { reach: (self.reach.1 + line.len() / 2, self.reach.0), values }
    }

    /// The mean of each 3×3 box, so the patch loses its rim.
    pub fn box_mean(&self) -> Self {
        let sums: Vec<f64> =
            self.rows().flat_map(|row| row.windows(3).map(|run| run[0] + run[1] + run[2])).collect();
        let width = self.shape()[1] - 2;
        let mean = |at: usize| (sums[at] + sums[at + width] + sums[at + 2 * width]) / 9.0;
        Self {
            reach: (self.reach.0 - 1, self.reach.1 - 1),
            values: (0..sums.len() - 2 * width).map(mean).collect(),
        }
    }

    /// The sum of each row, and of each column.
    pub fn margins(&self) -> [Vec<f64>; 2] {
        let column = |x: usize| self.rows().map(|row| row[x]).sum();
        [self.rows().map(|row| row.iter().sum()).collect(), (0..self.shape()[1]).map(column).collect()]
    }
}
