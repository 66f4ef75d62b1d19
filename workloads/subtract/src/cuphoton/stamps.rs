//! Automatic stamps: boxes around the brightest peaks, to which the fit is then confined.

use std::ops::Range;

use tallyho_sdk::{
    Error, Result,
    compute::{Buffer, Formula},
};

use super::Pair;
use crate::options::Options;

/// The side of the running median that is taken for the sky.
const SKY_SIDE: usize = 15;
/// A peak is the highest pixel within this many rows and columns.
const PEAK_REACH: usize = 4;
const BAND_ROWS: usize = 64;

struct Candidate {
    /// Score, compactness, and spread negated: the greater, the better.
    merits: [f64; 3],
    centre: [usize; 2],
}

pub fn side(options: &Options) -> usize {
    options.auto_stamp_size.unwrap_or(31)
}

/// The stamps' (y, x) centres, best first.
pub fn choose(pair: &Pair, options: &Options) -> Result<Vec<[usize; 2]>> {
    let (side, reach) = (side(options), side(options) / 2);
    let mut candidates = candidates(pair, reach, options.auto_peak_percentile.unwrap_or(99.5) / 100.0)?;
    if candidates.is_empty() {
        return Err(Error::bad_input(format!(
            "no peak above auto_peak_percentile has a whole {side}×{side} stamp of usable pixels around it"
        )));
    }
    candidates.sort_by(|a, b| {
        let merits = b.merits.iter().zip(&a.merits).map(|(b, a)| b.total_cmp(a));
        merits
            .chain([b.centre.cmp(&a.centre)])
            .find(|order| order.is_ne())
            .unwrap_or(std::cmp::Ordering::Equal)
    });
    let mut chosen: Vec<[usize; 2]> = Vec::new();
    for Candidate { centre, .. } in candidates {
        let square = |a: usize, b: usize| (a.abs_diff(b) as u64).pow(2);
        let apart = |other: &[usize; 2]| {
            square(other[0], centre[0]) + square(other[1], centre[1]) >= square(reach, 0)
        };
        if chosen.len() < options.auto_stamp_count.unwrap_or(5) && chosen.iter().all(apart) {
            chosen.push(centre);
        }
    }
    Ok(chosen)
}

/// 1 inside the stamps and 0 elsewhere.
pub fn mask((rows, columns): (usize, usize), centres: &[[usize; 2]], side: usize) -> Buffer {
    let (mut mask, reach) = (Buffer::zeros(rows, columns), side / 2);
    for &[y, x] in centres {
        let mut band = mask.read_rows(y - reach..y + reach + 1);
        band.chunks_mut(columns).for_each(|row| row[x - reach..=x + reach].fill(1.0));
        mask.write_rows(y - reach, &band);
    }
    mask
}

fn candidates(pair: &Pair, reach: usize, fraction: f64) -> Result<Vec<Candidate>> {
    let (rows, columns) = pair.shape();
    let (mean, detail, threshold) = mean_and_detail(pair, fraction)?;
    let mut found = Vec::new();
    let end = rows.saturating_sub(reach);
    for band in (reach..end).step_by(BAND_ROWS).map(|top| top..end.min(top + BAND_ROWS)) {
        let (mean, detail) = (Band::read(&mean, &band, reach), Band::read(&detail, &band, PEAK_REACH));
        let variance = pair.variance.as_ref().map(|variance| Band::read(variance, &band, 0));
        for centre in band.flat_map(|y| (reach..columns.saturating_sub(reach)).map(move |x| [y, x])) {
            let height = detail.at(centre);
            if height > threshold && !detail.around(centre, PEAK_REACH).any(|other| other > height) {
                let noise = variance.as_ref().map_or(1.0, |variance| variance.at(centre).sqrt());
                let merits = merits(&mean.around(centre, reach).collect::<Vec<_>>(), reach, noise);
                found.extend(merits.map(|merits| Candidate { merits, centre }));
            }
        }
    }
    Ok(found)
}

/// The mean of the two images, that mean less the sky, and the height that a peak must exceed.
/// Both images are missing where a pixel is not usable.
fn mean_and_detail(pair: &Pair, fraction: f64) -> Result<(Buffer, Buffer, f64)> {
    let mut formula = Formula::new(pair.shape());
    let (reference, target) = (formula.read(&pair.reference), formula.read(&pair.target));
    let (mean, variance) =
        (formula.sum([(0.5, [reference]), (0.5, [target])]), pair.operands().usable_variance(&mut formula));
    let mean = formula.where_present(mean, variance);
    let mean = formula.within(mean, f64::MIN, f64::MAX);
    let median = formula.quantile(mean, 0.5);
    if median.is_nan() {
        return Err(Error::bad_input("no pixel is usable for automatic stamps"));
    }
    let filled = formula.fill(mean, median);
    let sky = formula.to_buffer::<f64>(filled).running_median(SKY_SIDE);
    let mean = formula.to_buffer(mean);

    // The detail takes the sky's place in memory.
    let mut formula = Formula::new(pair.shape());
    let (mean_plane, stored) = (formula.read(&mean), formula.read(&sky));
    let detail = formula.sum([(1.0, [mean_plane]), (-1.0, [stored])]);
    formula.store(detail, &sky);
    let threshold = formula.quantile(stored, fraction);
    Ok((mean, sky, threshold))
}

/// None for a stamp with an unusable pixel, or with nothing above its median.
fn merits(stamp: &[f64], reach: usize, noise: f64) -> Option<[f64; 3]> {
    if stamp.iter().any(|value| value.is_nan()) {
        return None;
    }
    let (side, middle) = (2 * reach + 1, stamp.len() / 2);
    let median = *stamp.to_vec().select_nth_unstable_by(middle, f64::total_cmp).1;
    let (mut total, mut core, mut moment) = (0.0, 0.0, 0.0);
    for (at, value) in stamp.iter().enumerate() {
        let (dy, dx, excess) =
            ((at / side).abs_diff(reach), (at % side).abs_diff(reach), (value - median).max(0.0));
        total += excess;
        core += if dy.max(dx) <= 1 { excess } else { 0.0 };
        moment += excess * (dy * dy + dx * dx) as f64;
    }
    (total > 0.0).then(|| [(stamp[middle] - median) / noise, core / total, -moment / total])
}

/// Some rows of an image, in the guest's memory.
struct Band {
    values: Vec<f64>,
    rows: Range<usize>,
    columns: usize,
}

impl Band {
    fn read(image: &Buffer, rows: &Range<usize>, margin: usize) -> Self {
        let (height, columns) = image.shape();
        let rows = rows.start.saturating_sub(margin)..height.min(rows.end + margin);
        Self { values: image.read_rows(rows.clone()), rows, columns }
    }

    fn at(&self, [y, x]: [usize; 2]) -> f64 {
        self.values[(y - self.rows.start) * self.columns + x]
    }

    /// The box around a pixel, cut to the image.
    fn around(&self, [y, x]: [usize; 2], reach: usize) -> impl Iterator<Item = f64> {
        let columns = x.saturating_sub(reach)..self.columns.min(x + reach + 1);
        let rows = y.saturating_sub(reach)..self.rows.end.min(y + reach + 1);
        rows.flat_map(move |y| columns.clone().map(move |x| self.at([y, x])))
    }
}
