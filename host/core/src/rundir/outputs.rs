//! Where an attempt's files are, from its start to their last place. What is in the way is set aside, never deleted.
//!
//! A program writes into `staging/ATTEMPT.work/out`, and a workload into `staging/ATTEMPT`. There the files of both
//! wait, until they are published in `outputs/ID` or kept in `failed/ID`.

use std::{
    ffi::OsString,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path, PathBuf},
    time::UNIX_EPOCH,
};

use super::{
    FileError, RunDir, files,
    moving::{self, move_to},
};
use crate::model::{AttemptId, ItemId, Term, event::Staging};

/// What a name in `staging/` stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Staged {
    Scratch(Term),
    Waiting(Staging),
    Work(AttemptId),
    /// What a crash left of a move between disks.
    Partial,
}

impl RunDir {
    /// Relative to the run folder, like [`outputs_of`](Self::outputs_of).
    pub const RESULTS: &str = "results";
    /// The name of `{out}` within a [`work`](Self::work) folder.
    pub const OUT: &str = "out";

    /// The public place of an item's files, relative to the run folder.
    pub fn outputs_of(id: &ItemId) -> PathBuf {
        Path::new("outputs").join(&*id.folder_name())
    }

    /// The same for the files of an attempt that was not accepted.
    pub fn failed_of(id: &ItemId) -> PathBuf {
        Path::new("failed").join(&*id.folder_name())
    }

    /// The same for the `{state}` that an item's `attempt` began. It never moves, as checkpoints hold paths.
    pub fn state_of(id: &ItemId, attempt: AttemptId) -> PathBuf {
        Path::new("state").join(format!("{}-{attempt}", id.folder_name()))
    }

    /// The same for the folder around a program's `{out}`, so that whatever lands beside that is the attempt's too.
    pub fn work(attempt: AttemptId) -> PathBuf {
        format!("staging/{attempt}.work").into()
    }

    pub fn staging(&self, staging: Staging) -> PathBuf {
        self.join(format!("staging/{}", staging.0))
    }

    /// `text` with each path into the work folder of `attempt` leading to where its files go: `place`.
    pub fn redirect(text: &str, attempt: AttemptId, place: &Path) -> String {
        let work = format!("{}/", Self::work(attempt).display());
        let mut parts = text.split(&work);
        let mut redirected = parts.next().unwrap_or_default().to_owned();
        for part in parts {
            let continues_name =
                |rest: &str| rest.starts_with(|c: char| c.is_alphanumeric() || "._-".contains(c));
            redirected += &match part.strip_prefix(Self::OUT).filter(|rest| !continues_name(rest)) {
                Some(within) => format!("{}{within}", place.display()),
                None => format!("{}/{part}", place.display()),
            };
        }
        redirected
    }

    /// What is in `staging/`.
    pub fn staged(&self) -> Vec<(Staged, PathBuf)> {
        let parse = |name: &str| match (name.strip_prefix("scratch-"), name.strip_suffix(".work")) {
            (Some(term), _) => Some(Staged::Scratch(Term(term.parse().ok()?))),
            (_, Some(attempt)) => attempt.parse().ok().map(Staged::Work),
            _ if moving::is_partial(name) => Some(Staged::Partial),
            _ => name.parse().ok().map(Staging).map(Staged::Waiting),
        };
        let entries = fs::read_dir(self.join("staging")).into_iter().flatten().flatten();
        entries.filter_map(|entry| Some((parse(entry.file_name().to_str()?)?, entry.path()))).collect()
    }

    /// The file or folder that an artifact's `path` leads to. A link is followed only within its item's folder.
    ///
    /// `outputs/` itself may be a link, since users move it to a larger disk.
    pub fn locate(run_dir: &Path, path: &Path) -> io::Result<PathBuf> {
        if path.is_absolute() {
            return Ok(path.to_owned());
        }
        let folder =
            PathBuf::from_iter(path.components().take(if path.starts_with(Self::RESULTS) { 1 } else { 2 }));
        if !folder.components().all(|step| matches!(step, Component::Normal(_))) {
            return Err(io::Error::other("its path leads out of the run folder"));
        }
        if !path.starts_with(Self::RESULTS) && run_dir.join(&folder).is_symlink() {
            return Err(io::Error::other(format!("{} is a link", folder.display())));
        }
        files::follow_within(&run_dir.join(folder), &run_dir.join(path))
    }

    /// Moves what a program wrote in and beside `{out}` to the attempt's staging folder, and names the latter.
    pub fn gather(&self, attempt: AttemptId) -> Result<Gathered, FileError> {
        let (work, to) = (self.join(Self::work(attempt)), self.staging(Staging(attempt)));
        let mut gathered = Gathered::default();
        let mut entries = Vec::from_iter(fs::read_dir(&work).into_iter().flatten().flatten());
        entries.sort_by_key(|entry| entry.file_name() != Self::OUT);
        for entry in entries {
            let (name, path) = (entry.file_name(), entry.path());
            let is_out = name == Self::OUT && entry.file_type().is_ok_and(|kind| kind.is_dir());
            if is_out && files::is_empty_folder(&path) {
                continue;
            }
            gathered.any = true;
            if is_out && !to.exists() {
                move_to(&path, &to)?;
            } else {
                let place = moving::vacant(to.join(name));
                move_to(&path, &place)?;
                gathered.beside.extend(place.file_name().map(ToOwned::to_owned));
            }
        }
        Ok(gathered)
    }

    /// Moves a staging folder to `place`. False if there is no such folder, and then nothing has moved.
    pub fn publish(&self, staging: Staging, place: &Path, term: Term) -> Result<bool, FileError> {
        let (from, to) = (self.staging(staging), self.join(place));
        if fs::rename(&from, &to).is_ok() {
            return Ok(true);
        }
        // A former owner that wakes up here finds the folder gone, and so leaves its successor's files alone.
        if !from.try_exists().map_err(FileError::at(&from))? {
            return Ok(false);
        }
        self.set_aside(place, term)?;
        move_to(&from, &to).map(|()| true)
    }

    /// Moves whatever is at `place` to the same place under `superseded/TERM/`.
    pub fn set_aside(&self, place: &Path, term: Term) -> Result<(), FileError> {
        let from = self.join(place);
        if fs::symlink_metadata(&from).is_err() {
            return Ok(());
        }
        move_to(&from, &moving::vacant(self.join(Self::superseded(place, term))))
    }

    /// Moves the files of an `--output` to `place`, but for those that are older than the run or are `kept`.
    /// False if there were none.
    pub fn take_in(
        &self,
        output: &Path,
        place: &Path,
        kept: impl Fn(&Path) -> bool,
    ) -> Result<bool, FileError> {
        let since = self.made_at().map_err(FileError::at(self.root()))?;
        let above = output.parent().unwrap_or(output);
        let (ours, others): (Vec<_>, Vec<_>) = files::leaves(output)
            .partition(|(file, metadata)| (metadata.ctime(), metadata.ctime_nsec()) >= since && !kept(file));
        for (file, _) in &ours {
            let name = file.strip_prefix(above).unwrap_or(file);
            move_to(file, &moving::vacant(self.join(place).join(name)))?;
        }
        // A program may skip its work, or refuse it, where the folder exists.
        let born = fs::symlink_metadata(output).and_then(|folder| folder.created()).ok();
        let born = born.and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        if others.is_empty()
            && born.is_some_and(|time| (time.as_secs().cast_signed(), time.subsec_nanos().into()) >= since)
        {
            files::discard(output);
        }
        Ok(!ours.is_empty())
    }

    pub fn superseded(place: &Path, term: Term) -> PathBuf {
        Path::new(&format!("superseded/{:04}", term.0)).join(place)
    }
}

#[derive(Default)]
pub struct Gathered {
    pub any: bool,
    pub beside: Vec<OsString>,
}
