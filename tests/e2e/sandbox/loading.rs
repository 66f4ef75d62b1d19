//! Files that are not usable components, and how a run goes on without them and is put right.

use serde_json::json;

use super::{assert_tells, checking, codes, exec, guest, patched, run, scratch_with};

/// The text of `plain`'s record schema.
pub const SCHEMA: &str = r#"{"properties": {"chi2": {"type": ["number", "null"]}}}"#;

#[test]
fn each_kind_of_unusable_file_is_told_apart_and_the_run_goes_on() {
    let plain = guest("plain");
    let unusable: [(Vec<u8>, &[&str]); 10] = [
        (Vec::new(), &["is empty"]),
        (b"def check(): pass".to_vec(), &["not a WebAssembly binary", "def check"]),
        (plain[..plain.len() / 2].to_vec(), &["truncated"]),
        (b"\0asm\x01\0\0\0".to_vec(), &["no component type"]),
        (b"\0asm\x0d\0\x01\0".to_vec(), &["must export tallyho:checks/validator@1.1.0", "exports nothing"]),
        (
            patched(plain.clone(), "@1.0.0", "@2.0.0"),
            &["validator@2.0.0", "supports tallyho:checks@1.1.0", "rebuild"],
        ),
        (patched(plain.clone(), "severity", "gravitas"), &["interfaces differ"]),
        (patched(guest("wasi"), "wasi:sockets", "acme:sockets"), &["imports acme:sockets/", "lacks"]),
        (patched(plain.clone(), SCHEMA, r#"{"type": 7}"#), &["record schema is not a JSON Schema"]),
        (patched(plain, SCHEMA, r#"{"$ref": "other.json"}"#), &["only local"]),
    ];
    let scratch = checking(&["", "error"]);
    let mut flags = String::new();
    for (at, (bytes, _)) in unusable.iter().enumerate() {
        scratch.write(&format!("bad{at}.wasm"), bytes);
        flags += &format!("--validator bad{at}.wasm ");
    }
    let finished = exec(&scratch, &(flags + "--validator plain.wasm")).exits(1);

    let records = scratch.records("run");
    let malformed = ["validator-malformed"; 10].join(" ");
    assert_eq!(codes(&records), [malformed.clone(), malformed + " validator-finding"]);
    for (at, (_, parts)) in unusable.iter().enumerate() {
        let problem = &records[0]["problems"][at];
        assert_tells(problem, parts);
        let message = problem["message"].as_str().unwrap();
        assert!(message.len() < 500 && !message.contains('\n'), "{message}");
        assert_eq!(finished.stderr.matches(&format!("\"bad{at}\" cannot be loaded")).count(), 1);
    }
}

#[test]
fn a_later_compatible_version_of_the_interface_works() {
    let scratch = checking(&["error"]);
    scratch.write("later.wasm", patched(guest("plain"), "@1.0.0", "@1.3.0"));
    exec(&scratch, "--validator later.wasm").exits(1);
    assert_eq!(codes(&scratch.records("run")), ["validator-finding"]);
}

#[test]
fn a_broken_validator_is_replaced_or_dropped_with_no_work_redone() {
    let scratch = checking(&["", "panic"]);
    scratch.write("mine.wasm", "rubbish");
    run(&scratch, "--validator mine.wasm").exits(1);
    let started =
        |records: Vec<serde_json::Value>| records.iter().map(|r| r["started_at"].clone()).collect::<Vec<_>>();
    let before = started(scratch.records("run"));

    scratch.tallyho("audit run --validator mine=wasi.wasm").exits(1);
    assert_eq!(codes(&scratch.records("run")), ["", "validator-trap"]);
    scratch.tallyho("audit run --drop-validator unruly").exits(0);
    assert_eq!(scratch.summary("run")["status"], "passed");
    assert_eq!(started(scratch.records("run")), before);
}

#[test]
fn a_validator_that_changed_in_the_run_folder_is_not_run() {
    let scratch = checking(&[""]);
    exec(&scratch, "--validator plain.wasm").exits(0);
    let stored = scratch.summary("run")["validators"][0]["sha256"].as_str().unwrap().to_owned();
    std::fs::remove_file(scratch.path(format!("run/components/{stored}"))).unwrap();
    scratch.write(&format!("run/components/{stored}"), guest("wasi"));

    let audit = scratch.tallyho("audit run").says("has changed");
    assert_ne!(audit.code, Some(0));
}

#[test]
fn what_could_never_run_is_refused_before_any_folder_exists() {
    let scratch = scratch_with(json!([{}]));
    let unruly = guest("unruly");
    scratch.write("cut.wasm", &unruly[..1000]);
    scratch.write("next.wasm", patched(unruly, "@0.1.1", "@0.2.0"));
    scratch.write("schema.json", r#"{"type": "thing"}"#);
    for (arguments, cause) in [
        ("cut.wasm", "truncated"),
        ("next.wasm", "supports tallyho:workload@0.1.1"),
        ("plain.wasm", "must export tallyho:workload/workload@0.1.1"),
        ("plain.wasm", "give it to --validator"),
        ("unruly.wasm --validator cut.wasm --dry-run", "truncated"),
        ("unruly.wasm --record-schema schema.json", "at /type"),
        ("unruly.wasm --set headnig=x", "headnig"),
    ] {
        scratch.tallyho(&format!("run {arguments} items.json --out run --device cpu")).exits(2).says(cause);
    }
    assert!(!scratch.path("run").exists());
}
