//! Has Arrow write as text the numbers that JSON would lose: infinities, and decimals of many digits.

use std::sync::LazyLock;

use arrow_array::{
    Array, ArrowPrimitiveType, PrimitiveArray,
    cast::AsArray,
    types::{Float16Type, Float32Type, Float64Type},
};
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder, make_encoder};
use arrow_schema::{ArrowError, DataType, FieldRef};

static USUAL: LazyLock<EncoderOptions> = LazyLock::new(EncoderOptions::default);

#[derive(Debug)]
pub struct Lossless;

impl EncoderFactory for Lossless {
    fn make_default_encoder<'a>(
        &self,
        field: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let usual = || make_encoder(field, array, &USUAL);
        let encoder: Box<dyn Encoder> = match array.data_type() {
            DataType::Float16 => Box::new(Floats::<Float16Type>(array.as_primitive(), usual()?)),
            DataType::Float32 => Box::new(Floats::<Float32Type>(array.as_primitive(), usual()?)),
            DataType::Float64 => Box::new(Floats::<Float64Type>(array.as_primitive(), usual()?)),
            kind if kind.is_decimal() => Box::new(Decimals(usual()?)),
            _ => return Ok(None),
        };
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}

struct Floats<'a, T: ArrowPrimitiveType>(&'a PrimitiveArray<T>, NullableEncoder<'a>);

impl<T: ArrowPrimitiveType<Native: Into<f64>>> Encoder for Floats<'_, T> {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        match self.0.value(at).into() {
            f64::INFINITY => out.extend(br#""Infinity""#),
            f64::NEG_INFINITY => out.extend(br#""-Infinity""#),
            _ => self.1.encode(at, out),
        }
    }
}

struct Decimals<'a>(NullableEncoder<'a>);

impl Encoder for Decimals<'_> {
    fn encode(&mut self, at: usize, out: &mut Vec<u8>) {
        let start = out.len();
        self.0.encode(at, out);
        let text = String::from_utf8_lossy(&out[start..]);
        let digits = text.trim_matches(['-', '0', '.']).bytes().filter(u8::is_ascii_digit);
        if text.contains('.') && digits.count() > f64::DIGITS as usize {
            out.insert(start, b'"');
            out.push(b'"');
        }
    }
}
