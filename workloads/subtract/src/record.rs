//! What is recorded of each pair.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    adaptive::Chosen,
    engine::Spread,
    frame::Found,
    input::Role,
    leftover::Leftover,
    math::{Patch, robust::SIGMA_PER_MAD},
    options::Solver,
    search::{Candidate, Search, THRESHOLD},
    stars::Registration,
};

const HOT_SPOTS: usize = 8;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Record {
    /// The rows of candidates.csv, and those of them that have no flag.
    pub candidates: usize,
    pub clean_candidates: usize,
    pub solver: Solver,
    pub convolved: Role,
    #[serde(flatten)]
    pub quality: Quality,
    /// The target's pixels that are not valid because their variance is 0 or less.
    pub nonpositive_variance_count: u64,
    /// Pixels that have a residual although one of the images is bad there. The default solver leaves none.
    pub bad_pixels_subtracted: u64,
    /// Rows and columns, after any crop.
    pub shape: [usize; 2],
    /// Of the matched filter, in pixels.
    pub filter_fwhm: f64,
    /// The noise that was measured under that filter, over the propagated one. Significances allow for it.
    pub noise_scale: f64,
    /// The spread of the significance over the image: 1, unless the background is uneven.
    pub unevenness: f64,
    pub leftover: Leftover,
    pub registration: Registration,
    /// For the default solver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chosen: Option<Chosen>,
    pub reference: Found,
    pub target: Found,
    /// Why the candidates have no exact place on the sky, although the header tries to give one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wcs_fault: Option<String>,
    /// The most significant candidates, those without a flag first.
    pub hot_spots: Vec<HotSpot>,
}

/// Statistics of the residual are unweighted and over the fitted pixels, unless their name says otherwise.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
pub struct Quality {
    /// Σ residual² / variance.
    #[schemars(range(min = 0))]
    pub chi2: f64,
    /// `fit_pixel_count` less the unknowns.
    pub dof: u64,
    /// A position that is listed twice counts twice.
    pub fit_pixel_count: u64,
    pub kernel_sum: f64,
    /// Of the normal equations, scaled to unit diagonal.
    pub condition_number: f64,
    pub residual_mean: f64,
    pub residual_std: f64,
    pub residual_rms: f64,
    pub residual_median: f64,
    /// 1.4826 times the median distance from the median.
    pub robust_sigma: f64,
    /// The pixels that have a residual, fitted or not.
    pub valid_pixel_count: u64,
    /// Null, as is the next, when a wild pixel that was not fitted makes it overflow.
    pub all_pixels_residual_mean: Option<f64>,
    pub all_pixels_residual_std: Option<f64>,
    /// The (y, x) centres of the stamps that were fitted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stamps: Vec<[usize; 2]>,
    #[serde(flatten)]
    pub sweeps: Option<Sweeps>,
}

/// How the spatial solver ended.
#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct Sweeps {
    pub iterations: u32,
    pub converged: bool,
    /// With `flux_conserve`, the kernel's sum at every pixel.
    pub flux_scale: f64,
}

#[derive(Clone, Copy, Serialize, Deserialize, JsonSchema)]
pub struct HotSpot {
    /// The row of the peak.
    pub y: usize,
    /// Its column.
    pub x: usize,
    /// The residual there, with its sign.
    pub peak: f64,
    /// The pixels around it at which the matched filter is beyond 5 sigma.
    pub pixel_count: u64,
}

impl Quality {
    /// The fields that describe the residual alone. `deviation` is the median distance from the median.
    pub fn of_residual(fitted: Spread, valid: Spread, median: f64, deviation: f64) -> Self {
        Self {
            residual_mean: fitted.mean,
            residual_std: fitted.variance.sqrt(),
            residual_rms: fitted.variance.sqrt().hypot(fitted.mean),
            residual_median: median,
            robust_sigma: SIGMA_PER_MAD * deviation,
            valid_pixel_count: valid.count,
            all_pixels_residual_mean: Some(valid.mean).filter(|mean| mean.is_finite()),
            all_pixels_residual_std: Some(valid.variance.sqrt()).filter(|std| std.is_finite()),
            ..Self::default()
        }
    }
}

pub fn hot_spots(candidates: &[Candidate], search: &Search) -> Vec<HotSpot> {
    let spot = |candidate: &Candidate| {
        let around = search.significance_around(candidate.pixel, search.reach());
        let beyond =
            around.values.iter().filter(|value| *value * candidate.significance.signum() >= THRESHOLD);
        let ((y, x), peak) =
            (candidate.pixel, Patch::cut(&search.difference.residual, candidate.pixel, 0).at(0, 0));
        HotSpot { y, x, peak, pixel_count: beyond.count() as u64 }
    };
    let (clean, flagged): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|candidate| candidate.flags.is_empty());
    clean.into_iter().chain(flagged).map(spot).filter(|spot| spot.peak.is_finite()).take(HOT_SPOTS).collect()
}
