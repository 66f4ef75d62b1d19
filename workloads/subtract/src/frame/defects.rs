//! Finds an image's bad pixels, and fills those that their neighbours can stand in for.
//!
//! A missing pixel costs the residual a whole kernel's area. That is right where unknown light may hide, but
//! a mask with one pixel in a thousand would leave little. So small defects are filled.

use tallyho_sdk::compute::{Buffer, Formula, Peak, Plane};

use super::Sky;
use crate::math::{
    Patch, Surface,
    basis::{gaussian, normalised},
    robust,
};

pub struct Defects {
    /// 1 on a bad pixel.
    pub map: Buffer<u8>,
    pub count: u64,
    pub zeros: u64,
    pub saturated: u64,
    /// Pixels with a variance of 0 or less.
    pub nonpositive: u64,
    /// Those that have their neighbours' value. The others are missing.
    pub filled: u64,
    maximum: f64,
}

impl Defects {
    /// Blanks what is not finite, masked, without a variance, or among zeros.
    pub fn find(pixels: &Buffer, variance: Option<&Buffer>, masked: Option<Buffer>) -> Self {
        let (rows, columns) = pixels.shape();
        let all = rows as u64 * columns as u64;
        let mut formula = Formula::new(pixels.shape());
        let (values, variance) = (formula.read(pixels), variance.map(|variance| formula.read(variance)));
        // Squares of what is larger would overflow.
        let values = formula.within(values, -1e100, 1e100);
        let usable = variance.map(|variance| formula.within(variance, f64::MIN_POSITIVE, f64::MAX));
        let unmasked = masked.as_ref().map(|masked| formula.read(masked));
        let kept = formula.where_present(values, usable.into_iter().chain(unmasked));
        let zeros = formula.within(kept, 0.0, 0.0);
        let [kept, zeros] = formula.store_and_measure(kept, pixels, [kept, zeros]);
        let nonpositive = variance.filter(|_| kept.count < all).map_or(0, |variance| {
            let nonpositive = formula.within(variance, f64::MIN, 0.0);
            formula.moments([nonpositive])[0].count
        });
        drop(formula);
        drop(masked);

        let good = if zeros.count > ZERO_RUN as u64 { blank_zeros(pixels) } else { kept.count };
        let defects = Self {
            map: Buffer::zeros(rows, columns),
            count: all - good,
            zeros: kept.count - good,
            saturated: 0,
            nonpositive,
            filled: 0,
            maximum: kept.maximum,
        };
        if good < all {
            defects.mark_missing(pixels);
        }
        defects
    }

    pub fn fill(&mut self, pixels: &Buffer, background: &Surface, sky: Sky) {
        if self.count > 0 {
            let good = pixels.shape().0 as u64 * pixels.shape().1 as u64 - self.count;
            self.filled = fill(pixels, &self.map, background, sky) - good;
        }
    }

    /// Blanks what is saturated by the card or by the look of the brightest stars, and gives that level.
    pub fn saturate(&mut self, pixels: &Buffer, card: Option<f64>, peaks: &[Peak], sky: Sky) -> Option<f64> {
        // A card at the level of the sky is in other units, or stands for "unknown".
        let card = card.filter(|&level| level > sky.level + 20.0 * sky.sigma);
        let ceiling = card.into_iter().chain(flat_tops(pixels, peaks, sky)).reduce(f64::min)?;
        // A detector is no longer linear just below, and flat-fielding blurs the level.
        let level = sky.level + 0.95 * (ceiling - sky.level);
        if self.maximum >= level {
            let mut formula = Formula::new(pixels.shape());
            let values = formula.read(pixels);
            let (below, above) = (
                formula.within(values, f64::MIN, level.next_down()),
                formula.within(values, level, f64::MAX),
            );
            self.saturated = formula.store_and_measure(below, pixels, [above])[0].count;
            self.count += self.saturated;

            self.mark_missing(pixels);
        }
        Some(level)
    }

    fn mark_missing(&self, pixels: &Buffer) {
        let mut formula = Formula::new(pixels.shape());
        let (values, marked) = (formula.read(pixels), formula.read(&self.map));
        let marked = formula.where_present(marked, [values]);
        let marked = formula.fill(marked, 1.0);
        formula.store(marked, &self.map);
    }
}

/// A zero with this many more within as many pixels of its row or column is no measurement.
const ZERO_RUN: usize = 7;

/// Resampling leaves zeros where it had no data. Gives how many pixels are left.
fn blank_zeros(pixels: &Buffer) -> u64 {
    let mut formula = Formula::new(pixels.shape());
    let values = formula.read(pixels);
    let zero = formula.within(values, 0.0, 0.0);
    let is_zero = presence(&mut formula, zero);
    let zeros: Buffer<u8> = formula.to_buffer(is_zero);

    let mut formula = Formula::new(pixels.shape());
    let (values, is_zero, run) = (formula.read(pixels), formula.read(&zeros), [1.0; 2 * ZERO_RUN + 1]);
    let counts = [formula.separable(&zeros, &[1.0], &run), formula.separable(&zeros, &run, &[1.0])];
    let alone = counts.map(|count| {
        // Near an edge there is no count, and the other direction decides, but in the corners.
        let count = formula.sum([(1.0, [count, is_zero])]);
        let count = formula.fill(count, 0.0);
        formula.within(count, 0.0, ZERO_RUN as f64)
    });
    let inside = counts.map(|count| presence(&mut formula, count));
    let in_corner = formula.sum([(1.0, vec![is_zero]), (-1.0, vec![inside[0]]), (-1.0, vec![inside[1]])]);
    let off_corner = formula.within(in_corner, f64::MIN, 0.5);
    let kept = formula.where_present(values, alone.into_iter().chain([off_corner]));
    formula.store_and_measure(kept, pixels, [kept])[0].count
}

/// Gives a bad pixel the mean of its neighbours, if enough of them are good. Gives how many pixels then have a value.
fn fill(pixels: &Buffer, bad: &Buffer<u8>, background: &Surface, sky: Sky) -> u64 {
    // The share of the weight that may be missing: on a source that of one column, and on the sky that of three.
    const THIN: f64 = 0.5;
    const WIDE: f64 = 0.95;
    const SKY_SIGMAS: f64 = 6.0;
    let mut formula = Formula::new(pixels.shape());
    let (values, level) = (formula.read(pixels), background.plane(&mut formula));
    let light = formula.sum([(1.0, [values]), (-1.0, [level])]);
    let light = formula.fill(light, 0.0);
    let light: Buffer = formula.to_buffer(light);

    let line = normalised(gaussian(0.9, 2));
    let (sum, missing) = (formula.separable(&light, &line, &line), formula.separable(bad, &line, &line));
    let (thin, wide) = (formula.within(missing, 0.0, THIN), formula.within(missing, 0.0, WIDE));
    let present = formula.sum([(1.0, vec![]), (-1.0, vec![wide])]);
    let scale = formula.reciprocal(present);
    let mean = formula.sum([(1.0, [sum, scale])]);
    let faint = formula.within(mean, -SKY_SIGMAS * sky.sigma, SKY_SIGMAS * sky.sigma);
    let (is_thin, is_faint, is_bad) =
        (presence(&mut formula, thin), presence(&mut formula, faint), formula.read(bad));
    let unfillable = formula.sum([(1.0, [is_bad]), (-1.0, [is_thin]), (-1.0, [is_faint])]);
    let has_value = formula.within(unfillable, f64::MIN, 0.5);
    let (values, mean) = (formula.fill(values, 0.0), formula.fill(mean, 0.0));
    let terms =
        [(1.0, vec![values]), (1.0, vec![is_bad, mean]), (1.0, vec![is_bad, level]), (0.0, vec![has_value])];
    let filled = formula.sum(terms);
    formula.store_and_measure(filled, pixels, [filled])[0].count
}

/// 1 where the plane has a value, and 0 where it is missing.
pub fn presence(formula: &mut Formula, plane: Plane) -> Plane {
    let one = formula.sum([(1.0, vec![]), (0.0, vec![plane])]);
    formula.fill(one, 0.0)
}

/// The level at which the brightest stars are cut off, if they are.
fn flat_tops(pixels: &Buffer, peaks: &[Peak], sky: Sky) -> Option<f64> {
    let mut tops = Vec::new();
    for peak in peaks.iter().take(30) {
        let patch = Patch::cut(pixels, peak.place, 15).map(|value| value - sky.level);
        let near = patch.pixels().filter(|(place, _)| place.length() < 4.0);
        let top = near.map(|(_, value)| value).fold(0.0, f64::max);
        // What is higher still belongs to a neighbour.
        let above =
            |share: f64| patch.values.iter().filter(|value| (share * top..=top).contains(*value)).count();
        // Of the pixels above half of a star's height, 7% are within 5% of it. A cosmic ray is flat too, but bare.
        let is_flat = above(0.95) >= 5 && 5 * above(0.95) >= above(0.5);
        let is_cut = above(1.0) >= 2;
        let has_wings = above(0.1) >= above(0.95) + 12 && top > 100.0 * sky.sigma;
        if has_wings {
            tops.push((top, is_flat || is_cut));
        }
    }
    let highest = tops.iter().map(|(top, _)| *top).fold(0.0, f64::max);
    let flat = tops.iter().filter(|(top, is_flat)| *is_flat && *top > 0.8 * highest);
    Some(sky.level + robust::quantile(flat.map(|(top, _)| *top), 0.0)).filter(|level| level.is_finite())
}
