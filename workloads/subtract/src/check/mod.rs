//! The validator: rereads what was written and holds it against the record, and then judges the subtraction.

mod verdict;

use tallyho_sdk::{Findings, Outcome, Result, arrays::Statistics};
pub use verdict::PARAMS;

use crate::{
    leftover::{self, Leftover},
    options::{Options, OutputPlane},
    outputs::KERNEL,
    record::{Quality, Record},
    stars::FWHM_PER_SIGMA,
    table::{STAMPS, TABLE},
};

pub fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
    let Some(record) = outcome.record() else { return };
    let Some(options) = findings.or_error("bad-options", outcome.options::<Options>()) else { return };
    let given = |field: &str| !outcome.json()["item"][field].is_null();
    let is_weighted = record.chosen.is_some() || given("variance");
    let mut judge = Judge { outcome, record, options: &options, findings };

    judge.counts();
    for checked in [judge.kernel(), judge.candidates()] {
        judge.findings.or_error("output-unreadable", checked);
    }
    for &plane in &options.planes {
        let checked = judge.plane(plane, given("fit_positions"));
        judge.findings.or_error("output-unreadable", checked);
    }
    judge.statistics(!is_weighted && !given("fit_positions"));

    verdict::fit(outcome, record, is_weighted, findings);
    verdict::images(record, findings);
    if let Some(stars) =
        findings.or_error("output-unreadable", leftover::load(&outcome.output(leftover::FILE)))
    {
        let measured = Leftover::of(&stars, record.filter_fwhm / FWHM_PER_SIGMA);
        verdict::stars(outcome, record, measured, findings);
    }
}

struct Judge<'a> {
    outcome: &'a Outcome<Record>,
    record: &'a Record,
    options: &'a Options,
    findings: &'a mut Findings,
}

impl Judge<'_> {
    fn counts(&mut self) {
        let (Quality { dof, fit_pixel_count, valid_pixel_count, .. }, shape) =
            (&self.record.quality, self.record.shape);
        let unknowns =
            self.record.chosen.as_ref().map_or(self.options.unknowns(), |chosen| chosen.unknowns) as u64;
        if fit_pixel_count.checked_sub(unknowns) != Some(*dof) {
            self.findings.error(
                "wrong-dof",
                format!("dof is {dof} for {fit_pixel_count} pixels and {unknowns} unknowns"),
            );
        }
        let inner = |axis: usize| shape[axis].saturating_sub(self.kernel_shape()[axis] - 1) as u64;
        let interior = inner(0) * inner(1);
        if *valid_pixel_count > interior {
            let message =
                format!("{valid_pixel_count} pixels are valid, but the kernel fits on only {interior}");
            self.findings.error("wrong-pixel-count", message);
        }
        if let Some(crop) = self.options.crop() {
            self.shape("the record's shape", &shape, [crop.rows, crop.columns]);
        }
    }

    fn kernel_shape(&self) -> [usize; 2] {
        let chosen = self.record.chosen.as_ref();
        chosen.map_or(self.options.kernel_shape(), |chosen| [chosen.kernel_height, chosen.kernel_width])
    }

    fn candidates(&mut self) -> Result<()> {
        let table = self.outcome.output(TABLE).read_to_string()?;
        let (rows, clean) =
            (table.lines().skip(1).count(), table.lines().filter(|row| row.ends_with(',')).count());
        let stamps = self.outcome.output(STAMPS).part("images")?.shape().first().copied();
        let Record { candidates, clean_candidates, .. } = *self.record;
        if (rows, clean, stamps) != (candidates, clean_candidates, Some(candidates)) {
            let stamps = stamps.unwrap_or(0);
            self.findings.error(
                "wrong-candidates",
                format!(
                    "the record has {candidates} candidates, {clean_candidates} of them clean, but {TABLE} has \
                     {rows} and {clean}, and {STAMPS} {stamps}"
                ),
            );
        }
        Ok(())
    }

    fn kernel(&mut self) -> Result<()> {
        let kernel = self.outcome.output(KERNEL).array()?;
        if self.shape(KERNEL, kernel.shape(), self.kernel_shape()) {
            let taps = kernel.read::<f64>()?;
            let (sum, scale) = (taps.iter().sum::<f64>(), taps.iter().map(|tap| tap.abs()).sum());
            if sum.is_finite() {
                self.agree(
                    "wrong-kernel-sum",
                    "kernel_sum",
                    self.record.quality.kernel_sum,
                    (KERNEL, sum),
                    scale,
                );
            } else {
                self.findings.error("not-finite", format!("{KERNEL} has values that are not finite"));
            }
        }
        Ok(())
    }

    /// A fit mask shows a repeated position once.
    fn plane(&mut self, plane: OutputPlane, repeats: bool) -> Result<()> {
        let (name, record) = (self.options.file_name(plane), &self.record.quality);
        let image = self.outcome.output(&name).array()?;
        self.shape(&name, image.shape(), self.record.shape);
        let Statistics { finite, infinite, mean, std, .. } = image.statistics()?;
        if infinite > 0 {
            self.findings.error("not-finite", format!("{name} has {infinite} infinite pixels"));
        }
        let (found, expected) = match plane {
            OutputPlane::Residual | OutputPlane::Matched => (finite, record.valid_pixel_count),
            OutputPlane::Background => (finite, image.count()),
            OutputPlane::FitMask => ((mean * finite as f64).round() as u64, record.fit_pixel_count),
        };
        if found > expected || (found < expected && !(repeats && plane == OutputPlane::FitMask)) {
            self.findings
                .error("wrong-pixel-count", format!("{name} has values on {found} pixels, not {expected}"));
        }
        if plane == OutputPlane::Residual {
            let recorded = record.all_pixels_residual_mean.zip(record.all_pixels_residual_std);
            let (code, scale) = ("wrong-residual", mean.hypot(std));
            match recorded {
                Some(recorded) => {
                    self.agree(code, "all_pixels_residual_mean", recorded.0, (&name, mean), scale);
                    self.agree(code, "all_pixels_residual_std", recorded.1, (&name, std), scale);
                }
                None if scale < 1e100 => {
                    self.findings.error(code, format!("the record lacks the statistics of {name}"))
                }
                None => self.findings.warning(
                    "wild-pixel",
                    format!("{name} has pixels so large that its statistics overflow"),
                ),
            }
        }
        Ok(())
    }

    /// Ties the statistics of the fitted pixels to each other, and where it can to those that were reread.
    fn statistics(&mut self, unweighted: bool) {
        let (record, code) = (&self.record.quality, "wrong-residual");
        let rms = record.residual_mean.hypot(record.residual_std);
        self.agree(code, "residual_rms", record.residual_rms, ("the mean with the std", rms), rms);
        if let Some(whole) = record.all_pixels_residual_std
            && record.fit_pixel_count == record.valid_pixel_count
            && self.outcome.json()["item"]["fit_positions"].is_null()
        {
            self.agree(code, "residual_std", record.residual_std, ("the whole residual", whole), rms);
        }
        if unweighted {
            let squares = rms * rms * record.fit_pixel_count as f64;
            self.agree(code, "chi2", record.chi2, ("the residual", squares), squares);
        }
    }

    fn shape(&mut self, what: &str, shape: &[usize], expected: [usize; 2]) -> bool {
        if shape != expected {
            self.findings.error("wrong-shape", format!("{what} is {shape:?}, not {expected:?}"));
        }
        shape == expected
    }

    /// `scale` is the size of what was summed, against which rounding is judged.
    fn agree(&mut self, code: &str, field: &str, recorded: f64, (source, found): (&str, f64), scale: f64) {
        let close = (recorded - found).abs() <= 1e-9 * scale;
        if !close {
            self.findings
                .error(code, format!("{field} is {recorded} in the record, but {source} gives {found}"));
        }
    }
}
