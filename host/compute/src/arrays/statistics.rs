//! Summaries of an array, for guests that cannot afford to read it.

use super::{Array, ReadError};

/// All but the counts are over the finite values, and NaN when there are none.
#[derive(Clone, Copy, Debug)]
pub struct Statistics {
    pub finite: u64,
    pub nan: u64,
    pub infinite: u64,
    pub min: f64,
    pub max: f64,
    pub mean: f64,
    /// Divided by the count, not by one less.
    pub std: f64,
}

/// Independent sums, which the compiler can keep in vector registers.
const LANES: usize = 8;

impl Array {
    /// Takes one pass, in constant memory.
    pub fn statistics(&self) -> Result<Statistics, ReadError> {
        let (mut finite, mut nan, mut sum, mut squares) = (0.0, 0, 0.0, 0.0);
        let (mut min, mut max) = (f64::INFINITY, f64::NEG_INFINITY);
        self.visit(|block| {
            let count = fold(block, 0.0, |count, _| count + 1.0, |a, b| a + b);
            if count < block.len() as f64 {
                nan += block.iter().filter(|value| value.is_nan()).count() as u64;
            }
            if count == 0.0 {
                return;
            }
            let (least, most) =
                (|a: f64, b| if b < a { b } else { a }, |a: f64, b| if b > a { b } else { a });
            (min, max) = (fold(block, min, least, least), fold(block, max, most, most));
            // Squares are taken about each block's own mean, so that a high sky level costs no precision.
            let total = fold(block, 0.0, |sum, value| sum + value, |a, b| a + b);
            let mean = total / count;
            squares += fold(block, 0.0, |sum, value| sum + (value - mean) * (value - mean), |a, b| a + b);
            if finite > 0.0 {
                squares += (mean - sum / finite).powi(2) * finite * count / (finite + count);
            }
            (finite, sum) = (finite + count, sum + total);
        })?;
        if finite == 0.0 {
            (min, max) = (f64::NAN, f64::NAN);
        }
        let (mean, std, finite) = (sum / finite, (squares / finite).sqrt(), finite as u64);
        Ok(Statistics { finite, nan, infinite: self.all().end - finite - nan, min, max, mean, std })
    }

    /// The values below which these fractions of the finite values lie, interpolated as NumPy does.
    pub fn quantiles(&self, fractions: &[f64]) -> Result<Vec<f64>, ReadError> {
        let mut values: Vec<f64> = self.room(&self.all(), 1)?;
        values.clear();
        self.visit(|block| values.extend(block.iter().filter(|value| value.is_finite())))?;
        Ok(fractions.iter().map(|&fraction| quantile(&mut values, fraction)).collect())
    }
}

/// Folds the finite values with `step` in several lanes, and the lanes with `join`.
fn fold(values: &[f64], start: f64, step: impl Fn(f64, f64) -> f64, join: impl Fn(f64, f64) -> f64) -> f64 {
    let mut lanes = [start; LANES];
    let mut add = |values: &[f64]| {
        for (lane, &value) in lanes.iter_mut().zip(values) {
            *lane = if value.abs() < f64::INFINITY { step(*lane, value) } else { *lane };
        }
    };
    let (groups, rest) = values.as_chunks::<LANES>();
    groups.iter().for_each(|group| add(group));
    add(rest);
    lanes.into_iter().fold(start, join)
}

/// NaN if there are no values, or `fraction` is not from 0 to 1. Reorders `values`.
fn quantile(values: &mut [f64], fraction: f64) -> f64 {
    if values.is_empty() || !(0.0..=1.0).contains(&fraction) {
        return f64::NAN;
    }
    let position = (values.len() - 1) as f64 * fraction;
    let (_, &mut below, rest) = values.select_nth_unstable_by(position as usize, f64::total_cmp);
    let above = rest.iter().copied().reduce(f64::min).unwrap_or(below);
    below + (above - below) * position.fract()
}
