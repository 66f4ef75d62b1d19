//! Finds what changed: the peaks of the residual under a filter as wide as its stars.

mod flags;
mod noise;
mod saturated;

pub use flags::Flag;
pub use saturated::Saturated;
use tallyho_sdk::compute::{Buffer, Formula, Peak};

use crate::{
    frame::Frame,
    math::{Patch, Point, basis::gaussian, robust},
    stars::{
        Field, Response,
        shape::{self, Shape},
    },
    subtraction::Difference,
};

pub const THRESHOLD: f64 = 5.0;
pub const MOST_CANDIDATES: usize = 10_000;

pub struct Candidate {
    pub place: Point,
    /// The row and column of the peak.
    pub pixel: (usize, usize),
    pub flux: f64,
    pub flux_error: f64,
    /// With the flux's sign.
    pub significance: f64,
    pub flags: Vec<Flag>,
    beside: flags::Beside,
}

/// The residual's variance, pixel by pixel, with a value wherever it has one.
pub fn variance(frames: &[Frame; 2], difference: &Difference) -> Buffer {
    let mut formula = Formula::new(difference.residual.shape());
    let (variance, residual) =
        (noise::variance(&mut formula, frames, difference, &[1.0]), formula.read(&difference.residual));
    let variance = formula.where_present(variance, [residual]);
    formula.to_buffer(variance)
}

pub struct Search<'a> {
    pub frames: &'a [Frame; 2],
    pub difference: &'a Difference,
    /// The filter's, which is that of the residual's stars.
    pub sigma: f64,
    /// Of each image's stars.
    sigmas: [f64; 2],
    response: Response,
    /// The filtered residual over its propagated noise, squared but with its sign, which needs no root.
    squares: Buffer,
    /// The measured noise over the propagated one. Resampling raises it, by tying neighbouring pixels together.
    pub noise_scale: f64,
    /// The significance's spread over the whole image, which is 1 unless the background is uneven.
    pub unevenness: f64,
}

impl<'a> Search<'a> {
    pub fn new(frames: &'a [Frame; 2], field: &Field, difference: &'a Difference) -> Self {
        let goal = difference.convolved.other() as usize;
        let sigma = field.sigma_or_usual(goal);
        let response = Response::new(&frames[goal], field.stars.iter().map(|star| star[goal]), sigma);
        let line = gaussian(sigma, filter_reach(sigma));

        let mut formula = Formula::new(difference.residual.shape());
        let residual = formula.read(&difference.residual);
        let filled = formula.fill(residual, 0.0);
        let filled: Buffer = formula.to_buffer(filled);
        let (filtered, variance) = (
            formula.separable(&filled, &line, &line),
            noise::variance(&mut formula, frames, difference, &line),
        );
        let (size, weight) = (formula.absolute(filtered), formula.reciprocal(variance));
        let squares = formula.sum([(1.0, vec![filtered, size, weight]), (0.0, vec![residual])]);
        let squares = formula.to_buffer(squares);

        let (noise_scale, unevenness) = measure_noise(&squares, sigma);
        let sigmas = [0, 1].map(|image| field.sigma_or_usual(image));
        Self { frames, difference, sigma, sigmas, response, squares, noise_scale, unevenness }
    }

    /// The most significant first.
    pub fn peaks(&self) -> Vec<Peak> {
        self.squares.peaks(peak_reach(self.sigma), (THRESHOLD * self.noise_scale).powi(2), MOST_CANDIDATES)
    }

    pub fn candidate(&self, peak: &Peak) -> Candidate {
        let sign = peak.value.signum();
        let residual =
            Patch::cut(&self.difference.residual, peak.place, self.reach()).map(|value| sign * value);
        let response = |centre: Point| Shape::of(&residual, centre, self.sigma).response;
        let centre = shape::centre(&residual, self.sigma, 1.5 + 0.25 * self.sigma);
        let centre =
            centre.filter(|&centre| response(centre) >= response(Point::default())).unwrap_or_default();
        let (shape, place) = (Shape::of(&residual, centre, self.sigma), Point::of_pixel(peak.place) + centre);

        // The filter gave this at the peak's pixel, and the significance there tells its noise.
        let line = gaussian(self.sigma, filter_reach(self.sigma));
        let weights = Patch::outer(&line, &line);
        let under = weights.pixels().map(|(at, weight)| weight * residual.at(at.y as isize, at.x as isize));
        let at_peak: f64 = under.filter(|value| value.is_finite()).sum();
        let significance = self.to_significance(peak.value);
        let flux = sign * shape.response / self.response.at(place);
        let noise = at_peak / significance.abs() / self.response.at(place);
        let seen = flags::Seen { peak: peak.place, centre, residual: &residual, shape, significance };
        Candidate {
            place,
            pixel: peak.place,
            flux,
            flux_error: noise.hypot(self.response.relative_error * flux),
            significance,
            flags: seen.flags(self),
            beside: seen.beside(self),
        }
    }

    /// Of a cut-out that holds a star and some sky.
    pub fn reach(&self) -> usize {
        (5.0 * self.sigma).ceil().max(5.0) as usize
    }

    pub fn significance_around(&self, place: (usize, usize), reach: usize) -> Patch {
        Patch::cut(&self.squares, place, reach).map(|square| self.to_significance(square))
    }

    pub fn significance_of_rows(&self, rows: std::ops::Range<usize>) -> Vec<f64> {
        self.squares.read_rows(rows).into_iter().map(|square| self.to_significance(square)).collect()
    }

    fn to_significance(&self, square: f64) -> f64 {
        root(square) / self.noise_scale
    }
}

fn filter_reach(sigma: f64) -> usize {
    (3.2 * sigma).ceil() as usize
}

fn peak_reach(sigma: f64) -> usize {
    (1.5 * sigma).ceil() as usize
}

fn root(square: f64) -> f64 {
    square.abs().sqrt().copysign(square)
}

/// The spread of the filtered residual from one filter's width to the next, and about 0, away from its peaks.
fn measure_noise(squares: &Buffer, sigma: f64) -> (f64, f64) {
    // Less than this is no noise but a copy, in which rounding would become a candidate.
    const LEAST: f64 = 0.2;
    // Fewer independent samples than this would be less sure than the propagated noise.
    const SAMPLES: f64 = 300.0;
    let (rows, columns) = squares.shape();
    let step = (rows * columns / 40_000).isqrt().max(1);
    let (width, apart) = (columns.div_ceil(step), ((6.0 * sigma) as usize).div_ceil(step));
    let noise = |sample: &[f64]| {
        let steps =
            sample.chunks(width).flat_map(|row| row.windows(apart + 1).map(|run| run[apart] - run[0]));
        robust::sigma(steps) / std::f64::consts::SQRT_2
    };
    let mut sample: Vec<f64> = squares.read_every(step).into_iter().map(root).collect();
    let (first, spread) = (noise(&sample), robust::sigma(sample.iter().copied()));
    let reach = (5.0 * sigma) as usize;
    for peak in squares.peaks(peak_reach(sigma), (THRESHOLD * first.max(LEAST)).powi(2), MOST_CANDIDATES) {
        let near = |at: usize, length: usize| {
            at.saturating_sub(reach).div_ceil(step)..(at + reach + 1).min(length).div_ceil(step)
        };
        for row in near(peak.place.0, rows) {
            sample[row * width..][near(peak.place.1, columns)].fill(f64::NAN);
        }
    }
    let present = sample.iter().filter(|value| value.is_finite()).count() * step * step;
    let is_sure = present as f64 / (12.0 * sigma * sigma) >= SAMPLES;
    let measured = if is_sure { noise(&sample).max(LEAST) } else { first.max(1.0) };
    (measured, (spread / first.max(measured)).max(0.0))
}
