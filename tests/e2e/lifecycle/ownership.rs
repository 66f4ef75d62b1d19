use std::fs;

use rustix::process::Signal;

use super::{Batch, GATE, minimal};
use crate::support::{Scratch, wait_until};

#[test]
fn a_new_run_never_overwrites_anything() {
    let batch = Batch::new("");
    batch.write("run/items.jsonl", "mine");
    batch.tallyho(&Batch::exec(1, "")).exits(2).says("not empty");
    assert_eq!(batch.read("run/items.jsonl"), "mine");

    fs::remove_file(batch.path("run/items.jsonl")).unwrap();
    batch.tallyho(&Batch::exec(1, "")).exits(0);
    let before = batch.read("run/summary.json");
    batch.tallyho(&Batch::exec(2, "")).exits(2).says("tallyho resume run");
    assert_eq!(batch.read("run/summary.json"), before);
}

#[test]
fn a_folder_that_was_left_half_made_can_be_used_again() {
    let batch = Batch::new("");
    batch.write("run/.unfinished", "");
    batch.write("run/items.jsonl", "half");
    batch.tallyho("resume run").exits(2).says("not a run folder");
    batch.tallyho(&Batch::exec(1, "")).exits(0);
}

#[test]
fn a_dry_run_writes_nothing() {
    let batch = Batch::new("");
    batch.tallyho(&Batch::exec(3, "--dry-run")).exits(0).says("would run 3").says("sh item.sh 1");
    assert!(!batch.path("run").exists() && batch.ran().is_empty());
}

#[test]
fn a_second_coordinator_is_refused_with_the_name_of_the_owner() {
    let batch = Batch::new(GATE);
    let run = batch.begin(2, 1);
    batch.tallyho("resume run").exits(2).says(&format!("process {} on", run.pid()));
    batch.open_gate();
    run.wait().exits(0);
    assert!(!batch.segment(2).exists());
}

#[test]
fn a_coordinator_that_is_stopped_taken_over_and_continued_changes_nothing() {
    let batch = Batch::new(&format!("[ $item = 1 ] || {GATE}\necho $TALLYHO_ATTEMPT > \"$out/attempt\""));
    let zombie = batch.start(&Batch::exec(4, "--workers 2"));
    wait_until("one is accepted and two run", || {
        batch.ran().len() == 3 && batch.events(1, "verdict").len() == 1
    });
    zombie.signal(Signal::STOP);
    // Its workers finish, and their results wait for it.
    batch.open_gate();
    batch.tallyho("resume run").exits(0).says("lease");
    let (records, summary) = (batch.records("run"), batch.read("run/summary.json"));

    zombie.signal(Signal::CONT);
    zombie.wait().exits(3).says("taken the run over");
    assert_eq!((batch.records("run"), batch.read("run/summary.json")), (records, summary));
    assert_eq!(
        ["1", "2", "3", "4"].map(|id| batch.read(&format!("run/outputs/{id}/attempt"))),
        ["1\n", "2\n", "2\n", "1\n"]
    );
    batch.tallyho("audit run").exits(0);
}

#[test]
fn an_item_that_keeps_killing_the_run_is_charged_only_after_it_has_run_alone() {
    let coordinator = "$(cut -d' ' -f4 /proc/$PPID/stat)";
    let batch = Batch::new(&format!("[ $item != 1 ] || {{ kill -9 {coordinator}; sleep 60; }}"));
    let (mut ended, mut deaths) = (batch.tallyho(&Batch::exec(3, "--workers 1")), 0);
    while ended.code.is_none() && deaths < 10 {
        (ended, deaths) = (batch.tallyho("resume run"), deaths + 1);
    }
    ended.exits(1).says("ran alone");
    assert_eq!(batch.ran(), ["1", "1", "2", "3", "1", "1", "1"]);
    batch.assert_counts(2, 1, 0);
}

#[test]
fn the_next_term_completes_a_missing_rename_and_judges_without_running_again() {
    let batch = Batch::new(r#"echo data > "$out/file""#);
    batch.tallyho(&Batch::exec(1, "")).exits(0);
    // As a death right after the outcome's line would have left it.
    let journal = fs::read_to_string(batch.segment(1)).unwrap();
    let lines: Vec<&str> =
        journal.split_inclusive('\n').take_while(|line| !line.contains(r#"{"verdict""#)).collect();
    fs::write(batch.segment(1), lines.concat()).unwrap();
    fs::remove_file(batch.path("run/summary.json")).unwrap();
    fs::create_dir(batch.path("run/staging")).unwrap();
    fs::rename(batch.path("run/outputs/1"), batch.path("run/staging/1.1")).unwrap();
    batch.write("run/outputs/1/in-the-way", "kept");
    assert_eq!(batch.records("run")[0]["judged"], false);

    batch.tallyho("resume run").exits(0);
    assert_eq!((batch.ran().len(), batch.read("run/outputs/1/file")), (1, "data\n".into()));
    assert_eq!(batch.read("run/superseded/0002/outputs/1/in-the-way"), "kept");
}

#[test]
fn items_or_a_component_with_the_wrong_hash_are_refused_before_anything_runs() {
    let scratch = Scratch::new();
    scratch.tallyho("run minimal --range 1..2 --out run --limit 1").exits(3);
    let component = scratch.path("run/components").read_dir().unwrap().next().unwrap().unwrap().path();
    for path in [scratch.path("run/items.jsonl"), component] {
        let bytes = fs::read(&path).unwrap();
        fs::write(&path, [&bytes[..], b" "].concat()).unwrap();
        scratch.tallyho("resume run").exits(2).says("has changed").says("hash");
        fs::write(&path, bytes).unwrap();
    }
    assert!(!scratch.path("run/journal/0002.jsonl").exists());
    scratch.tallyho("resume run").exits(0);
}

#[test]
fn a_file_in_a_newer_format_is_refused_clearly() {
    let batch = Batch::new("");
    batch.tallyho(&Batch::exec(1, &format!("--validator {}", minimal())));
    for (file, kind) in [
        ("run.json", "run"),
        ("items.jsonl", "items"),
        ("journal/0001.jsonl", "journal"),
        ("summary.json", "summary"),
    ] {
        let (file, format) = (format!("run/{file}"), format!("tallyho.{kind}/"));
        let text = batch.read(&file);
        batch.write(&file, text.replace(&format, &format!("{format}9")));
        for command in ["resume run", "audit run", "records run"] {
            batch.tallyho(command).exits(2).says(&format!("{format}9")).says("upgrade");
        }
        batch.write(&file, text);
    }
    assert!(batch.read("run/launch/0001.json").contains("tallyho.launch/1"));
}

#[test]
fn a_command_that_was_edited_in_the_run_folder_is_refused() {
    let batch = Batch::new("");
    batch.tallyho(&Batch::exec(2, "--limit 1")).exits(3);
    batch.write("run/run.json", batch.read("run/run.json").replace("{out}", "{id}"));
    batch.tallyho("resume run").exits(2).says("run.json has changed");
}
