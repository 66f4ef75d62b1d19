//! Fits a Gaussian dipole to each of many small stamps. `docs/dipoles.md` is its manual.

mod check;
mod fit;
mod input;
mod merge;
mod model;
mod solver;
mod stamp;
mod sums;

use std::{collections::BTreeMap, num::NonZeroU32, ops::Range};

use fit::Fit;
use input::Input;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sums::{Cpu, Gpu};
use tallyho_sdk::{
    CudaSource, Error, File, Finalizer, Findings, Outcome, Outcomes, Planned, Planner, Result, Workload,
    arrays::NewArray, compute, log, timed,
};

/// Stamps in an item. It does not depend on the workers, so that any run of an input has the same items.
const CHUNK: usize = 256;

struct Dipoles;

tallyho_sdk::export_workload!(Dipoles, plan, finalize);

#[derive(Deserialize, JsonSchema)]
struct Entry {
    /// An NPZ file with `candidate_id` and `images`, and optionally `initial`, `mask` and `variance`.
    input: File,
}

/// Some consecutive stamps of an entry's input.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Chunk {
    input: File,
    /// The id of the manifest entry.
    entry: String,
    first: usize,
    count: usize,
    /// The stamps in the whole input.
    total: usize,
}

impl Chunk {
    fn rows(&self) -> Range<usize> {
        self.first..self.first.saturating_add(self.count)
    }

    fn open(&self) -> Result<Input> {
        let input = Input::open(&self.input)?;
        if input.count() != self.total {
            let (planned, now) = (self.total, input.count());
            return Err(Error::bad_input(format!(
                "the input had {planned} stamps when it was planned, and has {now}"
            )));
        }
        Ok(input)
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Options {
    /// The most evaluations of the model for one stamp.
    max_evaluations: NonZeroU32,
    /// Also write `residuals.npy` for each chunk: model minus data.
    save_residuals: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { max_evaluations: const { NonZeroU32::new(1800).unwrap() }, save_residuals: false }
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
struct Record {
    stamps: usize,
    converged: usize,
    /// The dipoles whose weaker lobe has 5 sigmas or more.
    significant: usize,
    /// How many fits ended with each status.
    statuses: BTreeMap<String, usize>,
    /// Of the model, for all stamps together.
    evaluations: u64,
}

impl Record {
    fn of(fits: &[Fit]) -> Self {
        let mut statuses = BTreeMap::new();
        fits.iter().for_each(|fit| *statuses.entry(fit.status.name().to_owned()).or_default() += 1);
        Self {
            stamps: fits.len(),
            converged: fits.iter().filter(|fit| fit.status.converged()).count(),
            significant: fits.iter().filter(|fit| fit.is_significant()).count(),
            statuses,
            evaluations: fits.iter().map(|fit| u64::from(fit.evaluations)).sum(),
        }
    }
}

impl Planner for Dipoles {
    type Entry = Entry;

    fn plan(id: &str, entry: Entry, _: &Options) -> Result<Vec<Planned<Chunk>>> {
        let input = Input::open(&entry.input)?;
        input.verify()?;
        let total = input.count();
        let chunk = |first: usize| {
            let count = CHUNK.min(total - first);
            let chunk = Chunk { input: entry.input.clone(), entry: id.to_owned(), first, count, total };
            let weight = count as f64 * input.geometry.values() as f64;
            Planned::new(format!("{id}-{:04}", first / CHUNK), chunk).with_weight(weight)
        };
        // An input without stamps is one item too, so that it is accounted for.
        Ok((0..total.max(1)).step_by(CHUNK).map(chunk).collect())
    }
}

impl Workload for Dipoles {
    const NAME: &str = "dipoles";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[CudaSource::new("sums.cu", include_str!("sums/sums.cu"))];
    const PARAMS: Option<&[&str]> = Some(&[check::MAX_UNCONVERGED_FRACTION]);

    type Item = Chunk;
    type Options = Options;
    type Record = Record;

    fn run(chunk: Chunk, options: &Options) -> Result<Record> {
        let input = chunk.open()?;
        let candidates = timed("load", || input.candidates(chunk.rows()))?;
        let mut stamps = Vec::new();
        for candidate in &candidates {
            match &candidate.stamp {
                Ok(stamp) => stamps.push(stamp),
                Err(why) => log(format!("stamp {:?} is not fitted: {why}", candidate.id)),
            }
        }
        let fits = timed("fit", || {
            let (starts, budget) =
                (stamps.iter().map(|stamp| model::to_point(stamp.start)), options.max_evaluations.get());
            let descents = if compute::has_gpu() && !stamps.is_empty() {
                solver::solve(&mut Gpu::new(input.geometry, &stamps), starts, budget)
            } else {
                solver::solve(&mut Cpu::new(input.geometry, &stamps), starts, budget)
            };
            fit::conclude(&candidates, descents, &input)
        });
        timed("write", || {
            fit::save(&fits);
            if options.save_residuals { save_residuals(&input, &chunk, &fits) } else { Ok(()) }
        })?;
        Ok(Record::of(&fits))
    }

    fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
        check::check(outcome, findings);
    }
}

impl Finalizer for Dipoles {
    fn finalize(outcomes: Outcomes<Record>, _: &Options) -> Result<()> {
        merge::merge(outcomes)
    }
}

fn save_residuals(input: &Input, chunk: &Chunk, fits: &[Fit]) -> Result<()> {
    let models = fits.iter().flat_map(|fit| model::render(input.geometry, &fit.parameters));
    let data = input.images.read_rows::<f64>(chunk.rows())?;
    let residuals: Vec<f64> = models.zip(data).map(|(model, data)| model - data).collect();
    let shape = [&[fits.len()], &input.images.shape()[1..]].concat();
    NewArray::floats(&shape, residuals).write("residuals.npy");
    Ok(())
}
