//! `join` without Slurm. The sandbox only gives the machines a network of their own.

use std::{thread, time::Duration};

use rustix::process::Signal;

use super::{Login, Release, devices};
use crate::support::{Running, send, wait_until};

const EXEC: &str = "exec --range 1..300 --out run --workers 1 -- sh slow.sh";

/// Runs its arguments on a machine with the name `$1`.
const MACHINE: &str = "#!/bin/sh\nexec unshare --uts sh -c 'hostname $0 && exec \"$@\"' \"$@\"";

impl Login {
    fn with_machines(self) -> Self {
        self.executable("bin/on", MACHINE);
        self.write("slow", "");
        self
    }

    /// Signals go to tallyho itself.
    fn on_machine(&self, host: &str, line: &str) -> Running {
        self.background(&format!("on {host} sh -c 'echo $$ > {host}.pid; exec {line}'"))
    }

    fn signal(&self, host: &str, signal: Signal) {
        send(self.read(&format!("{host}.pid")).trim().parse().unwrap(), signal);
    }

    /// A run that nobody works on.
    fn stopped_run(&self) {
        self.run(&format!("tallyho {}", EXEC.replace("--out", "--limit 1 --out"))).exits(3);
    }
}

#[test]
fn a_machine_joins_a_live_run_and_is_taken_back_after_its_items() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    let first = login.on_machine("ada", &format!("tallyho {EXEC}"));
    login.await_start(|_| true);
    let ports = || login.run(&format!("ss -Hltnp | grep -c pid={},", login.owner())).stdout;
    assert_eq!(ports().trim(), "0", "nobody has asked to join");

    login.write("hold-bo", "");
    let second = login.on_machine("bo", "tallyho join run --workers 2");
    login.await_start(|start| start.host == "bo");
    assert_ne!(ports().trim(), "0");
    assert_eq!(login.run("stat -c %a run/launch/0001.join").stdout.trim(), "600");
    login.signal("bo", Signal::INT);
    login.release("hold-bo");
    second.wait().exits(0).says("lending this machine").says("leaving the run once").says("left the run");

    // Here it is a second agent on the coordinator's own machine, and stays to the end.
    let third = login.on_machine("ada", "tallyho join run");
    login.await_members(2);
    login.release("slow");
    first.wait().exits(0).says("3 members");
    third.wait().exits(0);
    assert!(
        login.repeated().is_empty() && login.terms() == 1 && !login.path("run/launch/0001.join").exists()
    );
    let records = login.assert_all_accepted_once(300);
    assert_eq!(devices(&records, "host"), ["ada", "bo"]);
    assert!(records.iter().any(|record| record["worker"] == "ada#2/0"));
    login.run("tallyho join run").exits(2).says("has finished");
}

#[test]
fn a_machine_whose_program_or_version_differs_is_refused_with_the_cause() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    let first = login.on_machine("ada", &format!("tallyho {EXEC}"));
    login.await_start(|_| true);
    login.run("tallyho join run --interface nope0").exits(2).says("nope0");
    login.run("tallyho resume run").exits(2).says("tallyho join run");
    login.write("other.sh", "exit 0");
    let other = "unshare --mount sh -c 'mount --bind other.sh slow.sh && tallyho join run'";
    login
        .run(&format!("on bo {other}"))
        .exits(2)
        .says("bo cannot join: its program is not the run's")
        .says("slow.sh");

    // The coordinator is made to seem another release, in its descriptor and in the hash that its invitation has of that.
    let disguise = r#"cd run/launch; hash() { sha256sum 0001.json | cut -c-64; }; old=$(hash)
        sed -i 's/"version": *"[^"]*"/"version": "9.9.9"/' 0001.json; sed -i "s/$old/$(hash)/" 0001.join"#;
    login.run(disguise).exits(0);
    login
        .run("on bo tallyho join run")
        .exits(2)
        .says(concat!("it has tallyho ", env!("CARGO_PKG_VERSION")))
        .says("9.9.9");

    login.release("slow");
    first.wait().exits(0);
    assert_eq!(devices(&login.assert_all_accepted_once(300), "host"), ["ada"]);
}

#[test]
fn of_machines_that_race_for_a_run_one_wins_and_hands_over_and_the_next_is_replaced_when_killed() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    login.stopped_run();
    let members = ["a", "b", "c", "d"].map(|host| login.on_machine(host, "tallyho join run"));
    let host_of = |member: serde_json::Value| member["hosts"][0].as_str().unwrap().to_owned();
    let winner = host_of(login.await_members(4));
    assert_eq!(login.terms(), 2);
    login.signal(&winner, Signal::INT);
    wait_until("it has handed over", || login.terms() == 3);
    let heir = host_of(login.await_members(3));
    assert!(login.repeated().is_empty());
    login.signal(&heir, Signal::KILL);
    wait_until("another has taken over", || login.terms() == 4);
    login.await_members(2);
    login.release("slow");
    let said = members.map(|member| member.wait().stdout);
    assert_eq!(said.iter().filter(|said| said.contains("passed:")).count(), 1, "{said:?}");
    assert!(login.terms() == 4 && login.carried_over() > 0);
    login.assert_all_accepted_once(300);
}

#[test]
fn the_invitation_of_a_dead_term_does_not_keep_a_mended_program_out() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    login.stopped_run();
    let member = login.on_machine("a", "tallyho join run");
    login.await_start(|start| start.host == "a");
    login.signal("a", Signal::KILL);
    member.wait();
    assert!(login.path("run/launch/0002.join").exists());
    login.write("slow.sh", ". ./item.sh");
    login.run("tallyho submit --jobs 2 --wait resume run --redo stale").exits(0);
}

#[test]
fn a_machine_that_cannot_write_is_sent_away_and_the_run_goes_on() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    let first = login.on_machine("ada", &format!("tallyho {EXEC}"));
    login.await_start(|_| true);
    login.run("on bo unshare --mount sh -c 'mount --bind -o ro run/logs run/logs && tallyho join run'");
    login.release("slow");
    first.wait().exits(0).says("the node bo was sent away");
    login.assert_all_accepted_once(300);
}

#[test]
fn a_gpu_is_lent_once_and_a_machine_without_one_must_ask_for_its_cpu() {
    let Some(login) = Login::new().map(Login::with_machines) else { return };
    drop(login.gpus());
    let first =
        login.on_machine("ada", &format!("tallyho emulate 2 -- env CUDA_VISIBLE_DEVICES=0 tallyho {EXEC}"));
    login.await_start(|_| true);
    login.run("on ada tallyho emulate 2 -- tallyho join run").exits(2).says("has already lent the run a GPU");
    login.run("on bo tallyho join run").exits(2).says("add --device cpu");
    let others = [
        login.on_machine("ada", "tallyho emulate 2 -- env CUDA_VISIBLE_DEVICES=1 tallyho join run"),
        login.on_machine("bo", "tallyho join run --device cpu"),
    ];
    login.await_members(3);
    login.release("slow");
    first.wait().exits(0);
    others.into_iter().for_each(|other| drop(other.wait().exits(0)));
    assert_eq!(devices(&login.assert_all_accepted_once(300), "kind"), ["cpu", "cuda"]);
}

/// Makes a host with a network and process ids of its own, on a cable whose other end is `near`.
const FAR: &str = r#"#!/bin/sh
ip link add near type veth peer name far && ip address add 10.9.0.1/24 dev near && ip link set near up || exit
(until [ -e far-is-there ]; do sleep 0.1; done; ip link set far netns $$) &
exec unshare --net --pid --fork --kill-child --mount-proc sh -c '
    touch far-is-there
    until ip address add 10.9.0.2/24 dev far 2>/dev/null; do sleep 0.1; done
    ip link set lo up && ip link set far up && on far "$@"' sh "$@"
"#;

#[test]
fn a_partition_never_gives_two_owners() {
    let Some(login) = Login::at_site(Release::Current, "").map(Login::with_machines) else { return };
    login.executable("bin/far", FAR);
    let near = login.on_machine("near", &format!("tallyho {EXEC}"));
    login.await_start(|_| true);
    let far = login.background("far tallyho join run --node-timeout 2s");
    login.await_members(2);

    // The folder shows that the owner lives, for longer than a lease lasts.
    login.run("ip link set near down").exits(0);
    wait_until("the far node is lost", || login.members("working").is_empty());
    let far_starts = || login.started().iter().filter(|start| start.host == "far").count();
    let before = far_starts();
    thread::sleep(Duration::from_secs(13));
    assert_eq!((login.terms(), far_starts()), (1, before));
    login.run("ip link set near up").exits(0);
    wait_until("the far node works again", || far_starts() > before);

    // Now the owner reaches neither the other host nor the folder.
    login.run("ip link set near down").exits(0);
    login.signal("near", Signal::STOP);
    wait_until("the far node has taken over", || login.terms() == 2);
    let before = far_starts();
    wait_until("it works on its own", || far_starts() > before);
    login.signal("near", Signal::CONT);
    near.wait().exits(3).says("taken the run over");
    login.release("slow");
    far.wait().exits(0);
    assert_eq!(login.records("run").len(), 300);
    login.tallyho("audit run").exits(0);
}
