//! The type and the shape of what a buffer holds.

use std::{fmt, ops::Range};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    U8,
    I32,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::U8 => 1,
            Self::I32 | Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// The Rust type of an [`Element`].
pub trait Scalar: bytemuck::Pod {
    const ELEMENT: Element;
}

impl Scalar for u8 {
    const ELEMENT: Element = Element::U8;
}

impl Scalar for i32 {
    const ELEMENT: Element = Element::I32;
}

impl Scalar for f32 {
    const ELEMENT: Element = Element::F32;
}

impl Scalar for f64 {
    const ELEMENT: Element = Element::F64;
}

/// A buffer is a dense row-major matrix. A vector is one row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    pub element: Element,
    pub rows: usize,
    pub columns: usize,
}

impl Layout {
    /// Where `bytes` bytes lie that start at the value `first`, if they are whole values inside the buffer.
    pub fn byte_range(self, first: u64, bytes: usize) -> Result<Range<usize>> {
        let (size, values) = (self.element.bytes(), (self.rows * self.columns) as u64);
        if !bytes.is_multiple_of(size) || first.saturating_add((bytes / size) as u64) > values {
            return Err(Error::Misuse(format!(
                "{bytes} bytes from value {first} on do not fit a buffer of {self}"
            )));
        }
        Ok(first as usize * size..first as usize * size + bytes)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let element = format!("{:?}", self.element).to_lowercase();
        write!(f, "{}×{} {element}", self.rows, self.columns)
    }
}
