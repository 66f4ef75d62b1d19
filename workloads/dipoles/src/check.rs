//! The validator: rereads a chunk's stamps and fits, and holds them against each other.

use tallyho_sdk::{Findings, Outcome, Result};

use crate::{
    Chunk, Record,
    fit::{self, Fit},
    input::{Candidate, Input},
    model,
    solver::Status,
};

pub const MAX_UNCONVERGED_FRACTION: &str = "max_unconverged_fraction";

pub fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
    if let Some(record) = outcome.record() {
        let compared = compare(outcome, record, findings);
        findings.or_error("unreadable", compared);
    }
}

fn compare(outcome: &Outcome<Record>, record: &Record, findings: &mut Findings) -> Result<()> {
    let chunk: Chunk = outcome.item()?;
    let fits = fit::load(&outcome.output(fit::FILE), chunk.count)?;
    if Record::of(&fits) != *record {
        findings.error("record-mismatch", format!("{} adds up to {:?}", fit::FILE, Record::of(&fits)));
    }

    let unconverged: Vec<_> = fits.iter().filter(|fit| !fit.status.converged()).collect();
    if let Some(first) = unconverged.first() {
        let (failed, all, status) = (unconverged.len(), fits.len(), first.status.name());
        let message =
            format!("{failed} of {all} stamps have no converged fit; the first is {:?} ({status})", first.id);
        match outcome.param::<f64>(MAX_UNCONVERGED_FRACTION) {
            Some(limit) if failed as f64 > limit * all as f64 => findings.error("unconverged", message),
            _ => findings.warning("unconverged", message),
        }
    }

    let input = chunk.open()?;
    let candidates = input.candidates(chunk.rows())?;
    let mut faults = candidates.iter().zip(&fits).filter_map(|(candidate, fit)| {
        disagreement(&input, candidate, fit).map(|why| format!("stamp {:?}: {why}", candidate.id))
    });
    if let Some(first) = faults.next() {
        findings.error(
            "fit-mismatch",
            format!("{} of {} fits do not match the input; {first}", 1 + faults.count(), fits.len()),
        );
    }
    Ok(())
}

/// Recomputes χ² by the plain formula, which shares no code with the SIMD loop or the kernel.
fn disagreement(input: &Input, candidate: &Candidate, fit: &Fit) -> Option<String> {
    let stamp = match (&candidate.stamp, fit.status) {
        _ if fit.id != candidate.id => return Some(format!("its place is taken by {:?}", fit.id)),
        (Err(_), Status::InvalidInput) => return None,
        (Err(why), _) => return Some(format!("it has a fit, although {why}")),
        (Ok(_), Status::InvalidInput) => return Some("it could have been fitted".to_owned()),
        (Ok(_), Status::InvalidResidual) => return None,
        (Ok(stamp), _) => stamp,
    };
    let model = model::render(input.geometry, &fit.parameters);
    let weaker_side = stamp.weaker_side(&model[..input.geometry.pixels()]);
    let significance = weaker_side / fit::noise(input, fit.chi_square, fit.degrees_of_freedom);
    let recomputed = stamp.chi_square(model);
    // The second term allows for rounding where the fit is perfect.
    let close = (recomputed - fit.chi_square).abs() <= 1e-7 * recomputed + 1e-14 * stamp.null_chi_square();
    if !close {
        return Some(format!("its chi-square is {recomputed}, not {}", fit.chi_square));
    }
    let agrees = significance == fit.significance || significance.is_nan() && fit.significance.is_nan();
    (!agrees).then(|| format!("its significance is {significance}, not {}", fit.significance))
}
