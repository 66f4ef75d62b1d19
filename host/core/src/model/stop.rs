//! Why a term ended with work left.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stop {
    pub reason: StopReason,
    /// The same for people, with the particulars.
    pub detail: String,
}

impl Stop {
    pub fn new(reason: StopReason, detail: impl Into<String>) -> Self {
        Self { reason, detail: detail.into() }
    }
}

/// The `stop_reason` of a summary. `docs/running.md` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StopReason {
    Limit,
    MaxFailures,
    Signal,
    Cancelled,
    TimeLimit,
    DiskFull,
    /// The run folder could not be written for another cause.
    WriteFailed,
    NoWorkers,
    /// By Slurm or by placement, before any work.
    Refused,
    TakenOver,
    /// Its own nodes were of no more use, and another job or machine goes on.
    HandedOver,
}

impl fmt::Display for StopReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What becomes of the attempts in flight at a stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Urgency {
    /// They finish.
    Drain,
    /// They get SIGTERM, and are killed after `--grace`, at no cost to their items.
    Halt,
    /// They are killed at once, and nothing more is hashed.
    Kill,
}
