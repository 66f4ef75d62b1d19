//! What ends a term at once.

use tallyho_core::{journal::SyncError, rundir::FileError};

/// What ends a term at once, after which nothing more is appended.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("another process has taken the run over")]
    Deposed,
    #[error(transparent)]
    Write(#[from] FileError),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

/// Another member has claimed the term first.
#[derive(Debug, thiserror::Error)]
#[error("another process has just taken the run")]
pub struct Outrun;

impl From<SyncError> for Fatal {
    fn from(error: SyncError) -> Self {
        match error {
            SyncError::Deposed => Self::Deposed,
            SyncError::File(error) => Self::Write(error),
        }
    }
}
