//! An image's variance, from whatever its file says and what its pixels show.

use tallyho_sdk::compute::{Buffer, Formula};

use super::Frame;
use crate::{
    math::{Patch, robust},
    stars::Source,
    subtraction::Difference,
};

/// A plane is taken for relative weights when the sky's measured variance over it is not within these bounds.
/// A crowd of faint stars looks like noise, so there is more room upwards.
const USUAL_SCALE: std::ops::Range<f64> = 0.25..30.0;
/// Without a gain, the sky's noise is first taken for this many electrons. That errs towards noisy stars, so that
/// none is rejected for its own photons.
const GUESSED_ELECTRONS: f64 = 10.0;

/// The median of a plane's positive values.
pub fn typical(plane: &Buffer) -> f64 {
    let (rows, columns) = plane.shape();
    let sample = plane.read_every((rows * columns / 10_000).isqrt() | 1);
    robust::median(sample.into_iter().filter(|&value| value > 0.0))
}

impl Frame {
    /// Makes a variance for every pixel of what the file stated, which may be nothing, or lack the sources' photons.
    pub(super) fn complete_variance(&mut self, gain: Option<f64>) {
        let (sky, (rows, columns)) = (self.sky, self.pixels.shape());
        let (mut typical, mut has_photons) = (sky.sigma * sky.sigma, false);
        if self.found.variance_hdu.is_some() {
            let median = self::typical(&self.variance);
            if USUAL_SCALE.contains(&(typical / median)) || !sky.has_noise && median.is_finite() {
                typical = median;
            } else if median.is_finite() {
                self.found.variance_scale = typical / median;
            }
            // Weight maps leave the photons out. Less than this would mean a sky of a million electrons.
            has_photons = self.found.variance_scale * self.rise_on_sources() > typical.sqrt() / 1000.0;
        }
        // A gain that makes the sky's noise a fraction of an electron is for other units than the image's.
        self.found.gain = gain.filter(|gain| !has_photons && gain * typical.sqrt() > 0.5);
        self.guessed_photons =
            (!has_photons && self.found.gain.is_none()).then(|| typical.sqrt() / GUESSED_ELECTRONS);
        let (photons, scale) =
            (self.found.gain.map(f64::recip).or(self.guessed_photons), self.found.variance_scale);
        if photons.is_none() && scale == 1.0 && self.found.bad_pixel_count == self.found.saturated_pixel_count
        {
            return;
        }
        let mut formula = Formula::new((rows, columns));
        let (stated, values) = (formula.read(&self.variance), formula.read(&self.pixels));
        let stated = formula.within(stated, f64::MIN_POSITIVE, 1e200);
        let stated = formula.sum([(scale, [stated]), (0.0, [values])]);
        let mut terms = vec![(1.0, [formula.fill(stated, typical)])];
        terms.extend(photons.map(|photons| (photons, [self.light(&mut formula)])));
        let total = formula.sum(terms);
        formula.store(total, &self.variance);
    }

    /// The variance that the plane adds for each unit of light, on the brightest sources.
    fn rise_on_sources(&self) -> f64 {
        let rise = |image: &Buffer, source: &Source| {
            let patch = Patch::cut(image, source.place.pixel(), source.reach());
            patch.at(0, 0) - robust::median(patch.rim())
        };
        let brightest = self.sources.iter().take(15);
        robust::median(brightest.map(|source| rise(&self.variance, source) / rise(&self.pixels, source)))
    }
}

/// Replaces a guessed gain by the one that explains the residual's noise on the sources.
pub fn measure_gain(frames: &mut [Frame; 2], difference: &Difference) {
    // More than this is a bad subtraction, which must not be explained away.
    const MOST: f64 = 3.0;
    // Of χ² with one degree of freedom.
    const MEDIAN_CHI2: f64 = 0.455;
    if frames.iter().all(|frame| frame.guessed_photons.is_none()) {
        return;
    }
    let (kernel, convolved) = (difference.central_kernel(), difference.convolved as usize);
    let mut weights = [difference.goal_factor.powi(2); 2];
    weights[convolved] = kernel.dot(&kernel);
    // For each pixel: the residual's square, the variance that is known, and the variance that was guessed.
    let mut pixels = Vec::new();
    for source in frames[convolved].sources.iter().take(100) {
        let (place, reach) = (source.place.pixel(), source.reach() / 2);
        let cut = |image| Patch::cut(image, place, reach).values;
        let mut rows: Vec<[f64; 3]> =
            cut(&difference.residual).iter().map(|value| [value * value, 0.0, 0.0]).collect();
        for (frame, weight) in frames.iter().zip(weights) {
            let light = frame.light_around(place, (reach, reach)).values;
            for ((row, light), variance) in rows.iter_mut().zip(light).zip(cut(&frame.variance)) {
                let guessed = frame.guessed_photons.unwrap_or(0.0) * light.max(0.0);
                row[1] += weight * (variance - guessed);
                row[2] += weight * guessed;
            }
        }
        pixels.extend(
            rows.into_iter().filter(|[square, known, guessed]| square.is_finite() && *guessed > 2.0 * known),
        );
    }
    // A pixel's χ² is above the median exactly when the factor is below this.
    let factors = pixels.iter().map(|[square, known, guessed]| (square / MEDIAN_CHI2 - known) / guessed);
    let factor = if pixels.len() < 30 { 1.0 } else { robust::median(factors).clamp(0.0, MOST) };
    for frame in frames {
        let Some(guess) = frame.guessed_photons.take() else { continue };
        let mut formula = Formula::new(frame.pixels.shape());
        let (variance, light) = (formula.read(&frame.variance), frame.light(&mut formula));
        let corrected = formula.sum([(1.0, [variance]), ((factor - 1.0) * guess, [light])]);
        formula.store(corrected, &frame.variance);
        frame.found.gain = Some((factor * guess).recip()).filter(|gain| gain.is_finite());
        frame.found.gain_is_measured = true;
    }
}
