//! A program is warned before it is killed, and can be paused.

use std::{fs, thread, time::Duration};

use rustix::process::Signal;

use super::{assert_failed, await_file, exec, pid_in, python, with_items};
use crate::support::{Finish, Finished, Running, Scratch, is_running, send, wait_until};

/// Saves at SIGTERM and then claims success, below a wrapper that does not pass the signal on.
fn start_saver(flags: &str) -> (Scratch, Running) {
    let scratch = with_items(&["a"]);
    scratch.write(
        "save.sh",
        r#"trap 'sleep 0.3; echo saved > "$1/state"; exit 0' TERM; sleep 600 & : > begun; wait"#,
    );
    let running = scratch
        .start(&exec(&format!(r#"--grace 2m {flags} -- sh -c 'trap : TERM; sh save.sh "$0"' {{out}}"#)));
    await_file(&scratch, "begun");
    (scratch, running)
}

#[test]
fn every_way_to_stop_a_program_lets_it_save_and_none_takes_that_for_success() {
    let stops: [fn(&Scratch, &Running); 4] = [
        |_, run| run.signal(Signal::TERM),
        |scratch, _| drop(scratch.tallyho("cancel run").exits(0)),
        |scratch, run| {
            run.signal(Signal::INT);
            scratch.tallyho("cancel run --drain").exits(0);
            wait_until("the first is heard", || scratch.path("run/control").read_dir().unwrap().count() == 0);
            run.signal(Signal::INT);
        },
        // As Slurm does it.
        |_, run| {
            run.children("tallyho-worker")
                .into_iter()
                .chain([run.pid()])
                .for_each(|pid| send(pid, Signal::TERM))
        },
    ];
    for stop in stops {
        let (scratch, running) = start_saver("");
        stop(&scratch, &running);
        running.wait().exits(3);
        assert_eq!(scratch.read("run/failed/a/state"), "saved\n");
        assert_eq!(scratch.summary("run")["counts"]["pending"], 1);
    }
}

#[test]
fn so_does_a_timeout() {
    let (scratch, running) = start_saver("--item-timeout 2s");
    running.wait().exits(1);
    assert_eq!(scratch.read("run/failed/a/state"), "saved\n");
    assert_failed(&scratch.records("run")[0], "timeout", "failed/a/");
}

#[test]
fn a_program_that_handles_the_signal_keeps_its_helpers_while_it_saves() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "train.py",
        "import pathlib, signal, subprocess, sys, time\n\
         loader = subprocess.Popen(['sleep', '600'])\n\
         def save(*_):\n    time.sleep(0.3)\n    pathlib.Path('loader').write_text(str(loader.poll()))\n    sys.exit(0)\n\
         signal.signal(signal.SIGTERM, save)\npathlib.Path('begun').touch()\ntime.sleep(600)\n",
    );
    let running = scratch.start(&exec(&format!("--grace 2m -- {} train.py", python())));
    await_file(&scratch, "begun");
    running.signal(Signal::TERM);
    running.wait().exits(3);
    assert_eq!(scratch.read("loader"), "None");
}

#[test]
fn a_further_ctrl_c_does_not_wait_for_the_grace_time() {
    let scratch = with_items(&["a"]);
    let running = scratch.start(&exec(
        "--grace 2m -- sh -c 'trap \": > warned\" TERM; echo $$ > pid; while :; do sleep 0.05; done'",
    ));
    let pid = pid_in(&scratch, "pid");
    running.signal(Signal::TERM);
    await_file(&scratch, "warned");
    assert!(is_running(pid));
    running.signal(Signal::INT);
    running.wait().exits(3).says("Ctrl-C kills at once");
    assert!(!is_running(pid));
}

#[test]
fn nor_for_hashing() {
    let scratch = with_items(&["a"]);
    let mut running = scratch.start(&exec("--grace 2m -- truncate -s 4T {out}/vast"));
    await_file(&scratch, "run/staging/1.1/vast");
    wait_until("the run has ended", || {
        running.signal(Signal::INT);
        running.has_ended()
    });
    assert_eq!(scratch.summary("run")["counts"]["pending"], 1);
    assert!(scratch.path("run/failed/a/vast").exists());
}

fn is_paused(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| stat.contains(") T "))
}

#[test]
fn ctrl_z_pauses_items_and_their_timeouts() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        "setsid sleep 600 & echo $! > helper; echo $$ > pid; until [ -e go ]; do :; done; sleep 0.3; kill $!",
    );
    let running = scratch.start(&exec("--item-timeout 5s -- sh job.sh"));
    let pids = [pid_in(&scratch, "pid"), pid_in(&scratch, "helper"), running.pid()];
    running.signal(Signal::TSTP);
    wait_until("all are paused", || pids.into_iter().all(is_paused));
    scratch.write("go", "");
    thread::sleep(Duration::from_secs(6));
    running.signal(Signal::CONT);
    running.wait().exits(0);
}

#[test]
fn nothing_stays_paused_when_a_paused_run_is_killed() {
    let scratch = with_items(&["a"]);
    let running = scratch.start(&exec("-- sh -c 'setsid sleep 600 & echo $! > pid; wait'"));
    let pid = pid_in(&scratch, "pid");
    running.signal(Signal::TSTP);
    wait_until("all are paused", || is_paused(pid) && is_paused(running.pid()));
    drop(running);
    wait_until("the helper has ended", || !is_running(pid));
}

#[test]
fn resume_ends_what_was_left_running_but_not_in_a_copy_of_the_run() {
    let scratch = with_items(&["a"]);
    scratch.write(
        "job.sh",
        r#"[ -e pid ] && exit; echo "$TMPDIR" > tmp; setsid sleep 600 & echo $! > pid; wait"#,
    );
    let running = scratch.start(&exec("-- sh job.sh"));
    let (pid, worker) = (pid_in(&scratch, "pid"), running.children("tallyho-worker")[0]);
    running.signal(Signal::STOP);
    send(worker, Signal::KILL);
    drop(running);
    assert!(
        crate::support::Finish::finish(scratch.program("cp").args(["-r", "run", "copy"])).status.success()
    );
    scratch.tallyho("resume copy").exits(0);
    let survived = is_running(pid);
    scratch.tallyho("resume run").exits(0).says(&format!("sleep (process {pid})"));
    assert!(survived && !is_running(pid));
    assert!(!fs::exists(scratch.read("tmp").trim()).unwrap());
}

#[test]
fn a_slot_stays_closed_until_its_killed_program_has_gone() {
    let scratch = with_items(&["stuck", "next"]);
    scratch.write(
        "job.sh",
        "[ $1 = next ] && exec touch next; echo $$ > pid.new; mv pid.new pid; exec sleep 600",
    );
    let running = scratch.start(&exec("--item-timeout 2s --grace 0 -- sh job.sh {id}"));
    await_file(&scratch, "pid");
    // As a driver can, a debugger holds on to a process that has been killed.
    let hold = "import ctypes, os, time\n\
        assert ctypes.CDLL(None).ptrace(0x4206, int(open('pid').read()), 0, 0) == 0\n\
        time.sleep(9); assert not os.path.exists('next')";
    Finished::from(scratch.program("python3").args(["-c", hold]).finish()).exits(0);
    running.wait().exits(1).says("was killed and has not gone");
    assert!(scratch.path("next").exists());
}
