//! Waits for a program and for what it started, and ends them when they must go.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    time::Duration,
};

use rustix::process::Signal;

use super::writers::{self, Outputs};
use crate::{
    node::{
        process::{
            Countdown, describe_exit,
            table::{self, Process},
            tree, usage,
        },
        program::interpreter,
    },
    protocol::rank::Killed,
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
        collect(|id, status| self.status = self.status.or((id == self.id).then_some(status)))
    }
}

/// Tells of each child that has ended. False if none is left.
fn collect(mut ended: impl FnMut(u32, ExitStatus)) -> bool {
    loop {
        match usage::reap() {
            Ok(Some((id, status))) => ended(id, status),
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

pub fn living() -> Vec<Process> {
    table::descendants(std::process::id())
}

pub struct Terminated {
    /// Those that outlasted the grace time.
    pub killed: Vec<Process>,
    /// None had to be killed, and all whose ends were seen exited with 0. Shells do not count.
    pub in_good_order: bool,
}

/// Sends every descendant SIGTERM, waits for at most `grace`, and kills those that are left.
///
/// A process that handles the signal first gets half of that time to stop its own children: PyTorch, for one,
/// raises an exception in the middle of saving if a loader dies. A shell is not trusted with that, as it runs no
/// trap while it waits for a command. Filters such as `tee` and `gzip` are spared as long, and end with their input.
pub fn terminate(grace: Duration) -> Terminated {
    // Those that start later are part of the tidying up.
    let present = BTreeMap::from_iter(living().into_iter().map(|process| (process.id, process.name)));
    let (mut warned, mut has_failed) = (BTreeSet::new(), false);
    let (mut half, mut whole) = (Countdown::new(grace / 2), Countdown::new(grace));
    loop {
        let (living, is_early, mut guardians) = (living(), half.step().is_some(), BTreeSet::new());
        collect(|id, status| {
            has_failed |=
                !status.success() && !present.get(&id).is_some_and(|name| interpreter::is_shell(name));
        });
        for process in &living {
            let is_filter = || process.reads_pipe() && !interpreter::is_any(&process.name);
            let is_spared = is_early && (guardians.contains(&process.parent) || is_filter());
            if is_spared || (process.catches_term && !interpreter::is_shell(&process.name)) {
                guardians.insert(process.id);
            }
            // A fork that is about to become another program may have swallowed the signal.
            if !is_spared && present.contains_key(&process.id) && warned.insert((process.id, process.is_fork))
            {
                process.signal(Signal::TERM);
                process.signal(Signal::CONT);
            }
        }
        if living.is_empty() || !whole.nap() {
            tree::end_strays();
            return Terminated { in_good_order: living.is_empty() && !has_failed, killed: living };
        }
    }
}

/// Ends what a program has left behind, after waiting at most `grace` for those that may be writing `outputs`.
pub fn end_leftovers(outputs: &Outputs, grace: Duration, is_stopping: impl Fn() -> bool) -> Killed {
    let session = Process::read(std::process::id()).map_or(0, |this| this.session);
    // A daemon has left the session. Any other job may yet open a file, unless it is a plain program that sleeps.
    let may_write = |process: &&Process| {
        process.session == session
            && (process.is_fork || interpreter::is_any(&process.name) || process.is_busy())
    };
    let (mut patience, mut awaited, mut crashed) = (Countdown::new(grace), BTreeMap::new(), None);
    loop {
        let (living, mut writer) = (living(), None);
        collect(|id, status| {
            if let Some(process) = awaited.remove(&id).filter(|_| is_crash(status)) {
                crashed.get_or_insert(format!("{process} {}", describe_exit(status)));
            }
        });
        for process in living.iter().filter(|process| !process.is_dying) {
            let has_file = || {
                let file = writers::streams(process).next().filter(|_| process.session == session)?;
                Some(format!("still had {} open for writing", file.display()))
            };
            if let Some(sign) = outputs.sign_in(process).or_else(has_file) {
                writer.get_or_insert(format!("{process} {sign}"));
                awaited.insert(process.id, process.to_string());
            }
        }
        let writer = writer.or_else(|| Some(format!("{} was still at work", living.iter().find(may_write)?)));
        // One that ended while it was looked at showed no sign, and may have started another.
        let is_over = writer.is_none() && {
            let staying = self::living().into_iter().filter(|process| !process.is_dying);
            staying.map(|process| process.id).eq(living.iter().map(|process| process.id))
        };
        if is_over || is_stopping() || !patience.nap() {
            terminate(grace);
            return Killed { names: living.iter().map(Process::to_string).collect(), writer, crashed };
        }
    }
}

/// A script may well end its own helper, such as one that logs the GPU's load.
fn is_crash(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    !status.success() && !matches!(signal, Some(libc::SIGTERM | libc::SIGINT | libc::SIGHUP))
}
