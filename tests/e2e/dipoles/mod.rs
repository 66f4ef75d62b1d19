//! The `dipoles` workload on the CPU and on an emulated GPU. `cases.py` makes inputs and judges the table.

use std::fs;

use serde_json::{Value, json};

use crate::{
    arrays::{passes, script},
    support::{Finish, Finished, Scratch, shared_data},
};

#[track_caller]
fn cases(scratch: &Scratch, arguments: &[&str]) {
    passes(script(scratch, "dipoles/cases.py").args(arguments));
}

fn made(arguments: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    cases(&scratch, arguments);
    scratch
}

fn on_cpu(scratch: &Scratch, flags: &str) -> Finished {
    scratch.tallyho(&format!("run dipoles inputs.jsonl --out run --device cpu {flags}"))
}

fn on_gpu(scratch: &Scratch, emulator: &str) -> Finished {
    let mut command = scratch.emulated(emulator);
    command.args("run dipoles inputs.jsonl --out run --device cuda".split(' ')).finish().into()
}

/// Runs `inputs.jsonl` on each kind of device, and calls `check` from `cases.py` on each table.
fn holds_on_both(scratch: &Scratch, check: &[&str]) {
    on_cpu(scratch, "").exits(0);
    cases(scratch, check);
    fs::remove_dir_all(scratch.path("run")).unwrap();
    on_gpu(scratch, "1").exits(0);
    cases(scratch, check);
}

#[test]
fn the_published_optima_are_reached() {
    let Some(shared) = shared_data() else { return };
    let scratch = Scratch::new();
    scratch.write("inputs.jsonl", json!({"input": shared.join("data/derived/dipoles64.npz")}).to_string());
    holds_on_both(&scratch, &["check_published", shared.join("expected/dipoles64.json").to_str().unwrap()]);
}

#[test]
fn every_kind_of_input_reaches_an_optimum_with_the_right_errors() {
    holds_on_both(&made(&["variants"]), &["check_optima"]);
}

#[test]
fn only_a_stamp_with_two_lobes_is_significant() {
    let scratch = made(&["kinds"]);
    on_cpu(&scratch, "").exits(0);
    cases(&scratch, &["check_kinds"]);
    let counts: Value =
        scratch.records("run").iter().map(|outcome| outcome["record"]["significant"].clone()).collect();
    assert_eq!(counts, json!([0, 30, 30, 0, 0, 0, 0]));
}

#[test]
fn the_kernel_does_not_spill() {
    made(&["check_registers", "80", "90"]);
}

#[test]
fn the_validator_catches_a_gpu_that_computes_wrongly() {
    let scratch = made(&["many", "3"]);
    on_gpu(&scratch, "1 --fault 0:wrong:dipole_sums").exits(1).says("3 of 3 fits do not match the input");
    assert!(!scratch.path("run/results/fits.csv").exists());
}

#[test]
fn chunks_and_the_table_do_not_depend_on_the_workers() {
    let scratch = made(&["many", "600"]);
    let tables = ["--workers 1", "--workers 4 --set save_residuals=true"].map(|flags| {
        let _ = fs::remove_dir_all(scratch.path("run"));
        on_cpu(&scratch, flags).exits(0);
        let chunk = |outcome: &Value| json!([outcome["id"], outcome["record"]["converged"]]);
        let chunks: Value = scratch.records("run").iter().map(chunk).collect();
        assert_eq!(chunks, json!([["packed-0000", 256], ["packed-0001", 256], ["packed-0002", 88]]));
        scratch.read("run/results/fits.csv")
    });
    assert_eq!(tables[0], tables[1]);
    cases(&scratch, &["check_residuals"]);
}

#[test]
fn a_bad_stamp_fails_alone_and_is_a_warning_until_a_limit_is_set() {
    let scratch = made(&["bad_stamps"]);
    on_cpu(&scratch, "").exits(0).says("3 of 6 stamps have no converged fit");
    cases(&scratch, &["check_bad_stamps"]);
    scratch
        .tallyho("logs run mixed-0000")
        .exits(0)
        .says("\"masked\" is not fitted: all of its pixels are masked");
    scratch.tallyho("audit run --validator-set max_unconverged_fraction=0.4").exits(1);
}

#[test]
fn a_spent_budget_is_reported() {
    let scratch = made(&["many", "2"]);
    on_cpu(&scratch, "--set max_evaluations=0").exits(2).says("max_evaluations");
    on_cpu(&scratch, "--set max_evaluations=2").exits(0);
    let record = json!({"stamps": 2, "converged": 0, "significant": 2, "statuses": {"max_evaluations": 2}, "evaluations": 4});
    assert_eq!(scratch.records("run")[0]["record"], record);
}

#[test]
fn a_bad_file_fails_alone_with_the_cause() {
    let scratch = made(&["bad_files"]);
    on_cpu(&scratch, "").exits(1);
    let outcomes = scratch.records("run");
    assert_eq!((outcomes.len(), &outcomes[0]["status"]), (7, &json!("succeeded")));
    let causes = [
        "no member named \"candidate_id\"",
        "candidate_id has the shape [1], and must have [2]",
        "images has the shape [15, 17]",
        "mask has the shape [17, 15]",
        "pickled",
        "checksum",
    ];
    for (outcome, cause) in outcomes[1..].iter().zip(causes) {
        assert_eq!(outcome["error"]["kind"], "bad-input");
        assert!(outcome["error"]["message"].as_str().unwrap().contains(cause), "{outcome}");
    }
}

#[test]
fn a_partial_table_comes_with_its_gaps() {
    let scratch = made(&["many", "300"]);
    on_cpu(&scratch, "--limit 1").exits(3);
    fs::remove_file(scratch.path("run/outputs/packed-0000/fits.npz")).unwrap();
    scratch.tallyho("resume run").exits(1);
    scratch.tallyho("audit run").exits(1).says("artifact-missing").says("audit run --finalize-partial");
    scratch.tallyho("resume run --finalize-partial").exits(1);
    assert_eq!(scratch.read("run/results/gaps.csv"), "entry,first_index,last_index\npacked,0,255\n");
    assert_eq!(scratch.read("run/results/fits.csv").lines().count(), 1 + 44);
}
