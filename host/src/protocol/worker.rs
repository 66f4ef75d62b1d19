//! Between an agent and a worker: a [`Setup`] answered by a [`Greeting`], then [`Task`]s answered by [`Report`]s.
//!
//! A worker does its tasks in order. It reports each, and then reads all that has come, before it begins the next. So
//! if it dies, only the first task without a report had begun; and none behind that begins once a recall is sent.
//!
//! A batch counts as one task here, with a report for each of its attempts.
//!
//! An agent stops a worker by closing its sending side. The worker ends and reports the attempt that it is running,
//! and says [`Farewell`].

use std::{ffi::OsString, ops::Not, path::PathBuf, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tallyho_core::model::{
    AttemptId, Device, Digest, Gpus, InputStamp, Item, ItemError, ItemIndex, Job, Memory, Object, Problem,
    RawObject, Record, Snapshot, Span, Timings, Usage,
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
    /// How many of them it should keep busy.
    pub threads: usize,
    /// Its share of each of its GPUs.
    pub share: Gpus,
    /// The node's.
    pub memory: Memory,
    /// A folder of the worker's own inside the run folder, removed when the term ends.
    pub scratch: PathBuf,
    /// A program's `TMPDIR`.
    pub temporary: Option<PathBuf>,
    pub grace: Duration,
    pub hash_inputs: bool,
    /// Under `--mpi`.
    pub ranks: Option<RankSetup>,
}

/// How the worker of an MPI slot starts its ranks, and reaches them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RankSetup {
    /// The command that starts them all. It takes the worker's own arguments for them at its end.
    pub command: Vec<OsString>,
    /// What that command must have in its environment, or must not.
    pub variables: Vec<(OsString, Option<OsString>)>,
    /// How it says that it will not even try.
    pub refusals: Vec<String>,
    /// The agent's abstract socket.
    pub socket: String,
    /// How long a rank may take to join, and then to answer.
    pub joining: Duration,
    pub silence: Duration,
    /// The device and the CPUs of each rank.
    pub ranks: Vec<(Device, Vec<usize>)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Greeting {
    Ready {
        /// Those that the worker really has.
        devices: Vec<Device>,
        /// How many items it takes in one call.
        batch: u32,
    },
    /// Why it can run nothing.
    Unfit(String),
    /// Nor could any other, as Slurm will not have it.
    Refused(String),
}

/// Why a step was not started, in the batch system's words.
#[derive(Debug, thiserror::Error)]
#[error("Slurm refused a step: {0}")]
pub struct StepRefused(pub String);

#[derive(Debug, Serialize, Deserialize)]
pub enum ToWorker<Tasks = Vec<FrozenTask>> {
    Run(Tasks),
    /// These share one call. They are reported together, when it is over.
    Batch(Tasks),
    /// Drop the tasks that have not begun. Answered by [`Reply::Recalled`].
    Recall,
}

pub type FrozenTask = Task<RawObject>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Task<Fields = Object> {
    pub index: ItemIndex,
    pub attempt: AttemptId,
    /// Counts the item's attempts, from 1.
    pub number: u32,
    pub item: Item<Fields>,
    pub history: History,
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

impl FrozenTask {
    pub fn parsed(&self) -> Task {
        let Self { index, attempt, number, history, profile, .. } = *self;
        Task { index, attempt, number, item: self.item.parsed(), history, profile }
    }
}

impl<Fields> Task<Fields> {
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
    Recalled,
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

/// What has its default is left out, since most of it mostly has.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub started_at: Timestamp,
    pub wall_sec: f64,
    /// The length of the log after the attempt.
    pub logged: u64,
    pub record: Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ItemError>,
    /// JSON pointers to the record's nulls that were NaN or Infinity.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub non_finite: Vec<String>,
    #[serde(skip_serializing_if = "Timings::is_empty")]
    pub timings: Timings,
    #[serde(skip_serializing_if = "Usage::is_empty", serialize_with = "Usage::serialize_briefly")]
    pub usage: Usage,
    /// Its error is that its GPU's memory ran out.
    #[serde(skip_serializing_if = "Not::not")]
    pub lacked_gpu_memory: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    /// Absolute paths of the outputs declared with `--output`, which are hashed where they are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub declared: Vec<PathBuf>,
    /// The fingerprint of the program that ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub program: Option<Digest>,
    /// The worker is of no more use, as after a sticky CUDA error. It begins no further task.
    #[serde(skip_serializing_if = "Not::not")]
    pub replace_worker: bool,
    /// The state of the inputs before the attempt.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stamps: Vec<InputStamp>,
    /// The attempt has a staging folder.
    #[serde(skip_serializing_if = "Not::not")]
    pub wrote_files: bool,
    /// Its `{state}` is not empty.
    #[serde(skip_serializing_if = "Not::not")]
    pub wrote_state: bool,
    /// Said once: the resident program keeps this file open, so its results are safe only when it has exited.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<PathBuf>,
    /// An input is no longer what the attempt found, so another attempt would not do the same work.
    #[serde(skip_serializing_if = "Not::not")]
    pub changed_input: bool,
    /// Its error is that of a whole call with so many items, and says nothing of this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failed_batch: Option<u32>,
}

impl Report {
    /// The call that it was in, with so many `items` in all, has failed.
    pub fn fail_with(&mut self, items: usize, error: ItemError) {
        (self.error, self.failed_batch) = (Some(error), Some(items as u32).filter(|&items| items > 1));
    }
}

impl From<ItemError> for Report {
    fn from(error: ItemError) -> Self {
        Self { error: Some(error), ..Self::default() }
    }
}
