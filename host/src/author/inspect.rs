//! Describes a component for someone who is deciding whether and how to use it.

use std::path::Path;

use serde::Serialize;
use serde_json::Value;
use tallyho_compute::driver::nvrtc;
use tallyho_core::model::{Checks, Digest, Refusal};

use crate::{
    intake::{Pinned, Shape, read_component},
    node::checker::Inspector,
    protocol::checker::Interfaces,
};

/// What each of the host's interfaces lets a guest do. The others give it nothing outside its own memory.
const POWERS: [(&str, &str); 7] = [
    ("tallyho:checks/files", "read its item's declared inputs and outputs"),
    ("tallyho:checks/arrays", "read its item's declared inputs and outputs"),
    ("tallyho:workload/outputs", "write its item's outputs"),
    ("tallyho:workload/array-io", "write its item's outputs"),
    ("tallyho:checks/diagnostics", "write to the log"),
    ("wasi:cli/std", "write to the log"),
    ("wasi:clocks/", "read the time"),
];

#[derive(Debug, Serialize)]
pub struct Inspection {
    format: &'static str,
    pub name: String,
    /// "validator" or "workload".
    pub kind: &'static str,
    pub version: Option<String>,
    pub sha256: Digest,
    pub bytes: usize,
    /// tallyho's interfaces that it exports, with their versions.
    pub interfaces: Vec<String>,
    pub imports: Vec<String>,
    pub access: Vec<&'static str>,
    pub kernels: Vec<Source>,
    /// Where there are kernels: how many workers it would have on a GPU.
    pub workers_per_gpu: Option<u32>,
    pub item_fields: Vec<Field>,
    pub options: Vec<Field>,
    pub record_fields: Vec<Field>,
    /// The keys of `--validator-set` that it reads, if it says.
    pub params: Option<Vec<String>>,
}

/// A file of CUDA C, and the kernels that it defines.
#[derive(Debug, Serialize)]
pub struct Source {
    pub file: String,
    pub functions: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct Field {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub required: bool,
    pub default: Option<Value>,
    pub description: Option<String>,
}

/// All that `--trust-kernels` lets onto a GPU.
pub fn kernel_sources(argument: &str) -> anyhow::Result<Vec<nvrtc::Source>> {
    let name = Pinned::parse(argument).name;
    let workload = Inspector::new()?.open_workload(name, &read_component(argument)?)?;
    let doubt = format!(
        "{name} uses WASI while it gives its kernels, so a run could get other source than you would read"
    );
    anyhow::ensure!(
        workload.is_repeatable,
        Refusal::new(doubt).hint("run it with --device cpu, or build it from source that you trust")
    );
    Ok(workload.kernels)
}

pub fn inspect(argument: &str) -> anyhow::Result<Inspection> {
    let (name_or_path, bytes) = (Pinned::parse(argument).name, read_component(argument)?);
    let mut inspector = Inspector::new()?;
    let vetted = inspector.vet_validator(name_or_path, &bytes, &Checks::default());
    let vetted = vetted.map_err(|problem| Refusal::new(problem.message))?;
    let Interfaces { imports, exports } = vetted.interfaces;
    let mut inspection = Inspection {
        format: "tallyho.inspect/1",
        name: Path::new(name_or_path).file_stem().unwrap_or_default().to_string_lossy().into_owned(),
        kind: "validator",
        version: None,
        sha256: Digest::of(&bytes),
        bytes: bytes.len(),
        interfaces: exports.into_iter().filter(|name| name.starts_with("tallyho:")).collect(),
        access: access(&imports, vetted.is_workload),
        imports,
        kernels: Vec::new(),
        workers_per_gpu: None,
        item_fields: Vec::new(),
        options: Vec::new(),
        record_fields: vetted.record_schema.as_ref().map(fields).unwrap_or_default(),
        params: vetted.params,
    };
    if vetted.is_workload {
        let workload = inspector.open_workload(name_or_path, &bytes)?;
        if workload.has_finalizer {
            inspection.access.push("read all outcomes and outputs, and write results/, in its finalizer");
        }
        if !workload.kernels.is_empty() {
            inspection.access.push("launch its own CUDA kernels, which the sandbox does not confine");
            inspection.workers_per_gpu = Some(workload.workers_per_gpu.max(1));
        }
        let sources = workload.kernels.into_iter();
        inspection.kernels =
            sources.map(|it| Source { functions: functions(&it.text), file: it.name }).collect();
        (inspection.kind, inspection.name, inspection.version) =
            ("workload", workload.name, Some(workload.version));
        (inspection.item_fields, inspection.options) =
            (fields(&workload.entry_schema), fields(&workload.options_schema));
    }
    Ok(inspection)
}

fn access(imports: &[String], is_workload: bool) -> Vec<&'static str> {
    let mut access = Vec::new();
    for (interface, power) in POWERS {
        // A validator is refused the workload's interfaces, whatever it imports.
        let granted = is_workload || !interface.starts_with("tallyho:workload/");
        if granted && imports.iter().any(|import| import.starts_with(interface)) && !access.contains(&power) {
            access.push(power);
        }
    }
    access
}

/// The names after `__global__`. This reads no macros; `tallyho test` asks the compiler.
fn functions(source: &str) -> Vec<String> {
    let code: String =
        source.lines().flat_map(|line| [line.split("//").next().unwrap_or_default(), " "]).collect();
    let name = |declaration: &str| {
        let mut names = declaration.split('(').filter_map(|before| before.split_whitespace().last());
        names.find(|name| !name.starts_with("__")).map(str::to_owned)
    };
    code.split("__global__").skip(1).filter_map(name).collect()
}

fn fields(schema: &Value) -> Vec<Field> {
    let shape = Shape::of(schema);
    let field = |(name, field): (&String, &Shape)| Field {
        name: name.clone(),
        kind: kind(field),
        required: shape.required.contains(name),
        default: field.default.clone().filter(|default| !default.is_null()),
        description: field.description.clone(),
    };
    shape.fields().map(field).collect()
}

fn kind(shape: &Shape) -> String {
    let word = |kind: &String| match kind.as_str() {
        "string" if shape.input => "input file".to_owned(),
        "string" if shape.choices.iter().any(Value::is_string) => {
            shape.choices.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" | ")
        }
        "string" => "text".to_owned(),
        "array" if shape.element().types.is_empty() => "list".to_owned(),
        "array" => format!("list of {}", self::kind(shape.element())),
        other => other.to_owned(),
    };
    let words: Vec<String> = shape.types.iter().filter(|kind| *kind != "null").map(word).collect();
    if words.is_empty() { "any".to_owned() } else { words.join(" | ") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_are_found_past_comments_and_launch_bounds() {
        let source = "// __global__ void old()\nextern \"C\" __global__ void\n__launch_bounds__(256) blur(int n) {}\n\
                      __device__ int helper();\n__global__ void sum (int n) {}";
        assert_eq!(functions(source), ["blur", "sum"]);
    }
}
