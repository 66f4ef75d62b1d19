//! What an attempt leaves behind, besides its record.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::Digest;

/// Seconds by the name of a phase. All are finite.
pub type Timings = BTreeMap<String, f64>;

/// An output file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    /// Relative to the run folder (`outputs/ID/NAME`), or absolute for a file declared with `--output`.
    pub path: PathBuf,
    /// Of the file that a link leads to. A link to a folder has those of an empty file.
    pub bytes: u64,
    pub sha256: Digest,
    /// What it says, if it is a symbolic link. It leads to another of the item's outputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<PathBuf>,
}

/// The bytes of its worker's log that an attempt wrote.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogRange(pub u64, pub u64);

/// A stretch of an attempt, in microseconds from the attempt's start by its worker's clock.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// `phase` for a workload's own phases; under profiling also `host-call`, `transfer` and `kernel`.
    pub category: String,
    pub name: String,
    pub start_us: u64,
    pub duration_us: u64,
}
