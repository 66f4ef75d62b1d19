//! Jobs that are preempted for real, and one that outlasts its real time limit.

use super::{Login, RELEASES, Release};
use crate::support::wait_until;

/// Item 1 goes on through SIGTERM until it is released. Item 2 saves at SIGTERM, and must then find what it saved.
const WORK: &str = r#"
case $TALLYHO_ITEM_ID.$TALLYHO_ATTEMPT in
1.1) trap '' TERM ;;
2.1) trap 'sleep 1; : > "$TALLYHO_STATE/saved"; exit 0' TERM ;;
2.*) [ -e "$TALLYHO_STATE/saved" ] || exit 1 ;;
esac
. ./item.sh
"#;

const URGENT: &str = "sbatch -p high -N2 --exclusive -o /dev/null --wrap 'touch urgent'";

fn site(release: Release, mode: &str, grace: u32) -> Option<Login> {
    let settings = format!(
        "PreemptType=preempt/partition_prio\nPreemptMode={mode}\n\
         PartitionName=low Nodes=n[1-2] PriorityTier=1 GraceTime={grace}\n\
         PartitionName=high Nodes=n[1-2] PriorityTier=9"
    );
    Login::at_site(release, &settings)
}

fn preempt(mode: &str, nodes: u32) {
    for release in RELEASES {
        let Some(login) = site(release, mode, 16) else { return };
        login.write("work.sh", WORK);
        login.write("hold", "");
        let exec = "exec --range 1..5 --out run --workers 3 --grace 5s -- sh work.sh";
        let waiting = login.background(&format!("tallyho submit -p low -N{nodes} --wait {exec}"));
        wait_until("three items run", || login.started().len() == 3);
        login.run(URGENT).exits(0);
        login.await_log("the job's time is running out");
        // Only item 1 is let go, so the others are still at work when the time is up.
        ["hold-2", "hold-3"].iter().for_each(|hold| drop(login.write(hold, "")));
        login.release("hold");
        waiting.wait().exits(0);

        let attempts =
            Vec::from_iter(login.assert_all_accepted_once(5).iter().map(|it| it["attempt"].clone()));
        let log = format!("{release:?}: {}", login.log());
        assert_eq!(attempts, [1, 2, 2, 1, 1], "{log}");
        assert_eq!((login.ended("interrupted").len(), login.ended("lost").len()), (2, 0), "{log}");
        assert!(log.contains("is requeued (1 of") && !log.contains("node-lost"), "{log}");
        assert!(!log.contains("DUE TO PREEMPTION"), "it must end before Slurm ends it: {log}");
        wait_until("the job has left the queue for good", || login.run("squeue -h -p low").stdout.is_empty());
        assert!(!login.path("run/journal/0004.jsonl").exists(), "two starts and the audit: {log}");
        wait_until("the other job has had its turn", || login.path("urgent").exists());
    }
}

#[test]
fn under_cancel_on_one_node() {
    preempt("CANCEL", 1);
}

#[test]
fn under_cancel_on_two_nodes() {
    preempt("CANCEL", 2);
}

#[test]
fn under_requeue_on_one_node() {
    preempt("REQUEUE", 1);
}

#[test]
fn under_requeue_on_two_nodes() {
    preempt("REQUEUE", 2);
}

#[test]
fn a_job_that_is_cancelled_in_its_grace_time_stays_cancelled() {
    for release in RELEASES {
        let Some(login) = site(release, "CANCEL", 300) else { return };
        login.write("hold", "");
        let waiting =
            login.background("tallyho submit -p low --wait exec --range 1..1 --out run -- sh item.sh");
        login.await_start(|_| true);
        login.run(URGENT).exits(0);
        login.await_log("Slurm is preempting this job");
        login.run(&format!("sleep 2; scancel {}", login.job())).exits(0);
        waiting.wait().exits(3);
        assert!(!login.log().contains("requeue"), "{}", login.log());
    }
}

#[test]
fn time_for_which_a_job_was_suspended_does_not_count() {
    let Some(login) = Login::at_site(Release::Current, "") else { return };
    login.write("hold", "");
    // Without the suspension, the item would get SIGTERM after 28 s.
    let waiting = login
        .background("tallyho submit --time 1 --wait exec --range 1..1 --out run --grace 30s -- sh item.sh");
    login.await_start(|_| true);
    login
        .run(&format!("J={}; scontrol suspend $J; sleep 32; scontrol resume $J; sleep 2", login.job()))
        .exits(0);
    login.release("hold");
    waiting.wait().exits(0);
    assert_eq!(login.assert_all_accepted_once(1)[0]["attempt"], 1);
}

#[test]
fn a_job_whose_item_only_saved_is_requeued() {
    let Some(login) = Login::on(Release::Current) else { return };
    login.write("work.sh", WORK);
    login.write("two.csv", "id\n2\n");
    login.write("hold", "");
    // No warning is sent by hand: the limit, which Slurm counts in minutes, is all that stops the item.
    let exec = "exec two.csv --out run --grace 30s -- sh work.sh";
    login.run(&format!("tallyho submit --time 1 --drain 30s --wait {exec}")).exits(0);
    assert_eq!(login.assert_all_accepted_once(1)[0]["attempt"], 2);
}
