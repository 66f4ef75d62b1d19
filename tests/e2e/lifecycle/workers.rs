use std::fs;

use rustix::process::Signal;

use super::{Batch, GATE};
use crate::support::{Finish, Scratch, is_running, send, wait_until};

#[test]
fn workers_stay_warm_and_have_short_arguments() {
    let batch = Batch::new(r#"echo $PPID >> parents; wc -c < /proc/$PPID/cmdline > length"#);
    batch.tallyho(&Batch::exec(6, "--workers 1")).exits(0);
    let parents = batch.read("parents");
    assert!(parents.lines().all(|parent| Some(parent) == parents.lines().next()), "{parents}");
    assert!(batch.read("length").trim().parse::<u32>().unwrap() < 1024);
}

#[test]
fn a_killed_worker_is_replaced_and_costs_one_attempt() {
    let batch = Batch::new(r#"[ "$item $TALLYHO_ATTEMPT" != "2 1" ] || { kill -9 $PPID; sleep 60; }"#);
    batch.tallyho(&Batch::exec(3, "--workers 1")).exits(0);
    assert_eq!(batch.ran(), ["1", "2", "2", "3"]);
    assert_eq!(batch.records("run")[1]["attempt"], 2);
}

#[test]
fn an_item_that_always_kills_its_worker_fails_alone_with_the_signal_and_its_log() {
    let batch = Batch::new(
        r#"[ $item != 2 ] || {
            echo last words; until grep -q "last words $TALLYHO_ATTEMPT" run/logs/*; do echo last words $TALLYHO_ATTEMPT; sleep 0.01; done
            kill -ABRT $PPID; sleep 60
        }"#,
    );
    batch.tallyho(&Batch::exec(3, "--workers 1")).exits(1);
    batch.assert_counts(2, 1, 0);
    let lost = &batch.records("run")[1];
    assert_eq!((&lost["attempt"], &lost["error"]["kind"]), (&3.into(), &"worker-lost".into()));
    let message = lost["error"]["message"].as_str().unwrap();
    assert!(message.contains("SIGABRT") && message.contains("last words 3"), "{message}");
}

#[test]
fn a_worker_killed_while_idle_costs_nothing() {
    let batch = Batch::new(&format!("[ $item = 1 ] || {{ echo $PPID > idle; exit; }}\n{GATE}"));
    let run = batch.begin(2, 2);
    wait_until("item 2 has ended", || batch.events(1, "ended").len() == 1);
    let idle = batch.read("idle").trim().parse().unwrap();
    send(idle, Signal::KILL);
    wait_until("it is replaced", || !is_running(idle) && run.children("tallyho-worker").len() == 2);
    batch.open_gate();
    run.wait().exits(0);
    assert_eq!(batch.take_ran(), ["1", "2"]);
}

#[test]
fn a_timeout_ends_the_whole_attempt_and_spends_a_retry() {
    let batch = Batch::new("[ $item = 2 ] || { setsid sleep 600 & echo $! >> pids; wait; }");
    batch.tallyho(&Batch::exec(1, "--item-timeout 300ms --retries 1")).exits(1).says("--item-timeout");
    let record = &batch.records("run")[0];
    assert_eq!((&record["attempt"], &record["error"]["kind"]), (&2.into(), &"timeout".into()));
    let pids = fs::read_to_string(batch.path("pids")).unwrap_or_default();
    assert!(!pids.lines().any(|pid| is_running(pid.parse().unwrap())));
}

#[test]
fn a_retry_starts_from_an_empty_folder_and_each_attempt_keeps_its_log() {
    let batch =
        Batch::new(r#"echo try $TALLYHO_ATTEMPT; : > "$out/$TALLYHO_ATTEMPT"; [ $TALLYHO_ATTEMPT = 3 ]"#);
    batch.tallyho(&Batch::exec(1, "--retries 5")).exits(0);
    assert_eq!(fs::read_dir(batch.path("run/outputs/1")).unwrap().count(), 1);
    assert_eq!(batch.tallyho("logs run 1").exits(0).stdout, "try 3\n");
    assert_eq!(batch.tallyho("logs run 1 --attempt 2").exits(0).stdout, "try 2\n");
    batch.tallyho("logs run 1 --attempt 4").exits(2).says("3 attempts");
    batch.tallyho("logs run 9").exits(2).says("no item");
}

#[test]
fn max_failures_stops_the_run_and_resume_can_lift_it() {
    let batch = Batch::new("exit 1");
    batch.tallyho(&Batch::exec(5, "--workers 1 --max-failures 2")).exits(3).says("tallyho resume run");
    batch.assert_counts(0, 2, 3);
    assert_eq!(batch.summary("run")["stop_reason"], "max-failures");
    batch.tallyho("resume run --max-failures none").exits(1);
    assert_eq!(batch.take_ran(), ["1", "2", "3", "4", "5"]);
}

#[test]
fn a_limit_runs_the_first_items_whatever_their_weight() {
    let batch = Batch::new("");
    batch.write("items.csv", "item,weight\na,1\nb,2\nc,9\nd,3\n");
    batch.tallyho("exec items.csv --out run --workers 1 --limit 2 -- sh item.sh").exits(3);
    assert_eq!(batch.summary("run")["stop_reason"], "limit");
    batch.tallyho("resume run").exits(0);
    assert_eq!(batch.ran(), ["2", "1", "3", "4"]);
}

#[test]
fn a_worker_that_cannot_start_is_not_respawned_for_ever() {
    let batch = Batch::new("echo no such module >&2; exit 1");
    batch
        .tallyho("exec --range 1..3 --out run --workers 2 --resident -- sh item.sh")
        .exits(3)
        .says("no such module");
    batch.assert_counts(0, 0, 3);
    assert_eq!(batch.summary("run")["stop_reason"], "no-workers");
    assert!(batch.ran().len() <= 10);
}

#[test]
fn long_paths_and_two_runs_at_once_work() {
    let scratch = Scratch::new();
    let long = scratch.path("x".repeat(200));
    fs::create_dir(&long).unwrap();
    let start = |name: &str| {
        let mut command =
            scratch.command(&format!("run minimal --range 1..20 --out {}/{name}", long.display()));
        crate::support::Running::start(command.env("TMPDIR", &long))
    };
    for run in [start("a"), start("b")] {
        run.wait().exits(0);
    }
}

#[test]
fn the_number_of_files_does_not_grow_with_the_items() {
    let scratch = Scratch::new();
    let files = |count: u32| {
        scratch.tallyho(&format!("run minimal --range 1..{count} --out r{count} --workers 2")).exits(0);
        let found = scratch.program("find").arg(format!("r{count}")).finish();
        found.stdout.split(|&byte| byte == b'\n').count()
    };
    assert_eq!(files(2), files(1500));
}

#[test]
fn senseless_or_idle_flags_are_refused_before_any_folder_exists() {
    let batch = Batch::new("");
    let times = ["1e308", "NaN", "0", "-1"].map(|time| format!("--item-timeout {time}"));
    let others =
        ["--validator-set a=1", "--finalize-partial", "--trust-kernels", "--hash-inputs", "--workers 0"];
    for flags in times.iter().map(String::as_str).chain(others) {
        batch.tallyho(&Batch::exec(1, flags)).exits(2).says(flags.split(' ').next().unwrap());
        assert!(!batch.path("run").exists());
    }
}
