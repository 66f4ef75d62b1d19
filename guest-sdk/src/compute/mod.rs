//! Buffers that the host holds, and two ways to compute on them: the workload's own CUDA kernels
//! ([`Launch`]) and the host's tuned CPU operators ([`Formula`], [`Matrix`]).
//!
//! The host moves a buffer to where it is needed and leaves it there, so the two mix freely. A call that
//! the host cannot carry out (misuse, no memory, a device fault) fails the attempt with the cause, which
//! is why nothing here returns a `Result`.

mod formula;
mod launch;
mod matrix;

use std::{marker::PhantomData, ops::Range};

pub use formula::{Formula, Gram, Moments, Plane};
pub use launch::{Launch, Value, has_gpu};
pub use matrix::Matrix;

use crate::{
    bindings::tallyho::{
        checks::arrays,
        workload::{buffers, operators},
    },
    f16,
};

/// What a [`Buffer`] can hold: `u8`, `i32`, `i64`, [`f16`](crate::f16), `f32` or `f64`.
pub trait Element: sealed::Element {}

pub(crate) mod sealed {
    pub trait Element: bytemuck::Pod {
        const KIND: super::buffers::Number;
        const STORED: super::arrays::Element;
    }
}

macro_rules! elements {
    ($($type:ty => $kind:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Element for $type {
            const KIND: buffers::Number = buffers::Number::$kind;
            const STORED: arrays::Element = arrays::Element::$kind;
        }
    )*};
}
elements!(u8 => Uint8, i32 => Int32, i64 => Int64, f16 => Float16, f32 => Float32, f64 => Float64);

/// A dense row-major matrix outside the guest's memory. It ends with its attempt, unless it was made for
/// something [`Prepared`](crate::Prepared).
pub struct Buffer<T: Element = f64> {
    raw: buffers::Buffer,
    shape: (usize, usize),
    element: PhantomData<T>,
}

impl<T: Element> Buffer<T> {
    /// Neither side may be 0. Takes no memory until it is used.
    pub fn zeros(rows: usize, columns: usize) -> Self {
        let raw = buffers::create(T::KIND, rows as u32, columns as u32);
        Self { raw, shape: (rows, columns), element: PhantomData }
    }

    /// # Panics
    /// Unless there are `rows` × `columns` values.
    pub fn from_slice(rows: usize, columns: usize, values: &[T]) -> Self {
        assert_eq!(rows.checked_mul(columns), Some(values.len()), "the values must fill the buffer");
        let mut buffer = Self::zeros(rows, columns);
        buffer.write_rows(0, values);
        buffer
    }

    /// Rows and columns.
    pub fn shape(&self) -> (usize, usize) {
        self.shape
    }

    /// All values, once the kernels that write them have finished.
    pub fn to_vec(&self) -> Vec<T> {
        self.read_rows(0..self.shape.0)
    }

    /// The values of some rows.
    pub fn read_rows(&self, rows: Range<usize>) -> Vec<T> {
        let count = rows.len().checked_mul(self.shape.1).expect("the rows fit in the guest's memory");
        bytemuck::pod_collect_to_vec(&self.raw.read(self.index(rows.start), count as u32))
    }

    /// The values within `reach` rows and columns of a pixel, row by row, with NaN for what is outside.
    pub fn read_around(&self, (row, column): (usize, usize), reach: (usize, usize)) -> Vec<f64> {
        let around = |centre: usize, reach: usize| buffers::Series {
            first: centre as i32 - reach as i32,
            step: 1,
            count: 2 * reach as u32 + 1,
        };
        self.raw.read_grid(around(row, reach.0), around(column, reach.1))
    }

    /// The values in every `step`th row and column, from the first on.
    pub fn read_every(&self, step: usize) -> Vec<f64> {
        let every = |length: usize| buffers::Series {
            first: 0,
            step: step as u32,
            count: length.div_ceil(step) as u32,
        };
        self.raw.read_grid(every(self.shape.0), every(self.shape.1))
    }

    /// Replaces values from the start of a row on.
    pub fn write_rows(&mut self, first_row: usize, values: &[T]) {
        self.raw.write(self.index(first_row), bytemuck::cast_slice(values));
    }

    fn index(&self, row: usize) -> u64 {
        row as u64 * self.shape.1 as u64
    }

    pub(crate) fn from_raw(raw: buffers::Buffer) -> Self {
        let (rows, columns) = raw.shape();
        Self { raw, shape: (rows as usize, columns as usize), element: PhantomData }
    }

    pub(crate) fn into_raw(self) -> buffers::Buffer {
        self.raw
    }

    pub(crate) fn raw(&self) -> &buffers::Buffer {
        &self.raw
    }
}

/// A pixel that [`Buffer::peaks`] found.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Peak {
    /// Its row and column.
    pub place: (usize, usize),
    /// Its value, with its sign.
    pub value: f64,
}

impl Buffer {
    /// The pixels whose magnitude is `least` or more, and the greatest within `reach` rows and columns.
    /// It gives the `most` strongest, in falling order.
    pub fn peaks(&self, reach: usize, least: f64, most: usize) -> Vec<Peak> {
        let peak =
            |operators::Peak { row, column, value }| Peak { place: (row as usize, column as usize), value };
        operators::peaks(&self.raw, reach as u32, least, most as u32).into_iter().map(peak).collect()
    }

    /// The median of the odd `side`×`side` box around each pixel, repeating edge pixels. All must be finite.
    pub fn running_median(&self, side: usize) -> Self {
        Self::from_raw(operators::running_median(&self.raw, side as u32))
    }
}
