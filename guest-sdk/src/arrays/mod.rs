//! FITS, NPY and NPZ files, which the host reads and writes.
//!
//! [`File::image`], [`File::array`] and [`File::part`] find an [`Array`]. Ask the host for its
//! [`Array::statistics`] where those will do: they cost the guest no memory, however large the array.
//!
//! ```
//! use tallyho_sdk::{File, Result};
//!
//! fn blank_fraction(file: &File) -> Result<f64> {
//!     let image = file.image(None)?;
//!     Ok(image.statistics()?.nan as f64 / image.count() as f64)
//! }
//! ```

mod element;
mod header;
mod write;

use std::ops::Range;

pub use element::Element;
pub use header::Header;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub use write::{NewArray, write, write_png};

use crate::{
    Error, File, Result,
    bindings::tallyho::{checks::arrays as host, workload::array_io},
    compute::{self, Buffer},
    f16,
};

/// Picks an HDU of a FITS file or a member of an NPZ file. As a field of an item, it is a number or a name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Selector {
    /// From 0, which is a FITS file's primary HDU.
    Index(u32),
    /// In any case. `SCI,2` is the second part named `SCI`.
    Name(String),
}

impl From<u32> for Selector {
    fn from(index: u32) -> Self {
        Self::Index(index)
    }
}

impl From<&str> for Selector {
    fn from(name: &str) -> Self {
        Self::Name(name.to_owned())
    }
}

fn which(selector: Option<&Selector>) -> host::Selector {
    match selector {
        None => host::Selector::First,
        Some(Selector::Index(index)) => host::Selector::Index(*index),
        Some(Selector::Name(name)) => host::Selector::Name(name.clone()),
    }
}

/// An HDU, an NPZ member, or an NPY file's one array.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Part {
    /// `EXTNAME`, or the member's name. It may be empty.
    pub name: String,
    /// `None` for a table, a header without data and the like.
    pub array: Option<Array>,
}

/// Files are recognised by their content. Every error is a bad input, and names the file and the cause.
impl File {
    /// The file's first array, of any shape.
    pub fn array(&self) -> Result<Array> {
        Array::new(host::open(&self.hosted()?, &which(None)))
    }

    /// The array with this number or name, of any shape.
    pub fn part(&self, selector: impl Into<Selector>) -> Result<Array> {
        Array::new(host::open(&self.hosted()?, &which(Some(&selector.into()))))
    }

    /// The chosen 2-D array of numbers, or else the first. Surplus axes of length 1 are dropped.
    pub fn image(&self, selector: Option<&Selector>) -> Result<Array> {
        Array::new(host::open_image(&self.hosted()?, &which(selector)))
    }

    /// All of the file's parts, in order. It is an error if one is damaged.
    pub fn parts(&self) -> Result<Vec<Part>> {
        let part = |host::Part { name, array }| {
            Ok(Part { name, array: array.map(|raw| Array::new(Ok(raw))).transpose()? })
        };
        host::parts(&self.hosted()?).map_err(Error::bad_input)?.into_iter().map(part).collect()
    }
}

/// A rectangle of an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    /// Its first row, from 0.
    pub row: usize,
    /// Its first column, from 0.
    pub column: usize,
    /// Its height.
    pub rows: usize,
    /// Its width.
    pub columns: usize,
}

impl From<Window> for array_io::Window {
    fn from(Window { row, column, rows, columns }: Window) -> Self {
        Self { row: row as u64, column: column as u64, rows: rows as u64, columns: columns as u64 }
    }
}

/// Of an array's values. All but the counts are over the finite ones, and NaN when there are none.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Statistics {
    /// How many values are finite.
    pub finite: u64,
    /// How many are NaN or blank.
    pub nan: u64,
    /// How many are infinite.
    pub infinite: u64,
    /// The least.
    pub min: f64,
    /// The greatest.
    pub max: f64,
    /// The mean.
    pub mean: f64,
    /// The standard deviation, divided by the count and not by one less.
    pub std: f64,
}

/// An array in a file. Nothing is read until it is asked for, and then always in row-major order.
#[derive(Clone, Debug)]
pub struct Array {
    raw: host::Array,
    shape: Vec<usize>,
}

impl Array {
    fn new(opened: Result<host::Array, String>) -> Result<Self> {
        let raw = opened.map_err(Error::bad_input)?;
        let shape = raw.shape.iter().map(|&length| usize::try_from(length)).collect::<Result<_, _>>();
        let shape =
            shape.map_err(|_| Error::bad_input(format!("an array of {:?} is too large", raw.shape)))?;
        Ok(Self { raw, shape })
    }

    /// Slowest axis first, as NumPy has it: rows and then columns for an image.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// Which of its file's [`parts`](File::parts) it is, from 0.
    pub fn part(&self) -> u32 {
        self.raw.part
    }

    /// The number of its values.
    pub fn count(&self) -> u64 {
        self.raw.shape.iter().product()
    }

    /// How its values are stored.
    pub fn element(&self) -> Element {
        Element::from_raw(self.raw.element)
    }

    /// Its FITS cards and those that it inherits from the primary HDU, but for those that describe how the data
    /// is stored. NumPy's formats have none.
    pub fn header(&self) -> Result<Header> {
        host::header(&self.raw).map(Header::from).map_err(Error::bad_input)
    }

    /// Computed by the host in one pass.
    pub fn statistics(&self) -> Result<Statistics> {
        let host::Summary { finite, nan, infinite, min, max, mean, std } =
            host::statistics(&self.raw).map_err(Error::bad_input)?;
        Ok(Statistics { finite, nan, infinite, min, max, mean, std })
    }

    /// The values below which these fractions of the finite values lie: `&[0.5]` gives the median.
    pub fn quantiles(&self, fractions: &[f64]) -> Result<Vec<f64>> {
        host::quantiles(&self.raw, fractions).map_err(Error::bad_input)
    }

    /// All of its values.
    pub fn read<T: Value>(&self) -> Result<Vec<T>> {
        T::read(self, 0, self.count()).map_err(Error::bad_input)
    }

    /// The values in this range of its first axis.
    pub fn read_rows<T: Value>(&self, rows: Range<usize>) -> Result<Vec<T>> {
        let row: u64 = self.raw.shape.iter().skip(1).product();
        let (start, count) = (row.saturating_mul(rows.start as u64), row.saturating_mul(rows.len() as u64));
        T::read(self, start, count).map_err(Error::bad_input)
    }

    /// Reads it, or a window of it, into a new buffer of `f64` without passing through the guest. For workloads.
    ///
    /// The first axis gives the buffer's rows and all others its columns; a vector is one row.
    pub fn load(&self, window: Option<Window>) -> Result<Buffer> {
        self.load_as(window)
    }

    /// As [`Self::load`], for any type of buffer. Values are converted as for a [`Value`].
    pub fn load_as<T: compute::Element>(&self, window: Option<Window>) -> Result<Buffer<T>> {
        array_io::load_as(&self.raw, window.map(Into::into), T::KIND)
            .map(Buffer::from_raw)
            .map_err(Error::bad_input)
    }

    /// As [`Self::load_as`], for this range of its first axis. That is how an array too large for one buffer is worked through.
    pub fn load_rows<T: compute::Element>(&self, rows: Range<usize>) -> Result<Buffer<T>> {
        self.load_as(Some(match &self.shape[..] {
            [_, row @ ..] if !row.is_empty() => {
                let columns = row.iter().fold(1_usize, |columns, &side| columns.saturating_mul(side));
                Window { row: rows.start, column: 0, rows: rows.len(), columns }
            }
            _ => Window { row: 0, column: rows.start, rows: 1, columns: rows.len() },
        }))
    }

    /// As [`Self::load`], for a bit mask: NaN where a value has any of `bits` set or is blank, and 0 elsewhere.
    /// Adding that to an image blanks its bad pixels.
    pub fn load_mask(&self, bits: u64, window: Option<Window>) -> Result<Buffer> {
        array_io::load_mask(&self.raw, window.map(Into::into), bits)
            .map(Buffer::from_raw)
            .map_err(Error::bad_input)
    }
}

/// What values can be read as, whatever their [`Element`]: `u8`, `i32`, `i64`, [`f16`](crate::f16), `f32`, `f64` or `String`.
pub trait Value: sealed::Value {}

mod sealed {
    pub trait Value: Sized {
        fn read(array: &super::Array, start: u64, count: u64) -> Result<Vec<Self>, String>;
    }
}

/// FITS scaling is applied, and blank pixels are NaN.
impl Value for f64 {}

impl sealed::Value for f64 {
    fn read(array: &Array, start: u64, count: u64) -> Result<Vec<Self>, String> {
        host::read_floats(&array.raw, start, count)
    }
}

/// All 64 bits of an integer are kept. Floats are cut towards 0, and NaN is `i64::MIN`.
impl Value for i64 {}

impl sealed::Value for i64 {
    fn read(array: &Array, start: u64, count: u64) -> Result<Vec<Self>, String> {
        host::read_integers(&array.raw, start, count)
    }
}

macro_rules! packed {
    ($($type:ty),*) => {$(
        /// A float is rounded to the nearest. A value that an integer cannot hold exactly is an error.
        impl Value for $type {}

        impl sealed::Value for $type {
            fn read(array: &Array, start: u64, count: u64) -> Result<Vec<Self>, String> {
                let element = <Self as compute::sealed::Element>::STORED;
                host::read_packed(&array.raw, start, count, element).map(|bytes| bytemuck::pod_collect_to_vec(&bytes))
            }
        }
    )*};
}

packed!(u8, i32, f16, f32);

/// Numbers are spelled out.
impl Value for String {}

impl sealed::Value for String {
    fn read(array: &Array, start: u64, count: u64) -> Result<Vec<Self>, String> {
        host::read_texts(&array.raw, start, count)
    }
}
