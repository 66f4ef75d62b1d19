//! What all the slots of a node share.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use tallyho_core::{
    model::{AttemptId, Case, Secrets},
    rundir::{Launch, RunDir},
};
use tokio_util::sync::CancellationToken;

use super::{disk::Disk, monitor::Monitor};
use crate::{
    node::device,
    protocol::{
        agent::FromAgent,
        devices::{Inventory, SlotPlan},
        worker::RankSetup,
    },
};

/// Sends a message to the coordinator. It never blocks, and never fails: a lost link closes the orders.
pub type Uplink = Arc<dyn Fn(FromAgent) + Send + Sync>;

/// How the ranks of `--mpi` come to be. Only a launcher knows.
pub trait RankLauncher: Send + Sync {
    /// The abstract socket at which workers and ranks expect this node's agent.
    fn socket(&self) -> String;

    fn setup(&self, slot: &SlotPlan) -> io::Result<RankSetup>;
}

/// What all the slots of a node share.
pub struct Node {
    pub ranks: Option<Box<dyn RankLauncher>>,
    /// The outcomes that have been reported, until the coordinator has committed them.
    pub uncommitted: Mutex<HashMap<AttemptId, Case>>,
    pub launch: Launch,
    pub inventory: Inventory,
    pub monitor: Monitor,
    pub dir: RunDir,
    pub secrets: Secrets,
    pub disk: Arc<Disk>,
    pub numbering: device::Numbering,
    pub send: Uplink,
    /// Once it is cancelled, the agent is leaving.
    pub halt: CancellationToken,
    /// Once it is cancelled, nothing is waited for.
    pub kill: CancellationToken,
}

impl Node {
    pub fn uncommitted(&self) -> MutexGuard<'_, HashMap<AttemptId, Case>> {
        self.uncommitted.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
