//! Array outputs.

use super::{Element, Header};
use crate::{
    bindings::tallyho::workload::{array_io, buffers},
    compute::{self, Buffer},
};

/// An array that is about to be written. Its values are in row-major order.
///
/// ```no_run
/// use tallyho_sdk::arrays::{Element, NewArray};
///
/// NewArray::floats(&[2, 2], [1.0, 0.0, 0.0, 1.0]).stored_as(Element::Float32).write("identity.fits");
/// ```
#[must_use]
pub struct NewArray<'a> {
    raw: array_io::NewArray<'a>,
    /// It has the values, in the place of `raw`.
    owned: Option<buffers::Buffer>,
}

impl NewArray<'_> {
    /// Stored as float64, unless [`Self::stored_as`] says otherwise.
    pub fn floats(shape: &[usize], values: impl Into<Vec<f64>>) -> Self {
        Self::new(shape, Element::Float64, array_io::Values::Floats(values.into()))
    }

    /// Stored as int64, unless [`Self::stored_as`] says otherwise.
    pub fn integers(shape: &[usize], values: impl Into<Vec<i64>>) -> Self {
        Self::new(shape, Element::Int64, array_io::Values::Integers(values.into()))
    }

    /// Stored in their own type, unless [`Self::stored_as`] says otherwise.
    pub fn numbers<T: compute::Element>(shape: &[usize], values: &[T]) -> Self {
        let owned = (!values.is_empty()).then(|| Buffer::from_slice(1, values.len(), values).into_raw());
        Self { owned, ..Self::floats(shape, []).stored_as(Element::from_raw(T::STORED)) }
    }

    /// Only NPY and NPZ hold text.
    pub fn texts(shape: &[usize], values: impl Into<Vec<String>>) -> Self {
        Self::new(shape, Element::Text, array_io::Values::Texts(values.into()))
    }

    /// Gives it another shape with as many values, such as one axis or three for a buffer.
    pub fn shaped(mut self, shape: &[usize]) -> Self {
        self.raw.shape = shape.iter().map(|&length| length as u64).collect();
        self
    }

    /// Sets its `EXTNAME`, or its name in an NPZ file.
    pub fn named(mut self, name: &str) -> Self {
        self.raw.name = name.to_owned();
        self
    }

    /// Converts the values as they are written. Floats are rounded to the nearest integer, and NaN to 0 or false.
    pub fn stored_as(mut self, element: Element) -> Self {
        self.raw.element = element.raw();
        self
    }

    /// Gives it FITS cards. NumPy's formats have no place for them.
    pub fn header(mut self, header: &Header) -> Self {
        self.raw.header = header.cards().to_vec();
        self
    }

    /// Writes an output that holds only this array, as [`write()`] does.
    pub fn write(self, name: &str) {
        write(name, [self]);
    }

    /// Adds it to the first axis of an NPY output, which is created if need be. So an array of any size is written in pieces.
    pub fn append(self, name: &str) {
        array_io::append(name, &lend(self.raw, &self.owned));
    }
}

impl<'a> NewArray<'a> {
    fn new(shape: &[usize], element: Element, values: array_io::Values<'a>) -> Self {
        let raw = array_io::NewArray {
            name: String::new(),
            shape: Vec::new(),
            element: element.raw(),
            values,
            header: Vec::new(),
        };
        Self { raw, owned: None }.shaped(shape)
    }
}

/// The host writes a buffer from where it is, without passing it through the guest. It is stored in its own type.
impl<'a, T: compute::Element> From<&'a Buffer<T>> for NewArray<'a> {
    fn from(buffer: &'a Buffer<T>) -> Self {
        let (rows, columns) = buffer.shape();
        Self::new(&[rows, columns], Element::from_raw(T::STORED), array_io::Values::Buffer(buffer.raw()))
    }
}

/// The array with its values where the host can see them.
fn lend<'a>(raw: array_io::NewArray<'a>, owned: &'a Option<buffers::Buffer>) -> array_io::NewArray<'a> {
    match owned {
        Some(buffer) => array_io::NewArray { values: array_io::Values::Buffer(buffer), ..raw },
        None => raw,
    }
}

/// Writes an output in the format that its name ends with: `.fits`, `.npz`, or `.npy` for one array.
///
/// If that cannot be done, the attempt fails as `bad-output`.
pub fn write<'a>(name: &str, arrays: impl IntoIterator<Item = NewArray<'a>>) {
    let (raw, owned): (Vec<_>, Vec<_>) = arrays.into_iter().map(|array| (array.raw, array.owned)).unzip();
    array_io::write(name, &Vec::from_iter(raw.into_iter().zip(&owned).map(|(raw, owned)| lend(raw, owned))));
}

/// Writes a picture, top row first. A pixel has 1 (grey), 3 (RGB) or 4 (RGBA) bytes.
pub fn write_png(name: &str, rows: usize, columns: usize, pixels: &[u8]) {
    array_io::write_png(name, rows as u32, columns as u32, pixels);
}
