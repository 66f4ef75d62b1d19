//! `--output`.

use std::os::unix::fs::symlink;

use serde_json::json;

use super::{assert_failed, await_file, codes, exec, with_items};
use crate::support::Scratch;

#[test]
fn a_file_that_the_program_left_untouched_does_not_pass_and_stays() {
    let scratch = with_items(&["skipped", "rewritten", "new"]);
    for id in ["skipped", "rewritten"] {
        scratch.write(&format!("{id}.fit"), "old");
    }
    scratch.write("job.sh", r#"[ $1 = skipped ] || echo fresh > "$1.fit""#);
    scratch.tallyho(&exec("--retries 1 --output {id}.fit -- sh job.sh {id}")).exits(1);
    assert_failed(&scratch.records("run")[0], "bad-output", "skipped.fit as it was");
    assert_eq!(scratch.summary("run")["counts"]["succeeded"], 2);
    assert_eq!(scratch.read("skipped.fit"), "old");
}

/// Skips its work if the file is there, and is cut short at its first attempt.
const LAZY: &str = r#"[ -e a.fit ] && exit
echo "part $TALLYHO_ATTEMPT" > a.fit
[ $TALLYHO_ATTEMPT = 1 ] && eval "$1"
echo rest >> a.fit"#;

#[test]
fn what_an_earlier_attempt_left_is_set_aside_before_the_next() {
    let scratch = with_items(&["a"]);
    scratch.write("job.sh", LAZY);
    scratch.tallyho(&exec("--retries 1 --output {id}.fit -- sh job.sh 'exit 1'")).exits(0);
    assert_eq!(
        (scratch.read("a.fit"), scratch.read("run/failed/a/a.fit")),
        ("part 2\nrest\n".into(), "part 1\n".into())
    );
    scratch.tallyho("resume run --redo all").exits(0);
    assert_eq!(scratch.read("run/superseded/0002/outputs/a/a.fit"), "part 2\nrest\n");
}

#[test]
fn so_is_what_an_attempt_left_when_the_run_was_killed() {
    let scratch = with_items(&["a"]);
    scratch.write("job.sh", LAZY);
    let running = scratch.start(&exec("--output {id}.fit -- sh job.sh ': > begun; exec sleep 600'"));
    await_file(&scratch, "begun");
    drop(running);
    scratch.tallyho("resume run").exits(0);
    assert_eq!(scratch.read("a.fit"), "part 2\nrest\n");
}

#[test]
fn a_folder_is_an_output_if_all_its_files_are_the_attempts() {
    let scratch = with_items(&["a", "empty", "mixed"]);
    scratch.write("fits/mixed/last-week", "");
    scratch.write(
        "job.sh",
        r#"mkdir -p fits/$1/deep; [ $1 = empty ] || { : > fits/$1/x; echo y > fits/$1/deep/y; }"#,
    );
    scratch.tallyho(&exec("--output fits/{id}/ -- sh job.sh {id}")).exits(1);
    let outcomes = scratch.records("run");
    let paths =
        Vec::from_iter(outcomes[0]["artifacts"].as_array().unwrap().iter().map(|file| file["path"].clone()));
    assert_eq!(paths, [json!(scratch.path("fits/a/deep/y")), json!(scratch.path("fits/a/x"))]);
    assert_failed(&outcomes[1], "bad-output", "did not write its --output");
    assert_failed(&outcomes[2], "bad-output", "last-week");
}

#[test]
fn a_path_within_the_output_folder_is_required() {
    let scratch = with_items(&["model", "other"]);
    scratch.tallyho(&exec("--output {out}/model -- touch {out}/{id}")).exits(1);
    let outcomes = scratch.records("run");
    assert_eq!(outcomes[0]["artifacts"].as_array().unwrap().len(), 1);
    assert_failed(&outcomes[1], "bad-output", "did not write its --output {out}/model");
}

#[test]
fn two_items_cannot_reach_one_output_by_any_way() {
    let scratch = Scratch::new();
    scratch.write("real/hard", "");
    symlink("real", scratch.path("alias")).unwrap();
    symlink("real/x", scratch.path("dangling")).unwrap();
    std::fs::hard_link(scratch.path("real/hard"), scratch.path("soft")).unwrap();
    for pair in [
        "real/x\nalias/x",
        "real/x\ndangling",
        "real/x\nreal/new/../x",
        "real/hard\nsoft",
        "real/x\nalias",
        "alias\nreal/x",
    ] {
        scratch.write("paths.txt", pair);
        scratch
            .tallyho("exec paths.txt --out run --output {item} -- true")
            .exits(2)
            .says("is that of line 1 too");
    }
}

#[test]
fn a_link_that_is_made_during_the_run_is_found_afterwards() {
    let scratch = with_items(&["a", "b"]);
    scratch.write("job.sh", "mkdir -p shared; ln -s shared $1; echo $1 > $1/x");
    scratch.tallyho(&exec("--output {id}/x -- sh job.sh {id}")).exits(1);
    assert!(scratch.records("run").iter().all(|outcome| codes(outcome, "problems") == ["output-shared"]));
}

#[test]
fn a_program_that_edits_its_input_is_told_so_and_may_declare_it() {
    let scratch = Scratch::new();
    scratch.write("frame.dat", "pixels\n");
    let edit = r#"--glob '*.dat' --device cpu -- sh -c 'echo solved >> "$1"' sh {item}"#;
    let said = scratch.tallyho(&format!("exec --out run {edit}")).exits(1).says("changed its own input");
    assert!(!said.stdout.contains("redo"), "{}", said.stdout);
    scratch.tallyho("resume run --redo stale,flagged").exits(1);
    assert_eq!(scratch.read("frame.dat"), "pixels\nsolved\n");

    scratch.tallyho(&format!("exec --out declared --output {{item}} {edit}")).exits(0);
    scratch.tallyho("audit declared").exits(0);
}

#[test]
fn an_output_cannot_hold_the_working_folder_or_the_run() {
    let scratch = with_items(&["a"]);
    scratch.write("empty.csv", "id,p\na,\nb,x\n");
    scratch
        .tallyho("exec empty.csv --out run --device cpu --output '{p}' -- true")
        .exits(2)
        .says("working folder");
    std::fs::create_dir(scratch.path("res")).unwrap();
    let command = "exec --range 1..1 --out res/run --device cpu --output res --retries 1 -- false";
    scratch.tallyho(command).exits(1).says("holds the run folder");
}

#[test]
fn a_retry_does_not_add_to_what_the_last_attempt_left_in_an_input_folder() {
    let scratch = with_items(&["a"]);
    scratch.write("sample/data", "");
    scratch.write("samples.txt", "sample\n");
    scratch.write("job.sh", r#"echo $TALLYHO_ATTEMPT >> "$1/result"; [ $TALLYHO_ATTEMPT = 2 ]"#);
    let flags = "--input item --output '{item}/result' --retries 1";
    scratch
        .tallyho(&format!("exec samples.txt --out run --device cpu {flags} -- sh job.sh {{item}}"))
        .exits(0);
    assert_eq!(scratch.read("sample/result"), "2\n");
}

#[test]
fn an_attempt_that_changed_its_input_and_failed_is_not_tried_again() {
    for flags in ["", "--output '{item}'"] {
        let scratch = with_items(&["a"]);
        scratch.write("data", "0\n");
        scratch.write("files.txt", "data\n");
        scratch.write("job.sh", r#"echo $TALLYHO_ATTEMPT >> "$1"; [ $TALLYHO_ATTEMPT = 2 ]"#);
        let command = format!(
            "exec files.txt --out run --device cpu --input item {flags} --retries 1 -- sh job.sh {{item}}"
        );
        scratch.tallyho(&command).exits(1);
        super::assert_failed(&scratch.records("run")[0], "exit", "not tried again");
        assert_eq!(scratch.read("data"), "0\n1\n");
    }
}

#[test]
fn a_link_within_an_output_folder_and_a_file_beside_the_record_are_outputs() {
    let scratch = with_items(&["a"]);
    scratch
        .write("job.sh", r#"mkdir ck; echo 1 > ck/e1; ln -s e1 ck/last; echo plot > "$TALLYHO_RECORD.png""#);
    scratch.tallyho(&exec("--output ck -- sh job.sh")).exits(0);
    assert_eq!(scratch.records("run")[0]["artifacts"].as_array().unwrap().len(), 3);
    scratch.tallyho("audit run").exits(0);
}

#[test]
fn what_a_killed_worker_left_beside_the_record_is_not_the_next_attempts() {
    let scratch = with_items(&["a"]);
    let script = r#"[ -e killed ] || { touch killed "$TALLYHO_RECORD.png"; kill -9 $PPID; }"#;
    scratch.write("job.sh", script);
    scratch.tallyho(&exec("-- sh job.sh")).exits(0);
    let outcome = &scratch.records("run")[0];
    assert_eq!((&outcome["attempt"], &outcome["artifacts"]), (&2.into(), &serde_json::json!([])));
}
