//! Resident programs that take many items in one call.

use serde_json::{Value, json};

use super::{assert_failed, exec, python, with_items};
use crate::support::Scratch;

/// Twenty items, of which the fourth is `odd`.
fn served(odd: &str, flags: &str, exit: i32) -> (Scratch, Vec<Value>) {
    let ids =
        Vec::from_iter((0..20).map(|number| if number == 3 { odd.to_owned() } else { format!("i{number}") }));
    let scratch = with_items(&Vec::from_iter(ids.iter().map(String::as_str)));
    scratch.write("batches.py", include_str!("batches.py"));
    scratch.tallyho(&exec(&format!("{flags} --resident -- {} batches.py", python()))).exits(exit);
    let outcomes = scratch.records("run");
    for (id, outcome) in ids.iter().zip(&outcomes).filter(|(id, _)| *id != odd) {
        assert_eq!(
            (&outcome["record"]["id"], scratch.read(&format!("run/outputs/{id}/id"))),
            (&json!(id), id.clone())
        );
    }
    (scratch, outcomes)
}

#[test]
fn batches_are_full_and_an_exception_in_the_list_fails_only_its_item() {
    let (scratch, outcomes) = served("own", "", 1);
    assert_failed(&outcomes[3], "guest", "KeyError: 'only this one'");
    assert_eq!([0, 8, 16].map(|at| outcomes[at]["record"]["size"].clone()), [8, 8, 4]);
    assert!(outcomes.iter().all(|outcome| outcome["attempt"] == 1));
    assert_eq!(scratch.tallyho("logs run i17").exits(0).stdout, "a batch of 4\n");
    scratch.tallyho("logs run").exits(0).says("i8 +7\ta batch of 8\n");
    crate::observe::assert_trace_pairs(&scratch, "run");
}

#[test]
fn a_batch_that_fails_is_split_until_the_guilty_item_is_alone() {
    for (guilty, kind, cause) in [
        ("raise", "guest", "a bad apple"),
        ("crash", "signal", "SIGSEGV"),
        ("large", "bad-record", "1 MiB"),
        ("dropped", "guest", "given 1 items, and returned 0"),
    ] {
        let (scratch, outcomes) = served(guilty, "", 1);
        assert_failed(&outcomes[3], kind, cause);
        assert_eq!((&outcomes[3]["attempt"], &outcomes[8]["attempt"]), (&json!(4), &json!(1)));
        assert_eq!(scratch.summary("run")["counts"]["failed"], 1);
        assert_eq!(scratch.summary("run")["warning_counts"]["batch-split"], 1);
    }
}

#[test]
fn so_is_one_that_times_out() {
    let (_, outcomes) = served("hang", "--item-timeout 3s --grace 100ms", 1);
    assert_failed(&outcomes[3], "timeout", "--item-timeout");
}

#[test]
fn splitting_spends_no_retries() {
    let (_, outcomes) = served("raise", "--retries 2", 1);
    assert_eq!(outcomes[3]["attempt"], 6);
}

#[test]
fn any_language_can_take_batches() {
    let script = r#"exec 3< "$TALLYHO_CHANNEL/items" 4> "$TALLYHO_CHANNEL/replies"
echo "{\"protocol\": 1, \"batch\": $1}" >&4
while read -r line <&3; do
  case $line in *'"id":"b"'*) echo '{"error": "no b"}' >&4; continue; esac
  echo "$line" | grep -o '"id":"[a-z]*","attempt' | cut -d '"' -f 4 | sed 's/.*/{"id": "&"}/' >&4
done"#;
    let scratch = with_items(&["a", "b", "c"]);
    scratch.write("serve.sh", script);
    scratch.tallyho(&exec("--resident -- sh serve.sh 3")).exits(1);
    assert_failed(&scratch.records("run")[1], "guest", "no b");
    assert_eq!(scratch.summary("run")["counts"]["succeeded"], 2);
    scratch.tallyho("exec --range 1..2 --out none --resident -- sh serve.sh 0").exits(3).says("batches of 0");
}

#[test]
fn a_wide_item_is_handed_over_in_a_file() {
    let scratch = Scratch::new();
    let row = json!({"id": "wide", "text": "x".repeat(500_000)});
    scratch.write("wide.jsonl", row.to_string());
    scratch.write("item.sh", "[ \"$TALLYHO_ITEM\" = \"@$TALLYHO_ITEM_FILE\" ] && cat \"$TALLYHO_ITEM_FILE\"");
    scratch.tallyho("exec wide.jsonl --out run --stdout seen -- sh item.sh").exits(0);
    assert_eq!(scratch.read("run/outputs/wide/seen"), row.to_string());
    assert_eq!(scratch.records("run")[0]["artifacts"].as_array().unwrap().len(), 1);
}

#[test]
fn a_batch_of_wide_items_ends_where_it_still_fits_a_message() {
    let (scratch, text) = (Scratch::new(), "x".repeat(900_000));
    scratch.write("wide.jsonl", format!("{}\n", json!({"text": text})).repeat(21));
    scratch.write(
        "sizes.py",
        "import tallyho\ntallyho.serve(lambda all: [{'size': len(all)}] * len(all), batch=64)",
    );
    scratch
        .tallyho(&format!("exec wide.jsonl --out run --workers 1 --resident -- {} sizes.py", python()))
        .exits(0);
    let outcomes = scratch.records("run");
    assert_eq!([0, 20].map(|at| outcomes[at]["record"]["size"].clone()), [19, 2]);
}
