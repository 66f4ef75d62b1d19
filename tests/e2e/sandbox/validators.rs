//! What validators are given, what becomes of their findings, and what they cannot reach.

use serde_json::{Value, json};

use super::{assert_tells, checking, codes, exec, guest, run, scratch_with};
use crate::support::{Finish, Finished, checkout, tools};

#[test]
fn panicking_validator_becomes_a_problem() {
    let scratch = checking(&["", "panic", "", "quote-input", ""]);
    run(&scratch, "").exits(1);

    let records = scratch.records("run");
    assert_eq!(codes(&records), ["", "validator-trap", "", "validator-finding", ""]);
    assert_tells(&records[1]["problems"][0], &["outcome 2 is too much for me", "unruly.rs:"]);
    let summary = scratch.summary("run");
    assert_eq!((&summary["status"], &summary["counts"]["succeeded"]), (&json!("failed"), &json!(5)));
    assert_eq!(summary["problem_counts"], json!({"validator-trap": 1, "validator-finding": 1}));
}

#[test]
fn the_contract_alone_makes_a_validator_as_a_module_or_a_component() {
    let scratch = checking(&["", "error", "warn", "panic"]);
    let mut encoder = wit_component::ComponentEncoder::default().module(&guest("plain")).unwrap();
    scratch.write("wrapped.wasm", encoder.encode().unwrap());
    exec(&scratch, "--validator plain.wasm --validator wrapped.wasm").exits(1);

    let records = scratch.records("run");
    assert_eq!(
        codes(&records),
        ["", "validator-finding validator-finding", "", "validator-trap validator-trap"]
    );
    for (at, name) in ["plain", "wrapped"].into_iter().enumerate() {
        for found in [&records[1]["problems"][at], &records[2]["warnings"][at]] {
            assert_eq!(
                [&found["validator"], &found["finding"], &found["message"]],
                [name, "own-code", "own message"]
            );
        }
    }
}

#[test]
fn a_validator_is_given_the_outcome_with_options_and_params_even_if_it_failed() {
    let scratch = scratch_with(json!([{"run": "write", "name": "a.txt"}, {"run": "error"}]));
    run(&scratch, "--set heading=H --validator plain.wasm --validator-set check=echo --validator-set n=2")
        .exits(1);

    for mut record in scratch.records("run") {
        let seen: Value = serde_json::from_str(record["warnings"][0]["message"].as_str().unwrap()).unwrap();
        let expected = record.as_object_mut().unwrap();
        expected.retain(|field, _| !["problems", "warnings", "judged"].contains(&field.as_str()));
        expected.insert("options".into(), json!({"heading": "H"}));
        expected.insert("params".into(), json!({"check": "echo", "n": 2}));
        assert_eq!(seen, record);
    }
}

#[test]
fn a_record_is_checked_against_each_schema_and_the_place_is_named() {
    let records = [r#"{"chi2": 1.5}"#, r#"{"chi2": "low"}"#, r#"{"chi2": NaN, "a": {"b": [0, -1]}}"#];
    let huge = format!(r#"{{"chi2": {}}}"#, "9".repeat(400));
    let scratch =
        scratch_with(records.into_iter().chain([&*huge]).map(|text| json!({"text": text})).collect());
    let schema = json!({"properties": {"a": {"properties": {"b": {"items": {"minimum": 0}}}}}});
    scratch.write("schema.json", format!("\u{feff}{schema}"));
    let program = r#"sh -c 'printf %s "$0" > "$1"' {text} {record}"#;
    let flags = "--device cpu --validator plain.wasm --record-schema schema.json";
    scratch.tallyho(&format!("exec items.json --out run {flags} -- {program}")).exits(1);

    let records = scratch.records("run");
    assert_eq!(codes(&records), ["", "record-schema", "record-schema", ""]);
    assert_tells(&records[1]["problems"][0], &["/chi2", "\"plain\""]);
    assert_tells(&records[2]["problems"][0], &["/a/b/1", "--record-schema"]);
    assert_eq!(scratch.summary("run")["warning_counts"], json!({"record-non-finite": 2}));
}

#[test]
fn a_validator_reads_its_own_items_files_and_no_others() {
    let scratch = scratch_with(json!([]));
    let (own, other) = (scratch.write("own.txt", "own text"), scratch.write("other.txt", "other text"));
    let items = json!([
        {"check": "quote-input", "input": own},
        {"check": "quote-output", "run": "write", "name": "deep/a.txt", "input": other},
        {"check": "quote-undeclared", "name": other},
        {"check": "quote-output", "name": "outputs/2/deep/a.txt"},
        {"check": "quote-output", "name": "../2/deep/a.txt"},
        {"check": "quote-output", "name": other},
        {"check": "write"},
    ]);
    scratch.write("items.json", items.to_string());
    run(&scratch, "").exits(1);

    let records = scratch.records("run");
    assert_eq!(records[0]["warnings"][0]["message"], "own text");
    assert_eq!(records[1]["warnings"][0]["message"], "written\n");
    assert_tells(&records[2]["problems"][0], &["is not a declared input"]);
    records[3..6].iter().for_each(|record| assert_tells(&record["problems"][0], &["has no output"]));
    assert_tells(&records[6]["problems"][0], &["forged.txt", "may only read"]);
}

#[test]
fn nothing_of_one_outcome_is_left_in_memory_for_the_next() {
    let scratch = checking(&["scribble"; 6]);
    exec(&scratch, "--validator plain.wasm --workers 1").exits(0);
}

#[test]
fn wasi_gives_a_clock_and_a_console_and_nothing_of_the_machine() {
    let scratch = checking(&["nap", "look-around", "complain-and-abort", "exit"]);
    exec(&scratch, "--validator wasi.wasm").exits(1);

    let records = scratch.records("run");
    assert_eq!(codes(&records), ["", "", "validator-trap", "validator-trap"]);
    assert_eq!(records[1]["warnings"][0]["message"], "0 variables, 0 folders, socket access-denied");
    assert_tells(&records[2]["problems"][0], &["my last words"]);
    assert_tells(&records[3]["problems"][0], &["exited with status 0"]);
}

#[test]
fn a_validators_log_is_shown_only_on_request() {
    let scratch = checking(&["log"]);
    assert!(!run(&scratch, "").exits(0).stderr.contains("a word from"));
    scratch.tallyho("audit run -v").exits(0).says("unruly on 1: a word from the validator");
}

#[test]
fn a_python_validator_needs_only_componentize_py() {
    let scratch = checking(&["", "error", "raise", "hoard", "sleep"]);
    let guests = checkout().join("tests/guests");
    let mut build = scratch.program(tools().join("venv/bin/componentize-py"));
    build.arg("-d").arg(guests.join("contract.wit")).args(["-w", "outsider", "componentize", "outsider"]);
    scratch.write("outsider.py", std::fs::read(guests.join("outsider.py")).unwrap());
    Finished::from(build.args(["-o", "python.wasm"]).finish()).exits(0);
    // No two builds are alike, so this one would only clutter the shared cache.
    let flags = "--device cpu --validator python.wasm --validator-timeout 3s";
    let mut exec = scratch.command(&format!("exec items.json --out run {flags} -- true"));
    Finished::from(exec.env("TALLYHO_CACHE", scratch.path("cache")).finish()).exits(1);

    let records = scratch.records("run");
    assert_eq!(
        codes(&records),
        ["", "validator-finding", "validator-trap", "validator-memory", "validator-timeout"]
    );
    assert_tells(&records[2]["problems"][0], &["ValueError: too much for me"]);
}
