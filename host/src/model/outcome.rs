//! What became of an item, as users and validators see it.

use std::{collections::BTreeMap, fmt, path::PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{AttemptId, Device, Digest, Input, InputStamp, ItemId, ItemIndex, Object, Problem, Record, text};

/// Seconds by the name of a phase. All are finite.
pub type Timings = BTreeMap<String, f64>;

/// The contract's outcome, less what the audit found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub id: ItemId,
    pub item: Object,
    pub status: Status,
    /// Counts all of the item's attempts, from 1.
    pub attempt: u32,
    pub worker: String,
    pub devices: Vec<Device>,
    pub started_at: Timestamp,
    pub wall_sec: f64,
    pub timings_sec: Timings,
    pub record: Record,
    pub error: Option<ItemError>,
    pub artifacts: Vec<Artifact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Succeeded,
    Failed,
}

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

/// An outcome with all that a checker needs to judge it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Case {
    pub index: ItemIndex,
    pub attempt: AttemptId,
    pub outcome: Outcome,
    pub inputs: Vec<Input>,
    /// One for each input; none if the attempt never got that far.
    pub stamps: Vec<InputStamp>,
    /// Time has passed since the outcome, so its outputs and inputs are compared with what was recorded.
    pub recheck: bool,
    /// JSON pointers to the record's nulls that were NaN or Infinity.
    pub non_finite: Vec<String>,
    pub earlier: Option<Earlier>,
}

/// The verdict that is being repeated. It stands for a validator whose inputs are no longer there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    /// The validators that gave it and have not been replaced since.
    pub validators: Vec<String>,
    pub problems: Vec<Problem>,
}
