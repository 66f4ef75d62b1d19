//! Placement, kernel dispatch and device faults, with real NVRTC and the emulated driver.

mod dispatch;
mod emulator;
mod faults;
mod general;
mod headers;
mod placement;
mod profiling;

use std::sync::LazyLock;

use serde_json::{Value, json};

use crate::support::{BINARY, Finish, Finished, Scratch, build_guest};

const KERNELS: &str = include_str!("kernels.cu");

/// The workload in `launcher/`.
static LAUNCHER: LazyLock<Vec<u8>> = LazyLock::new(|| build_guest("launcher"));

/// A folder on a machine with emulated GPUs.
struct Machine {
    scratch: Scratch,
    /// The arguments of `tallyho emulate`.
    gpus: String,
}

impl Machine {
    fn new(gpus: &str) -> Self {
        Self { scratch: Scratch::new(), gpus: gpus.to_owned() }
    }

    /// Leading words of the form `NAME=VALUE` set the environment, as in a shell.
    fn tallyho(&self, line: &str) -> Finished {
        let words = shlex::split(line).unwrap();
        let (variables, arguments) =
            words.split_at(words.iter().take_while(|word| word.contains('=')).count());
        let mut command = self.scratch.command(&format!("emulate {} -- env", self.gpus));
        command.env_remove("CUDA_VISIBLE_DEVICES");
        command.args(variables).arg(BINARY).args(arguments).finish().into()
    }

    /// The UUIDs that `tallyho devices` lists, with `variables` set.
    fn uuids(&self, variables: &str) -> Vec<String> {
        let listed: Value =
            serde_json::from_str(&self.tallyho(&format!("{variables} devices --json")).exits(0).stdout)
                .unwrap();
        let devices = listed["devices"].as_array().unwrap();
        devices.iter().filter_map(|device| Some(device["uuid"].as_str()?.to_owned())).collect()
    }

    /// Writes `launcher.wasm` with `source` as its kernels, and `items.jsonl`.
    fn prepare(&self, source: &str, items: &[Value]) {
        const BLANK: usize = 16384;
        let mut workload = LAUNCHER.clone();
        let blank =
            workload.chunk_by_mut(|a, b| a == b).find(|run| run.len() >= BLANK && run[0] == b'\t').unwrap();
        blank[..source.len()].copy_from_slice(source.as_bytes());
        self.scratch.write("launcher.wasm", workload);
        self.scratch.write("items.jsonl", items.iter().map(|item| format!("{item}\n")).collect::<String>());
    }

    /// Runs `items` with the kernels of `source` into the folder `run`.
    fn launch(&self, source: &str, items: &[Value], flags: &str) -> Finished {
        self.launch_with("", source, items, flags)
    }

    fn launch_with(&self, variables: &str, source: &str, items: &[Value], flags: &str) -> Finished {
        self.prepare(source, items);
        self.tallyho(&format!(
            "{variables} run launcher.wasm items.jsonl --out run --device cuda --trust-kernels {flags}"
        ))
    }

    fn outcomes(&self) -> Vec<Value> {
        self.scratch.records("run")
    }

    /// How often a driver call was made, as `--calls calls` recorded it.
    fn calls(&self, name: &str) -> usize {
        self.scratch.read("calls").lines().filter(|line| line.split(' ').nth(1) == Some(name)).count()
    }
}

/// An item that doubles three values.
fn sound_item() -> Value {
    json!({"kernel": "scale", "threads": 32, "arguments": [{"values": [1, 2, 3]}, {"i32": 3}, {"f64": 2}]})
}

#[track_caller]
fn buffer(outcome: &Value, index: usize) -> Vec<f64> {
    serde_json::from_value(outcome["record"]["buffers"][index].clone())
        .unwrap_or_else(|_| panic!("{outcome}"))
}

#[track_caller]
fn assert_failed(outcome: &Value, kind: &str, phrases: &[&str]) {
    let message = outcome["error"]["message"].as_str().unwrap_or_default();
    assert_eq!(outcome["error"]["kind"], kind, "{outcome}");
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "{phrases:?} are not all in: {message}");
}

fn uuid_of(outcome: &Value) -> String {
    outcome["devices"][0]["uuid"].as_str().unwrap().to_owned()
}

/// The place of `text` in `source`, as the emulator and NVRTC name it.
fn place_of(text: &str, source: &str) -> String {
    format!("kernels.cu({})", source.lines().position(|line| line.contains(text)).unwrap() + 1)
}
