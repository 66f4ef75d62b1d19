//! The sources of an image, and the stars that two images share.

mod photometry;
mod registration;
pub mod shape;

pub use photometry::Response;
pub use registration::{Registration, partners};
use shape::Shape;
use tallyho_sdk::compute::{Buffer, Formula, Peak};

use crate::{
    frame::{Frame, Sky},
    math::{
        Patch, Point,
        basis::{gaussian, normalised},
        robust,
    },
};

pub const FWHM_PER_SIGMA: f64 = 2.354_82;
/// Taken for the stars' sigma where there are none.
const USUAL_SIGMA: f64 = 1.5;
const MOST_PEAKS: usize = 5000;
const MOST_MEASURED: usize = 250;

#[derive(Clone, Copy)]
pub struct Source {
    pub place: Point,
    /// Of the round Gaussian that fits it best, as is the flux.
    pub sigma: f64,
    pub flux: f64,
    /// Its flux over the sky's noise in that.
    pub significance: f64,
}

impl Source {
    /// Of a cut-out whose rim is sky.
    pub fn reach(&self) -> usize {
        reach(self.sigma)
    }
}

fn reach(sigma: f64) -> usize {
    (5.0 * sigma).ceil().max(7.0) as usize
}

/// What stands well above its surroundings, brightest first.
pub fn find_peaks(pixels: &Buffer, sky: Sky) -> Vec<Peak> {
    const LEAST_SIGMAS: f64 = 8.0;
    let (core, surroundings) = (normalised(gaussian(1.5, 3)), normalised(vec![1.0; 15]));
    let noise = sky.sigma * core.iter().map(|tap| tap * tap).sum::<f64>();
    let mut formula = Formula::new(pixels.shape());
    let (core, surroundings) =
        (formula.separable(pixels, &core, &core), formula.separable(pixels, &surroundings, &surroundings));
    let height = formula.sum([(noise.recip(), [core]), (-noise.recip(), [surroundings])]);
    let height = formula.within(height, 0.0, f64::MAX);
    formula.to_buffer::<f64>(height).peaks(4, LEAST_SIGMAS, MOST_PEAKS)
}

/// Leaves out those that have a hole near their centre, or that no Gaussian fits.
pub fn measure_brightest(pixels: &Buffer, peaks: &[Peak], sky: Sky) -> Vec<Source> {
    let measure = |peak: &Peak| {
        let mut sigma = USUAL_SIGMA;
        // A broad source needs a larger cut-out than the first.
        for _ in 0..3 {
            let patch = Patch::cut(pixels, peak.place, reach(1.3 * sigma).min(60));
            let level = robust::median(patch.rim());
            let patch = patch.map(|value| value - level);
            let (centre, fitted) = shape::fit(&patch, sigma)?;
            sigma = fitted;
            if reach(sigma) <= patch.reach.0 {
                let is_whole =
                    patch.pixels().all(|(at, value)| value.is_finite() || at.length() > 3.0 * sigma);
                let response = Shape::of(&patch, centre, sigma).response;
                let significance = response / (sky.sigma * sigma * std::f64::consts::PI.sqrt());
                let place = Point::of_pixel(peak.place) + centre;
                return is_whole.then_some(Source { place, sigma, flux: 2.0 * response, significance });
            }
        }
        None
    };
    peaks.iter().take(2 * MOST_MEASURED).filter_map(measure).take(MOST_MEASURED).collect()
}

/// What the two images of a pair have in common.
pub struct Field {
    pub registration: Registration,
    /// The point sources among the brightest, as each image shows them, brightest first.
    pub stars: Vec<[Source; 2]>,
}

impl Field {
    pub fn new([reference, target]: &[Frame; 2]) -> Self {
        let (registration, shared) =
            registration::register(&reference.sources, &target.sources, target.pixels.shape());
        Self { registration, stars: point_sources(shared) }
    }

    /// The stars' sigma in one image.
    pub fn sigma(&self, image: usize) -> Option<f64> {
        let weighted = self.stars.iter().map(|star| (star[image].sigma, star[image].significance.min(50.0)));
        Some(robust::weighted_median(weighted)).filter(|sigma| sigma.is_finite())
    }

    pub fn sigma_or_usual(&self, image: usize) -> f64 {
        self.sigma(image).unwrap_or(USUAL_SIGMA)
    }

    /// Of the target to the reference, roughly.
    pub fn flux_ratio(&self) -> f64 {
        robust::median(self.stars.iter().take(50).map(|[reference, target]| target.flux / reference.flux))
    }
}

/// Stars share one size, which is the smallest that many sources have. Galaxies spread out above it.
fn point_sources(mut shared: Vec<[Source; 2]>) -> Vec<[Source; 2]> {
    let size = |source: &[Source; 2]| (source[0].sigma * source[1].sigma).sqrt().ln();
    let weight = |source: &[Source; 2]| source[0].significance.min(source[1].significance).min(40.0).powi(2);
    let support = |around: f64| -> f64 {
        shared.iter().filter(|source| (size(source) - around).abs() < 0.05).map(weight).sum()
    };
    let supported: Vec<(f64, f64)> =
        shared.iter().map(|source| (size(source), support(size(source)))).collect();
    let most = supported.iter().map(|(_, support)| *support).fold(0.0, f64::max);
    // One clear source will do where all are few. What is as small as a pixel is a defect of the detector.
    let enough = (0.4 * most).min((0.05 * most).max(400.0));
    let well_supported = supported.iter().filter(|(size, support)| *support >= enough && size.exp() > 0.5);
    let smallest = well_supported.map(|(size, _)| *size).reduce(f64::min);
    let mut middle = smallest.unwrap_or_else(|| robust::median(shared.iter().map(size)));
    for reach in [0.15, 0.1] {
        let near = shared.iter().filter(|source| (size(source) - middle).abs() < reach);
        middle = robust::weighted_median(near.map(|source| (size(source), weight(source))));
    }
    shared.retain(|source| (size(source) - middle).abs() < 0.12);
    shared
}
