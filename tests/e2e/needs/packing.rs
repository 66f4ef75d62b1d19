//! Items that declare what they need.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{load_at_start, number, on_gpus, with_rows};
use crate::support::{Finish, Finished};

#[test]
fn a_sweep_of_mixed_needs_never_overcommits_a_gpu_and_keeps_its_workers_warm() {
    let needs = [2.0, 1.0, 0.5, 0.25, 0.25, 0.5, 0.25, 0.0];
    let scratch = with_rows(
        (0..64).map(|item| json!({"gpus": needs[item % 8], "sleep": 0.2 + 0.05 * (item % 3) as f64})),
    );
    let mut command = on_gpus(
        &scratch,
        "3",
        "exec items.jsonl --out run --gpus-per-item {gpus} --resident -- python3 use.py",
    );
    Finished::from(command.finish()).exits(0).says("workers by need on 3 GPUs");
    let outcomes = scratch.records("run");
    let gpus = |it: &Value| {
        Vec::from_iter(it["record"]["gpus"].as_str().unwrap().split_terminator(',').map(String::from))
    };
    let mut fullest: f64 = 0.0;
    for outcome in &outcomes {
        let need = number(&outcome["item"]["gpus"]);
        assert_eq!(
            (gpus(outcome).len() as f64, number(&outcome["record"]["share"])),
            (need.ceil(), need.min(1.0))
        );
        for gpu in gpus(outcome) {
            let share = |other: &Value| {
                if gpus(other).contains(&gpu) { number(&other["item"]["gpus"]).min(1.0) } else { 0.0 }
            };
            let load = load_at_start(outcome, &outcomes, share);
            assert!(load <= 1.0, "{load} of GPU {gpu}: {outcome}");
            fullest = fullest.max(if need < 1.0 { load } else { 0.0 });
        }
    }
    assert_eq!(fullest, 1.0, "fractions never filled a GPU");
    assert!(BTreeSet::from_iter(outcomes.iter().map(|it| it["record"]["process"].as_u64())).len() <= 26);
}

#[test]
fn declared_memory_and_cpus_limit_what_runs_together() {
    let sizes = ["700MB", "300 MB", "0.3GB", "300000000"];
    let scratch =
        with_rows((0..12).map(|item| json!({"mem": sizes[item % 4], "cpus": 1 + item % 2, "sleep": 0.3})));
    let flags = "--workers 4 --node-memory 1GB --memory-per-item {mem}";
    scratch.tallyho(&format!("exec items.jsonl --out run {flags} -- python3 use.py")).exits(0);
    let outcomes = scratch.records("run");
    let size = |it: &Value| if it["item"]["mem"] == "700MB" { 700.0 } else { 300.0 };
    assert_eq!(outcomes.iter().map(|it| load_at_start(it, &outcomes, size)).fold(0.0, f64::max), 1000.0);

    let mut two_cpus = scratch.program("taskset");
    two_cpus.args([
        "-c",
        "0,1",
        crate::support::BINARY,
        "resume",
        "run",
        "--redo",
        "all",
        "--cpus-per-item",
        "{cpus}",
    ]);
    Finished::from(two_cpus.finish()).exits(0);
    let outcomes = scratch.records("run");
    for outcome in &outcomes {
        assert!(load_at_start(outcome, &outcomes, |it| number(&it["item"]["cpus"])) <= 2.0);
        let cpus = &outcome["item"]["cpus"];
        assert!(
            outcome["record"]["threads"] == *cpus
                && json!(outcome["record"]["cpus"].as_array().unwrap().len()) == *cpus
        );
    }
}

#[test]
fn an_item_that_no_node_could_hold_or_whose_need_is_unreadable_is_refused_by_name() {
    let rows = [("a", "1GB", json!(0)), ("huge", "3GB", json!(0)), ("b", "4GB", json!("some"))];
    let scratch = with_rows(rows.map(|(id, mem, gpus)| json!({"id": id, "mem": mem, "gpus": gpus})));
    for (flags, words) in [
        (
            "--node-memory 2GB --memory-per-item {mem}",
            r#"the item "huge" (one of 2 that are too large) needs 2.8 GiB"#,
        ),
        ("--gpus-per-item {gpus}", r#"the item "b" has "some" there"#),
        ("--cpus-per-item {cpus}", r#"the item "a" has no such field"#),
        ("--cpus-per-item 9999", "each item needs 9999 CPUs"),
        ("--gpus-per-item 1.5", "a fraction of one GPU"),
        ("--memory-per-item 8", "with its unit"),
    ] {
        scratch.tallyho(&format!("exec items.jsonl --out run {flags} -- true")).exits(2).says(words);
        assert!(!scratch.path("run").exists());
    }
    scratch.tallyho("exec items.jsonl --out run --limit 1 -- true").exits(3);
    scratch
        .tallyho("resume run --node-memory 3.5GB --memory-per-item {mem}")
        .exits(2)
        .says(r#"the item "b" needs"#);
    scratch.tallyho("resume run --node-memory 4GB --memory-per-item {mem}").exits(0);
}

#[test]
fn a_workload_takes_needs_from_columns_that_it_does_not_know() {
    let scratch = with_rows([]);
    scratch.tallyho("demo --out demo").exits(0);
    let pair = &scratch.records("demo")[0]["item"];
    let row = |id, gpus| format!("{id},{},{},{gpus}\n", pair["reference"], pair["target"]);
    scratch.write("pairs.csv", format!("id,reference,target,gpus\n{}", row("a", 0)));
    scratch.tallyho("run subtract pairs.csv --out run --gpus-per-item {gpus}").exits(0);
    scratch.write("pairs.csv", format!("id,reference,target,gpus\n{}{}", row("a", 0), row("b", 2)));
    scratch
        .tallyho("resume run --update")
        .exits(2)
        .says(r#"the item "b" needs 2 GPUs, but a workload runs on one"#);
}
