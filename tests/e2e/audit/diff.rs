use serde_json::{Value, json};

use super::exec;
use crate::support::Scratch;

/// The fields are the same in both runs, and `fix.json` gives the results.
fn pair(a: Value, b: Value) -> Scratch {
    let scratch = Scratch::new();
    for (run, record) in [("a", a), ("b", b)] {
        scratch.write("fix.json", record.to_string());
        exec(&scratch, run, [json!({})], "");
    }
    scratch
}

#[test]
fn runs_are_the_same_whatever_their_times_and_checks() {
    let scratch = pair(json!({"x": 1, "array": [1, null]}), json!({"x": 1.0, "array": [1, null]}));
    scratch.tallyho("audit b --rule 'record.x > 0'").exits(0);
    scratch.tallyho("diff a b").exits(0).says("same:").says("validators.rules is new");
}

#[test]
fn a_tolerance_holds_for_real_numbers_in_records_arrays_and_text() {
    let record = |x: f64| json!({"x": x, "array": [x, 0.5], "text": format!("x,{x:?}")});
    let scratch = pair(record(1.0), record(1.000_000_1));
    scratch
        .tallyho("diff a b")
        .exits(1)
        .says("record.x is 1.0000001, not 1.0")
        .says("output a.npy: element 0");
    scratch.tallyho("diff a b --tolerance 1e-6").exits(0);
    scratch.tallyho("diff a b --tolerance 1e-8").exits(1).says("output out.txt: line 1");
    std::fs::copy(scratch.path("a/outputs/1/a.npy"), scratch.path("b/outputs/1/a.npy")).unwrap();
    scratch.tallyho("diff a b --tolerance 1e-6").exits(1).says("no longer as it was recorded");
}

#[test]
fn every_other_difference_is_named() {
    for (a, b, said) in [
        (json!({"array": [1u64 << 53]}), json!({"array": [(1u64 << 53) + 1]}), "is 9007199254740993, not"),
        (json!({"array": [-1e9, 0.1]}), json!({"array": [-1e9, 0.9]}), "element 1 is 0.9"),
        (json!({"text": "a,b"}), json!({"text": "a b"}), "line 1"),
        (json!({}), json!({"more": 1}), "record.more is new"),
        (json!({}), json!({"fail": "x"}), "status is failed (guest), not succeeded"),
        (json!({"array": [1]}), json!({}), "output a.npy: it is missing"),
    ] {
        pair(a, b).tallyho("diff a b --tolerance 1e-3").exits(1).says(said);
    }
}

#[test]
fn items_are_matched_by_id() {
    let scratch = Scratch::new();
    for (run, rows) in [("a", "x,1\ny,2\nz,3"), ("b", "new,0\nz,3\ny,7")] {
        scratch.write("items.csv", format!("id,n\n{rows}\n"));
        scratch.tallyho(&format!("exec items.csv --out {run} --device cpu -- true {{n}}")).exits(0);
    }
    let diff: Value = serde_json::from_str(&scratch.tallyho("diff a b --json").exits(1).stdout).unwrap();
    let items = json!([
        {"id": "x", "differences": ["it is only in a"]},
        {"id": "y", "differences": ["item.n is \"7\", not \"2\""]},
        {"id": "new", "differences": ["it is only in b"]},
    ]);
    assert_eq!((&diff["alike"], &diff["items"]), (&json!(1), &items));
    scratch.tallyho("diff a gone").exits(2);
}

#[test]
fn items_that_have_not_run_are_not_the_same() {
    let scratch = Scratch::new();
    for run in ["a", "b"] {
        exec(&scratch, run, vec![json!({}); 2], "--limit 1").exits(3);
    }
    scratch.tallyho("diff a b").exits(1).says("it has run in neither");
}
