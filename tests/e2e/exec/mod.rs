//! `exec`: real programs, one for each item or resident.

mod arguments;
mod batches;
mod changes;
mod code;
mod debug;
mod declared;
mod files;
mod gpus;
mod kept;
mod leftovers;
mod logs;
mod processes;
mod resident;
mod secrets;
mod start;
mod state;
mod stopping;
mod streams;

use serde_json::Value;

use crate::support::{Scratch, tools, wait_until};

/// A folder with the manifest `items.jsonl`, whose items have these ids and no other field.
fn with_items(ids: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let lines: Vec<String> = ids.iter().map(|id| format!("{}\n", serde_json::json!({"id": id}))).collect();
    scratch.write("items.jsonl", lines.concat());
    scratch
}

/// The arguments that run `items.jsonl` into `run`, in order.
fn exec(rest: &str) -> String {
    format!("exec items.jsonl --out run --device cpu --workers 1 {rest}")
}

fn python() -> String {
    tools().join("venv/bin/python").display().to_string()
}

#[track_caller]
fn assert_failed(outcome: &Value, kind: &str, cause: &str) {
    assert_eq!(outcome["error"]["kind"], kind, "{outcome}");
    assert!(outcome["error"]["message"].as_str().unwrap().contains(cause), "{cause:?} is not in {outcome}");
}

/// The codes of an outcome's `problems` or `warnings`.
fn codes(outcome: &Value, list: &str) -> Vec<String> {
    outcome[list].as_array().unwrap().iter().map(|found| found["code"].as_str().unwrap().to_owned()).collect()
}

fn await_file(scratch: &Scratch, name: &str) {
    wait_until(&format!("{name} exists"), || scratch.path(name).exists());
}

/// The process id that a program writes to `name`, once it has.
fn pid_in(scratch: &Scratch, name: &str) -> u32 {
    let read = || std::fs::read_to_string(scratch.path(name)).ok()?.strip_suffix('\n')?.parse().ok();
    wait_until(&format!("{name} holds a process id"), || read().is_some());
    read().unwrap()
}
