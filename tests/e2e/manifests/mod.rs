//! Manifests and options: what `run` and `exec` accept, what they refuse, and the tables that `records` writes.

mod programs;
mod tables;
mod typed;
mod workloads;

use serde_json::Value;

use crate::support::{Finished, Scratch};

/// Runs a command that must be refused before it makes the folder `run`.
#[track_caller]
fn refused(scratch: &Scratch, arguments: &str) -> Finished {
    let finished = scratch.tallyho(arguments).exits(2);
    assert!(!scratch.path("run").exists());
    finished
}

/// One field of each outcome of `run`.
#[track_caller]
fn column(scratch: &Scratch, run: &str, pointer: &str) -> Value {
    scratch.records(run).iter().map(|outcome| outcome.pointer(pointer).cloned().unwrap_or_default()).collect()
}
