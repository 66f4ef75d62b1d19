//! What a coordinator and an agent say to each other, on one machine or across a network.
//!
//! No message names a program or a component: those come from the launch descriptor alone.

use serde::{Deserialize, Serialize};

use crate::{
    device::SlotPlan,
    model::{
        AttemptId, Case, Device, Item, Problem, SlotId, Stop,
        event::{Attempted, Slot, Stream, Verdict},
    },
    schedule::Ending,
    wire::{rank::Letter, worker::History},
};

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// Start these workers and so many checkers. It comes first, and once.
    Open {
        slots: Vec<(Slot, SlotPlan)>,
        checkers: usize,
    },
    Start {
        slot: SlotId,
        order: Box<Order>,
    },
    /// End this slot's worker for good.
    Close(SlotId),
    Probe(Device),
    Judge(Box<Case>),
    /// For an MPI worker or rank on this node.
    Post(Box<Letter>),
    /// Under `--mpi`: the node of this name was lost.
    Lost(String),
    /// Stop everything, with its grace time, report the attempts in flight as interrupted, and leave.
    Halt,
    /// The same, without waiting for anything.
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Order {
    pub attempt: AttemptId,
    /// Counts the item's attempts, from 1.
    pub number: u32,
    pub item: Item,
    pub history: History,
    pub profile: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// A new worker has started, and has these devices.
    Ready {
        slot: SlotId,
        devices: Vec<Device>,
    },
    /// The slot can take an attempt, whose output will start at the offset `log`.
    Idle {
        slot: SlotId,
        log: u64,
    },
    Ended {
        attempt: AttemptId,
        ending: Ending,
        result: Box<Attempted>,
    },
    /// The end of a worker speaks against what it did: the slot's attempts from `first` to `last`, if it had any.
    Doubted {
        slot: SlotId,
        attempts: Option<(AttemptId, AttemptId)>,
        problem: Problem,
    },
    Stream(Stream),
    /// The program that had a stream open during these attempts has ended.
    StreamEnded {
        since: AttemptId,
        last: AttemptId,
        is_orderly: bool,
    },
    /// About the run as a whole.
    Warning(Problem),
    /// No worker can be started for the slot. Whatever it has not reported never ran.
    Retired {
        slot: SlotId,
        reason: String,
    },
    /// The same, as Slurm has refused the slot's first step.
    Refused {
        slot: SlotId,
        reason: String,
    },
    Probed {
        device: Device,
        fault: Option<String>,
    },
    Judged(Verdict),
    /// A validator cannot be loaded.
    Malformed(Problem),
    /// For an MPI worker or rank on any node.
    Post(Box<Letter>),
    /// The run cannot go on, as when the disk is full.
    Stop(Stop),
}
