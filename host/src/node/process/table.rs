//! What `/proc` says of other processes.

use std::{
    collections::BTreeSet,
    fmt, fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use tallyho_core::model::text;

/// In the kernel's flags of a process: it was forked, and has not called `exec` since.
const FORKED_ONLY: u64 = 0x40;
/// Likewise: it is on its way out.
const EXITING: u64 = 0x4 | 0x400;

#[derive(Clone, Debug)]
pub struct Process {
    pub id: u32,
    pub name: String,
    pub parent: u32,
    pub session: u32,
    pub state: State,
    /// It is a copy of what started it, such as a subshell.
    pub is_fork: bool,
    pub catches_term: bool,
    pub ignores_term: bool,
    /// It has been killed, or has begun to exit.
    pub is_dying: bool,
    /// The CPU time of the children that it has waited for.
    pub reaped_time: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// It computes, or waits for a disk.
    Busy,
    Asleep,
    Exited,
}

impl Process {
    pub fn read(id: u32) -> io::Result<Self> {
        let text = fs::read(format!("/proc/{id}/stat"))?;
        Self::parse(id, &String::from_utf8_lossy(&text)).ok_or(io::ErrorKind::InvalidData.into())
    }

    fn parse(id: u32, text: &str) -> Option<Self> {
        // The second field is a name in brackets, which may itself hold spaces and brackets.
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields = Vec::from_iter(rest.split_whitespace());
        // As proc(5) numbers them.
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let state = match *fields.first()? {
            "R" | "D" => State::Busy,
            "Z" | "X" => State::Exited,
            _ => State::Asleep,
        };
        Some(Self {
            id,
            name: name.to_owned(),
            parent: field(4)? as u32,
            session: field(6).unwrap_or(0) as u32,
            state,
            reaped_time: Duration::from_millis(
                (field(16)? + field(17)?) * 1000 / rustix::param::clock_ticks_per_second(),
            ),
            is_fork: field(9)? & FORKED_ONLY != 0,
            catches_term: field(34)? & 1 << (libc::SIGTERM - 1) != 0,
            ignores_term: field(33)? & 1 << (libc::SIGTERM - 1) != 0,
            is_dying: field(9)? & EXITING != 0 || field(31)? & 1 << (libc::SIGKILL - 1) != 0,
        })
    }

    /// Its entry `name` in `/proc`.
    pub fn file(&self, name: &str) -> PathBuf {
        format!("/proc/{}/{name}", self.id).into()
    }

    /// Whether any of its threads is.
    pub fn is_busy(&self) -> bool {
        let threads = fs::read_dir(self.file("task")).into_iter().flatten().flatten();
        let mut states = threads.filter_map(|thread| fs::read_to_string(thread.path().join("stat")).ok());
        states.any(|text| Self::parse(self.id, &text).is_some_and(|thread| thread.state == State::Busy))
    }

    pub fn reads_pipe(&self) -> bool {
        fs::read_link(self.file("fd/0")).is_ok_and(|input| input.to_string_lossy().starts_with("pipe:"))
    }

    pub fn signal(&self, signal: Signal) {
        if let Some(pid) = Pid::from_raw(self.id.cast_signed()) {
            // It fails for one that has just ended.
            let _ = kill_process(pid, signal);
        }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (process {})", text::printable(&self.name), self.id)
    }
}

/// The ids of all processes of this machine.
pub fn all() -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

pub fn children(parent: u32) -> BTreeSet<u32> {
    if !Path::new("/proc/thread-self/children").exists() {
        // This kernel does not list them.
        return all().filter(|&id| Process::read(id).is_ok_and(|child| child.parent == parent)).collect();
    }
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|id| id.parse().ok()).collect()
}

/// The descendants of `root` that have not exited, each after its parent.
pub fn descendants(root: u32) -> Vec<Process> {
    let mut all = descendants_with_unreaped(root);
    all.retain(|process| process.state != State::Exited);
    all
}

pub fn descendants_with_unreaped(root: u32) -> Vec<Process> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    // One whose parent exits during the search may move up to `root`, so that is asked again.
    for _ in 0..100 {
        let mut waiting = Vec::from_iter(children(root).difference(&seen).copied());
        if waiting.is_empty() {
            break;
        }
        while let Some(id) = waiting.pop() {
            if seen.insert(id) {
                found.extend(Process::read(id).ok());
                waiting.extend(children(id));
            }
        }
    }
    found
}
