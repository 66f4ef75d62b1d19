//! The `subtract` workload, on seeded images and on real ones.

mod audit;
mod files;
mod fits;
mod refusals;
mod searches;

use serde_json::{Value, json};

use crate::support::{Finish, Finished, Scratch, checkout, tools};

#[derive(Clone, Copy)]
enum Device {
    Cpu,
    EmulatedGpu,
}

fn python(scratch: &Scratch) -> std::process::Command {
    scratch.program(tools().join("venv/bin/python"))
}

/// A folder with what `images.py` writes for these arguments.
fn with_images(arguments: &[&str]) -> Scratch {
    let (scratch, script) = (Scratch::new(), checkout().join("tests/e2e/subtract/images.py"));
    Finished::from(python(&scratch).arg(script).args(arguments).finish()).exits(0);
    scratch
}

/// The plain pair, with these fields added or replaced.
fn pair(fields: Value) -> Value {
    merged(json!({"reference": "reference.npy", "target": "target.npy"}), fields)
}

fn merged(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

/// As a user of cuPhoton would: with its manifest, and its solver unless the options name another.
fn subtract_on(device: Device, scratch: &Scratch, pairs: &[Value], options: &Value) -> Finished {
    scratch
        .write("pairs.json", json!({"schema": "cuphoton.xpois.image-pairs/v2", "pairs": pairs}).to_string());
    run_pairs(device, scratch, &merged(json!({"solver": "constant"}), options.clone()))
}

/// Runs `pairs.json` into a new folder `run`.
fn run_pairs(device: Device, scratch: &Scratch, options: &Value) -> Finished {
    let _ = std::fs::remove_dir_all(scratch.path("run"));
    scratch.write("options.json", options.to_string());
    let arguments = "run subtract pairs.json --options options.json --out run --workers 1 --device";
    match device {
        Device::Cpu => scratch.tallyho(&format!("{arguments} cpu")),
        Device::EmulatedGpu => scratch.emulated("1").args(arguments.split(' ')).arg("cuda").finish().into(),
    }
}

fn subtract(scratch: &Scratch, pairs: &[Value], options: &Value) -> Finished {
    subtract_on(Device::Cpu, scratch, pairs, options)
}

fn records(scratch: &Scratch) -> Vec<Value> {
    scratch.records("run").into_iter().map(|outcome| outcome["record"].clone()).collect()
}
