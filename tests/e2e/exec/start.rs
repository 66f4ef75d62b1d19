//! A program starts clean, whatever tallyho was started with.

use std::collections::BTreeSet;

use super::{assert_failed, exec, python, with_items};
use crate::support::{BINARY, Finish, Finished};

#[test]
fn it_inherits_no_ignored_or_blocked_signal() {
    let scratch = with_items(&["a"]);
    let wrapper = "import os, signal as s, sys\n\
        for n in (s.SIGHUP, s.SIGINT, s.SIGQUIT, s.SIGUSR2, s.SIGTSTP, s.SIGCHLD, s.SIGRTMIN + 3): s.signal(n, s.SIG_IGN)\n\
        s.pthread_sigmask(s.SIG_BLOCK, [s.SIGTERM, s.SIGALRM]); os.execv(sys.argv[1], sys.argv[1:])";
    let arguments = shlex::split(&exec("--stdout said -- grep -E Sig(Ign|Blk) /proc/self/status")).unwrap();
    Finished::from(scratch.program(python()).args(["-c", wrapper, BINARY]).args(arguments).finish()).exits(0);
    assert_eq!(scratch.read("run/outputs/a/said"), "SigBlk:\t0000000000000000\nSigIgn:\t0000000000000000\n");
}

#[test]
fn it_has_no_terminal_to_ask_on() {
    let scratch = with_items(&["a"]);
    let arguments = shlex::split(&exec("-- sh -c 'read answer < /dev/tty'")).unwrap();
    let on_terminal = "import pty, sys; pty.spawn(sys.argv[1:])";
    Finished::from(scratch.program(python()).args(["-c", on_terminal, BINARY]).args(arguments).finish())
        .exits(0);
    assert_failed(&scratch.records("run")[0], "exit", "No such device or address");
}

#[test]
fn each_worker_has_a_rendezvous_port_unless_the_user_chose_one() {
    for (chosen, distinct) in [(None, 2), (Some("12345"), 1)] {
        let scratch = with_items(&["a", "b"]);
        scratch.write("job.sh", "echo $MASTER_PORT > $1; until [ -s a ] && [ -s b ]; do sleep 0.01; done");
        let mut command =
            scratch.command("exec items.jsonl --out run --device cpu --workers 2 -- sh job.sh {id}");
        Finished::from(
            command.env_remove("MASTER_PORT").envs(chosen.map(|port| ("MASTER_PORT", port))).finish(),
        )
        .exits(0);
        let ports = BTreeSet::from(["a", "b"].map(|id| scratch.read(id).trim().parse::<u16>().unwrap()));
        assert_eq!((ports.len(), chosen.is_none() || ports.contains(&12345)), (distinct, true));
    }
}
