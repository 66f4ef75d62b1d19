//! Chooses the sources on which the kernel is fitted, and sums up what each of them says about it.

use std::collections::BTreeMap;

use nalgebra::DMatrix;
use tallyho_sdk::compute::{Buffer, Gram};

use super::basis::Basis;
use crate::{
    engine::{self, Stamp},
    frame::Frame,
    math::{Patch, Point},
    stars::partners,
};

/// The image is cut into at most this many cells along a side, each of which gives its best stamps in turn.
const CELLS: usize = 10;
const LEAST_CELL: usize = 64;
const MOST_IN_A_CELL: usize = 4;
/// Transients lie on galaxies. At this weight one cannot bend the kernel to itself, and so stands out.
const GALAXY_WEIGHT: f64 = 0.1;
/// A stamp counts half when its signal's χ² is this many times its noise's.
const NOISE_WEIGHT: f64 = 5.0;
/// A stamp is of no use when the source's filled pixels hold more light than this many sigmas of the goal's sky.
const MOST_FILLED: f64 = 40.0;

pub struct Cutter<'a> {
    pub source: &'a Frame,
    pub goal: &'a Frame,
    pub fit_mask: Option<&'a Buffer>,
    /// Of the goal from the source.
    pub offset: Point,
    pub flux_ratio: f64,
    pub reach: usize,
    /// Where the goal has point sources.
    pub stars: Vec<Point>,
}

/// What one stamp says about the kernel, whatever its own sky is.
pub struct Evidence {
    pub place: (usize, usize),
    /// The Gram matrix of the basis's terms and then the goal.
    pub gram: DMatrix<f64>,
    pub pixels: f64,
    /// Its weight in the fit. The source's noise blurs the kernel, so a stamp with little else counts less.
    pub weight: f64,
    /// Of the variance that weighted its pixels, which took the kernel for one pixel.
    pub source_share: f64,
}

impl Cutter<'_> {
    pub fn evidence(&self, basis: &Basis, most: usize) -> Vec<Evidence> {
        let kernel_reach = basis.filters.shape().map(|side| side / 2);
        let (mut places, mut stamps, mut shares) = (Vec::<(usize, usize)>::new(), Vec::new(), Vec::new());
        for place in self.places(most) {
            let apart = |other: &(usize, usize)| {
                other.0.abs_diff(place.0).max(other.1.abs_diff(place.1)) > self.reach
            };
            if stamps.len() < most
                && places.iter().all(apart)
                && let Some((stamp, share)) = self.cut(place, kernel_reach)
            {
                places.push(place);
                stamps.push(stamp);
                shares.push(share);
            }
        }
        let grams = engine::stamp_grams(&stamps, &basis.filters);
        let enough = ((2 * self.reach + 1).pow(2) as u64 / 4).max(3);
        let usable = places.into_iter().zip(shares).zip(grams).filter(|(_, gram)| gram.count >= enough);
        let evidence = usable.map(|((place, source_share), gram)| {
            let is_star = self.stars.iter().any(|&star| (star - Point::of_pixel(place)).length() < 2.0);
            Evidence::new(place, gram, basis, if is_star { 1.0 } else { GALAXY_WEIGHT }, source_share)
        });
        evidence.filter(|evidence| evidence.gram.iter().all(|sum| sum.is_finite())).collect()
    }

    /// The peaks that both images have: first the best of each cell, then the second best, and so on.
    fn places(&self, most: usize) -> Vec<(usize, usize)> {
        let (rows, columns) = self.goal.pixels.shape();
        let points =
            |frame: &Frame| Vec::from_iter(frame.peaks.iter().map(|peak| Point::of_pixel(peak.place)));
        let height = |&(source, goal): &(usize, usize)| {
            self.source.peaks[source].value.min(self.goal.peaks[goal].value)
        };
        let mut shared = partners(&points(self.source), &points(self.goal), self.offset);
        shared.sort_by(|a, b| height(b).total_cmp(&height(a)));
        let cell = (rows.max(columns).div_ceil(CELLS)).max(LEAST_CELL);
        let mut taken = BTreeMap::<(usize, usize), usize>::new();
        let mut ranked = Vec::new();
        for place in shared.into_iter().map(|(_, goal)| self.goal.peaks[goal].place) {
            let rank = taken.entry((place.0 / cell, place.1 / cell)).or_default();
            ranked.push((*rank, place));
            *rank += 1;
        }
        ranked.sort_by_key(|(rank, _)| *rank);
        let deepest = MOST_IN_A_CELL.max(4 * most / (CELLS * CELLS));
        ranked.into_iter().filter(|(rank, _)| *rank < deepest).map(|(_, place)| place).collect()
    }

    /// None where the source's own pixel cannot be fitted. The rest may hang over holes and edges, or the kernel
    /// would have no stamps in the corners. Also gives the source's share of the variance.
    fn cut(&self, place: (usize, usize), [down, across]: [usize; 2]) -> Option<(Stamp, f64)> {
        let reach = (self.reach + down, self.reach + across);
        let (source, goal) = (self.source.light_around(place, reach), self.goal.light_around(place, reach));
        let is_near = |at: Point| at.y.abs() <= down as f64 && at.x.abs() <= across as f64;
        let has_hole = |frame: &Frame, patch: &Patch| {
            let is_inside = is_inside(place, (down, across), frame.pixels.shape());
            !is_inside || frame.has_holes && patch.pixels().any(|(at, value)| value.is_nan() && is_near(at))
        };
        let allowed = self.fit_mask.map(|mask| Patch::cut(mask, place, self.reach));
        let is_allowed = |y, x| allowed.as_ref().is_none_or(|allowed| allowed.at(y, x) == 1.0);
        if has_hole(self.source, &source) || has_hole(self.goal, &goal) || !is_allowed(0, 0) {
            return None;
        }

        // A variance that was made from the pixels would favour those whose noise is negative. Smoothing hides that.
        let variance = |frame: &Frame| Patch::cut(&frame.variance, place, self.reach + 1).box_mean();
        let (source_variance, goal_variance) = (variance(self.source), variance(self.goal));
        let bad = [self.source, self.goal].map(|frame| Patch::cut(&frame.bad, place, self.reach));
        let mut weight = Patch { reach, values: vec![f64::NAN; goal.values.len()] };
        let (side, width, middle) = (2 * self.reach + 1, goal.shape()[1], self.reach as isize);
        let (mut filled, mut count, mut share) = (0.0, 0.0, 0.0);
        for (y, x) in (0..side).flat_map(|y| (0..side).map(move |x| (y, x))) {
            let (inner, outer) = (y * side + x, (y + down) * width + x + across);
            filled += bad[0].values[inner].max(0.0) * source.values[outer].max(0.0);
            let is_good = bad.iter().all(|bad| bad.values[inner] == 0.0);
            if is_good && is_allowed(y as isize - middle, x as isize - middle) {
                let noise =
                    goal_variance.values[inner] + self.flux_ratio.powi(2) * source_variance.values[inner];
                weight.values[outer] = noise.recip();
                (count, share) = (count + 1.0, share + 1.0 - goal_variance.values[inner] / noise);
            }
        }
        (self.flux_ratio * filled < MOST_FILLED * self.goal.sky.sigma)
            .then_some((Stamp { source, goal, weight }, share / count))
    }
}

fn is_inside((row, column): (usize, usize), (down, across): (usize, usize), shape: (usize, usize)) -> bool {
    row >= down && column >= across && row + down < shape.0 && column + across < shape.1
}

impl Evidence {
    /// `gram` has the filters, 1 and the goal.
    fn new(place: (usize, usize), gram: Gram, basis: &Basis, weight: f64, source_share: f64) -> Self {
        let (filters, terms) = basis.terms.shape();
        let raw = DMatrix::from_vec(filters + 2, filters + 2, gram.sums);
        let sky = raw.column(filters);
        let without_sky = &raw - sky * sky.transpose() / sky[filters];
        let mut change = DMatrix::zeros(filters + 2, terms + 1);
        change.view_mut((0, 0), (filters, terms)).copy_from(&basis.terms);
        change[(filters + 1, terms)] = 1.0;
        let (pixels, gram) = (gram.count as f64, change.tr_mul(&(without_sky * &change)));
        let signal = (gram[(terms, terms)] - pixels).max(0.1 * pixels);
        Self { place, gram, pixels, source_share, weight: weight * signal / (signal + NOISE_WEIGHT * pixels) }
    }
}
