//! Waits for a program and for what it started, and ends them when they must go.

use std::{collections::BTreeSet, os::unix::process::ExitStatusExt, process::ExitStatus, time::Duration};

use rustix::{
    io::Errno,
    process::{Signal, WaitOptions, wait},
};

use super::writers::Outputs;
use crate::{
    process::{
        Countdown,
        table::{self, Process, State},
        tree,
    },
    program::interpreter,
    wire::rank::Killed,
};

/// The process that a worker started.
pub struct Started {
    pub id: u32,
    /// Once it has ended.
    pub status: Option<ExitStatus>,
}

impl Started {
    pub fn new(id: u32) -> Self {
        Self { id, status: None }
    }

    /// Collects it if it has ended, and the orphans that this process has adopted. False if no child is left.
    pub fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.id.cast_signed() => {
                    self.status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}

pub fn living() -> Vec<Process> {
    table::descendants(std::process::id())
}

/// Sends every descendant SIGTERM, waits for at most `grace`, and kills and gives those that are left.
///
/// A process that handles the signal first gets half of that time to stop its own children: PyTorch, for one,
/// raises an exception in the middle of saving if a loader dies. A shell is not trusted with that, as it runs no
/// trap while it waits for a command.
pub fn terminate(grace: Duration) -> Vec<Process> {
    // Those that start later are part of the tidying up.
    let (present, mut warned) =
        (BTreeSet::from_iter(living().iter().map(|process| process.id)), BTreeSet::new());
    let (mut half, mut whole) = (Countdown::new(grace / 2), Countdown::new(grace));
    loop {
        let (living, is_early, mut guardians) = (living(), half.step().is_some(), BTreeSet::new());
        for process in &living {
            let is_guarded = is_early && guardians.contains(&process.parent);
            if is_guarded || (process.catches_term && !interpreter::is_shell(&process.name)) {
                guardians.insert(process.id);
            }
            // A fork that is about to become another program may have swallowed the signal.
            if !is_guarded && present.contains(&process.id) && warned.insert((process.id, process.is_fork)) {
                process.signal(Signal::TERM);
                process.signal(Signal::CONT);
            }
        }
        if living.is_empty() || !whole.nap() {
            tree::end_strays();
            return living;
        }
    }
}

/// Ends what a program has left behind, after waiting at most `grace` for those that may be writing `outputs`.
pub fn end_leftovers(outputs: &Outputs, grace: Duration, is_stopping: impl Fn() -> bool) -> Killed {
    let session = Process::read(std::process::id()).map_or(0, |this| this.session);
    // A daemon has left the session. Any other job may yet open a file, unless it is a plain program that sleeps.
    let may_write = |process: &Process| {
        process.session == session
            && (process.is_fork || process.state == State::Busy || interpreter::is_any(&process.name))
    };
    let mut patience = Countdown::new(grace);
    loop {
        let living = living();
        let writer = outputs.writer_among(&living);
        let is_awaited = writer.is_some() || living.iter().any(may_write);
        if !is_awaited || is_stopping() || !patience.nap() {
            terminate(grace);
            return Killed { names: living.iter().map(Process::to_string).collect(), writer };
        }
    }
}
