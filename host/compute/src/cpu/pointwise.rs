//! The loops that treat each pixel by itself.

use pulp::Simd;

use super::{
    formula::Map,
    simd::{load, store, vectorised},
};

/// A coefficient times the strips that start at `factors` in the scratch memory.
pub struct Product {
    pub coefficient: f64,
    pub factors: Vec<u32>,
}

vectorised! {
    /// Reads and writes up to `OVERRUN` values past `length`.
    pub fn sum<S>(simd, products: &[Product], scratch: &[f64], out: &mut [f64], length: usize) {
        const V: usize = 8;
        for x in (0..length).step_by(V * S::F64_LANES) {
            let (scratch, mut sums) = (&scratch[x.min(scratch.len())..], [simd.splat_f64s(0.0); V]);
            for Product { coefficient, factors } in products {
                // The usual lengths are spelled out, so that each gets a loop that stays in registers.
                match factors[..] {
                    [a] => add_scaled(simd, &mut sums, *coefficient, load::<S, V>(scratch, a)),
                    [a, b] => add_scaled(simd, &mut sums, *coefficient, multiply(simd, load::<S, V>(scratch, a), scratch, &[b])),
                    _ => add_scaled(simd, &mut sums, *coefficient, multiply(simd, [simd.splat_f64s(1.0); V], scratch, factors)),
                }
            }
            store::<S, V>(&mut out[x..], sums);
        }
    }
}

/// `values` times the strips that start at `factors`.
#[inline(always)]
pub fn multiply<S: Simd, const V: usize>(
    simd: S,
    mut values: [S::f64s; V],
    scratch: &[f64],
    factors: &[u32],
) -> [S::f64s; V] {
    for &factor in factors {
        for (value, other) in values.iter_mut().zip(load::<S, V>(scratch, factor)) {
            *value = simd.mul_f64s(*value, other);
        }
    }
    values
}

/// Adds `factor` times `values` to `sums`.
#[inline(always)]
pub fn add_scaled<S: Simd, const V: usize>(
    simd: S,
    sums: &mut [S::f64s; V],
    factor: f64,
    values: [S::f64s; V],
) {
    for (sum, value) in sums.iter_mut().zip(values) {
        *sum = simd.mul_add_e_f64s(simd.splat_f64s(factor), value, *sum);
    }
}

vectorised! {
    pub fn map<S>(_simd, function: Map, values: &[f64], out: &mut [f64]) {
        match function {
            // Adding 0·v keeps an infinite v missing.
            Map::Reciprocal => each(values, out, |v| 1.0 / v + 0.0 * v),
            Map::Absolute => each(values, out, f64::abs),
            Map::Within(low, high) => each(values, out, |v| if (low <= v) & (v <= high) { v } else { f64::NAN }),
            Map::Fill(instead) => each(values, out, |v| if v.is_finite() { v } else { instead }),
        }
    }
}

vectorised! {
    pub fn from_bytes<S>(_simd, values: &[u8], out: &mut [f64]) {
        each(values, out, |value| f64::from(i32::from(value)));
    }
}

vectorised! {
    /// As `value as u8`, which the compiler does not vectorise.
    pub fn to_bytes<S>(_simd, values: &[f64], out: &mut [u8]) {
        // Adding this leaves a small whole number in the lowest bits.
        const SHIFT: f64 = (1_u64 << 52) as f64;
        let clamp = |value: f64| if value > 255.0 { 255.0 } else if value > 0.0 { value } else { 0.0 };
        each(values, out, |value| (clamp(value).floor() + SHIFT).to_bits() as u8);
    }
}

#[inline(always)]
pub fn each<A: Copy, B>(values: &[A], out: &mut [B], function: impl Fn(A) -> B) {
    for (out, &value) in out.iter_mut().zip(values) {
        *out = function(value);
    }
}
