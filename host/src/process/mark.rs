//! Marks the processes and temporary folders of a term, so that a later term can end what a crash left of them.

use std::{
    env, fmt, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::{
    Countdown,
    table::{self, Process},
};
use crate::model::Term;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TermMark {
    /// Differs between runs, and between a run and its copy.
    pub run: u64,
    pub term: Term,
}

impl TermMark {
    /// Set for each worker, and inherited by all that it starts.
    pub const VARIABLE: &str = "TALLYHO_TERM";
    const FOLDER: &str = "tallyho-";

    /// Makes a private folder within the user's `TMPDIR`. Its name is short, as a socket's path must be.
    pub fn make_temporary_folder(self) -> io::Result<PathBuf> {
        let (prefix, private) = (format!("{}{self}-", Self::FOLDER), fs::Permissions::from_mode(0o700));
        let folder =
            tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(temporary_root())?;
        Ok(folder.keep())
    }

    pub fn is_temporary_folder(name: &str) -> bool {
        let mark = env::var(Self::VARIABLE).unwrap_or_default();
        name.strip_prefix(Self::FOLDER).is_some_and(|rest| !mark.is_empty() && rest.starts_with(&mark))
    }

    /// This user's temporary folders of earlier terms.
    pub fn earlier_folders(self) -> impl Iterator<Item = PathBuf> {
        let entries = fs::read_dir(temporary_root()).into_iter().flatten().flatten();
        entries.filter_map(move |entry| {
            let name = entry.file_name();
            let (mark, _) = name.to_str()?.strip_prefix(Self::FOLDER)?.split_once('-')?;
            let is_ours =
                self.follows(mark) && entry.metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
            is_ours.then(|| entry.path())
        })
    }

    /// Kills what earlier terms left running on this machine, and gives it.
    pub fn kill_earlier_processes(self) -> Vec<Process> {
        let (mut killed, mut patience) = (Vec::<Process>::new(), Countdown::new(Duration::from_secs(10)));
        loop {
            let marked = table::all().filter(|&id| id != std::process::id() && self.is_after_process(id));
            let with_descendants = |id| Process::read(id).into_iter().chain(table::descendants(id));
            let found = Vec::from_iter(marked.flat_map(with_descendants));
            found.iter().for_each(|process| process.signal(Signal::KILL));
            if found.is_empty() || !patience.nap() {
                return killed;
            }
            for process in found {
                if killed.iter().all(|known| known.id != process.id) {
                    killed.push(process);
                }
            }
        }
    }

    fn is_after_process(self, id: u32) -> bool {
        let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
        let mut variables = environment
            .split(|&byte| byte == 0)
            .filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='));
        variables.any(|(name, value)| name == Self::VARIABLE && self.follows(value))
    }

    /// Whether `mark` is of an earlier term of the same run.
    fn follows(self, mark: &str) -> bool {
        let parse = || {
            let (run, term) = mark.split_once('.')?;
            Some((u64::from_str_radix(run, 16).ok()?, Term(term.parse().ok()?)))
        };
        parse().is_some_and(|(run, term)| run == self.run && term < self.term)
    }
}

impl fmt::Display for TermMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{}", self.run, self.term)
    }
}

/// A job often inherits a `TMPDIR` that only the login node has.
fn temporary_root() -> PathBuf {
    let chosen = std::path::absolute(env::temp_dir()).ok();
    let is_usable = |folder: &PathBuf| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    chosen.filter(is_usable).unwrap_or_else(|| "/tmp".into())
}
