//! Finds the exact k nearest neighbours of float32 vectors. `docs/neighbours.md` is its manual.
//!
//! Both devices first estimate all distances in float32, which is quick. Only a vector that might be among the nearest, for all
//! that the estimate's rounding can hide, is then measured in float64.

mod check;
mod cpu;
mod gpu;
mod vectors;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{
    CudaSource, Define, Error, File, Findings, Outcome, Prepared, Result, Workload,
    arrays::{Element, NewArray},
    compute, timed,
};
use vectors::{Piece, Vectors};

const INDICES: &str = "indices.npy";
const DISTANCES: &str = "distances.npy";
/// An item may have any number of queries, and memory is needed only for so many.
const QUERIES_AT_ONCE: usize = 1024;

#[derive(Deserialize, JsonSchema)]
struct Item {
    /// An NPY file with a vector in each row.
    queries: File,
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    /// An NPY file with the vectors that are searched, one in each row.
    reference: File,
    /// How many neighbours each query gets.
    #[serde(default = "ten")]
    #[schemars(range(min = 1, max = 1024))]
    k: usize,
}

fn ten() -> usize {
    10
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Record {
    queries: usize,
    /// The mean over the queries of the squared distance to the nearest neighbour. Null without queries.
    mean_nearest: Option<f64>,
}

/// For each query in turn, its `k` nearest rows of the reference so far. They ascend by distance, and then by row.
struct Nearest {
    indices: Vec<i64>,
    distances: Vec<f64>,
}

impl Nearest {
    fn none(queries: usize, k: usize) -> Self {
        Self { indices: vec![-1; queries * k], distances: vec![f64::INFINITY; queries * k] }
    }

    fn append_to_outputs(&self, k: usize) {
        let shape = [self.indices.len() / k, k];
        NewArray::numbers(&shape, &self.indices).append(INDICES);
        NewArray::numbers(&shape, &self.distances).stored_as(Element::Float32).append(DISTANCES);
    }
}

struct Neighbours;

tallyho_sdk::export_workload!(Neighbours);

impl Workload for Neighbours {
    const NAME: &str = "neighbours";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[CudaSource::new("search.cu", include_str!("search.cu"))];
    /// Each worker holds the whole reference on its GPU.
    const WORKERS_PER_GPU: u32 = 1;
    const PARAMS: Option<&[&str]> = Some(&[]);
    type Item = Item;
    type Options = Options;
    type Record = Record;

    fn check_options(options: &Options) -> Result<()> {
        open_reference(options).map(drop)
    }

    fn cuda_defines(options: &Options) -> Vec<Define> {
        vec![Define::new("K", options.k)]
    }

    fn run(item: Item, options: &Options) -> Result<Record> {
        static REFERENCE: Prepared<Vec<Piece>> = Prepared::new();
        let reference = REFERENCE.get_or_prepare(|| open_reference(options)?.load_all())?;
        let (queries, k) = (Vectors::open(&item.queries)?, options.k);
        queries.require_width(reference[0].width())?;

        let search = if compute::has_gpu() { gpu::search } else { cpu::search };
        let mut sum = 0.0;
        // Even without queries there are outputs.
        Nearest::none(0, k).append_to_outputs(k);
        for rows in vectors::ranges(queries.count, QUERIES_AT_ONCE) {
            let batch = timed("load", || queries.load(rows))?;
            let nearest = timed("search", || search(&batch, reference, k));
            timed("write", || nearest.append_to_outputs(k));
            sum += nearest.distances.iter().step_by(k).sum::<f64>();
        }
        Ok(Record {
            queries: queries.count,
            mean_nearest: (queries.count > 0).then(|| sum / queries.count as f64),
        })
    }

    fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
        if outcome.record().is_some() {
            let checked = check::sample(outcome, findings);
            findings.or_error("unreadable", checked);
        }
    }
}

fn open_reference(Options { reference, k }: &Options) -> Result<Vectors> {
    let vectors = Vectors::open(reference)?;
    if vectors.count < *k {
        return Err(Error::bad_input(format!(
            "k is {k}, but {reference} has only {} vectors",
            vectors.count
        )));
    }
    Ok(vectors)
}
