use serde_json::{Value, json};

use super::{exec, ids};
use crate::{observe::Browser, support::Scratch};

const RULES: &str = "each:
  - record.loss < 2
  - {rule: record.score >= 0.2, name: score, mostly: 0.99}
unique: [record.text_hash, outputs]
outliers: [record.loss]
like: {run: ../last-week, fields: [record.score]}
";

fn ordinary(shift: f64) -> Vec<Value> {
    let record = |n: u32| {
        let (loss, score) = (1.0 + f64::from(n % 10) / 100.0, 0.3 + shift + f64::from(n) / 400.0);
        json!({"loss": loss, "score": score, "text_hash": n, "text": n.to_string()})
    };
    (0..200).map(record).collect()
}

fn with_baseline() -> Scratch {
    let scratch = Scratch::new();
    exec(&scratch, "last-week", ordinary(0.0), "").exits(0);
    scratch.write("checks/rules.yaml", RULES);
    scratch
}

#[test]
fn a_rule_flags_what_is_false_missing_or_null_and_says_what_it_read() {
    let scratch = Scratch::new();
    let records =
        [json!({"norm": 1}), json!({"norm": 0.5}), json!({}), json!({"norm": null}), json!({"fail": "x"})];
    exec(&scratch, "run", records, "--rule 'record.norm * 2 > 1.99'").exits(1).says("with record.norm = 0.5");
    assert_eq!((ids(&scratch, "--problems"), ids(&scratch, "--passed")), ("2 3 4".into(), "1".into()));
    let tally = json!([{"name": "record.norm * 2 > 1.99", "passed": 1, "total": 4, "holds": false}]);
    assert_eq!(scratch.summary("run")["tallies"], tally);

    scratch
        .tallyho("audit run --rule '!has(record.norm) || record.norm > 0'")
        .exits(1)
        .says("replaces the earlier");
    assert_eq!(ids(&scratch, "--problems"), "");
}

#[test]
fn rules_see_outputs_and_their_arrays() {
    let scratch = Scratch::new();
    exec(&scratch, "run", [json!({"array": [1, 2, 3]}), json!({"array": [1, null, 3]}), json!({})], "")
        .exits(0);
    for (rule, passed) in [
        ("outputs['a.npy'].exists", "1 2"),
        ("outputs['a.npy'].size > 128 && outputs['a.npy'].shape == [3]", "1 2"),
        ("outputs['a.npy'].mean == 2", "1"),
        ("outputs['a.npy'].nanmax == 3 && outputs['a.npy'].nan == 1", "2"),
    ] {
        scratch.tallyho(&format!("audit run --rule \"{rule}\"")).exits(1);
        assert_eq!(ids(&scratch, "--passed"), passed, "{rule}");
    }
}

#[test]
fn each_kind_of_rule_finds_its_fault_and_a_redo_is_judged_anew() {
    let (scratch, mut records) = (with_baseline(), ordinary(0.0));
    (records[0]["loss"], records[1]["score"]) = (json!(1.9), json!(0.1));
    (records[3]["text_hash"], records[5]["text"]) = (json!(2.0), json!("4"));
    exec(&scratch, "run", records, "--rules checks/rules.yaml")
        .exits(1)
        .says("robust σ")
        .says("the same as that of item 4");
    assert_eq!(ids(&scratch, "--problems"), "1 3 4 5 6");
    assert!(scratch.records("run")[1]["warnings"][0]["finding"] == "score");

    scratch.write(
        "fix.json",
        json!({"loss": 1.05, "score": 0.5, "text_hash": "new", "text": "new"}).to_string(),
    );
    scratch.write("ids.txt", "4\n");
    scratch.tallyho("resume run --redo-ids ids.txt").exits(1);
    assert_eq!(ids(&scratch, "--problems"), "1 5 6");
}

#[test]
fn a_baseline_is_kept_and_the_report_shows_it_with_tallies_and_waivers() {
    let (scratch, mut records) = (with_baseline(), ordinary(0.2));
    records[0]["loss"] = json!(3);
    exec(&scratch, "run", records, "--rules checks/rules.yaml")
        .exits(1)
        .says("is unlike that of ../last-week");
    std::fs::remove_dir_all(scratch.path("last-week")).unwrap();
    scratch.tallyho("waive run 1 --reason '<b>known</b>'").exits(0);
    scratch.tallyho("audit run").exits(1).says("is unlike that of ../last-week");

    let Some(mut browser) = Browser::start(&scratch, &[]) else { return };
    browser.open(&scratch.path("run/report.html"));
    assert_eq!(browser.texts(".tallies b"), ["broken", "holds", "holds", "holds", "broken", "broken"]);
    assert_eq!(browser.texts(".tallies span")[0], "199 of 200");
    assert_eq!(browser.texts("#waivers p"), ["waived 1 <b>known</b>"]);
    assert_eq!(
        browser.eval("[...document.querySelectorAll('.comparison path')].map(path => path.getBBox().width)"),
        json!([32, 32])
    );
}

#[test]
fn rules_that_cannot_be_read_are_refused_before_any_work_with_the_place() {
    let scratch = Scratch::new();
    for (text, said) in [
        ("each:\n  - record.a > 1\n  - record.b >\n", "r.yaml line 3: at column 11"),
        ("each: [record.a > 1]\nuniqe: [id]\n", "r.yaml line 2: unknown field"),
        ("each:\n  - !has(record.a)\n", "r.yaml line 2"),
        ("each:\n  - {rule: record.a > 1, mostly: 99}\n", "r.yaml line 2: mostly is 99"),
        ("like: {run: gone, fields: [record.a]}\n", "gone is not a run folder"),
        ("# none\n", "r.yaml has no rules"),
    ] {
        scratch.write("r.yaml", text);
        exec(&scratch, "run", [json!({})], "--rules r.yaml").exits(2).says(said);
    }
    exec(&scratch, "run", [json!({})], "--rule 'loss < 2'").exits(2).says("record.loss");
    assert!(!scratch.path("run").exists());
}

#[test]
fn an_audit_asks_which_is_meant_once_the_file_has_changed() {
    let scratch = Scratch::new();
    scratch.write("r.yaml", "each: [record.a > 1]");
    exec(&scratch, "run", [json!({"a": 2})], "--rules r.yaml").exits(0);
    scratch.write("r.yaml", "each: [record.a > 2]");
    scratch.tallyho("resume run").exits(0).says("the stored copy is used");
    scratch.tallyho("audit run").exits(2).says("--rules ").says("--keep-stale");
    scratch.tallyho("audit run --keep-stale").exits(0);
    scratch.tallyho("audit run").exits(0);
    scratch.tallyho("audit run --rules r.yaml").exits(1);
    scratch.write("r.yaml", "changed again");
    scratch.tallyho("audit run --drop-validator rules").exits(0);
}
