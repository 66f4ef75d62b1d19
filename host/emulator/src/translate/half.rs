//! The floats of 16 bits: `f16`, and `bf16` with its wider range.

use super::round::Rounding;

/// Moves a half's exponent, shifted into a float's place, to a float's bias.
const REBIAS: f64 = (1u128 << 112) as f64;

pub fn read(bits: u16, is_brain: bool) -> f64 {
    let (bits, sign) = (u32::from(bits), if bits >> 15 == 1 { -1.0 } else { 1.0 });
    match bits & 0x7fff {
        _ if is_brain => f32::from_bits(bits << 16).into(),
        0x7c00 => sign * f64::INFINITY,
        0x7c01.. => f64::NAN,
        size => sign * f64::from(f32::from_bits(size << 13)) * REBIAS,
    }
}

/// `value` is exact, or odd so that it cannot pass for a tie.
pub fn write(value: f64, rounding: Rounding, is_brain: bool) -> u16 {
    if value.is_nan() {
        return 0x7fff;
    }
    let (digits, least_exponent, infinity) = if is_brain { (8, -126, 0x7f80) } else { (11, -14, 0x7c00) };
    let exponent = (value.abs().to_bits() >> 52) as i32 - 1023;
    let unit = 2f64.powi(exponent.max(least_exponent) + 1 - digits);
    let size = (rounding.to_whole(value / unit) * unit).abs();
    let stays_finite = match rounding {
        Rounding::Nearest => false,
        Rounding::TowardZero => true,
        Rounding::Down => value > 0.0,
        Rounding::Up => value < 0.0,
    };
    let size = match size {
        _ if size > read(infinity - 1, is_brain) => infinity - u16::from(stays_finite && value.is_finite()),
        _ if is_brain => ((size as f32).to_bits() >> 16) as u16,
        _ => (((size / REBIAS) as f32).to_bits() >> 13) as u16,
    };
    size | u16::from(value.is_sign_negative()) << 15
}
