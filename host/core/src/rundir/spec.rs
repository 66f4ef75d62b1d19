//! `run.json`: what was asked. It is written once.

use std::{fs, io, os::unix::fs::MetadataExt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::RunDir;
use crate::model::{Checks, Digest, Format, Job, Object, Refusal, Settings, StoredSource, Term, TermMark};

pub(super) const NAME: &str = "run.json";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// Of the tallyho that made the folder.
    pub version: String,
    pub created_at: Timestamp,
    pub job: Job,
    pub options: Object,
    /// Those that it began with. The journal has the updates.
    pub items: FrozenItems,
    /// Those of the first term. The journal has the later ones.
    pub checks: Checks,
    /// Likewise.
    pub settings: Settings,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FrozenItems {
    /// Where they came from, for people to read.
    pub origin: String,
    pub count: u32,
    pub sha256: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<StoredSource>,
}

impl RunDir {
    /// The mark of one of this run's terms. It stays the same when the folder is renamed.
    pub fn mark(&self, spec: &Spec, term: Term) -> TermMark {
        let inode = fs::metadata(self.join(NAME)).map_or(0, |file| file.ino());
        let digest = Digest::of(format!("{} {inode}", spec.created_at).as_bytes());
        TermMark { run: digest.0.iter().take(6).fold(0, |run, &byte| run << 8 | u64::from(byte)), term }
    }

    /// When the run was made, in seconds and nanoseconds: by the file system's clock, unless it has been copied since.
    pub fn made_at(&self) -> io::Result<(i64, i64)> {
        let (file, noted) =
            (fs::metadata(self.join(NAME))?, self.spec().map_err(io::Error::other)?.created_at);
        Ok((file.mtime(), file.mtime_nsec()).min((noted.as_second(), noted.subsec_nanosecond().into())))
    }

    pub fn spec(&self) -> Result<Spec, Refusal> {
        self.spec_and_hash().map(|(spec, _)| spec)
    }

    /// With the hash of its job and options, as they are stored but for white space.
    pub fn spec_and_hash(&self) -> Result<(Spec, Digest), Refusal> {
        let path = self.given.join(NAME);
        match fs::read(self.join(NAME)) {
            Ok(json) => {
                let stored: serde_json::Value = Format::RUN.parse(&json, &path)?;
                let job = Digest::of(format!("{}{}", stored["job"], stored["options"]).as_bytes());
                Ok((Format::RUN.parse(&json, &path)?, job))
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                let cause = if self.root.exists() { "it has no run.json" } else { "it does not exist" };
                Err(Refusal::new(format!("{} is not a run folder: {cause}", self.given.display())).hint(
                    "name the folder that was given to --out; a run that never began must be started again",
                ))
            }
            Err(error) => Err(Refusal::new(format!("cannot read {}: {error}", path.display()))),
        }
    }
}
