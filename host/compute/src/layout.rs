//! The type and the shape of what a buffer holds.

use std::{fmt, ops::Range};

use half::f16;

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    U8,
    I32,
    I64,
    F16,
    F32,
    F64,
}

/// Evaluates an expression in which `$scalar` is the Rust type of an [`Element`].
#[macro_export]
macro_rules! with_scalar {
    ($element:expr, $scalar:ident => $value:expr) => {
        $crate::with_scalar!(@each $element, $scalar, $value, U8 u8, I32 i32, I64 i64, F16 $crate::f16, F32 f32, F64 f64)
    };
    (@each $element:expr, $scalar:ident, $value:expr, $($kind:ident $type:ty),*) => {
        match $element {
            $($crate::Element::$kind => {
                type $scalar = $type;
                $value
            })*
        }
    };
}

impl Element {
    pub fn bytes(self) -> usize {
        with_scalar!(self, T => size_of::<T>())
    }
}

/// The Rust type of an [`Element`].
pub trait Scalar: bytemuck::Pod {
    const ELEMENT: Element;

    fn to_float(self) -> f64;
}

macro_rules! scalars {
    ($($type:ty => $kind:ident, $to_float:expr;)*) => {$(
        impl Scalar for $type {
            const ELEMENT: Element = Element::$kind;

            fn to_float(self) -> f64 {
                $to_float(self)
            }
        }
    )*};
}

scalars! {
    u8 => U8, f64::from;
    i32 => I32, f64::from;
    i64 => I64, |value| value as f64;
    f16 => F16, f64::from;
    f32 => F32, f64::from;
    f64 => F64, f64::from;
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
