use serde_json::json;

use super::{exec, ids};
use crate::support::Scratch;

fn with_faults() -> Scratch {
    let scratch = Scratch::new();
    exec(&scratch, "run", [json!({"a": 1}), json!({"a": 5}), json!({"fail": "x"})], "--rule 'record.a < 2'")
        .exits(1);
    scratch
}

#[test]
fn a_run_whose_every_fault_is_waived_passes_and_says_so() {
    let scratch = with_faults();
    scratch.tallyho("waive run 2 --reason 'a known outlier'").exits(0).says("failed:");
    scratch
        .tallyho("waive run 3 --reason corrupt")
        .exits(0)
        .says("passed:")
        .says("2 items with faults waived");
    for command in ["audit run", "resume run --redo failed --redo flagged", "status run"] {
        scratch.tallyho(command).exits(0).says("passed:").says("a known outlier");
    }
    let (summary, waiver) = (scratch.summary("run"), &scratch.records("run")[1]["waiver"]);
    assert_eq!((&summary["waived"], &summary["counts"]["failed"]), (&json!(2), &json!(1)));
    assert!(waiver["reason"] == "a known outlier" && waiver["by"].is_string() && waiver["at"].is_string());
    assert_eq!(ids(&scratch, "--passed"), "1");

    scratch.tallyho("waive run 3 --undo").exits(0);
    assert_eq!(scratch.summary("run")["status"], "failed");
}

#[test]
fn a_waiver_lapses_when_the_problems_or_the_outcome_change() {
    let scratch = with_faults();
    scratch.tallyho("waive run 2 3 --reason known").exits(0);
    scratch.tallyho("audit run --rule 'record.a < 2' --rule 'record.a < 3'").exits(1);
    assert_eq!(scratch.summary("run")["waived"], 1);
    scratch.tallyho("resume run --redo all").exits(1);
    assert_eq!(scratch.summary("run")["waived"], 0);
}

#[test]
fn nothing_is_waived_unless_all_that_is_named_can_be() {
    let scratch = with_faults();
    for (arguments, said) in [
        ("2 9 --reason r", "no item \"9\""),
        ("2 1 --reason r", "nothing to waive"),
        ("2 --reason ' '", "must say why"),
        ("2", "--reason"),
        ("2 --undo", "has no waiver"),
    ] {
        scratch.tallyho(&format!("waive run {arguments}")).exits(2).says(said);
    }
    assert!(!scratch.path("run/journal/0002.jsonl").exists());
}

#[test]
fn a_waiver_does_not_finish_a_run() {
    let scratch = Scratch::new();
    exec(&scratch, "run", [json!({"fail": "x"}), json!({})], "--limit 1").exits(3);
    scratch.tallyho("waive run 2 --reason r").exits(2).says("has not been run");
    scratch.tallyho("waive run 1 --reason r").exits(0);
    assert_eq!(scratch.summary("run")["stop_reason"], "limit");
    scratch.tallyho("resume run").exits(0);
}

#[test]
fn a_waiver_of_a_changed_output_does_not_cover_the_next_change() {
    let scratch = Scratch::new();
    exec(&scratch, "run", [json!({"text": "A"})], "").exits(0);
    for edit in ["B", "C", "longer", "Longer"] {
        scratch.write("run/outputs/1/out.txt", edit);
        scratch.tallyho("audit run").exits(1);
        scratch.tallyho("waive run 1 --reason edited").exits(0);
        scratch.tallyho("audit run").exits(0);
    }
}
