//! Array outputs.

use super::{Element, Header};
use crate::{bindings::tallyho::workload::array_io, compute::Buffer};

/// An array that is about to be written. Its values are in row-major order.
///
/// ```no_run
/// use tallyho_sdk::arrays::{Element, NewArray};
///
/// NewArray::floats(&[2, 2], [1.0, 0.0, 0.0, 1.0]).stored_as(Element::Float32).write("identity.fits");
/// ```
#[must_use]
pub struct NewArray<'a>(array_io::NewArray<'a>);

impl NewArray<'_> {
    /// Stored as float64, unless [`Self::stored_as`] says otherwise.
    pub fn floats(shape: &[usize], values: impl Into<Vec<f64>>) -> Self {
        Self::new(shape, Element::Float64, array_io::Values::Floats(values.into()))
    }

    /// Stored as int64, unless [`Self::stored_as`] says otherwise.
    pub fn integers(shape: &[usize], values: impl Into<Vec<i64>>) -> Self {
        Self::new(shape, Element::Int64, array_io::Values::Integers(values.into()))
    }

    /// Only NPY and NPZ hold text.
    pub fn texts(shape: &[usize], values: impl Into<Vec<String>>) -> Self {
        Self::new(shape, Element::Text, array_io::Values::Texts(values.into()))
    }

    /// Sets its `EXTNAME`, or its name in an NPZ file.
    pub fn named(mut self, name: &str) -> Self {
        self.0.name = name.to_owned();
        self
    }

    /// Converts the values as they are written. Floats are rounded to the nearest integer, and NaN to 0 or false.
    pub fn stored_as(mut self, element: Element) -> Self {
        self.0.element = element.raw();
        self
    }

    /// Gives it FITS cards. NumPy's formats have no place for them.
    pub fn header(mut self, header: &Header) -> Self {
        self.0.header = header.cards().to_vec();
        self
    }

    /// Writes an output that holds only this array, as [`write()`] does.
    pub fn write(self, name: &str) {
        write(name, [self]);
    }
}

impl<'a> NewArray<'a> {
    fn new(shape: &[usize], element: Element, values: array_io::Values<'a>) -> Self {
        let shape = shape.iter().map(|&length| length as u64).collect();
        let element = element.raw();
        Self(array_io::NewArray { name: String::new(), shape, element, values, header: Vec::new() })
    }
}

/// The host writes a buffer from where it is, without passing it through the guest.
impl<'a> From<&'a Buffer> for NewArray<'a> {
    fn from(buffer: &'a Buffer) -> Self {
        let (rows, columns) = buffer.shape();
        Self::new(&[rows, columns], Element::Float64, array_io::Values::Buffer(buffer.raw()))
    }
}

impl<'a> NewArray<'a> {
    /// The same for a mask or the like, which is stored as uint8.
    pub fn from_bytes(buffer: &'a Buffer<u8>) -> Self {
        let (rows, columns) = buffer.shape();
        Self::new(&[rows, columns], Element::Uint8, array_io::Values::Buffer(buffer.raw()))
    }
}

/// Writes an output in the format that its name ends with: `.fits`, `.npz`, or `.npy` for one array.
///
/// If that cannot be done, the attempt fails as `bad-output`.
pub fn write<'a>(name: &str, arrays: impl IntoIterator<Item = NewArray<'a>>) {
    array_io::write(name, &arrays.into_iter().map(|array| array.0).collect::<Vec<_>>());
}

/// Writes a picture, top row first. A pixel has 1 (grey), 3 (RGB) or 4 (RGBA) bytes.
pub fn write_png(name: &str, rows: usize, columns: usize, pixels: &[u8]) {
    array_io::write_png(name, rows as u32, columns as u32, pixels);
}
