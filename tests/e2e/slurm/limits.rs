//! Time limits, requeues and the signals that come with them. `scancel` stands in for the clock.

use std::fs;

use rustix::process::Signal;

use super::{Login, parent};
use crate::support::{Running, is_running, send, wait_until};

impl Login {
    /// Submits six items for two nodes, and returns when 1 and 2 are done and 3 and 4 are held.
    fn submit_and_hold(&self, flags: &str) -> Running {
        self.write("hold-3", "");
        self.write("hold-4", "");
        let exec = "exec --range 1..6 --out run --workers 2 -- sh item.sh";
        let waiting = self.background(&format!("tallyho submit -N2 {flags} --wait {exec}"));
        for id in ["3", "4"] {
            self.await_start(|item| item.id == id);
        }
        wait_until("the first two are done", || {
            ["1", "2"].iter().all(|id| self.path("run/outputs").join(id).exists())
        });
        waiting
    }

    fn scancel(&self, flags: &str) {
        self.run(&format!("scancel {flags} {}", self.job())).exits(0);
    }

    fn warn(&self, flags: &str) {
        self.scancel(&format!("{flags} --signal USR1"));
        self.await_log("the job's time is running out");
    }

    fn release_both(&self) {
        self.release("hold-3");
        self.release("hold-4");
    }
}

#[test]
fn a_warned_job_finishes_its_running_items_requeues_and_resumes() {
    let Some(login) = Login::new() else { return };
    let waiting = login.submit_and_hold("");
    login.warn("--batch");
    login.release_both();
    waiting.wait().exits(0);
    assert!(
        login.log().contains("is requeued (1 of at most 3)") && login.path("run/journal/0002.jsonl").exists()
    );
    login.assert_all_accepted_once(6);
    assert_eq!(login.started().len(), 6, "nothing ran twice");
}

#[test]
fn a_warning_to_every_process_kills_no_item_and_requeues_are_bounded() {
    let Some(login) = Login::new() else { return };
    let waiting = login.submit_and_hold("--max-requeues 0");
    login.warn("");
    login.release_both();
    waiting.wait().exits(3);
    assert!(login.log().contains("does not requeue itself: it has been requeued 0 times"), "{}", login.log());
    let summary = login.summary("run");
    assert_eq!((&summary["stop_reason"], &summary["counts"]["succeeded"]), (&"time-limit".into(), &4.into()));
}

#[test]
fn a_term_that_finished_nothing_does_not_requeue() {
    let Some(login) = Login::new() else { return };
    login.write("hold", "");
    let waiting = login.background("tallyho submit --wait exec --range 1..2 --out run -- sh item.sh");
    login.await_start(|_| true);
    login.warn("--batch");
    login.scancel("--batch --signal TERM");
    waiting.wait().exits(3).says("did not requeue itself: it finished no item");
    login.tallyho("status run").says("did not requeue itself: it finished no item");
}

#[test]
fn a_job_that_is_cancelled_while_it_drains_stays_cancelled() {
    for cancel in ["tallyho cancel run", "scancel $JOB"] {
        let Some(login) = Login::new() else { return };
        let waiting = login.submit_and_hold("");
        login.warn("--batch");
        login.run(&format!("JOB={}; {cancel}", login.job())).exits(0);
        waiting.wait().exits(3);
        assert!(!login.log().contains("requeue") && login.ended("lost").is_empty(), "{}", login.log());
    }
}

#[test]
fn a_warning_and_then_term_charges_no_item() {
    let Some(login) = Login::new() else { return };
    let waiting = login.submit_and_hold("");
    login.warn("--batch");
    login.scancel("--full --signal TERM");
    waiting.wait().exits(0);
    login.assert_all_accepted_once(6);
    assert_eq!((login.ended("interrupted").len(), login.ended("lost").len()), (2, 0));
}

#[test]
fn a_job_that_was_terminated_or_killed_can_be_resumed_with_no_item_charged() {
    for (signal, fate) in [("TERM", "interrupted"), ("KILL", "orphaned")] {
        let Some(login) = Login::new() else { return };
        let waiting = login.submit_and_hold("");
        match signal {
            "TERM" => login.scancel("--full --signal TERM"),
            _ => send(owner(&login), Signal::KILL),
        }
        waiting.wait().exits(3);
        login.run("tallyho submit --wait resume run").exits(0);
        login.assert_all_accepted_once(6);
        assert_eq!((login.ended(fate).len(), login.ended("lost").len()), (2, 0), "{signal}");
    }
}

/// The process of the job's latest start.
fn owner(login: &Login) -> u32 {
    let start: serde_json::Value =
        serde_json::from_str(&login.read(&format!("run/slurm/{}.json", login.job()))).unwrap();
    start["owner"]["pid"].as_u64().unwrap() as u32
}

#[test]
fn a_requeued_job_takes_over_from_processes_that_slurm_has_lost_track_of() {
    let Some(login) = Login::new() else { return };
    let waiting = login.submit_and_hold("");
    let (late, coordinator) = (login.await_start(|item| item.id == "4"), owner(&login));
    // Without their slurmstepd, Slurm can no longer end them.
    send(late.agent, Signal::STOP);
    [late.agent, coordinator].into_iter().for_each(|pid| send(parent(pid), Signal::KILL));
    login
        .run(&format!("J={}; scontrol requeue $J && scontrol update JobId=$J StartTime=now+2", login.job()))
        .exits(0);
    waiting.wait().exits(0);
    assert!(!is_running(coordinator));

    login.release_both();
    wait_until("the old attempt has written its file", || !is_running(late.pid));
    send(late.agent, Signal::CONT);
    wait_until("the old agent has gone", || !is_running(late.agent));
    assert_eq!(login.assert_all_accepted_once(6)[3]["attempt"], 2);
}

#[test]
fn what_was_asked_for_once_is_not_done_again_after_a_requeue() {
    let Some(login) = Login::new() else { return };
    login
        .tallyho("exec --range 1..4 --out run --workers 1 -- sh -c 'TALLYHO_ATTEMPT=1 . ./item.sh'")
        .exits(0);
    fs::remove_file(login.path("started")).unwrap();
    login.write("hold-2", "");
    let waiting = login.background("tallyho submit --wait resume run --redo all --limit 3");
    login.await_start(|item| item.id == "2");
    login.warn("--batch");
    login.release("hold-2");
    waiting.wait().exits(3);
    assert_eq!(Vec::from_iter(login.started().into_iter().map(|item| item.id)), ["1", "2", "3"]);
}
