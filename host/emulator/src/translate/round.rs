//! The rounding modes of floating point, which Rust has no arithmetic for.
//!
//! A result is computed as the nearest double and a remainder, whose sign tells on which side the truth lies.

use super::{Opcode, half};
use crate::ptx::Type;

/// The nearest double, and about what must be added to it to make it exact.
pub type Exact = (f64, f64);

pub fn sum(a: f64, b: f64) -> Exact {
    let nearest = a + b;
    let from_b = nearest - a;
    (nearest, (a - (nearest - from_b)) + (b - from_b))
}

pub fn product(a: f64, b: f64) -> Exact {
    (a * b, a.mul_add(b, -(a * b)))
}

pub fn fused(a: f64, b: f64, c: f64) -> Exact {
    let (nearest, (high, low)) = (a.mul_add(b, c), product(a, b));
    let (total, rest) = sum(high, c);
    (nearest, (total - nearest) + rest + low)
}

pub fn quotient(a: f64, b: f64) -> Exact {
    (a / b, (-(a / b)).mul_add(b, a) / b)
}

pub fn root(a: f64) -> Exact {
    (a.sqrt(), (-a.sqrt()).mul_add(a.sqrt(), a))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Rounding {
    pub fn named(name: &str) -> Option<Self> {
        match name {
            "rn" => Some(Self::Nearest),
            "rz" => Some(Self::TowardZero),
            "rm" => Some(Self::Down),
            "rp" => Some(Self::Up),
            _ => None,
        }
    }

    pub fn to_whole(self, value: f64) -> f64 {
        match self {
            Self::Nearest => value.round_ties_even(),
            Self::TowardZero => value.trunc(),
            Self::Down => value.floor(),
            Self::Up => value.ceil(),
        }
    }

    /// Which of a number's neighbours to take in its place, if either: the one below or the one above.
    fn pick<T>(self, (nearest, rest): Exact, [below, own, above]: [T; 3]) -> T {
        match self {
            Self::Down if rest < 0.0 => below,
            Self::Up if rest > 0.0 => above,
            Self::TowardZero if nearest > 0.0 && rest < 0.0 => below,
            Self::TowardZero if nearest < 0.0 && rest > 0.0 => above,
            _ => own,
        }
    }
}

/// How an instruction reads and writes floating-point values.
#[derive(Clone, Copy)]
pub struct Format {
    pub of: Type,
    pub rounding: Rounding,
    /// Subnormal numbers count as zero.
    pub flushes: bool,
    pub saturates: bool,
}

impl Format {
    pub fn plain(of: Type) -> Self {
        Self { of, rounding: Rounding::Nearest, flushes: false, saturates: false }
    }

    pub fn take(opcode: &mut Opcode, of: Type) -> Self {
        let rounding = opcode.take_as(Rounding::named).unwrap_or(Rounding::Nearest);
        Self { of, rounding, flushes: opcode.take("ftz"), saturates: opcode.take("sat") }
    }

    pub fn is_plain(self) -> bool {
        self.of.bits > 16 && self.rounding == Rounding::Nearest && !self.flushes && !self.saturates
    }

    pub fn read(self, bits: u64) -> f64 {
        self.flush(match self.of.bits {
            16 => half::read(bits as u16, self.of.is_brain),
            32 => f32::from_bits(bits as u32).into(),
            _ => f64::from_bits(bits),
        })
    }

    /// Applies `function` to the values in `sources`, or to both halves of pairs.
    #[inline(always)]
    pub fn map<const N: usize>(self, sources: [u64; N], function: impl Fn([f64; N]) -> Exact) -> u64 {
        let part = |shift: u32| self.write(function(sources.map(|bits| self.read(bits >> shift)))) << shift;
        if self.of.is_pair { part(0) | part(16) } else { part(0) }
    }

    pub fn write(self, (mut nearest, mut rest): Exact) -> u64 {
        if self.saturates && !(nearest > 0.0 && nearest < 1.0) {
            (nearest, rest) = (if nearest >= 1.0 { 1.0 } else { 0.0 }, 0.0);
        }
        if self.of.bits == 64 {
            let neighbours = [nearest.next_down(), nearest, nearest.next_up()];
            return self.flush(self.rounding.pick((nearest, rest), neighbours)).to_bits();
        }
        // An inexact double is made odd, so that it cannot pass for a float or for a tie between two.
        if nearest.to_bits() & 1 == 0 && rest.abs() > 0.0 {
            nearest = if rest > 0.0 { nearest.next_up() } else { nearest.next_down() };
        }
        if self.of.bits == 16 {
            return half::write(self.flush(nearest), self.rounding, self.of.is_brain).into();
        }
        let single = nearest as f32;
        let neighbours = [single.next_down(), single, single.next_up()];
        let single = self.rounding.pick((nearest, nearest - f64::from(single)), neighbours);
        (self.flush(single.into()) as f32).to_bits().into()
    }

    fn flush(self, value: f64) -> f64 {
        let least_normal = match self.of.bits {
            16 if !self.of.is_brain => 1.0 / 16384.0,
            16 | 32 => f32::MIN_POSITIVE.into(),
            _ => f64::MIN_POSITIVE,
        };
        if self.flushes && value.abs() < least_normal { 0f64.copysign(value) } else { value }
    }
}
