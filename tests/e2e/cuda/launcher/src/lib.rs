//! Each item launches one kernel, and records what is then in its buffers.
//!
//! The CUDA source is a blank that a test overwrites in the built file, so one build serves every test.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{
    CudaSource, Result, Workload,
    compute::{Buffer, Launch},
};

/// A test finds the tabs by their number. But for the last byte, the compiler would not store them.
const BLANK: &str = {
    static BYTES: [u8; 16385] = {
        let mut bytes = [b'\t'; 16385];
        bytes[16384] = b'\n';
        bytes
    };
    let Ok(text) = str::from_utf8(&BYTES) else { panic!() };
    text
};

/// Of a longer buffer, only the sum of each value times its index is recorded.
const LONGEST_SHOWN: usize = 4096;

#[derive(Deserialize, JsonSchema)]
struct Item {
    kernel: String,
    blocks: Option<u32>,
    threads: Option<u32>,
    shared: Option<u32>,
    arguments: Vec<Argument>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Argument {
    /// Buffers of f64: these values, so many zeros, or so many values that count from 0 to 999 again and again.
    Values(Vec<f64>),
    Zeros(usize),
    Ramp(usize),
    /// So many zeros, which are passed as an input.
    Input(usize),
    I32(i32),
    U64(u64),
    F64(f64),
}

#[derive(Deserialize, JsonSchema)]
struct Options {}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Record {
    /// A value that is not finite is null.
    buffers: Vec<Vec<Option<f64>>>,
}

struct Launcher;

impl Workload for Launcher {
    const NAME: &str = "launcher";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[CudaSource::new("kernels.cu", BLANK)];
    const WORKERS_PER_GPU: u32 = 1;
    type Item = Item;
    type Options = Options;
    type Record = Record;

    fn run(item: Item, _: &Options) -> Result<Record> {
        let mut buffers: Vec<Option<Buffer>> = item.arguments.iter().map(buffer_for).collect();
        let (grid, block) = ([item.blocks.unwrap_or(1), 1, 1], [item.threads.unwrap_or(1), 1, 1]);
        let mut launch = Launch::new(&item.kernel, grid, block).shared_bytes(item.shared.unwrap_or(0) as _);
        for (argument, buffer) in item.arguments.iter().zip(&mut buffers) {
            launch = match (argument, buffer) {
                (Argument::Input(_), Some(buffer)) => launch.input(buffer),
                (&Argument::I32(value), _) => launch.value(value),
                (&Argument::U64(value), _) => launch.value(value),
                (&Argument::F64(value), _) => launch.value(value),
                (_, Some(buffer)) => launch.output(buffer),
                (_, None) => launch,
            };
        }
        launch.start();
        Ok(Record { buffers: buffers.iter().flatten().map(|buffer| shown(buffer.to_vec())).collect() })
    }
}

fn buffer_for(argument: &Argument) -> Option<Buffer> {
    match *argument {
        Argument::Values(ref values) => Some(Buffer::from_slice(1, values.len(), values)),
        Argument::Zeros(count) | Argument::Input(count) => Some(Buffer::zeros(1, count)),
        Argument::Ramp(count) => {
            Some(Buffer::from_slice(1, count, &Vec::from_iter((0..count).map(|at| (at % 1000) as f64))))
        }
        Argument::I32(_) | Argument::U64(_) | Argument::F64(_) => None,
    }
}

fn shown(mut values: Vec<f64>) -> Vec<Option<f64>> {
    if values.len() > LONGEST_SHOWN {
        values = vec![values.iter().enumerate().map(|(at, value)| at as f64 * value).sum()];
    }
    values.into_iter().map(|value| value.is_finite().then_some(value)).collect()
}

tallyho_sdk::export_workload!(Launcher);
