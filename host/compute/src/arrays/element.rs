//! The types of stored values, and their conversion from and to bytes.

use std::fmt;

use bytemuck::Pod;
use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F16,
    F32,
    F64,
    Text,
}

impl fmt::Display for Element {
    /// NumPy's name for it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::I8 => "int8",
            Self::I16 => "int16",
            Self::I32 => "int32",
            Self::I64 => "int64",
            Self::U8 => "uint8",
            Self::U16 => "uint16",
            Self::U32 => "uint32",
            Self::U64 => "uint64",
            Self::F16 => "float16",
            Self::F32 => "float32",
            Self::F64 => "float64",
            Self::Text => "str",
        })
    }
}

impl Element {
    /// Tells the values that fit, for a type so narrow that common ones do not.
    pub(super) fn narrowness(self) -> Option<fn(f64) -> bool> {
        match self {
            Self::U8 => Some(|value| f64::from(value as u8) == value),
            Self::I32 => Some(|value| f64::from(value as i32) == value),
            Self::F16 => Some(|value| to_half(value).is_finite() == value.is_finite()),
            _ => None,
        }
    }

    /// The bytes in one value, or in one character of text.
    pub(super) fn size(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 => 2,
            Self::I32 | Self::U32 | Self::F32 | Self::Text => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }
}

/// A type that numbers are read into.
pub trait Sample: Pod {
    const ELEMENT: Element;
    fn from_float(value: f64) -> Self;
    fn from_signed(value: i64) -> Self;
    fn from_unsigned(value: u64) -> Self;
}

macro_rules! samples {
    ($($type:ty => $element:ident, $from_float:expr;)*) => {$(
        impl Sample for $type {
            const ELEMENT: Element = Element::$element;

            fn from_float(value: f64) -> Self {
                $from_float(value)
            }

            fn from_signed(value: i64) -> Self {
                Self::from_float(value as f64)
            }

            fn from_unsigned(value: u64) -> Self {
                Self::from_float(value as f64)
            }
        }
    )*};
}

samples! {
    u8 => U8, |value| value as u8;
    i32 => I32, |value| value as i32;
    f16 => F16, to_half;
    f32 => F32, |value| value as f32;
    f64 => F64, f64::from;
}

/// Keeps all 64 bits of a mask or an identifier. NaN becomes `i64::MIN`, so a blank is never a clean 0.
impl Sample for i64 {
    const ELEMENT: Element = Element::I64;

    fn from_float(value: f64) -> Self {
        if value.is_nan() { i64::MIN } else { value as i64 }
    }

    fn from_signed(value: i64) -> Self {
        value
    }

    fn from_unsigned(value: u64) -> Self {
        value.cast_signed()
    }
}

/// How numbers lie in a file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoding {
    pub element: Element,
    pub big_endian: bool,
    /// FITS keeps unsigned integers, and signed bytes, with the top bit inverted.
    pub flipped: bool,
    /// The stored integer that means "no value".
    pub blank: Option<i64>,
    pub scaling: Option<Scaling>,
}

/// FITS's `BSCALE` and `BZERO`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Scaling {
    pub scale: f64,
    pub zero: f64,
    /// Work in float32, as astropy does for narrow types, so that both see the same pixels.
    pub single: bool,
}

impl Scaling {
    pub fn apply(self, stored: f64) -> f64 {
        if self.single {
            f64::from(stored as f32 * self.scale as f32 + self.zero as f32)
        } else {
            stored * self.scale + self.zero
        }
    }
}

impl Encoding {
    pub fn plain(element: Element, big_endian: bool) -> Self {
        Self { element, big_endian, flipped: false, blank: None, scaling: None }
    }

    /// Whether the stored bytes are already values of `T`.
    pub fn is_native<T: Sample>(&self) -> bool {
        let unchanged = !self.flipped && self.blank.is_none() && self.scaling.is_none();
        unchanged && self.element == T::ELEMENT && self.big_endian == cfg!(target_endian = "big")
    }

    pub fn decode<T: Sample>(&self, bytes: &[u8], out: &mut [T]) {
        match self.scaling {
            None => self.decode_with(bytes, out, T::from_float, T::from_signed, T::from_unsigned),
            Some(scaling) => {
                let float = |value| T::from_float(scaling.apply(value));
                self.decode_with(bytes, out, float, |value| float(value as f64), |value| float(value as f64));
            }
        }
    }

    fn decode_with<T: Sample>(
        &self,
        bytes: &[u8],
        out: &mut [T],
        float: impl Fn(f64) -> T,
        signed: impl Fn(i64) -> T,
        unsigned: impl Fn(u64) -> T,
    ) {
        // One tight loop for each type and byte order, which the compiler can vectorise.
        macro_rules! each {
            ($stored:ty, $convert:expr) => {{
                let pairs = out.iter_mut().zip(bytes.as_chunks().0);
                if self.big_endian {
                    pairs.for_each(|(slot, bytes)| *slot = $convert(<$stored>::from_be_bytes(*bytes)));
                } else {
                    pairs.for_each(|(slot, bytes)| *slot = $convert(<$stored>::from_le_bytes(*bytes)));
                }
            }};
        }
        macro_rules! integer {
            ($stored:ty, $plain:expr, $flipped:expr) => {
                each!($stored, |value: $stored| match self.blank {
                    Some(blank) if blank == value as i64 => T::from_float(f64::NAN),
                    _ if self.flipped => $flipped(value),
                    _ => $plain(value.into()),
                })
            };
        }
        let shifted = |value: i64, bits: u32| unsigned(value.cast_unsigned().wrapping_add(1 << (bits - 1)));
        match self.element {
            Element::Bool => each!(u8, |value| unsigned(u64::from(value != 0))),
            Element::U8 => integer!(u8, unsigned, |value| signed(i64::from(value) - 128)),
            Element::I8 => each!(i8, |value| signed(i64::from(value))),
            Element::I16 => integer!(i16, signed, |value| shifted(i64::from(value), 16)),
            Element::I32 => integer!(i32, signed, |value| shifted(i64::from(value), 32)),
            Element::I64 => integer!(i64, signed, |value| shifted(value, 64)),
            Element::U16 => each!(u16, |value| unsigned(u64::from(value))),
            Element::U32 | Element::Text => each!(u32, |value| unsigned(u64::from(value))),
            Element::U64 => each!(u64, unsigned),
            Element::F16 => each!(u16, |bits| float(f16::from_bits(bits).into())),
            Element::F32 => each!(f32, |value| float(f64::from(value))),
            Element::F64 => each!(f64, float),
        }
    }

    /// Stores `values`, which `float` and `integer` convert, in `bytes`. Integers out of range saturate.
    pub fn encode<T: Copy>(
        &self,
        values: &[T],
        bytes: &mut [u8],
        float: impl Fn(T) -> f64,
        integer: impl Fn(T) -> i64,
    ) {
        macro_rules! each {
            ($convert:expr) => {{
                let pairs = bytes.as_chunks_mut().0.iter_mut().zip(values);
                if self.big_endian {
                    pairs.for_each(|(slot, &value)| *slot = $convert(value).to_be_bytes());
                } else {
                    pairs.for_each(|(slot, &value)| *slot = $convert(value).to_le_bytes());
                }
            }};
        }
        macro_rules! integer {
            ($stored:ty) => {{
                let top = <$stored>::from(self.flipped) << (<$stored>::BITS - 1);
                let (least, most) = (<$stored>::MIN as i64, (<$stored>::MAX).try_into().unwrap_or(i64::MAX));
                each!(|value| integer(value).clamp(least, most) as $stored ^ top)
            }};
        }
        match self.element {
            Element::Bool => each!(|value| u8::from(float(value).abs() > 0.0)),
            Element::I8 => integer!(i8),
            Element::I16 => integer!(i16),
            Element::I32 => integer!(i32),
            Element::I64 => each!(integer),
            Element::U8 => integer!(u8),
            Element::U16 => integer!(u16),
            Element::U32 => integer!(u32),
            Element::U64 => integer!(u64),
            Element::F16 => each!(|value| to_half(float(value))),
            Element::F32 => each!(|value| float(value) as f32),
            Element::F64 => each!(float),
            Element::Text => unreachable!("text is written by its characters"),
        }
    }
}

/// The nearest half. Going through a float would round twice.
pub fn to_half(value: f64) -> f16 {
    let single = value as f32;
    // An inexact float is made odd, so that it cannot pass for a tie between two halves.
    let is_ambiguous = f64::from(single) != value && single.is_finite() && single.to_bits() & 1 == 0;
    let other = if f64::from(single) < value { single.next_up() } else { single.next_down() };
    f16::from_f32(if is_ambiguous { other } else { single })
}
