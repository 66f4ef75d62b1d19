//! Launch descriptors: all that an agent may run in one term. An agent is given only a path and its hash.

use std::{ffi::OsString, fs, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{FileError, RunDir, files};
use crate::model::{Checks, Digest, Format, Job, Object, Refusal, Settings, Snapshot, Term, TermMark};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    /// Of tallyho.
    pub version: String,
    #[serde(flatten)]
    pub mark: TermMark,
    pub job: Job,
    pub program: Option<Snapshot>,
    pub options: Object,
    pub checks: Checks,
    pub settings: Settings,
    /// How long a file that another node wrote may take to appear.
    pub patience: Duration,
}

#[derive(Clone, Debug)]
pub struct LaunchRef {
    /// Absolute.
    pub path: PathBuf,
    pub sha256: Digest,
}

impl Launch {
    pub fn write(&self, dir: &RunDir) -> Result<LaunchRef, FileError> {
        let path = LaunchRef::path(dir, self.mark.term);
        let json = Format::LAUNCH.to_json(self).map_err(|error| FileError::at(&path)(error.into()))?;
        files::replace(&path, &json)?;
        Ok(LaunchRef { path, sha256: Digest::of(&json) })
    }
}

impl LaunchRef {
    fn path(dir: &RunDir, term: Term) -> PathBuf {
        dir.join(format!("launch/{:04}.json", term.0))
    }

    /// The descriptor that `term` wrote.
    pub fn of(dir: &RunDir, term: Term, sha256: Digest) -> Self {
        Self { path: Self::path(dir, term), sha256 }
    }

    /// What follows the role among the arguments of a process that `srun` starts.
    pub fn arguments(&self) -> [OsString; 2] {
        [self.path.clone().into(), self.sha256.to_string().into()]
    }

    pub fn from_arguments() -> Result<Self, Refusal> {
        let mut words = std::env::args_os().skip(2);
        let mut read =
            || Some(Self { path: words.next()?.into(), sha256: words.next()?.to_str()?.parse().ok()? });
        read().ok_or_else(|| Refusal::new("a launch descriptor's path and SHA-256 hash were expected"))
    }

    /// The descriptor and the run folder that it is in, if it still has its hash.
    pub fn read(&self) -> Result<(Launch, RunDir), Refusal> {
        let refuse =
            |cause: String| Refusal::new(format!("the launch descriptor {} {cause}", self.path.display()));
        let json = fs::read(&self.path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
        if Digest::of(&json) != self.sha256 {
            return Err(refuse("has changed: its SHA-256 hash is not the expected one".into()));
        }
        let root = self.path.ancestors().nth(2).ok_or_else(|| refuse("is not in a run folder".into()))?;
        Ok((Format::LAUNCH.parse(&json, &self.path)?, RunDir::at(root)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Component, Term, Workload};

    #[test]
    fn a_descriptor_that_was_edited_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let component = Component { name: "w".into(), sha256: Digest::of(b"") };
        let workload = Workload {
            component,
            version: "1".into(),
            bundled: false,
            has_kernels: true,
            has_finalizer: false,
            inputs: Vec::new(),
            workers_per_gpu: None,
        };
        let launch = Launch {
            version: "1".into(),
            mark: TermMark { run: 0, term: Term::FIRST },
            job: Job::Workload(workload),
            program: None,
            options: Object::new(),
            checks: Checks::default(),
            settings: Settings::default(),
            patience: Duration::ZERO,
        };
        let written = launch.write(&RunDir::at(folder.path()).unwrap()).unwrap();
        assert_eq!(written.read().unwrap().1.root(), folder.path());

        let edited =
            fs::read_to_string(&written.path).unwrap().replace("\"bundled\": false", "\"bundled\": true");
        fs::write(&written.path, edited).unwrap();
        assert!(written.read().unwrap_err().message.contains("has changed"));
    }
}
