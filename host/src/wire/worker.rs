//! Between an agent and a worker: a [`Setup`] answered by a [`Greeting`], then [`Task`]s answered by [`Report`]s.
//!
//! An agent stops a worker by closing its sending side. The worker ends and reports the attempt that it is running,
//! and says [`Farewell`].

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use crate::model::{
    AttemptId, Device, Digest, InputStamp, Item, ItemError, Job, Object, Problem, Record, Snapshot, Span,
    Timings,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setup {
    /// Absolute.
    pub run_dir: PathBuf,
    pub job: Job,
    pub program: Option<Snapshot>,
    pub options: Object,
    /// One CPU, or the GPUs that `CUDA_VISIBLE_DEVICES` names in the worker's environment.
    pub devices: Vec<Device>,
    /// What those GPUs are called for a program, unless they have no indices.
    pub indices: Option<String>,
    /// The worker's share of the CPUs.
    pub cpus: Vec<usize>,
    /// How many workers share each of its GPUs, itself included.
    pub sharers: u32,
    /// A folder of the worker's own inside the run folder, removed when the term ends.
    pub scratch: PathBuf,
    /// A program's `TMPDIR`.
    pub temporary: Option<PathBuf>,
    pub grace: Duration,
    pub hash_inputs: bool,
    /// Under `--mpi`.
    pub crew: Option<CrewSetup>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CrewSetup {
    /// The launch descriptor, which each rank reads for itself.
    pub launch: PathBuf,
    pub sha256: Digest,
    /// The device and the CPUs of each rank.
    pub ranks: Vec<(Device, Vec<usize>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    /// The devices that the worker really has.
    Ready(Vec<Device>),
    /// Why it can run nothing.
    Unfit(String),
    /// Nor could any other, as Slurm will not have it.
    Refused(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Task {
    pub attempt: AttemptId,
    /// Counts the item's attempts, from 1.
    pub number: u32,
    pub item: Item,
    pub history: History,
    /// Where the attempt leaves its outputs.
    pub staging: PathBuf,
    /// Also report spans for host calls, transfers and kernels.
    pub profile: bool,
}

/// What an item's earlier attempts have left behind.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct History {
    pub state: Handover,
    /// The latest of them succeeded, and has been reopened.
    pub is_redo: bool,
}

/// Which `{state}` an attempt goes on from, by the attempt that began it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Handover {
    #[default]
    None,
    InPlace(AttemptId),
    /// An attempt that nobody saw end may still be writing there.
    Copy(AttemptId),
}

impl Task {
    /// The attempt after which this one's `{state}` is named.
    pub fn state(&self) -> AttemptId {
        match self.history.state {
            Handover::InPlace(earlier) => earlier,
            Handover::None | Handover::Copy(_) => self.attempt,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    Report(Box<Report>),
    Farewell(Farewell),
}

/// A worker's last word, on how its resident program ended.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Farewell {
    /// What that says against the items that it did.
    pub doubt: Option<Problem>,
    /// It had the time to close its files. If it then failed to, there is a doubt.
    pub is_orderly: bool,
    pub warnings: Vec<Problem>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub error: Option<ItemError>,
    pub record: Record,
    /// JSON pointers to the record's nulls that were NaN or Infinity.
    pub non_finite: Vec<String>,
    pub timings: Timings,
    pub spans: Vec<Span>,
    pub warnings: Vec<Problem>,
    /// Absolute paths of the outputs declared with `--output`, which are hashed where they are.
    pub declared: Vec<PathBuf>,
    /// The fingerprint of the program that ran.
    pub program: Option<Digest>,
    /// The worker is of no more use, as after a sticky CUDA error.
    pub replace_worker: bool,
    /// The state of the inputs before the attempt.
    pub stamps: Vec<InputStamp>,
    /// The staging folder is no longer empty.
    pub wrote_files: bool,
    /// Nor is `{state}`.
    pub wrote_state: bool,
    /// Said once: the resident program keeps this file open, so its results are safe only when it has exited.
    pub stream: Option<PathBuf>,
    /// An input is no longer what the attempt found, so another attempt would not do the same work.
    pub changed_input: bool,
}

impl From<ItemError> for Report {
    fn from(error: ItemError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}
