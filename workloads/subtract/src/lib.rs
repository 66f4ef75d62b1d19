//! Image subtraction: from two images of one field to a table of what changed.
//!
//! `docs/subtract.md` is its manual, and [`pipeline`] shows the steps.

mod adaptive;
mod check;
mod cuphoton;
mod engine;
mod frame;
mod input;
mod leftover;
mod math;
mod options;
mod outputs;
mod pipeline;
mod preview;
mod record;
mod search;
mod stars;
mod subtraction;
mod table;
mod wcs;

use tallyho_sdk::{CudaSource, Finalizer, Findings, Outcome, Outcomes, Planned, Planner, Result, Workload};

use crate::{input::Item, options::Options, record::Record};

struct Subtract;

impl Workload for Subtract {
    const NAME: &str = "subtract";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[CudaSource::new("kernels.cu", engine::KERNELS)];
    /// Finding stars, searching and writing stay on the CPU, and take far longer than the kernels.
    const WORKERS_PER_GPU: u32 = 4;
    const PARAMS: Option<&[&str]> = Some(check::PARAMS);

    type Item = Item;
    type Options = Options;
    type Record = Record;

    fn run(item: Item, options: &Options) -> Result<Record> {
        pipeline::run(&item, options)
    }

    fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
        check::check(outcome, findings);
    }
}

/// Planning refuses, before any work, what no schema can, and makes an item of each CCD.
impl Planner for Subtract {
    type Entry = Item;

    fn plan(id: &str, item: Item, options: &Options) -> Result<Vec<Planned<Item>>> {
        options.check()?;
        item.check(options)?;
        Ok(input::split(id, item))
    }
}

impl Finalizer for Subtract {
    fn finalize(outcomes: Outcomes<Record>, _: &Options) -> Result<()> {
        table::merge(outcomes)
    }
}

tallyho_sdk::export_workload!(Subtract, plan, finalize);
