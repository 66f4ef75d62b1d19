//! No plugin can end a run: real guests that misbehave, from `tests/guests`.

mod cache;
mod finalizers;
mod limits;
mod loading;
mod lost_checkers;
mod rechecks;
mod validators;
mod workloads;

use std::{fs, process::Command, sync::Once};

use serde_json::{Value, json};

use crate::support::{Finish, Finished, Scratch, checkout};

/// The bytes of `plain`, `wasi`, `unruly` or `whole`.
pub fn guest(name: &str) -> Vec<u8> {
    static BUILT: Once = Once::new();
    BUILT.call_once(|| {
        let build = "build --target wasm32-unknown-unknown -p test-guests --examples";
        let built = Command::new(checkout().join("workloads/cargo")).args(build.split(' ')).finish();
        Finished::from(built).exits(0);
    });
    let folder = checkout().join("target/guests/wasm32-unknown-unknown/release/examples");
    fs::read(folder.join(name).with_extension("wasm")).unwrap()
}

/// `bytes` with each `old` overwritten by `new`, which is padded with spaces.
fn patched(mut bytes: Vec<u8>, old: &str, new: &str) -> Vec<u8> {
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes())).collect();
    assert!(!places.is_empty(), "{old} is not in the guest");
    for at in places {
        bytes[at..at + old.len()].copy_from_slice(format!("{new:0$}", old.len()).as_bytes());
    }
    bytes
}

/// A folder with the three guests, and `items.json`.
fn scratch_with(items: Value) -> Scratch {
    let scratch = Scratch::new();
    for name in ["plain", "wasi", "unruly"] {
        scratch.write(&format!("{name}.wasm"), guest(name));
    }
    scratch.write("items.json", items.to_string());
    scratch
}

/// Items that each ask a validator for one of `checks`.
fn checking(checks: &[&str]) -> Scratch {
    scratch_with(checks.iter().map(|check| json!({"check": check})).collect())
}

/// Runs `true` for each item into the folder `run`, with `flags`.
fn exec(scratch: &Scratch, flags: &str) -> Finished {
    scratch.tallyho(&format!("exec items.json --out run --device cpu {flags} -- true"))
}

/// Runs `unruly` on one worker into the folder `run`, with `flags`.
fn run(scratch: &Scratch, flags: &str) -> Finished {
    scratch.tallyho(&format!("run unruly.wasm items.json --out run --device cpu --workers 1 {flags}"))
}

/// The codes of each outcome's problems, joined by spaces. Every item must have succeeded and been judged.
#[track_caller]
fn codes(records: &[Value]) -> Vec<String> {
    let of = |record: &Value| {
        assert_eq!((&record["status"], &record["judged"]), (&json!("succeeded"), &json!(true)), "{record}");
        let problems = record["problems"].as_array().unwrap().iter();
        problems.map(|problem| problem["code"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
    };
    records.iter().map(of).collect()
}

/// Asserts that the message of a problem, a warning or an error holds each of `parts`.
#[track_caller]
fn assert_tells(problem: &Value, parts: &[&str]) {
    let message = problem["message"].as_str().unwrap_or_else(|| panic!("there is no message in {problem}"));
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in {message:?}");
    }
}
