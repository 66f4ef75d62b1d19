//! `slurm/` in a run folder: what `submit`, its job and `cancel` leave there for each other.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tallyho_core::{
    model::{Format, Refusal, Term, event::Identity},
    rundir::{FileError, RunDir, files},
};

use super::{BatchJob, Options};

/// The latest job that was submitted for a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Submission {
    /// The script has it too, so that the job knows its folder even before `sbatch` has returned.
    pub ticket: String,
    /// None until then, and in a folder that has since been moved or copied.
    pub job: Option<BatchJob>,
    /// Absolute.
    pub folder: PathBuf,
    /// The terms from this one on are the job's.
    pub first_term: Term,
    pub options: Options,
    pub setup: Option<SetupFile>,
    pub drain: Duration,
    pub max_requeues: u32,
}

/// A file for bash to source. Both paths are absolute.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetupFile {
    pub file: String,
    /// Where it was first submitted from, since it may hold relative paths.
    pub cwd: String,
}

/// The latest start of a job's script.
#[derive(Debug, Serialize, Deserialize)]
pub struct Start {
    pub owner: Identity,
    /// tallyho's exit code, which Slurm's does not tell.
    pub exit: Option<u8>,
    /// Why the job did not requeue itself, though it had run out of time.
    pub not_requeued: Option<String>,
}

impl Submission {
    const PATH: &str = "slurm/submission.json";
    pub const SCRIPT: &str = "slurm/job.sh";
    pub const LOG: &str = "logs/slurm.log";

    /// None if the run was never submitted.
    pub fn of(dir: &RunDir) -> Result<Option<Self>, Refusal> {
        let Some(found) = read::<Self>(&dir.join(Self::PATH))? else { return Ok(None) };
        let is_here = fs::canonicalize(&found.folder).ok() == fs::canonicalize(dir.root()).ok();
        Ok(Some(Self { job: found.job.filter(|_| is_here), ..found }))
    }

    pub fn write(&self, dir: &RunDir) -> Result<(), FileError> {
        write(&dir.join(Self::PATH), self)
    }

    /// The file with the job's output, unless that is not known.
    pub fn log(&self, dir: &RunDir) -> Option<PathBuf> {
        let ours = || Some(dir.given().join(Self::LOG)).filter(|log| log.exists());
        self.options.log().map(PathBuf::from).or_else(ours)
    }

    /// Puts back what there was before a submission that failed.
    pub fn restore(dir: &RunDir, earlier: Option<&Self>) {
        match earlier {
            Some(earlier) => drop(earlier.write(dir)),
            None => files::discard(&dir.join("slurm")),
        }
    }
}

impl BatchJob {
    fn file(&self, dir: &RunDir, extension: &str) -> PathBuf {
        dir.join(format!("slurm/{}.{extension}", self.id))
    }

    pub fn latest_start(&self, dir: &RunDir) -> Option<Start> {
        read(&self.file(dir, "json")).ok()?
    }

    /// A start that has outlived its requeue no longer speaks for the job.
    pub fn is_latest(&self, dir: &RunDir, start: &Start) -> bool {
        self.latest_start(dir).is_some_and(|latest| latest.owner == start.owner)
    }

    pub fn record(&self, dir: &RunDir, start: &Start) -> Result<(), FileError> {
        write(&self.file(dir, "json"), start)
    }

    /// From now on, the job neither starts a term nor requeues itself.
    pub fn mark_cancelled(&self, dir: &RunDir) -> Result<(), FileError> {
        files::replace(&self.file(dir, "cancelled"), b"")
    }

    pub fn is_cancelled(&self, dir: &RunDir) -> bool {
        self.file(dir, "cancelled").exists()
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Refusal> {
    match fs::read(path) {
        Ok(json) => Format::SUBMISSION.parse(&json, path).map(Some),
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
            Ok(None)
        }
        Err(error) => Err(Refusal::new(format!("cannot read {}: {error}", path.display()))),
    }
}

fn write(path: &Path, body: &impl Serialize) -> Result<(), FileError> {
    files::replace_with(path, |file| file.write_all(&Format::SUBMISSION.to_json(body)?))
}
