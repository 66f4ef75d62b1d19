//! The events of the journal. They are stored, so a field may be added with a default but never changed.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    Artifact, AttemptId, Budget, Checks, Checksum, Device, Digest, Fingerprint, InputStamp, ItemError,
    ItemId, ItemIndex, Load, LogRange, Portion, Problem, Record, RunVerdict, Settings, Shared, SlotId, Span,
    Stop, Term, Timings, Update, Usage,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// The first line of a segment.
    Term(Box<TermStart>),
    /// An agent joined. `facts` describes its machine, for people to read.
    Node {
        /// Its name in this term. A second agent on the machine `n1` is `n1#2`.
        host: String,
        /// The job or machine that it belongs to.
        #[serde(default)]
        member: String,
        facts: serde_json::Value,
        #[serde(default)]
        budget: Option<Budget>,
    },
    /// An agent has gone while the term goes on.
    NodeLeft {
        host: String,
    },
    Load(Load),
    Slot(Slot),
    /// A slot gets no more work in this term.
    SlotClosed {
        slot: SlotId,
        reason: String,
    },
    /// A slot's worker has gone for good, and what it was promised is free for others.
    SlotFreed {
        slot: SlotId,
    },
    /// An attempt is given to a worker that is free.
    Started(Started),
    /// Attempts wait behind those that their slot already has. They are numbered from `first` on.
    Queued {
        slot: SlotId,
        first: AttemptId,
        items: Vec<ItemIndex>,
    },
    /// These attempts never began, and leave no trace on their items.
    Withdrawn {
        slot: SlotId,
        attempts: Vec<AttemptId>,
    },
    Ended(Box<Ended>),
    /// A result came for an attempt that had already ended.
    Refused {
        attempt: AttemptId,
    },
    Verdict(Verdict),
    /// Something that came to light after these attempts had been accepted. It stands until they are redone.
    Flagged {
        attempts: Vec<(ItemIndex, AttemptId)>,
        problem: Problem,
    },
    /// What validators of the whole run found of items. It counts from the `RunJudged` that follows it in its term.
    RunFindings(Vec<Shared>),
    RunJudged(Box<RunVerdict>),
    /// The user accepts these items' faults, each by their hash.
    Waived {
        items: Vec<(ItemIndex, Digest)>,
        waiver: Waiver,
    },
    Unwaived(Vec<ItemIndex>),
    Stream(Stream),
    /// The stream that began with this attempt has been closed, or else its attempts have been flagged.
    StreamEnded {
        since: AttemptId,
    },
    /// These items are pending again, and their outcomes, verdicts and the results are history.
    Reopened {
        items: Vec<ItemIndex>,
        reason: String,
    },
    Updated(Box<Update>),
    /// The files of the retired items have been moved, but for those with an attempt in flight.
    SetAside {},
    /// The user accepts the items as they are, although this version of their source has others.
    KeptSource(Digest),
    /// What these fates cost their items is taken back, as a broken slot or device was to blame.
    Refunded(Vec<(ItemIndex, Fate)>),
    /// The program as it now is. Outcomes that another version made are stale.
    Program(Fingerprint),
    /// The program writes these of its files, so a change to them is no edit.
    Written(Vec<String>),
    /// The user accepts the outcomes that these versions of the program made.
    KeptStale(Vec<Digest>),
    /// Something wrong with the run as a whole.
    Problem(Problem),
    Finalized(Finalized),
    Capture(Capture),
    CaptureEnded {
        capture: u32,
    },
    CaptureRefused {
        request: String,
        reason: String,
    },
    /// The last line of a term that ended in good order.
    End {
        stop: Option<Stop>,
        /// The member that is to go on with its nodes and its attempts in flight.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        heir: Option<String>,
        /// Only its owner has stopped. Another job or machine may go on unasked.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        is_open: bool,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TermStart {
    pub kind: TermKind,
    /// Of tallyho.
    pub version: String,
    pub owner: Identity,
    /// The job or machine that the owner is part of.
    #[serde(default)]
    pub member: String,
    /// The hash of `items.jsonl`, which ties the segment to its run.
    pub items: Digest,
    /// The hash of the job and its options.
    pub job: Digest,
    /// Of the last few segments, so that a damaged header unseals none.
    pub seals: Vec<Seal>,
    /// What was known to be damaged when the term began.
    pub damage: Vec<Damage>,
    pub checks: Checks,
    pub settings: Settings,
    /// The term runs no more items than this.
    pub limit: Option<u32>,
    /// Its finalizer is to run on the good items alone, if others are not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finalizes_partial: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum TermKind {
    Run,
    Resume,
    Audit,
    /// It changes only waivers, and leaves the run as the term before it did.
    Waive,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Waiver {
    pub reason: String,
    /// Such as `ada@n1`.
    pub by: String,
    pub at: Timestamp,
}

/// Identifies a process although pids are reused, machines restart and containers have pids of their own.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub host: String,
    pub pid: u32,
    /// The boot and the pid namespace in which `pid` has its meaning; empty if unknown.
    pub space: String,
    /// In clock ticks since that boot.
    pub started: u64,
}

/// The number and checksum of a line. As lines are chained, it stands for all that came before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mark {
    pub line: u64,
    pub sum: Checksum,
}

/// How much of a segment counts. Whatever its former owner appends is ignored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seal {
    pub term: Term,
    pub bytes: u64,
    pub last: Mark,
}

/// A place where the journal is broken, or disagrees with the items or with itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub term: Term,
    pub offset: u64,
    pub problem: Problem,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slot {
    pub slot: SlotId,
    /// Such as `n1/0`.
    pub worker: String,
    /// As planned.
    pub devices: Vec<Device>,
    /// The name of its file in `logs/`.
    pub log: String,
    #[serde(default)]
    pub portion: Portion,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Started {
    pub item: ItemIndex,
    pub attempt: AttemptId,
    /// Counts the item's attempts, from 1.
    pub number: u32,
    pub slot: SlotId,
    /// The length of the slot's log before the attempt.
    pub log: u64,
    /// Nothing else runs meanwhile, because the item is suspected of ending earlier terms.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub alone: bool,
    /// It goes on from the `{state}` that an earlier attempt left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub resumes: bool,
    /// The capture of this term that profiles it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub capture: Option<u32>,
    /// How many of the attempts that are queued next share one call of the program with it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub batch_mates: Option<u32>,
}

impl Started {
    /// What is true of every attempt that was [queued](Event::Queued).
    pub fn queued(item: ItemIndex, attempt: AttemptId, number: u32, slot: SlotId) -> Self {
        Self {
            item,
            attempt,
            number,
            slot,
            log: 0,
            alone: false,
            resumes: false,
            capture: None,
            batch_mates: None,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Ended {
    pub item: ItemIndex,
    pub id: ItemId,
    pub attempt: AttemptId,
    #[serde(default = "first", skip_serializing_if = "is_first")]
    pub number: u32,
    pub slot: SlotId,
    pub worker: String,
    pub fate: Fate,
    pub result: Attempted,
}

fn first() -> u32 {
    1
}

fn is_first(number: &u32) -> bool {
    *number == 1
}

/// What the end of an attempt means for its item.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    /// It is the item's outcome, whether it succeeded or failed.
    Accepted,
    /// It failed by its own error, and spent one of `--retries`.
    Retried,
    /// Its worker, device or node failed, and it spent one of its tries for that.
    Lost,
    /// It was stopped, its batch failed, its item was retired, or its slot was in doubt. That costs its item nothing.
    Interrupted,
    /// Its term ended without a word. The next term writes this.
    Orphaned,
}

/// All that an agent knows about an attempt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Attempted {
    /// As the worker found them. The journal leaves them out where they are those of the slot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<Device>,
    /// By the clock of its node.
    pub started_at: Timestamp,
    pub wall_sec: f64,
    /// Absent where nobody saw the end.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub log: Option<LogRange>,
    pub record: Record,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ItemError>,
    #[serde(default, skip_serializing_if = "Timings::is_empty")]
    pub timings: Timings,
    #[serde(default, skip_serializing_if = "Usage::is_empty", serialize_with = "Usage::serialize_briefly")]
    pub usage: Usage,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spans: Vec<Span>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<Problem>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub artifacts: Vec<Artifact>,
    /// Where its files wait to be published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub staging: Option<Staging>,
    /// One for each of the item's inputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stamps: Vec<InputStamp>,
    /// The version of the program that ran.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub program: Option<Digest>,
    /// JSON pointers to the record's nulls that were NaN or Infinity.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub non_finite: Vec<String>,
    /// The attempt whose `{state}` folder this one left files in: itself, or one that it went on from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<AttemptId>,
}

/// A folder in `staging/`, named after the first attempt that was given it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Staging(pub AttemptId);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    pub item: ItemIndex,
    pub attempt: AttemptId,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,
    /// More outcomes with the same verdict.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<(ItemIndex, AttemptId)>,
}

impl Verdict {
    pub fn outcomes(&self) -> impl Iterator<Item = (ItemIndex, AttemptId)> {
        [(self.item, self.attempt)].into_iter().chain(self.also.iter().copied())
    }
}

/// The finalizer ran.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finalized {
    /// How many items it was given.
    pub items: u32,
    /// That was not all of them.
    pub partial: bool,
    pub artifacts: Vec<Artifact>,
    pub staging: Option<Staging>,
    pub problems: Vec<Problem>,
}

/// A stretch of profiling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Capture {
    /// From 1 in each term.
    pub capture: u32,
    pub scope: CaptureScope,
    /// The request in `control/` that asked for it.
    pub request: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CaptureScope {
    /// The first so many attempts of the term.
    First(u32),
    /// The attempts that start within this time.
    For(Duration),
}

/// A resident program keeps a file open, and what it writes there is safe only once it has exited in good order.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stream {
    pub slot: SlotId,
    /// The program's first attempt.
    pub since: AttemptId,
    pub file: String,
}
