//! Marks the processes and temporary folders of a term, so that a later term can end what a crash left of them.

use std::{
    env, fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use rustix::process::Signal;
use tallyho_core::model::TermMark;

use super::{
    Countdown,
    table::{self, Process},
};

/// Set for each worker, and inherited by all that it starts.
pub const VARIABLE: &str = "TALLYHO_TERM";
const FOLDER: &str = "tallyho-";

/// Makes a private folder within the user's `TMPDIR`. Its name is short, as a socket's path must be.
pub fn make_temporary_folder(mark: TermMark) -> io::Result<PathBuf> {
    let (prefix, private) = (format!("{}{mark}-", FOLDER), fs::Permissions::from_mode(0o700));
    let folder = tempfile::Builder::new().prefix(&prefix).permissions(private).tempdir_in(temporary_root())?;
    Ok(folder.keep())
}

pub fn is_temporary_folder(name: &str) -> bool {
    let mark = env::var(VARIABLE).unwrap_or_default();
    name.strip_prefix(FOLDER).is_some_and(|rest| !mark.is_empty() && rest.starts_with(&mark))
}

/// This user's temporary folders of earlier terms.
pub fn earlier_folders(mark: TermMark) -> impl Iterator<Item = PathBuf> {
    let entries = fs::read_dir(temporary_root()).into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let name = entry.file_name();
        let (found, _) = name.to_str()?.strip_prefix(FOLDER)?.split_once('-')?;
        let is_ours =
            mark.follows(found) && entry.metadata().ok()?.uid() == rustix::process::geteuid().as_raw();
        is_ours.then(|| entry.path())
    })
}

/// Kills what earlier terms left running on this machine, and gives it.
pub fn kill_earlier_processes(mark: TermMark) -> Vec<Process> {
    let (mut killed, mut patience) = (Vec::<Process>::new(), Countdown::new(Duration::from_secs(10)));
    loop {
        let marked = table::all().filter(|&id| id != std::process::id() && is_earlier_process(mark, id));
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

fn is_earlier_process(mark: TermMark, id: u32) -> bool {
    let environment = fs::read(format!("/proc/{id}/environ")).unwrap_or_default();
    let mut variables =
        environment.split(|&byte| byte == 0).filter_map(|entry| str::from_utf8(entry).ok()?.split_once('='));
    variables.any(|(name, value)| name == VARIABLE && mark.follows(value))
}

/// A job often inherits a `TMPDIR` that only the login node has.
fn temporary_root() -> PathBuf {
    let chosen = std::path::absolute(env::temp_dir()).ok();
    let is_usable = |folder: &PathBuf| rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    chosen.filter(is_usable).unwrap_or_else(|| "/tmp".into())
}
