//! The host's matrix product, which runs on the CPU.

use std::ops::Range;

use super::{Buffer, Element};
use crate::bindings::tallyho::workload::operators::{self, Factor};

/// A buffer as a factor of a product. Taking rows and transposing copy nothing.
///
/// ```no_run
/// # use tallyho_sdk::compute::Buffer;
/// let points = Buffer::from_slice(3, 2, &[1f32, 0.0, 0.0, 2.0, 3.0, 4.0]);
/// let dots = points.matrix().times(points.matrix().rows(2..3).transposed());
/// assert_eq!(dots.to_vec(), [3.0, 8.0, 25.0]);
/// ```
#[derive(Clone)]
pub struct Matrix<'a, T: Element> {
    buffer: &'a Buffer<T>,
    rows: Range<usize>,
    is_transposed: bool,
}

impl<T: Element> Buffer<T> {
    /// All of it, as a factor.
    pub fn matrix(&self) -> Matrix<'_, T> {
        Matrix { buffer: self, rows: 0..self.shape.0, is_transposed: false }
    }
}

impl<'a, T: Element> Matrix<'a, T> {
    /// Only these rows of the buffer.
    pub fn rows(self, rows: Range<usize>) -> Self {
        Self { rows, ..self }
    }

    /// With its rows as columns.
    pub fn transposed(self) -> Self {
        Self { is_transposed: !self.is_transposed, ..self }
    }

    /// The matrix product, for `f32` and `f64`.
    pub fn times(self, other: Matrix<'_, T>) -> Buffer<T> {
        Buffer::from_raw(operators::multiply(&self.factor(), &other.factor()))
    }

    fn factor(&self) -> Factor<'a> {
        let Self { buffer, ref rows, is_transposed } = *self;
        Factor { source: buffer.raw(), first_row: rows.start as u32, rows: rows.len() as u32, is_transposed }
    }
}
