//! Array files through a real workload, against NumPy and astropy. `cases.py` makes and judges the files.

use std::{fs, path::PathBuf, process::Command, sync::OnceLock};

use crate::support::{Finish, Finished, Scratch, checkout, shared_data, tools};

/// A Python script under `tests/e2e`, set up to run in `scratch`.
pub fn script(scratch: &Scratch, name: &str) -> Command {
    let mut command = scratch.program(tools().join("venv/bin/python"));
    command.arg("-B").arg(checkout().join("tests/e2e").join(name));
    command
}

#[track_caller]
pub fn passes(command: &mut Command) {
    Finished::from(command.finish()).exits(0);
}

fn run_probe(scratch: &Scratch, flags: &str) -> Finished {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let probe = BUILT.get_or_init(|| {
        let build = "build --target wasm32-unknown-unknown -p array-probe";
        passes(Command::new(checkout().join("workloads/cargo")).args(build.split(' ')));
        checkout().join("target/guests/wasm32-unknown-unknown/release/array_probe.wasm")
    });
    fs::copy(probe, scratch.path("probe.wasm")).unwrap();
    scratch.tallyho(&format!("run probe.wasm items.jsonl --out run --device cpu {flags}"))
}

fn agrees(suite: &[&str], exit: i32) {
    let scratch = Scratch::new();
    passes(script(&scratch, "arrays/cases.py").arg("make").args(suite));
    let finished = run_probe(&scratch, "");
    let records = scratch.write("records.jsonl", scratch.tallyho("records run").stdout);
    assert!(scratch.path("run").exists(), "{finished:?}");
    passes(script(&scratch, "arrays/cases.py").arg("check").stdin(fs::File::open(records).unwrap()));
    finished.exits(exit);
    assert_eq!(scratch.summary("run")["problems"], serde_json::json!([]));
}

#[test]
fn numpy_files_read_as_numpy_reads_them() {
    agrees(&["numpy_files"], 0);
}

#[test]
fn fits_files_read_as_astropy_reads_them() {
    agrees(&["fits_files"], 0);
}

#[test]
fn a_bad_file_fails_its_own_item_with_the_cause() {
    agrees(&["bad_files"], 1);
}

#[test]
fn public_files_read_as_published_or_are_refused() {
    let Some(shared) = shared_data() else { return };
    agrees(&["public_files", shared.to_str().unwrap()], 1);
}

#[test]
fn statistics_cost_a_validator_no_memory_but_quantiles_do() {
    let scratch = Scratch::new();
    let header = format!("{:117}\n", "{'descr': '|u1', 'fortran_order': False, 'shape': (1024, 768), }");
    scratch.write("image", [b"\x93NUMPY\x01\x00\x76\x00", header.as_bytes(), &vec![7; 1024 * 768]].concat());
    scratch.write("items.jsonl", r#"{"file": "image", "image": true}"#);
    run_probe(&scratch, "--validator-memory 4MiB").exits(0);
    scratch.tallyho("audit run --validator-set read=true").exits(1).says("validator-memory");
}

#[test]
fn the_demo_recovers_its_planted_transients() {
    let scratch = Scratch::new();
    scratch.tallyho("demo --out run").exits(0);
    assert_eq!(scratch.summary("run")["warnings"], serde_json::json!([]));
    passes(script(&scratch, "arrays/transients.py").arg("run"));
}
