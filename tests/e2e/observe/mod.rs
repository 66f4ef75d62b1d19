//! Progress, the closing summary, `status`, the report, traces and profiles.

mod browser;
mod closing;
mod profile;
mod progress;
mod report;
mod status;
mod trace;

pub use browser::Browser;
use std::fs;

use serde_json::Value;
pub use trace::assert_trace_pairs;

use crate::support::{Finished, Running, Scratch, wait_until};

/// For a program's body: waits until the file `gate` exists.
const GATE: &str = "while [ ! -e gate ]; do sleep 0.02; done";

/// A folder with items of these ids, and a program that notes its start and then does `body`.
fn batch(ids: &[&str], body: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write(
        "items.jsonl",
        ids.iter().map(|id| format!("{}\n", serde_json::json!({"id": id}))).collect::<String>(),
    );
    scratch.write("item.sh", format!("id=$TALLYHO_ITEM_ID\necho >> started\n{body}\n"));
    scratch.write("started", "");
    scratch
}

fn exec(flags: &str) -> String {
    format!("exec items.jsonl --out run --device cpu {flags} -- sh item.sh")
}

/// Starts the batch, and waits for so many attempts to have started.
fn begin(scratch: &Scratch, flags: &str, attempts: usize) -> Running {
    let run = scratch.start(&exec(flags));
    wait_until("the attempts have started", || scratch.read("started").len() >= attempts);
    run
}

/// `gpus` are the arguments of `tallyho emulate`.
fn on_gpus(scratch: &Scratch, gpus: &str, arguments: &str) -> Finished {
    Running::start(scratch.emulated(gpus).args(arguments.split(' '))).wait()
}

#[track_caller]
fn json(scratch: &Scratch, arguments: &str) -> Value {
    serde_json::from_str(&scratch.tallyho(arguments).exits(0).stdout).unwrap()
}

/// The bodies of one kind of event, over all the terms of `run`.
fn journalled(scratch: &Scratch, run: &str, kind: &str) -> Vec<Value> {
    let segments = (1..)
        .map_while(|term| fs::read_to_string(scratch.path(format!("{run}/journal/{term:04}.jsonl"))).ok());
    let events = |text: String| {
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        Vec::from_iter(lines.filter_map(|line| line["event"].get(kind).cloned()))
    };
    segments.flat_map(events).collect()
}
