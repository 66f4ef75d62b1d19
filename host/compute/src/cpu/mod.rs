//! The host's operators: a matrix product, and float64 arithmetic on images, at the speed of the CPU's vector units.
//!
//! A workload states all its planes at once, as a [`Formula`]. Its steps are run on one short strip of a
//! row at a time, so the planes in between are never stored and never leave the cache. Sums are taken in
//! a fixed order: the same CPU gives the same bits.

mod filter;
mod formula;
mod gram;
mod median;
mod peaks;
mod plan;
mod pointwise;
mod product;
mod simd;
mod statistics;
mod strips;
#[cfg(test)]
mod tests;

pub use formula::{Formula, Map, Plane, Step, Taps, Term};
pub use gram::Gram;
pub use peaks::Peak;
use plan::Plan;
pub use product::Factor;
pub(super) use simd::Isa;
pub use statistics::Moments;
use strips::{Evaluator, Strip};

use crate::{BufferId, Compute, Error, Result, gone};

impl Compute {
    /// Writes planes to buffers, and in the same pass takes the moments of the `measured` ones.
    pub fn evaluate(
        &mut self,
        formula: &Formula,
        outputs: &[(Plane, BufferId)],
        measured: &[Plane],
    ) -> Result<Vec<Moments>> {
        let planes: Vec<Plane> =
            outputs.iter().map(|&(plane, _)| plane).chain(measured.iter().copied()).collect();
        let mut evaluator = self.evaluator(formula, &planes)?;
        for &(_, output) in outputs {
            let (layout, rows, columns) = (self.on_host(output)?.layout, formula.rows, formula.columns);
            if !formula.fits(layout) {
                return Err(Error::Misuse(format!("a {rows}×{columns} plane cannot be stored in {layout}")));
            }
            if formula.steps.iter().filter_map(Step::convolved).any(|(source, _)| source == output) {
                return Err(Error::Misuse("a formula cannot store into a buffer that it convolves".into()));
            }
        }
        let mut totals = vec![Moments::NONE; measured.len()];
        for strip in Strip::all(&evaluator.plan) {
            evaluator.run(&self.buffers, strip)?;
            for (plane, output) in outputs {
                let output = self.buffers.get_mut(output).ok_or_else(gone)?;
                strip.write(self.isa, evaluator.values(*plane, strip), output)?;
            }
            for (total, &plane) in totals.iter_mut().zip(measured) {
                *total = total.merge(statistics::moments(self.isa, evaluator.values(plane, strip)));
            }
        }
        Ok(totals)
    }

    /// Σ weight·aᵢ·aⱼ, where each column is a product of planes.
    pub fn gram(&mut self, formula: &Formula, weight: Plane, columns: &[Vec<Plane>]) -> Result<Gram> {
        const LIMIT: usize = 1024;
        if columns.len() > LIMIT {
            let count = columns.len();
            return Err(Error::Misuse(format!("a Gram matrix may have {LIMIT} columns, not {count}")));
        }
        self.prepare(formula, &[columns.concat(), vec![weight]].concat())?;
        gram::gram(self.isa, &self.buffers, formula, weight, columns)
    }

    pub fn quantile(&mut self, formula: &Formula, plane: Plane, fraction: f64) -> Result<f64> {
        if !(0.0..=1.0).contains(&fraction) {
            return Err(Error::Misuse(format!("a quantile's fraction must be from 0 to 1, not {fraction}")));
        }
        statistics::quantile(&mut self.evaluator(formula, &[plane])?, &self.buffers, plane, fraction)
    }

    /// The `most` strongest pixels whose magnitude is `least` or more, and the greatest within `reach`.
    pub fn peaks(&mut self, source: BufferId, reach: usize, least: f64, most: usize) -> Result<Vec<Peak>> {
        const MOST: usize = 1 << 20;
        if reach > 255 || most > MOST {
            return Err(Error::Misuse(format!(
                "at most {MOST} peaks can be found with a reach of up to 255, not {most} with {reach}"
            )));
        }
        let width = self.layout(source)?.columns;
        Ok(peaks::peaks(self.isa, self.values(source)?, width, reach, least, most))
    }

    /// A new buffer with the median of the `side`×`side` box around each pixel.
    pub fn running_median(&mut self, source: BufferId, side: usize) -> Result<BufferId> {
        if side.is_multiple_of(2) || side > 255 {
            return Err(Error::Misuse(format!(
                "a running median's side must be odd and below 256, not {side}"
            )));
        }
        if !self.values::<f64>(source)?.iter().all(|value| value.is_finite()) {
            return Err(Error::Misuse("a running median needs finite pixels; fill the missing ones".into()));
        }
        let layout = self.layout(source)?;
        let id = self.create(layout)?;
        self.on_host(id)?;
        // Ids ascend, so the source is the first of this range and the new buffer its last.
        let mut between = self.buffers.range_mut(source..=id).map(|(_, buffer)| buffer);
        let (source, out) = between.next().zip(between.next_back()).ok_or_else(gone)?;
        median::running_median(source.values()?, layout.columns, side, out.values_mut()?);
        Ok(id)
    }

    fn evaluator<'f>(&mut self, formula: &'f Formula, planes: &[Plane]) -> Result<Evaluator<'f>> {
        self.prepare(formula, planes)?;
        let mut plan = Plan::new(formula);
        plan.add(planes);
        Evaluator::new(self.isa, plan)
    }

    /// Checks the formula and brings its buffers to the host.
    fn prepare(&mut self, formula: &Formula, planes: &[Plane]) -> Result<()> {
        formula.check(planes, |id| self.layout(id))?;
        formula.steps.iter().filter_map(Step::buffer).try_for_each(|id| self.on_host(id).map(drop))
    }
}
