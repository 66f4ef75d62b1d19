//! Placement by need: what items use, what they declare, and what happens when memory runs out.

mod memory;
mod neighbours;
mod packing;
mod usage;

use std::process::Command;

use serde_json::Value;

use crate::support::Scratch;

/// A folder with `use.py`, and these rows as `items.jsonl`.
fn with_rows(rows: impl IntoIterator<Item = Value>) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("use.py", include_str!("use.py"));
    scratch.write("items.jsonl", rows.into_iter().map(|row| format!("{row}\n")).collect::<String>());
    scratch
}

/// `tallyho` with `arguments`, under `tallyho emulate` with its own.
fn on_gpus(scratch: &Scratch, gpus: &str, arguments: &str) -> Command {
    let mut command = scratch.emulated(gpus);
    command.args(shlex::split(arguments).unwrap());
    command
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// How many of the `outcomes` were running when `outcome` began, by their own clocks, each with its `weight`.
fn load_at_start(outcome: &Value, outcomes: &[Value], weight: impl Fn(&Value) -> f64) -> f64 {
    let moment = number(&outcome["record"]["began"]);
    let covers = |other: &&Value| {
        (number(&other["record"]["began"])..number(&other["record"]["ended"])).contains(&moment)
    };
    outcomes.iter().filter(covers).map(weight).sum()
}
