use serde_json::json;

use super::{exec, ids};
use crate::{sandbox::guest, support::Scratch};

fn with_guest() -> Scratch {
    let scratch = Scratch::new();
    scratch.write("whole.wasm", guest("whole"));
    scratch
}

#[test]
fn whatever_it_does_costs_one_problem() {
    let scratch = with_guest();
    exec(&scratch, "run", vec![json!({}); 50], "").exits(0);
    for (what, code) in [
        ("panic", "validator-trap"),
        ("spin", "validator-timeout"),
        ("hoard", "validator-memory"),
        ("chatter", "validator-memory"),
        ("stranger", "validator-malformed"),
    ] {
        let time = if what == "spin" { "500ms" } else { "60s" };
        let limits = format!("--validator-timeout {time} --validator-memory 64MiB");
        scratch
            .tallyho(&format!("audit run --validator whole.wasm --validator-set do={what} {limits}"))
            .exits(1);
        let summary = scratch.summary("run");
        assert_eq!(
            (&summary["problem_counts"], &summary["problems"][0]["item"]),
            (&json!({code: 1}), &json!(null))
        );
        assert_eq!(ids(&scratch, "--passed"), "");
    }
}

#[test]
fn every_item_is_flagged_even_where_messages_cannot_be_kept() {
    let scratch = with_guest();
    exec(&scratch, "run", vec![json!({}); 3], "--validator whole.wasm --validator-set do=flood").exits(1);
    assert!(
        scratch.records("run")[2]["problems"][0]["message"].as_str().unwrap().contains("too many findings")
    );
}

#[test]
fn it_reads_the_files_of_any_outcome() {
    let scratch = with_guest();
    scratch.write("a", "A");
    scratch.write("b", "B");
    scratch.write("items.txt", "a\nb\n");
    let flags = "--input item --stdout out.txt --validator whole.wasm --validator-set do=read";
    scratch.tallyho(&format!("exec items.txt --out run --device cpu {flags} -- printf %s {{id}}")).exits(0);
    let read = Vec::from_iter(
        scratch.records("run").iter().map(|outcome| outcome["warnings"][0]["message"].clone()),
    );
    assert_eq!(read, ["1A", "2B"]);
}

#[test]
fn it_waits_for_all_items_and_keeps_the_finalizer_from_what_it_flags() {
    let scratch = with_guest();
    scratch.write("unruly.wasm", guest("unruly"));
    scratch.write("items.json", json!([{}, {}, {}]).to_string());
    scratch
        .tallyho("run unruly.wasm items.json --out run --device cpu --limit 2 --validator whole.wasm")
        .exits(3)
        .says("wait for 1 pending item");
    assert_eq!((ids(&scratch, "--problems"), ids(&scratch, "--passed")), ("".into(), "".into()));
    scratch.tallyho("resume run").exits(1);
    assert_eq!(
        (ids(&scratch, "--problems"), scratch.summary("run")["results"].is_null()),
        ("2".into(), true)
    );

    scratch.tallyho("waive run 2 --reason known").exits(0).says("passed");
    let results = &scratch.summary("run")["results"];
    assert_eq!((&results["items"], &results["partial"]), (&json!(2), &json!(true)));
}

#[test]
fn a_validator_that_cannot_be_loaded_replaces_nothing_and_a_changed_one_is_asked_about() {
    let scratch = with_guest();
    exec(&scratch, "run", vec![json!({}); 3], "--validator whole.wasm").exits(1);
    scratch.write("junk.wasm", "junk");
    scratch.tallyho("audit run --validator whole=junk.wasm").exits(2).says("validator-malformed");
    scratch.tallyho("audit run").exits(1);
    assert_eq!(ids(&scratch, "--problems"), "2");
    scratch.write("whole.wasm", guest("plain"));
    scratch.tallyho("audit run").exits(2).says("whole.wasm has changed");
}
