//! The types of stored values.

use crate::bindings::tallyho::checks::arrays as host;

/// How an array's values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Element {
    /// False or true, read as 0 or 1.
    Boolean,
    /// A signed integer of 8 bits.
    Int8,
    /// A signed integer of 16 bits.
    Int16,
    /// A signed integer of 32 bits.
    Int32,
    /// A signed integer of 64 bits.
    Int64,
    /// An unsigned integer of 8 bits.
    Uint8,
    /// An unsigned integer of 16 bits.
    Uint16,
    /// An unsigned integer of 32 bits.
    Uint32,
    /// An unsigned integer of 64 bits.
    Uint64,
    /// Half precision, which FITS cannot hold.
    Float16,
    /// Single precision.
    Float32,
    /// Double precision.
    Float64,
    /// A string, in NumPy's formats only.
    Text,
}

macro_rules! same_elements {
    ($($name:ident),*) => {
        impl Element {
            pub(super) fn from_raw(raw: host::Element) -> Self {
                match raw { $(host::Element::$name => Self::$name),* }
            }

            pub(super) fn raw(self) -> host::Element {
                match self { $(Self::$name => host::Element::$name),* }
            }
        }
    };
}

same_elements! {
    Boolean, Int8, Int16, Int32, Int64, Uint8, Uint16, Uint32, Uint64, Float16, Float32, Float64, Text
}
