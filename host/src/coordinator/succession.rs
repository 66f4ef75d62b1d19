//! What a term that hands over leaves for the next: `launch/TERM.handover`, which is written last of all.

use std::{fs, path::PathBuf};

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{Digest, Format, Term, VERSION},
    rundir::{FileError, RunDir, files},
};

use super::machine::Handover;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Succession {
    version: String,
    /// The term whose launch descriptor the agents work by, and that one's hash.
    pub(super) launch: (Term, Digest),
    pub(super) handover: Handover,
}

impl Succession {
    pub(super) fn new(launch: (Term, Digest), handover: Handover) -> Self {
        Self { version: VERSION.into(), launch, handover }
    }

    fn path(dir: &RunDir, term: Term) -> PathBuf {
        dir.join(format!("launch/{:04}.handover", term.0))
    }

    pub(super) fn write(&self, dir: &RunDir, term: Term) -> Result<(), FileError> {
        let path = Self::path(dir, term);
        files::replace(
            &path,
            &Format::HANDOVER.to_json(self).map_err(|error| FileError::at(&path)(error.into()))?,
        )
    }

    /// Without one that this release can use, the next term starts afresh, as after a crash.
    pub fn read(dir: &RunDir, term: Term) -> Option<Self> {
        let path = Self::path(dir, term);
        files::forget_absence(&path);
        Format::HANDOVER.parse(&fs::read(&path).ok()?, &path).ok().filter(|it: &Self| it.version == VERSION)
    }

    pub(super) fn remove(dir: &RunDir, term: Term) {
        files::discard(&Self::path(dir, term));
    }

    pub fn heir(&self) -> &str {
        &self.handover.heir
    }
}
