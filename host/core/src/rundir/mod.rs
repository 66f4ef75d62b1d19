//! The run folder: where everything is, and how it is written safely.

pub mod artifacts;
mod components;
pub mod control;
mod create;
pub mod files;
mod items;
mod launch;
mod liveness;
pub mod moving;
mod outputs;
mod secrets;
mod spec;
mod stamps;

use std::path::{Path, PathBuf};

pub use components::{component_path, read_component};
pub use create::Reservation;
pub use files::FileError;
pub use items::Items;
pub use launch::{Launch, LaunchRef};
pub use liveness::{Liveness, host_name};
pub use outputs::Staged;
pub use spec::{FrozenItems, Spec};
pub use stamps::Stamps;

use crate::model::{Refusal, Term, text};

#[derive(Clone, Debug)]
pub struct RunDir {
    root: PathBuf,
    /// As the user wrote it.
    given: PathBuf,
}

impl RunDir {
    pub fn at(path: &Path) -> Result<Self, Refusal> {
        let refuse =
            |cause: &dyn std::fmt::Display| Refusal::new(format!("{path:?} cannot be a run folder: {cause}"));
        let root = std::path::absolute(path).map_err(|error| refuse(&error))?;
        // Paths inside it travel in JSON.
        root.to_str().ok_or_else(|| refuse(&"its path is not UTF-8"))?;
        Ok(Self { root, given: path.to_owned() })
    }

    /// The same folder, under another name in messages.
    pub fn called(self, given: &Path) -> Self {
        Self { given: given.to_owned(), ..self }
    }

    /// Absolute.
    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn join(&self, path: impl AsRef<Path>) -> PathBuf {
        self.root.join(path)
    }

    /// For messages.
    pub fn given(&self) -> &Path {
        &self.given
    }

    /// `tallyho VERB DIR`, ready to be typed.
    pub fn command(&self, verb: &str) -> String {
        let given = self.given.to_string_lossy();
        let dot = if given.starts_with('-') { "./" } else { "" };
        format!("tallyho {verb} {dot}{}", text::shell_word(&given))
    }

    pub fn journal(&self) -> PathBuf {
        self.join("journal")
    }

    pub fn summary(&self) -> PathBuf {
        self.join("summary.json")
    }

    pub fn log(&self, name: &str) -> PathBuf {
        self.join("logs").join(Path::new(name).file_name().unwrap_or_default())
    }

    /// Where a term's processes keep what need not outlast it.
    pub fn scratch(&self, term: Term) -> PathBuf {
        self.join(format!("staging/scratch-{term}"))
    }
}
