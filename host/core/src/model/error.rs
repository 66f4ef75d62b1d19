//! Why an attempt failed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::text;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct ItemError {
    pub kind: ErrorKind,
    pub message: String,
}

impl ItemError {
    const MESSAGE_LIMIT: usize = 8192;

    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        Self { kind, message: text::clip(message.as_ref(), Self::MESSAGE_LIMIT).into_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ErrorKind {
    /// The program exited with a status other than 0.
    Exit,
    /// The program was killed by a signal.
    Signal,
    Timeout,
    /// The workload, or a resident program, reported an error.
    Guest,
    /// The workload panicked or trapped.
    Trap,
    Device,
    /// The node's or the GPU's was not enough.
    Memory,
    WorkerLost,
    BadInput,
    BadRecord,
    BadOutput,
}

impl fmt::Display for ErrorKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
