//! Whether a subtraction can be trusted.

use tallyho_sdk::{Findings, Outcome};

use crate::{leftover::Leftover, record::Record, search::MOST_CANDIDATES};

const MAX_REDUCED_CHI2: &str = "max_reduced_chi2";
const MAX_RESIDUAL_RATIO: &str = "max_residual_ratio";
const MAX_LEFTOVER: &str = "max_leftover";
pub const PARAMS: &[&str] = &[MAX_REDUCED_CHI2, MAX_RESIDUAL_RATIO, MAX_LEFTOVER];

/// Beyond these a fit of all pixels earns a warning. Stars that do not cancel raise the rms and leave the robust
/// sigma alone.
const USUAL_REDUCED_CHI2: f64 = 2.0;
const USUAL_RESIDUAL_RATIO: f64 = 3.0;
/// The share of a typical bright star that may be left before the table is of no use.
const USUAL_LEFTOVER: f64 = 0.1;
/// From this many pixels on, an offset is blamed for what is left on the stars.
const NOTABLE_OFFSET: f64 = 1.5;
const USUAL_UNEVENNESS: f64 = 1.2;
/// Resampling by a factor of two or three raises the filtered noise about as much.
const USUAL_NOISE_SCALE: f64 = 3.0;
/// A residual on less of the pixels that the images offer is a warning.
const USUAL_COVERAGE: f64 = 0.5;

pub fn fit(outcome: &Outcome<Record>, record: &Record, is_weighted: bool, findings: &mut Findings) {
    let quality = &record.quality;
    if let Some(sweeps) = quality.sweeps.filter(|sweeps| !sweeps.converged) {
        let advice = "raise als_iterations or als_tolerance, or set flux_conserve=true";
        findings.error(
            "not-converged",
            format!("the fit had not converged after {} sweeps; {advice}", sweeps.iterations),
        );
    }
    // Without a variance χ² has the pixels' units and says nothing; with one, noise differs from pixel to pixel.
    // The default solver fits only bright sources, and `stars` says more of those.
    let (chi2, ratio) =
        (quality.chi2 / quality.dof.max(1) as f64, quality.residual_rms / quality.robust_sigma);
    let measures = [
        (MAX_REDUCED_CHI2, "χ² per degree of freedom", chi2, is_weighted.then_some(USUAL_REDUCED_CHI2)),
        (
            MAX_RESIDUAL_RATIO,
            "the residual's rms over its robust sigma",
            ratio,
            (!is_weighted).then_some(USUAL_RESIDUAL_RATIO),
        ),
    ];
    for (param, what, value, usual) in measures {
        match (outcome.param::<f64>(param), usual.filter(|_| record.chosen.is_none())) {
            (Some(limit), _) if value > limit => {
                findings.error("poor-fit", format!("{what} is {value:.3}, and {param} is {limit}"));
            }
            (None, Some(usual)) if value > usual => {
                let advice = format!("set your own limit with --validator-set {param}=N");
                findings.warning("poor-fit", format!("{what} is {value:.3}, over {usual}; {advice}"));
            }
            _ => {}
        }
    }
}

/// What is amiss with the images, their noise or their background.
pub fn images(record: &Record, findings: &mut Findings) {
    let Record { bad_pixels_subtracted, unevenness, noise_scale, reference, target, shape, .. } = record;
    let sum = |count: fn(&crate::frame::Found) -> u64| count(reference) + count(target);
    let (saturated, zeros) = (sum(|image| image.saturated_pixel_count), sum(|image| image.zero_pixel_count));
    if *bad_pixels_subtracted > 0 {
        findings.warning(
            "bad-pixels-used",
            format!(
                "this solver subtracted {bad_pixels_subtracted} bad pixels as if they were good: the images have \
                 {saturated} saturated ones and {zeros} among exact zeros; the default solver leaves them out"
            ),
        );
    }
    let coverage = record.quality.valid_pixel_count as f64 / (shape[0] as f64 * shape[1] as f64);
    if coverage < USUAL_COVERAGE && sum(|image| image.bad_pixel_count) > 0 {
        let (percent, bad) = (100.0 * coverage, sum(|image| image.bad_pixel_count));
        findings.warning(
            "little-searched",
            format!("only {percent:.0}% of the image has a residual: the images have {bad} bad pixels, {zeros} of them zeros"),
        );
    }
    if *unevenness > USUAL_UNEVENNESS {
        findings.warning(
            "uneven-background",
            format!("the residual's background varies: over the image its spread is {unevenness:.2} times its noise"),
        );
    }
    if *noise_scale > USUAL_NOISE_SCALE {
        findings.warning(
            "excess-noise",
            format!("the residual's noise is {noise_scale:.1} times what the images' own explains"),
        );
    }
    for (role, scale) in [("reference", reference.variance_scale), ("target", target.variance_scale)] {
        if scale != 1.0 {
            findings.warning(
                "variance-rescaled",
                format!(
                    "the {role}'s sky has {scale:.3e} times the stated variance, which was taken as relative"
                ),
            );
        }
    }
    if let Some(chosen) =
        record.chosen.as_ref().filter(|chosen| chosen.stamps_rejected > record.quality.stamps.len())
    {
        let (rejected, kept) = (chosen.stamps_rejected, record.quality.stamps.len());
        findings.warning(
            "stamps-rejected",
            format!("{rejected} stamps did not agree with the kernel, and only {kept} did"),
        );
    }
    if record.candidates >= MOST_CANDIDATES {
        findings.warning(
            "too-many-candidates",
            format!("only the {MOST_CANDIDATES} most significant are listed"),
        );
    }
    if let Some(cause) = &record.wcs_fault {
        findings.warning("wcs-unusable", format!("the target's WCS gives no exact ra and dec: {cause}"));
    }
}

/// What the stars show: `leftover` was measured on their cut-outs.
pub fn stars(outcome: &Outcome<Record>, record: &Record, leftover: Leftover, findings: &mut Findings) {
    let (Leftover { stars, spoilt, typical, .. }, registration) = (leftover, &record.registration);
    let (measured, diagonal) =
        (registration.describe(), (record.shape[0] as f64).hypot(record.shape[1] as f64));
    if registration.is_another_field() {
        return findings.error("another-field", measured);
    }
    if registration.wcs_offset_pixels.is_some_and(|pixels| pixels > diagonal) {
        return findings
            .error("another-field", format!("by their headers the images do not overlap: {measured}"));
    }
    if stars == 0 {
        return findings.warning("no-stars", "there is no star on which the subtraction could be checked");
    }

    let percent = 100.0 * typical;
    let mut left = format!("{spoilt} of {stars} stars leave a peak");
    if percent >= 0.1 {
        left += &format!(", and the brightest typically {percent:.1}% of their light");
    }
    let limit = outcome.param::<f64>(MAX_LEFTOVER).unwrap_or(USUAL_LEFTOVER);
    // Transients meet stars too. Under a fit of all pixels, even two peaks are more likely the fit's.
    let by_chance = if record.chosen.is_some() && stars > 40 { 3 } else { 2 };
    let offset = registration.offset().map_or(0.0, |offset| offset.length());
    // Faint sources scatter by themselves, which a broad seeing adds to.
    let is_moved = offset >= NOTABLE_OFFSET
        || registration.distance >= Some(NOTABLE_OFFSET.max(0.3 * record.filter_fwhm));
    if is_moved && (spoilt >= 2 && 20 * spoilt >= stars || typical > limit && spoilt > 0) {
        findings.error("misregistered", format!("{measured}, which the kernel did not absorb: {left}"));
    } else if typical > limit && spoilt > 0 {
        let advice = format!("{MAX_LEFTOVER} is {limit}");
        findings.error("bad-subtraction", format!("{left}; {advice}"));
    } else if spoilt >= by_chance {
        findings.warning("star-residuals", format!("{left}; see the flags of the candidates"));
    }
}
