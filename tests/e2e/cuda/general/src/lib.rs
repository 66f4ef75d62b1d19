//! Each item does one thing that a workload outside astronomy would.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tallyho_sdk::{
    CudaSource, Define, Error, File, Finalizer, Outcomes, Prepared, Result, Workload,
    arrays::{NewArray, Value},
    compute::{Buffer, Element, Launch},
    f16, log, outputs, timed,
};

const TYPES: &str = "#include <cstdint>\n#include <cuda_fp16.h>\nstruct Line { int start; float step; };";
const MAIN: &str = r#"#include <lib/shared.cuh>
    #include "lib/shared.cuh"
    extern "C" __global__ void first(const int64_t* table, int64_t* out) { *out = *table; }"#;

#[derive(Deserialize, JsonSchema)]
struct Item {
    task: Task,
    file: Option<File>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Task {
    Templates,
    /// Launches this kernel as if it were `fill<float>`, with a structure of so many words.
    Misuse(String, usize),
    Panic,
    /// Reads the table's first value from the GPU, once the table has at least so many bytes.
    Prepared {
        awaits: Option<u64>,
    },
    PrepareFromItem,
    PrepareAndWrite,
    /// Takes the item's file as this type, in every way.
    Convert(String),
    AppendUnlike,
}

#[derive(Deserialize, JsonSchema)]
struct Options {
    table: Option<File>,
    gain: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Record {
    values: Vec<f64>,
}

struct General;

tallyho_sdk::export_workload!(General, finalize);

impl Workload for General {
    const NAME: &str = "general";
    const VERSION: &str = env!("CARGO_PKG_VERSION");
    const CUDA_SOURCES: &[CudaSource] = &[
        CudaSource::new("lib/shared.cuh", include_str!("shared.cuh")).with_instances(&["fill<float>"]),
        CudaSource::new("main.cu", MAIN).with_instances(&["fill<int64_t>", "fill<__half, WIDTH>"]),
        CudaSource::new("detail/types.cuh", TYPES),
    ];
    type Item = Item;
    type Options = Options;
    type Record = Record;

    fn cuda_defines(options: &Options) -> Vec<Define> {
        vec![Define::new("GAIN", options.gain.as_deref().unwrap_or("1")), Define::new("WIDTH", 3)]
    }

    fn run(Item { task, file }: Item, options: &Options) -> Result<Record> {
        static OTHER: Prepared<()> = Prepared::new();
        let file = || file.as_ref().ok_or(Error::new("there is no file"));
        let mut values = Vec::new();
        match task {
            Task::Templates => {
                values.extend(fill::<f32>("fill<float>", 2, 2).into_iter().map(f64::from));
                values.extend(fill::<i64>("fill<int64_t>", 2, 2).into_iter().map(|value| value as f64));
                values.extend(fill::<f16>("fill<__half,WIDTH>", 3, 2).into_iter().map(f64::from));
            }
            Task::Misuse(kernel, words) => drop(fill::<f32>(&kernel, 3, words)),
            Task::Panic => timed("outer", || timed("inner", || panic!("as asked"))),
            Task::Prepared { awaits } => values.push(first(options, awaits.unwrap_or(0))? as f64),
            Task::PrepareFromItem => *OTHER.get_or_prepare(|| file()?.read().map(drop))?,
            Task::PrepareAndWrite => *OTHER.get_or_prepare(|| {
                outputs::write("early", "");
                Ok(())
            })?,
            Task::Convert(name) => match name.as_str() {
                "uint8" => convert::<u8>(file()?)?,
                "int32" => convert::<i32>(file()?)?,
                "int64" => convert::<i64>(file()?)?,
                "float16" => convert::<f16>(file()?)?,
                "float32" => convert::<f32>(file()?)?,
                _ => convert::<f64>(file()?)?,
            },
            Task::AppendUnlike => {
                NewArray::numbers(&[1, 2], &[1_f32, 2.0]).append("rows.npy");
                NewArray::numbers(&[1, 2], &[1_i32, 2]).append("rows.npy");
            }
        }
        Ok(Record { values })
    }
}

impl Finalizer for General {
    fn finalize(_: Outcomes<Record>, options: &Options) -> Result<()> {
        if let Some(table) = &options.table {
            NewArray::numbers(&[1], &table.array()?.read_rows::<i32>(0..1)?).write("first.npy");
        }
        Ok(())
    }
}

fn fill<T: Element>(kernel: &str, count: usize, words: usize) -> Vec<T> {
    let (mut out, line) = (Buffer::zeros(1, count), [10, 2.5_f32.to_bits()]);
    let launch = Launch::new(kernel, [1; 3], [1; 3]).output(&mut out);
    let launch = if words == 2 { launch.structure(line) } else { launch.structure(line[0]) };
    launch.value(f16::from_f32(0.25)).start();
    out.to_vec()
}

fn first(options: &Options, awaits: u64) -> Result<i64> {
    static TABLE: Prepared<Buffer<i64>> = Prepared::new();
    let file = options.table.as_ref().ok_or(Error::new("there is no table"))?;
    let table = TABLE.get_or_prepare(|| file.array()?.load_as(None))?;
    log("prepared");
    while file.size()? < awaits {}
    let mut out = Buffer::zeros(1, 1);
    Launch::new("first", [1; 3], [1; 3]).input(table).output(&mut out).start();
    Ok(out.to_vec()[0])
}

fn convert<T: Element + Value>(file: &File) -> Result<()> {
    let array = file.array()?;
    let shape = array.shape();
    NewArray::from(&array.load_as::<T>(None)?).shaped(shape).write("loaded.npy");
    NewArray::numbers(shape, &array.read::<T>()?).write("read.npy");
    for first in (0..shape[0]).step_by(2) {
        let rows = first..shape[0].min(first + 2);
        let piece = [&[rows.len()], &shape[1..]].concat();
        NewArray::from(&array.load_rows::<T>(rows)?).shaped(&piece).append("pieces.npy");
    }
    Ok(())
}
