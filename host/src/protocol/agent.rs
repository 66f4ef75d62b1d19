//! What a coordinator and an agent say to each other, on one machine or across a network.
//!
//! No message names a program or a component: those come from the launch descriptor alone.

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{
        AttemptId, Case, Device, ItemError, Load, Problem, SlotId, Stop, Urgency,
        event::{Attempted, Slot, Stream, Verdict},
    },
    schedule::{Credit, Density, Ending},
};
use tokio::sync::mpsc;

use super::{
    devices::{Inventory, SlotPlan},
    rank::RankMessage,
    worker::FrozenTask,
};

/// Numbered by the launcher, or by a lent agent itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

/// A node that another job or machine offers.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Loan {
    pub node: NodeId,
    /// That job or machine.
    pub member: String,
    pub inventory: Inventory,
    pub density: Density,
    /// Its workers, as a line for the user.
    pub note: String,
    /// It comes from the last coordinator, with its workers.
    pub is_returning: bool,
}

/// What a launcher tells the coordinator.
#[derive(Debug)]
pub enum News {
    /// The way to a node, which is about to join. Dropping it sends the node away.
    Connected(NodeId, mpsc::UnboundedSender<ToAgent>),
    Joined(NodeId, Box<Inventory>),
    /// The launcher starts no more, so work can be placed.
    AllJoined,
    Lent(Box<Loan>),
    /// The agents that the coordinator's own member has lent are all gone.
    Abandoned,
    Message(NodeId, FromAgent),
    /// Nothing more comes from it. Unless it was told to halt, it was lost.
    Left {
        node: NodeId,
        why: Option<String>,
    },
    Problem(Problem),
    Stop(Stop, Urgency),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToAgent {
    /// It comes first. The agent is to have so many checkers.
    Begin {
        checkers: usize,
    },
    /// Start a worker.
    Open(Box<(Slot, SlotPlan)>),
    /// The answer to a slot's [`FromAgent::Wants`].
    Run {
        slot: SlotId,
        tasks: Vec<FrozenTask>,
    },
    /// Give back the attempts that wait behind others.
    Recall,
    /// End this slot's worker for good. Answered by [`FromAgent::Freed`].
    Close(SlotId),
    Probe(Device),
    /// These are now their items' outcomes, with these errors, and their files are published. Judge them.
    Committed(Vec<(AttemptId, Option<ItemError>)>),
    /// This one has not become an outcome.
    Forget(AttemptId),
    /// Judge an outcome that the agent does not have.
    Judge(Box<Case>),
    /// For an MPI worker or rank on this node.
    Post(Box<RankMessage>),
    /// Under `--mpi`: the node of this name was lost.
    Lost(String),
    /// For a lent agent: answer with [`FromAgent::Paused`], and keep all else for the next coordinator.
    Pause,
    /// For a lent agent: why it is not taken.
    Refuse(String),
    /// Stop everything, with its grace time, report the attempts in flight as interrupted, and leave.
    Halt,
    /// The same, without waiting for anything.
    Kill,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromAgent {
    /// A new worker has started, and has these devices.
    Ready {
        slot: SlotId,
        devices: Vec<Device>,
    },
    Wants {
        slot: SlotId,
        credit: Credit,
    },
    /// These attempts have not begun, and will not.
    Withdrawn {
        slot: SlotId,
        attempts: Vec<AttemptId>,
    },
    /// If there are checks, the agent keeps the outcome until it is committed or to be forgotten.
    Ended {
        slot: SlotId,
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
        /// The batch system would not start its first step.
        is_refusal: bool,
    },
    /// The slot's last worker and all that it started have gone. Whatever it has not reported never ran.
    Freed(SlotId),
    /// The slot's worker had no attempt, and was killed because the node's memory ran out.
    CrowdedOut(SlotId),
    Load(Load),
    Probed {
        device: Device,
        fault: Option<String>,
    },
    Judged(Verdict),
    /// A validator cannot be loaded.
    Malformed(Problem),
    /// For an MPI worker or rank on any node.
    Post(Box<RankMessage>),
    /// The run cannot go on, as when the disk is full.
    Stop(Stop),
    /// It is being taken back. Unless that is a drain, it halts by itself.
    Leaving(Urgency),
    Paused,
}
