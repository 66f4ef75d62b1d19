//! Ends descendants, however they have tried to detach themselves.
//!
//! A process that adopts orphans becomes the parent of every descendant whose own parent dies. Killing its
//! children until it has none therefore reaches them all, and never signals a process that is not ours.

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    sync::{Mutex, MutexGuard, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid};

use super::{
    Role,
    table::{self, Process},
};

/// How long to wait for a killed process. One that is stuck in a driver or on a dead mount is left to die.
const PATIENCE: Duration = Duration::from_secs(2);

/// Children that some part of this process waits for. Every other child is a stray.
static SUPERVISED: Mutex<BTreeMap<u32, Option<Role>>> = Mutex::new(BTreeMap::new());

/// Strays that have outlasted that, and are not waited for again.
static STUCK: Mutex<BTreeSet<u32>> = Mutex::new(BTreeSet::new());

fn supervised() -> MutexGuard<'static, BTreeMap<u32, Option<Role>>> {
    SUPERVISED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While it lives, [`end_strays`] spares one child.
pub struct Supervised(u32);

impl Drop for Supervised {
    fn drop(&mut self) {
        supervised().remove(&self.0);
    }
}

/// Starts a child that [`end_strays`] spares.
pub fn spawn_supervised(
    command: &mut tokio::process::Command,
    role: Role,
) -> io::Result<(tokio::process::Child, Supervised)> {
    let mut supervised = supervised();
    let child = command.spawn()?;
    let id = child.id().unwrap_or_default();
    supervised.insert(id, Some(role));
    Ok((child, Supervised(id)))
}

/// The same for another program than tallyho.
pub fn spawn_spared(command: &mut std::process::Command) -> io::Result<(std::process::Child, Supervised)> {
    let mut supervised = supervised();
    let child = command.spawn()?;
    let id = child.id();
    supervised.insert(id, None);
    Ok((child, Supervised(id)))
}

/// Makes this process the parent of its orphaned descendants.
///
/// Children that it has already were inherited through `exec`, like the `tee` of `> >(tee log)`, and are spared.
pub fn adopt_orphans() -> io::Result<()> {
    supervised().extend(children().into_iter().map(|id| (id, None)));
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Kills and reaps every child that is not supervised, and then theirs. Does nothing unless orphans are adopted.
pub fn end_strays() {
    if !matches!(rustix::process::child_subreaper(), Ok(Some(_))) {
        return;
    }
    let deadline = Instant::now() + PATIENCE;
    loop {
        let supervised = supervised();
        let stuck = stuck();
        let mut strays = children();
        strays.retain(|id| !supervised.contains_key(id) && !stuck.contains(id));
        if strays.is_empty() || Instant::now() > deadline {
            return STUCK.lock().unwrap_or_else(PoisonError::into_inner).extend(strays);
        }
        for pid in strays.into_iter().filter_map(|id| Pid::from_raw(id.cast_signed())) {
            // Both fail only for a child that has just been reaped.
            let _ = kill_process(pid, Signal::KILL);
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        drop(supervised);
        thread::sleep(Duration::from_micros(200));
    }
}

/// The children that [`end_strays`] has killed, and that have still not gone.
pub fn stuck() -> BTreeSet<u32> {
    let mut stuck = STUCK.lock().unwrap_or_else(PoisonError::into_inner);
    let is_there = |pid| matches!(waitpid(Some(pid), WaitOptions::NOHANG), Ok(None));
    stuck.retain(|id| Pid::from_raw(id.cast_signed()).is_some_and(is_there));
    stuck.clone()
}

pub fn is_stuck(id: u32) -> bool {
    stuck().contains(&id)
}

/// Ends every descendant, and then this process, without running any library's exit handlers.
pub fn end_all() -> ! {
    supervised().clear();
    end_strays();
    let _ = kill_process(getpid(), Signal::KILL);
    std::process::abort()
}

/// Stops the workers and all that they started, and then this process. Returns once that has been continued.
///
/// Checkers go on: they soon have nothing left to do, and their time limits would run out unseen.
pub fn suspend() {
    let workers = Vec::from_iter(
        supervised().iter().filter(|(_, role)| **role == Some(Role::Worker)).map(|(id, _)| *id),
    );
    let mut stopped = BTreeMap::new();
    // A process may start another just before it is stopped.
    loop {
        let known = stopped.len();
        for &worker in &workers {
            for process in Process::read(worker).into_iter().chain(table::descendants(worker)) {
                process.signal(Signal::STOP);
                stopped.insert(process.id, process);
            }
        }
        if stopped.len() == known {
            break;
        }
    }
    let _ = kill_process(getpid(), Signal::STOP);
    stopped.values().for_each(|process| process.signal(Signal::CONT));
}

fn children() -> BTreeSet<u32> {
    table::children(std::process::id())
}
