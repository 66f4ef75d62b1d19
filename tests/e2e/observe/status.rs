use std::{
    fs::File,
    time::{Duration, SystemTime},
};

use rustix::process::Signal;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    GATE, batch, begin, exec, json,
    progress::{await_screen, on_terminal},
};
use crate::support::{Scratch, wait_until};

fn held() -> Scratch {
    batch(&["bad", "held", "last"], &format!("[ $id = bad ] && exit 7; {GATE}"))
}

fn state(scratch: &Scratch) -> Value {
    json(scratch, "status run --json")["state"].clone()
}

#[test]
fn status_follows_a_run_through_life_suspension_death_and_its_end() {
    let scratch = held();
    let run = begin(&scratch, "--workers 1", 2);
    let live = json(&scratch, "status run --json");
    assert_eq!((&live["state"], &live["status"]), (&json!("running"), &json!("incomplete")));
    assert_eq!(live["counts"], json!({"total": 3, "succeeded": 0, "failed": 1, "pending": 2}));
    assert_eq!((&live["workers"][0]["item"], &live["workers"][0]["attempt"]), (&json!("held"), &json!(1)));
    let printed =
        scratch.tallyho("status run").exits(0).says(&format!("run is running: process {}", run.pid()));
    assert!(!printed.says("1/3 done").says("exited with status 7").stdout.contains("resume"));

    run.signal(Signal::STOP);
    wait_until("the silence is noticed", || state(&scratch) == "silent");
    run.signal(Signal::KILL);
    run.wait();
    assert_eq!(state(&scratch), "dead");
    scratch.tallyho("status run").exits(0).says("has died").says("tallyho resume run ");

    scratch.write("gate", "");
    scratch.tallyho("resume run --limit 1").exits(3);
    scratch.tallyho("status run").exits(0).says("run is stopped").says("--limit");
    scratch.tallyho("resume run").exits(1);
    scratch
        .tallyho("status run --watch")
        .exits(0)
        .says("run has finished")
        .says("failed: 2 of 3 items succeeded");
}

/// Makes the journal's first line name another host, with the checksum that it then needs.
fn move_owner_elsewhere(scratch: &Scratch) {
    let journal = scratch.read("run/journal/0001.jsonl");
    let (first, _) = journal.split_once(",\"sum\":").unwrap();
    let first = first.replacen("\"host\":\"", "\"host\":\"far-", 1);
    let sum = hex::encode(&Sha256::digest(&first)[..8]);
    scratch.write("run/journal/0001.jsonl", format!("{first},\"sum\":\"{sum}\"}}\n"));
    std::fs::remove_file(scratch.path("run/summary.json")).unwrap();
}

#[test]
fn an_owner_on_another_host_is_judged_by_its_lease_whatever_its_clock_says() {
    let scratch = held();
    scratch.tallyho(&exec("--limit 1")).exits(3);
    move_owner_elsewhere(&scratch);
    scratch.tallyho("status run").exits(0).says("on far-").says("may have died");

    let segment = File::options().append(true).open(scratch.path("run/journal/0001.jsonl")).unwrap();
    let renew_an_hour_behind = || segment.set_modified(SystemTime::now() - Duration::from_hours(1)).unwrap();
    renew_an_hour_behind();
    assert_eq!(state(&scratch), "dead");
    let mut status = scratch.start("status run");
    wait_until("status has answered", || (renew_an_hour_behind(), status.has_ended()).1);
    status.wait().exits(0).says("run is running");
}

#[test]
fn watching_ends_with_the_run() {
    let scratch = held();
    let run = begin(&scratch, "--workers 1", 2);
    let (lines, screen) =
        (scratch.start("status run --watch --json"), on_terminal(&scratch, "", "status run --watch"));
    await_screen(&scratch, "●  held (");
    scratch.write("gate", "");
    run.wait().exits(1);
    screen.wait().exits(0).says("has finished");
    let last = lines
        .wait()
        .exits(0)
        .stdout
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap())
        .next_back();
    assert_eq!(last.unwrap()["state"], "finished");
}

#[test]
fn what_is_not_a_run_is_refused() {
    for verb in ["status", "report", "trace", "profile"] {
        Scratch::new().tallyho(&format!("{verb} nowhere")).exits(2).says("nowhere is not a run folder");
    }
}
