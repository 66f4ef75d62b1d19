//! Nothing that a program starts outlives its item or its run.

use rustix::process::Signal;

use super::{assert_failed, exec, pid_in, with_items};
use crate::support::{Finish, Running, Scratch, is_running, send, wait_until};

/// Ignores TERM, as does a grandchild that leaves its session and loses its parent.
const STUBBORN: &str = r#"trap '' TERM INT HUP
(setsid sh -c 'echo $$ > grandchild; exec sleep 600' &)
echo $$ > child
exec sleep 600"#;

fn start_stubborn(flags: &str) -> (Scratch, Running, [u32; 2]) {
    let scratch = with_items(&["a"]);
    scratch.write("job.sh", STUBBORN);
    let running = scratch.start(&exec(&format!("{flags} --grace 200ms -- sh job.sh")));
    let pids = ["child", "grandchild"].map(|name| pid_in(&scratch, name));
    (scratch, running, pids)
}

#[test]
fn stopping_the_run_leaves_no_survivors() {
    for flags in ["", "--resident"] {
        let (_scratch, running, pids) = start_stubborn(flags);
        running.signal(Signal::TERM);
        running.wait().exits(3);
        assert_eq!(pids.map(is_running), [false; 2], "{flags}");
    }
}

#[test]
fn cancelling_the_run_leaves_no_survivors() {
    let (scratch, running, pids) = start_stubborn("");
    scratch.tallyho("cancel run").exits(0);
    running.wait().exits(3);
    assert_eq!(pids.map(is_running), [false; 2]);
}

#[test]
fn killing_the_host_leaves_no_survivors() {
    for flags in ["", "--resident"] {
        let (_scratch, running, pids) = start_stubborn(flags);
        running.signal(Signal::KILL);
        wait_until("the program has ended", || pids.map(is_running) == [false; 2]);
    }
}

#[test]
fn a_program_dies_with_its_worker_when_nothing_else_is_left_to_end_it() {
    let scratch = with_items(&["a"]);
    let running = scratch.start(&exec("-- sh -c 'echo $$ > child; exec sleep 600'"));
    let child = pid_in(&scratch, "child");
    running.signal(Signal::STOP);
    send(running.children("tallyho-worker")[0], Signal::KILL);
    wait_until("the program has ended", || !is_running(child));
}

#[test]
fn a_program_starts_with_no_descriptor_or_ignored_signal_of_ours() {
    let scratch = with_items(&["a"]);
    scratch.tallyho(&exec("--stdout said -- sh -c 'yes | head -n 1; ls /proc/$$/fd; true'")).exits(0);
    // Whatever started the tests may have left descriptors open, which are the user's to pass on.
    let inherited = scratch.program("sh").args(["-c", "ls /proc/$$/fd; true"]).finish().stdout;
    assert_eq!(scratch.read("run/outputs/a/said"), format!("y\n{}", String::from_utf8(inherited).unwrap()));
    assert_eq!(scratch.tallyho("logs run a").exits(0).stdout, "");
}

#[test]
fn a_script_that_kills_its_process_group_harms_only_itself() {
    let scratch = with_items(&["a"]);
    scratch.tallyho(&exec("-- sh -c 'kill 0'")).exits(1);
    let outcome = &scratch.records("run")[0];
    assert_failed(outcome, "signal", "SIGTERM");
    assert_eq!(outcome["attempt"], 1);
}
