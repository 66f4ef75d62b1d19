//! Time, memory, stack and size: each limit is obeyed, and named for what it is when it is broken.

use std::fs;

use serde_json::json;

use super::{assert_tells, checking, codes, exec, guest, patched};
use crate::support::{BINARY, Finish, Finished, Scratch};

#[test]
fn spinning_sleeping_and_endless_talk_all_end_at_the_time_limit() {
    let scratch = checking(&["spin", "sleep", "error", "print-for-ever", "log-for-ever"]);
    let flags = "--validator plain.wasm --validator wasi.wasm --validator-timeout 1s -v";
    let finished = super::run(&scratch, flags).exits(1);

    let records = scratch.records("run");
    let timeout = "validator-timeout";
    assert_eq!(codes(&records), [timeout, timeout, "validator-finding", timeout, timeout]);
    for (at, name) in [(0, "plain"), (1, "wasi"), (3, "wasi"), (4, "unruly")] {
        assert_eq!(records[at]["problems"][0]["validator"], name);
        assert_tells(&records[at]["problems"][0], &["within 1s", "--validator-timeout"]);
    }
    assert!(finished.stderr.len() + journal_bytes(&scratch) < 50_000);
}

#[test]
fn a_validator_that_keeps_timing_out_is_suspended_and_the_others_go_on() {
    let scratch = checking(&["spin"; 40]);
    let flags = "--validator plain.wasm --validator wasi.wasm --validator-timeout 500ms --workers 1";
    exec(&scratch, flags).exits(1);

    let counts = &scratch.summary("run")["problem_counts"];
    let count = |code: &str| counts[code].as_u64().unwrap();
    assert!((3..=6).contains(&count("validator-timeout")), "{counts}");
    assert_eq!(count("validator-timeout") + count("validator-skipped"), 40);
    let records = scratch.records("run");
    assert!(records.iter().all(|record| record["problems"].as_array().unwrap().len() == 1));
    assert_tells(&records[39]["problems"][0], &["\"plain\"", "suspended"]);

    scratch.tallyho("audit run --validator-set check=nothing --validator-timeout 10s").exits(0);
}

#[test]
fn a_validator_that_spins_as_it_loads_costs_one_timeout() {
    let scratch = checking(&["", "", ""]);
    scratch.write("stuck.wasm", patched(guest("plain"), super::loading::SCHEMA, "spin"));
    exec(&scratch, "--validator stuck.wasm --validator-timeout 100ms").exits(1).says("\"stuck\" timed out");
    assert_eq!(codes(&scratch.records("run")), ["validator-timeout"; 3]);
}

#[test]
fn memory_and_both_stacks_are_named_for_what_they_are() {
    let scratch = checking(&["hoard", "recurse", "recurse-with-large-frames", "hold-40-mib", "leak-handles"]);
    exec(&scratch, "--validator plain.wasm --validator wasi.wasm").exits(1);

    let records = scratch.records("run");
    assert_eq!(
        codes(&records),
        ["validator-memory", "validator-trap", "validator-trap", "", "validator-trap"]
    );
    assert_tells(&records[0]["problems"][0], &["512.0 MiB", "--validator-memory"]);
    assert_tells(&records[1]["problems"][0], &["stack overflow", "recurse"]);
    assert_tells(&records[2]["problems"][0], &["stack overflow"]);

    scratch.tallyho("audit run --drop-validator wasi --validator-memory 32MiB").exits(1);
    assert_eq!(codes(&scratch.records("run"))[3], "validator-memory");
}

#[test]
fn floods_of_findings_leave_the_journal_small_and_never_pass() {
    let floods = ["huge-message", "million-findings", "bad-text", "long-message", "error-after-warnings", ""];
    let scratch = checking(&floods);
    exec(&scratch, "--validator plain.wasm").exits(1);

    let records = scratch.records("run");
    let (malformed, finding) = ("validator-malformed", "validator-finding");
    assert_eq!(codes(&records), [malformed, malformed, malformed, finding, finding, ""]);
    assert_tells(&records[0]["problems"][0], &["too large", "4.0 MiB"]);
    assert_tells(&records[1]["problems"][0], &["too large"]);
    assert_tells(&records[2]["problems"][0], &["not valid"]);
    assert_eq!(records[4]["problems"][0]["message"], "last");
    assert_tells(&records[4]["warnings"][98], &["4902 more findings"]);
    assert!(journal_bytes(&scratch) < 50_000);
}

/// Runs `unruly`, with `plain` beside it, after `ulimit` with these arguments.
fn run_under(scratch: &Scratch, ulimit: &str, flags: &str) -> Finished {
    let run = "run unruly.wasm items.json --out run --device cpu --validator plain.wasm";
    let script = format!(r#"ulimit {ulimit} && exec "$0" {run} {flags}"#);
    scratch.program("bash").args(["-c", &script, BINARY]).finish().into()
}

#[test]
fn a_run_works_in_three_gigabytes_of_address_space() {
    let scratch = checking(&["", "hold-40-mib", "hoard", "recurse-with-large-frames"]);
    run_under(&scratch, "-v 3145728", "").exits(1);
    assert_eq!(codes(&scratch.records("run")), ["", "", "validator-memory", "validator-trap"]);
}

#[test]
fn memory_that_the_system_refuses_is_not_blamed_on_the_validator() {
    let scratch = checking(&["hoard", ""]);
    run_under(&scratch, "-v 1200000", "--validator-memory 3GiB --validator-timeout 2m").exits(1);

    let records = scratch.records("run");
    assert_eq!(codes(&records), ["checker-lost", ""]);
    assert_tells(&records[0]["problems"][0], &["no fault of its own", "ulimit -v"]);
}

#[test]
fn a_limit_on_the_size_of_files_only_turns_the_cache_off() {
    let scratch = checking(&[""]);
    run_under(&scratch, "-f 400", "").exits(0).says("not cached");
}

#[test]
fn limits_that_make_no_sense_are_refused_before_any_folder_exists() {
    let scratch = checking(&[""]);
    for flag in ["--validator-timeout", "--validator-memory"] {
        for value in ["1e308", "NaN", "0", "-1"] {
            exec(&scratch, &format!("--validator plain.wasm {flag} {value}")).exits(2).says(flag);
        }
    }
    assert!(!scratch.path("run").exists());
    exec(&scratch, "--validator plain.wasm --validator-memory 1MiB").exits(1).says("--validator-memory");
    assert_eq!(scratch.summary("run")["problem_counts"], json!({"validator-memory": 1}));
}

fn journal_bytes(scratch: &Scratch) -> usize {
    fs::read(scratch.path("run/journal/0001.jsonl")).unwrap().len()
}
