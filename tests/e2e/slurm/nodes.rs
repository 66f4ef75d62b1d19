//! Nodes that die, fall silent or never join, and the link to them.

use std::{fs, os::unix::fs::PermissionsExt, thread, time::Duration};

use rustix::process::Signal;
use serde_json::Value;

use super::{Login, devices};
use crate::support::{Finish, checkout, is_running, send, wait_until};

/// Runs a command in the place of a shell that has written its process id to `coordinator`.
const NOTED: &str = "sh -c 'echo $$ > coordinator; exec \"$@\"' -";

impl Login {
    fn coordinator(&self) -> u32 {
        self.read("coordinator").trim().parse().unwrap()
    }

    fn crash(&self, node: &str) {
        let mut crash = self.program(checkout().join("tests/slurm-sandbox"));
        assert!(crash.arg("crash").arg(&self.sandbox.dir).arg(node).finish().status.success());
    }

    fn port(&self) -> u16 {
        let contact: Value = serde_json::from_str(&self.read("run/launch/0001.contact")).unwrap();
        contact["addresses"][0].as_str().unwrap().rsplit(':').next().unwrap().parse().unwrap()
    }
}

#[test]
fn the_items_of_a_node_that_crashes_finish_elsewhere() {
    let Some(login) = Login::new() else { return };
    login.write("hold", "");
    let submit =
        login.background("tallyho submit -p spare -w n4,n5 --wait exec --range 1..8 --out run -- sh item.sh");
    let victim = login.await_start(|item| item.host == "n5");
    login.crash("n5");
    login.await_log("the node n5 was lost");
    login.run("tallyho status run --json").exits(0).says(r#""state": "running""#);
    login.release("hold");
    submit.wait().exits(0);
    assert_eq!(login.summary("run")["warning_counts"]["node-lost"], 1);
    let records = login.assert_all_accepted_once(8);
    assert_eq!(devices(&records, "host"), ["n4"]);
    assert_eq!(records.iter().find(|record| record["id"] == *victim.id).unwrap()["attempt"], 2);
}

#[test]
fn a_job_that_loses_the_coordinators_node_is_requeued() {
    let Some(login) = Login::new() else { return };
    login.write("hold", "");
    let exec = "exec --range 1..4 --out run -- sh item.sh";
    let submit = login.background(&format!("tallyho submit -p spare -x n4,n5 -N2 --wait {exec}"));
    login.await_start(|item| item.host == "n7");
    login.crash("n6");
    login.run("scontrol update NodeName=n6 State=down Reason=crashed").exits(0);
    login.release("hold");
    login.await_log("the coordinator is gone, so n7 requeues");
    // The requeue may end the agent before it has lifted the two minutes for which Slurm holds the job back.
    let job = login.job();
    wait_until("Slurm has requeued it", || {
        login.run(&format!("scontrol show job {job}")).stdout.contains("Restarts=1")
    });
    login.run(&format!("scontrol update JobId={job} StartTime=now"));
    submit.wait().exits(0);
    assert_eq!(devices(&login.assert_all_accepted_once(4), "host"), ["n7", "n8"]);
}

#[test]
fn a_silent_node_is_given_up_and_its_late_result_stays_out() {
    let Some(login) = Login::new() else { return };
    login.write("hold-1", "");
    login.write("hold-2", "");
    let exec = "tallyho exec --range 1..4 --out run --workers 3 --node-timeout 5s -- sh item.sh";
    let run = login.background(&format!("salloc -N3 {exec}"));
    let silenced = login.await_start(|item| item.id == "2");
    send(silenced.agent, Signal::STOP);
    login.release("hold-2");
    wait_until("the item has run elsewhere", || login.path("run/outputs/2").exists());
    send(silenced.agent, Signal::CONT);
    wait_until("the agent has noticed", || !is_running(silenced.agent));
    login.release("hold-1");
    run.wait().exits(0).says(&format!("the node {} was lost: it was silent for 5s", silenced.host));
    assert_eq!(login.assert_all_accepted_once(4)[1]["attempt"], 2);
}

#[test]
fn agents_that_lose_the_coordinator_kill_their_items_and_exit() {
    let Some(login) = Login::new() else { return };
    login.write("hold", "");
    let exec = "tallyho exec --range 1..2 --out run --workers 2 --node-timeout 4s -- sh item.sh";
    login.write("job.sh", format!("{NOTED} {exec}\ntallyho resume run"));
    let job = login.background("salloc -N2 sh job.sh");
    let items = ["1", "2"].map(|id| login.await_start(|item| item.id == id));
    send(login.coordinator(), Signal::STOP);
    wait_until("all have ended", || {
        items.iter().all(|item| !is_running(item.pid) && !is_running(item.agent))
    });
    send(login.coordinator(), Signal::KILL);
    job.wait().exits(0);
    login.assert_all_accepted_once(2);
}

#[test]
fn agents_that_never_join_are_counted_and_quoted_and_the_others_work() {
    let Some(login) = Login::new() else { return };
    login.before_each_task(
        "case $SLURMD_NODENAME in
         n2) echo 'libfoo.so: cannot open' >&2; exit 7 ;;
         n3) echo 'waiting for /home' >&2; exec sleep 600 ;;
         esac",
    );
    let run =
        login.run("salloc -N3 tallyho exec --range 1..3 --out run --node-timeout 3s -- sh item.sh").exits(0);
    let run = run
        .says("1 of 3 agents joined")
        .says("the agent on n2 ended at its start")
        .says("libfoo.so: cannot open");
    run.says("the agent on n3 did not join within 6s\n    waiting for /home");
    assert_eq!(devices(&login.assert_all_accepted_once(3), "host"), ["n1"]);
}

#[test]
fn an_agent_runs_nothing_from_a_descriptor_that_was_changed() {
    let Some(login) = Login::new() else { return };
    login.before_each_task("sed -i s/item.sh/other.sh/ \"$2\"");
    login.write("other.sh", "touch ran");
    let run = login.run("salloc -N2 tallyho exec --range 1..2 --out run -- sh item.sh").exits(3);
    run.says("0 of 2 agents joined").says("its SHA-256 hash is not the expected one");
    assert_eq!(login.summary("run")["stop_reason"], "no-workers");
    assert!(!login.path("ran").exists());
}

#[test]
fn strangers_at_the_port_do_not_disturb_a_run() {
    let Some(login) = Login::new() else { return };
    login.before_each_task("echo \"$*\" > arguments; while [ ! -e go ]; do sleep 0.1; done");
    let run = login.background("salloc -N2 -w n1,n2 tallyho exec --range 1..4 --out run -- sh item.sh");
    wait_until("the agents are starting", || login.path("arguments").exists());
    let contact = login.path("run/launch/0001.contact");
    assert_eq!(fs::metadata(&contact).unwrap().permissions().mode() & 0o777, 0o600);
    let port = format!("/dev/tcp/127.0.0.1/{}", login.port());
    login.write(
        "strangers.sh",
        format!(
            "for _ in {{1..100}}; do exec {{stalled}}<>{port} || exit; done
             (head -c 100000 /dev/urandom > {port}); printf 'GET / HTTP/1.1\\r\\n\\r\\n' > {port}
             touch go; until grep -qs '\"passed\"' run/summary.json; do sleep 0.1; done"
        ),
    );
    login.run("bash strangers.sh").exits(0);
    assert!(!run.wait().exits(0).stderr.contains("warning"));
    assert_eq!(devices(&login.assert_all_accepted_once(4), "host"), ["n1", "n2"]);
    assert_eq!(login.read("arguments").split(' ').count(), 3, "a role, a path and a hash");
    assert!(!contact.exists());
}

#[test]
fn an_output_that_appears_late_and_short_at_first_is_waited_for() {
    let Some(login) = Login::new() else { return };
    login.write("hold", "");
    let run =
        login.background(&format!("salloc -N1 {NOTED} tallyho exec --range 1..1 --out run -- sh item.sh"));
    login.await_start(|_| true);
    let (coordinator, port) = (login.coordinator(), format!(":{:04X}", login.port()));
    send(coordinator, Signal::STOP);
    login.release("hold");
    wait_until("the result waits in the coordinator's socket", || {
        let table = fs::read_to_string(format!("/proc/{coordinator}/net/tcp")).unwrap();
        let sockets = table.lines().map(|line| Vec::from_iter(line.split_whitespace()));
        let unread =
            |socket: Vec<&str>| u32::from_str_radix(socket[4].split_once(':').unwrap().1, 16).unwrap();
        sockets.filter(|socket| socket[1].ends_with(&port)).map(unread).any(|bytes| bytes > 400)
    });
    // The delays are those of the file system that is imitated here.
    login.run("mv run/staging/1.1 late && : > late/attempt").exits(0);
    send(coordinator, Signal::CONT);
    thread::sleep(Duration::from_secs(3));
    login.run("mv late run/staging/1.1").exits(0);
    wait_until("it is published", || login.path("run/outputs/1").exists());
    thread::sleep(Duration::from_secs(1));
    login.write("run/outputs/1/attempt", "1\n");
    run.wait().exits(0);
    login.assert_all_accepted_once(1);
}
