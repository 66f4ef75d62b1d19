//! What became of an item, as users and validators see it.

use std::mem;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    AttemptId, Device, FrozenItem, Input, InputStamp, ItemId, ItemIndex, Problem, RawObject, Record, Usage,
    attempt::{Artifact, Timings},
    error::ItemError,
    event::Attempted,
};

/// The contract's outcome, less what the audit found.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub id: ItemId,
    pub item: RawObject,
    pub status: Status,
    /// Counts all of the item's attempts, from 1.
    pub attempt: u32,
    pub worker: String,
    pub devices: Vec<Device>,
    pub started_at: Timestamp,
    pub wall_sec: f64,
    pub timings_sec: Timings,
    pub usage: Usage,
    pub record: Record,
    pub error: Option<ItemError>,
    pub artifacts: Vec<Artifact>,
}

impl Outcome {
    /// Of the item's attempt with this `number`.
    pub fn new(item: FrozenItem, number: u32, worker: String, result: Attempted) -> Self {
        Self {
            id: item.id,
            item: item.fields,
            status: if result.error.is_none() { Status::Succeeded } else { Status::Failed },
            attempt: number,
            worker,
            devices: result.devices,
            started_at: result.started_at,
            wall_sec: result.wall_sec,
            timings_sec: result.timings,
            usage: result.usage,
            record: result.record,
            error: result.error,
            artifacts: result.artifacts,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Succeeded,
    Failed,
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
    pub recheck: Option<Recheck>,
    /// JSON pointers to the record's nulls that were NaN or Infinity.
    pub non_finite: Vec<String>,
    pub earlier: Option<Earlier>,
}

impl Case {
    /// Of an outcome that has just been made.
    pub fn new(
        (index, mut item): (ItemIndex, FrozenItem),
        (attempt, number): (AttemptId, u32),
        worker: String,
        mut result: Attempted,
    ) -> Self {
        let (inputs, stamps, non_finite) =
            (mem::take(&mut item.inputs), mem::take(&mut result.stamps), mem::take(&mut result.non_finite));
        let outcome = Outcome::new(item, number, worker, result);
        Self { index, attempt, outcome, inputs, stamps, recheck: None, non_finite, earlier: None }
    }
}

/// When an outcome's files are looked at again. What was seen of an input earlier does not count at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Recheck {
    DuringWork,
    AtEnd,
}

/// The verdict that is being repeated. It stands for a validator whose inputs are no longer there.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Earlier {
    /// The validators that gave it and have not been replaced since.
    pub validators: Vec<String>,
    pub problems: Vec<Problem>,
}
