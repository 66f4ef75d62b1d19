//! Many jobs, one run: `submit --jobs` and `submit join`.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::Value;

use super::{Login, RELEASES, Release, Sandbox};
use crate::support::{send, wait_until};

const SITE: &str = "PreemptType=preempt/partition_prio\nPreemptMode=REQUEUE\n\
    PartitionName=low Nodes=n[1-3] PriorityTier=1 GraceTime=20\n\
    PartitionName=high Nodes=n[1-3] PriorityTier=9";

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Each mishap strikes the job that coordinates just then.
fn six_staggered_jobs(release: Release) {
    let Some(login) = Login::to(Sandbox::start(release, ["3", "0", "0"], SITE).map(Arc::new)) else { return };
    login.write("slow", "");
    let exec = "exec --range 1..600 --out run --workers 1 --grace 2s -- sh slow.sh";
    let waiting = login.background(&format!(
        "tallyho submit --jobs 1 -p low --exclusive --time 1 --drain 45s --wait {exec}"
    ));
    login.await_members(1);
    login.run("tallyho submit --afresh --jobs 5 -p low --exclusive join run").exits(0).says("an array of 5");
    let await_term = |term| wait_until(&format!("term {term} has begun"), || login.terms() >= term);
    wait_until("jobs wait for a node", || login.members("queued").len() >= 2);

    login.await_log("is requeued (1 of");
    // Held, it cannot come back and time out in the middle of what follows.
    login.run(&format!("scontrol hold {}_0", login.job())).exits(0);
    await_term(2);
    let preempted = login.await_members(3);
    let host = text(&preempted["hosts"][0]);
    login.run(&format!("sbatch -p high -w {host} --exclusive -o /dev/null --wrap 'touch urgent'")).exits(0);
    await_term(3);
    wait_until("the urgent job has run", || login.path("urgent").exists());
    assert!(login.repeated().is_empty(), "both have drained: {:?}\n{}", login.repeated(), login.log());

    let cancelled = login.await_members(3);
    login.run(&format!("scancel {}", text(&cancelled["job"]))).exits(0);
    await_term(4);
    login.await_members(3);
    let repeated = login.repeated();
    assert!(
        repeated.len() <= 1 && repeated.iter().all(|it| it.host == cancelled["hosts"][0]),
        "{repeated:?}"
    );
    assert!(login.carried_over() >= 3 && !login.log().contains("node-lost"), "{}", login.log());

    send(login.owner(), Signal::KILL);
    await_term(5);
    login.release("slow");
    waiting.wait().exits(0).says("6 jobs");
    login.assert_all_accepted_once(600);
    wait_until("no job is left", || login.run("squeue -h").stdout.is_empty());
    assert!(login.read("run/report.html").contains(&format!("<td>{}</td>", text(&cancelled["job"]))));
}

#[test]
fn six_jobs_outlive_a_timeout_a_preemption_a_cancel_and_a_kill() {
    six_staggered_jobs(Release::Current);
}

#[test]
fn six_jobs_do_so_on_the_older_release() {
    six_staggered_jobs(Release::Installed);
}

#[test]
fn an_idle_job_ends_and_queued_ones_are_cancelled_when_the_run_is_over() {
    for release in RELEASES {
        let Some(login) = Login::at_site(release, "") else { return };
        login.write("hold-1", "");
        let waiting = login.background("tallyho submit --jobs 2 --exclusive --wait exec --range 1..6 --out run --device cpu --workers 1 -- sh item.sh");
        login.await_start(|start| start.id == "6");
        login.run("tallyho submit --begin now+1hour --jobs 3 join run").exits(0);
        wait_until("only the job with the last item runs", || {
            login.run("squeue -h -r -t running,completing").stdout.lines().count() == 1
        });
        wait_until("that job coordinates", || login.members("coordinating").len() == 1);
        login.run("tallyho status run").says("queued (BeginTime)");
        login.release("hold-1");
        waiting.wait().exits(0);
        wait_until("no job is left", || login.run("squeue -h").stdout.is_empty());
        assert!(login.repeated().is_empty() && login.log().contains("cancelled 3 of"), "{}", login.log());
        login.assert_all_accepted_once(6);
    }
}

#[test]
fn cancel_ends_all_jobs_and_the_next_array_goes_on() {
    let Some(login) = Login::at_site(Release::Current, "") else { return };
    login.write("slow", "");
    let waiting = login.background(
        "tallyho submit --jobs 4 --exclusive --wait exec --range 1..200 --out run --device cpu --workers 1 -- sh slow.sh",
    );
    login.await_members(2);
    login.run("tallyho profile run --for 1s").exits(0).says("4 jobs").says("% busy");
    login.run("tallyho cancel run").exits(0);
    waiting.wait().exits(3);
    wait_until("no job is left", || login.run("squeue -h").stdout.is_empty());
    assert_eq!((login.terms(), &login.summary("run")["stop_reason"]), (1, &"cancelled".into()));
    login.release("slow");
    login.run("tallyho submit --wait resume run").exits(0).says("an array of 4");
    login.assert_all_accepted_once(200);
}

#[test]
fn a_job_that_began_alone_hands_over_to_one_of_two_nodes_that_was_added() {
    let Some(login) = Login::to(Sandbox::start(Release::Current, ["3", "0", "0"], "").map(Arc::new)) else {
        return;
    };
    login.write("slow", "");
    let waiting = login.background(
        "tallyho submit --exclusive --wait exec --range 1..300 --out run --workers 1 -- sh slow.sh",
    );
    login.await_start(|_| true);
    login.run("tallyho submit --nodes 2 join run --workers 2").exits(0);
    login.await_members(2);
    login.run(&format!("scancel --batch --signal USR1 {}", login.job())).exits(0);
    login.await_log("is requeued (1 of");
    let returned = || login.members("working").iter().any(|job| text(&job["job"]) == login.job().to_string());
    wait_until("the first job has come back, to work for the second", returned);
    login.release("slow");
    waiting.wait().exits(0).says("ran 300 items");
    assert!(login.repeated().is_empty() && login.carried_over() > 0 && login.terms() == 2, "{}", login.log());
    assert_eq!(super::devices(&login.assert_all_accepted_once(300), "host").len(), 3);
}

#[test]
fn a_printed_script_makes_its_run_once_however_many_jobs_start_together() {
    let Some(login) = Login::new() else { return };
    login.run("tallyho submit --jobs 3 --print exec --range 1..30 --out run -- sh item.sh > job.sh").exits(0);
    login.run("sbatch --wait job.sh").exits(0);
    login.assert_all_accepted_once(30);
}

#[test]
fn a_job_that_finds_an_added_one_at_work_joins_it_and_its_orders_are_never_passed_over() {
    let Some(login) = Login::new() else { return };
    login.write("slow", "");
    login.run("tallyho submit --hold exec --range 1..100 --out run --workers 1 -- sh slow.sh").exits(0);
    let added = login.background("tallyho submit --wait join run");
    login.await_start(|_| true);
    login.run(&format!("scontrol release {}", login.job())).exits(0);
    login.await_members(2);
    login.release("slow");
    added.wait().exits(0);
    login.await_state("COMPLETED");

    login.run("tallyho submit --hold --jobs 2 resume run --redo all").exits(0);
    login.run("tallyho join run").exits(2).says("only its job can begin");
    login.run(&format!("scontrol release {}", login.job())).exits(0);
    login.await_start(|_| login.started().len() >= 200);
    wait_until("the jobs have ended", || {
        login.run(&format!("squeue -h -j {}", login.job())).stdout.is_empty()
    });
    assert_eq!((login.started().len(), &login.summary("run")["status"]), (200, &"passed".into()));
}
