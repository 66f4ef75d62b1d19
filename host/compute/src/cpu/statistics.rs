//! Moments and quantiles of a plane's finite values.

use super::{
    formula::Plane,
    plan::STRIP,
    simd::{WIDEST, load, vectorised},
    strips::{Buffers, Evaluator, Strip},
};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub struct Moments {
    pub count: u64,
    pub mean: f64,
    /// The sum of squared distances from the mean.
    squares: f64,
    pub minimum: f64,
    pub maximum: f64,
}

impl Moments {
    pub const NONE: Self =
        Self { count: 0, mean: f64::NAN, squares: f64::NAN, minimum: f64::NAN, maximum: f64::NAN };

    pub fn variance(&self) -> f64 {
        self.squares / self.count as f64
    }

    /// Chan's update, which loses nothing when the mean dwarfs the spread.
    pub fn merge(self, other: Self) -> Self {
        if self.count == 0 || other.count == 0 {
            return if self.count == 0 { other } else { self };
        }
        let count = self.count + other.count;
        let (gap, share) = (other.mean - self.mean, other.count as f64 / count as f64);
        Self {
            count,
            mean: self.mean + gap * share,
            squares: self.squares + other.squares + gap * gap * share * self.count as f64,
            minimum: self.minimum.min(other.minimum),
            maximum: self.maximum.max(other.maximum),
        }
    }
}

vectorised! {
    /// Of at most one strip.
    pub fn moments<S>(simd, values: &[f64]) -> Moments {
        let mut padded = [f64::NAN; STRIP];
        padded[..values.len()].copy_from_slice(values);
        let padded = &padded[..values.len().next_multiple_of(WIDEST)];
        let [zero, one, low, high] = [0.0, 1.0, f64::MIN, f64::MAX];
        let (zero, one, low, high) =
            (simd.splat_f64s(zero), simd.splat_f64s(one), simd.splat_f64s(low), simd.splat_f64s(high));
        let (mut count, mut sum, mut minimum, mut maximum, mut squares) = (zero, zero, high, low, zero);
        for lanes in padded.chunks_exact(S::F64_LANES) {
            let [value] = load::<S, 1>(lanes, 0);
            let finite = simd.less_than_or_equal_f64s(simd.abs_f64s(value), high);
            count = simd.add_f64s(count, simd.select_f64s(finite, one, zero));
            sum = simd.add_f64s(sum, simd.select_f64s(finite, value, zero));
            minimum = simd.min_f64s(minimum, simd.select_f64s(finite, value, high));
            maximum = simd.max_f64s(maximum, simd.select_f64s(finite, value, low));
        }
        let count = simd.reduce_sum_f64s(count);
        if count == 0.0 {
            return Moments::NONE;
        }
        let mean = simd.reduce_sum_f64s(sum) / count;
        for lanes in padded.chunks_exact(S::F64_LANES) {
            let [value] = load::<S, 1>(lanes, 0);
            let finite = simd.less_than_or_equal_f64s(simd.abs_f64s(value), high);
            let gap = simd.select_f64s(finite, simd.sub_f64s(value, simd.splat_f64s(mean)), zero);
            squares = simd.add_f64s(squares, simd.mul_f64s(gap, gap));
        }
        Moments {
            count: count as u64,
            mean,
            squares: simd.reduce_sum_f64s(squares),
            minimum: simd.reduce_min_f64s(minimum),
            maximum: simd.reduce_max_f64s(maximum),
        }
    }
}

/// The finite values that lie in a range, and how many others there are.
#[derive(Default)]
struct Sifted {
    kept: Vec<f64>,
    below: usize,
    count: usize,
}

/// Exact. A sample of the rows suggests a narrow range, and one pass keeps only what lies in it; when
/// the sample misleads, a further pass keeps everything.
pub fn quantile(evaluator: &mut Evaluator, buffers: &Buffers, plane: Plane, fraction: f64) -> Result<f64> {
    const EVERY: usize = 37;
    const MARGIN: f64 = 0.015;
    const ALL: [f64; 2] = [f64::MIN, f64::MAX];
    let mut sample = sift_rows(evaluator, buffers, plane, EVERY, ALL)?;
    let low = sample.quantile(fraction - MARGIN).unwrap_or(f64::MIN);
    let high = sample.quantile(fraction + MARGIN).unwrap_or(f64::MAX);
    if let Some(found) = sift_rows(evaluator, buffers, plane, 1, [low, high])?.quantile(fraction) {
        return Ok(found);
    }
    Ok(sift_rows(evaluator, buffers, plane, 1, ALL)?.quantile(fraction).unwrap_or(f64::NAN))
}

fn sift_rows(
    evaluator: &mut Evaluator,
    buffers: &Buffers,
    plane: Plane,
    every: usize,
    range: [f64; 2],
) -> Result<Sifted> {
    let (formula, mut sifted) = (evaluator.plan.formula, Sifted::default());
    for y in (every / 2..formula.rows).step_by(every) {
        sifted.kept.try_reserve(formula.columns).map_err(|error| {
            Error::OutOfMemory(format!(
                "out of host memory for a quantile of {} values: {error}",
                sifted.count
            ))
        })?;
        for strip in Strip::of_rows(y..y + 1, formula.columns) {
            evaluator.run(buffers, strip)?;
            sift(evaluator.isa, evaluator.values(plane, strip), range, &mut sifted);
        }
    }
    Ok(sifted)
}

vectorised! {
    fn sift<S>(_simd, values: &[f64], range: [f64; 2], sifted: &mut Sifted) {
        let [low, high] = range;
        let mut inside = [0u8; STRIP];
        let (mut count, mut below) = (0, 0);
        for (inside, &value) in inside.iter_mut().zip(values) {
            count += usize::from(value.abs() <= f64::MAX);
            below += usize::from((f64::MIN <= value) & (value < low));
            *inside = u8::from((low <= value) & (value <= high));
        }
        // A branch here would be guessed wrong for each value that is kept.
        let (mut kept, mut length) = ([0.0; 256], 0u8);
        for (&inside, &value) in inside.iter().zip(values) {
            kept[usize::from(length)] = value;
            length += inside;
        }
        sifted.kept.extend_from_slice(&kept[..length.into()]);
        sifted.count += count;
        sifted.below += below;
    }
}

const _: () = assert!(STRIP < 256, "`sift` counts in a byte");

impl Sifted {
    /// None unless the one or two values that it needs were kept.
    fn quantile(&mut self, fraction: f64) -> Option<f64> {
        let position = self.count.checked_sub(1)? as f64 * fraction;
        let rank = (position as usize).checked_sub(self.below)?;
        if !(0.0..=1.0).contains(&fraction) || rank >= self.kept.len() {
            return None;
        }
        let (_, &mut lower, above) = self.kept.select_nth_unstable_by(rank, f64::total_cmp);
        if position.fract() == 0.0 {
            return Some(lower);
        }
        let upper = above.iter().copied().reduce(f64::min)?;
        Some(lower + (upper - lower) * position.fract())
    }
}
