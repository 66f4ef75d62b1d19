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

/// The latest job or array that was submitted for a run, or one that was submitted to join it.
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
    /// How many, if it is an array.
    #[serde(default)]
    pub jobs: Option<u32>,
    /// It was submitted to join the run.
    #[serde(default)]
    pub is_addition: bool,
    /// It is to do more than go on with the run as it is, as with `--redo`.
    #[serde(default)]
    pub has_orders: bool,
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
    pub const LOG: &str = "logs/slurm.log";

    /// None if the run was never submitted.
    pub fn of(dir: &RunDir) -> Result<Option<Self>, Refusal> {
        Self::at(dir, &dir.join(Self::PATH))
    }

    /// That one, and those that were to join the run. One that cannot be read is left out.
    pub fn all(dir: &RunDir) -> Vec<Self> {
        let entries = fs::read_dir(dir.join("slurm")).into_iter().flatten().flatten();
        let is_addition = |name: &str| name.starts_with("join-") && name.ends_with(".json");
        let additions = entries.filter(|entry| entry.file_name().to_str().is_some_and(is_addition));
        let paths = [dir.join(Self::PATH)].into_iter().chain(additions.map(|entry| entry.path()));
        paths.filter_map(|path| Self::at(dir, &path).ok()?).collect()
    }

    fn at(dir: &RunDir, path: &Path) -> Result<Option<Self>, Refusal> {
        let Some(found) = read::<Self>(path)? else { return Ok(None) };
        let is_here = fs::canonicalize(&found.folder).ok() == fs::canonicalize(dir.root()).ok();
        Ok(Some(Self { job: found.job.filter(|_| is_here), ..found }))
    }

    pub fn write(&self, dir: &RunDir) -> Result<(), FileError> {
        write(&self.path(dir), self)
    }

    fn path(&self, dir: &RunDir) -> PathBuf {
        if self.is_addition { self.script(dir).with_extension("json") } else { dir.join(Self::PATH) }
    }

    pub fn script(&self, dir: &RunDir) -> PathBuf {
        dir.join(if self.is_addition {
            format!("slurm/join-{}.sh", self.ticket)
        } else {
            "slurm/job.sh".into()
        })
    }

    /// Whether its jobs lend their nodes to whoever coordinates.
    pub fn is_shared(&self) -> bool {
        self.jobs.is_some() || self.is_addition
    }

    /// Within the run folder, as Slurm reads it.
    pub fn log_pattern(&self) -> &'static str {
        match self.jobs {
            Some(_) => "logs/slurm-%A_%a.log",
            None if self.is_addition => "logs/slurm-%j.log",
            None => Self::LOG,
        }
    }

    /// The log of the job with this id, or of this task of the array.
    pub fn log_of(&self, dir: &RunDir, id: u32, task: &str) -> PathBuf {
        let ours = self.log_pattern().replace("%A", "%j").replace("%j", &id.to_string()).replace("%a", task);
        self.options.log().map_or_else(|| dir.given().join(ours), PathBuf::from)
    }

    /// The file with the output of the job, or of the first in an array, unless that is not known.
    pub fn log(&self, dir: &RunDir) -> Option<PathBuf> {
        Some(self.log_of(dir, self.job.as_ref()?.id, "0"))
            .filter(|log| self.options.log().is_some() || log.exists())
    }

    /// Puts back what there was before a submission that failed.
    pub fn take_back(&self, dir: &RunDir, earlier: Option<&Self>) {
        match earlier {
            _ if self.is_addition => {
                [self.path(dir), self.script(dir)].iter().for_each(|file| files::discard(file))
            }
            Some(earlier) => drop(earlier.write(dir)),
            None => files::discard(&dir.join("slurm")),
        }
    }
}

impl BatchJob {
    fn start_file(&self, dir: &RunDir) -> PathBuf {
        dir.join(format!("slurm/{self}.json"))
    }

    /// An array has one for all its jobs.
    fn cancellation(&self, dir: &RunDir) -> PathBuf {
        dir.join(format!("slurm/{}.cancelled", self.id))
    }

    pub fn latest_start(&self, dir: &RunDir) -> Option<Start> {
        read(&self.start_file(dir)).ok()?
    }

    /// A start that has outlived its requeue no longer speaks for the job.
    pub fn is_latest(&self, dir: &RunDir, start: &Start) -> bool {
        self.latest_start(dir).is_some_and(|latest| latest.owner == start.owner)
    }

    pub fn record(&self, dir: &RunDir, start: &Start) -> Result<(), FileError> {
        write(&self.start_file(dir), start)
    }

    /// From now on, the job neither starts a term nor requeues itself.
    pub fn mark_cancelled(&self, dir: &RunDir) -> Result<(), FileError> {
        files::replace(&self.cancellation(dir), b"")
    }

    pub fn is_cancelled(&self, dir: &RunDir) -> bool {
        self.cancellation(dir).exists()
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
