//! Multiplies a list of numbers by a gain: with a kernel on a GPU, and with plain Rust on a CPU.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{
    CudaSource, Error, Findings, Outcome, Result, Workload,
    compute::{self, Buffer, Launch},
    f16, outputs, timed,
};

#[derive(Deserialize, JsonSchema)]
struct Item {
    /// The numbers to scale, which are rounded to half precision.
    ///
    /// A field of the type `tallyho_sdk::File` would be an input file.
    values: Vec<f32>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(default)]
struct Options {
    /// What each value is multiplied by.
    gain: f32,
}

impl Default for Options {
    fn default() -> Self {
        Self { gain: 2.0 }
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Record {
    count: usize,
    /// Null if it is not finite.
    sum: Option<f32>,
}

struct Scale;

impl Workload for Scale {
    const NAME: &str = env!("CARGO_PKG_NAME");
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[
        CudaSource::new("kernels.cu", include_str!("kernels.cu")),
        CudaSource::new("common.cuh", include_str!("common.cuh")),
    ];
    type Item = Item;
    type Options = Options;
    type Record = Record;

    fn run(item: Item, options: &Options) -> Result<Record> {
        if item.values.is_empty() {
            return Err(Error::bad_input("there are no values"));
        }
        let values: Vec<f16> = item.values.into_iter().map(f16::from_f32).collect();
        let scale = if compute::has_gpu() { scale_on_gpu } else { scale_on_cpu };
        let scaled = timed("scale", || scale(&values, options.gain));
        outputs::write("scaled.txt", scaled.iter().map(|value| format!("{value}\n")).collect::<String>());
        let sum: f32 = scaled.iter().sum();
        Ok(Record { count: scaled.len(), sum: sum.is_finite().then_some(sum) })
    }

    fn check(outcome: &Outcome<Record>, findings: &mut Findings) {
        if outcome.record().is_some_and(|record| record.sum.is_none()) {
            findings.error("overflow", "the sum is not finite");
        }
    }
}

tallyho_sdk::export_workload!(Scale);

fn scale_on_cpu(values: &[f16], gain: f32) -> Vec<f32> {
    values.iter().map(|value| value.to_f32() * gain).collect()
}

fn scale_on_gpu(values: &[f16], gain: f32) -> Vec<f32> {
    const THREADS: u32 = 256;
    let count = values.len() as u32;
    let input = Buffer::from_slice(1, values.len(), values);
    let mut output = Buffer::<f32>::zeros(1, values.len());
    Launch::new("scale", [count.div_ceil(THREADS), 1, 1], [THREADS, 1, 1])
        .input(&input)
        .output(&mut output)
        .value(gain)
        .value(count)
        .start();
    output.to_vec()
}
