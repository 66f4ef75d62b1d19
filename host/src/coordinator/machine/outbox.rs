//! The nodes of a term, and the effects that wait to be carried out.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{Urgency, event::Staging},
    schedule::Density,
};

use crate::protocol::{
    agent::{NodeId, ToAgent},
    devices::Inventory,
};

#[derive(Debug)]
pub enum Effect {
    Send(NodeId, ToAgent),
    /// Close the link to a node.
    Disconnect(NodeId),
    /// Sync the journal, and then do this. Answered by `Input::Committed`.
    Commit(Publication),
    /// Look at every outcome's files once more. Answered by `Input::Swept`.
    Sweep,
    /// Answers an `Input::Update`: why not, if it was not taken.
    Admitted(Option<&'static str>),
}

/// Places are relative to the run folder.
#[derive(Debug, Default)]
pub struct Publication {
    pub renames: Vec<(Staging, PathBuf)>,
    /// The `{state}` of items that have succeeded.
    pub spent: Vec<PathBuf>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub inventory: Inventory,
    /// Its host's, unless another agent there has that.
    pub name: String,
    pub member: String,
    /// Only a lent node has one of its own, and outlasts the term.
    pub density: Option<Density>,
    pub leaving: Option<Urgency>,
    pub presence: Presence,
    pub given_up_at: Option<Duration>,
    /// When it last had work, or was about to get some.
    pub last_used: Duration,
    pub joined: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    Here,
    /// It has said its last word to this term.
    Paused,
    /// It was handed over, and has yet to come.
    Away,
}

impl Node {
    pub fn new(inventory: Inventory, member: String, now: Duration) -> Self {
        let (name, (density, leaving, given_up_at)) = (inventory.host.clone(), Default::default());
        Self {
            inventory,
            name,
            member,
            density,
            leaving,
            presence: Presence::Here,
            given_up_at,
            last_used: now,
            joined: now,
        }
    }

    pub fn is_lent(&self) -> bool {
        self.density.is_some()
    }
}

#[derive(Default)]
pub struct Outbox {
    pub nodes: BTreeMap<NodeId, Node>,
    pub effects: Vec<Effect>,
    /// For the nodes that are away.
    held: BTreeMap<NodeId, Vec<ToAgent>>,
}

impl Outbox {
    pub fn find(&self, host: &str) -> Option<NodeId> {
        self.nodes.iter().find_map(|(&id, node)| (node.inventory.host == host).then_some(id))
    }

    /// False if the node has left.
    pub fn send(&mut self, id: NodeId, message: ToAgent) -> bool {
        match self.nodes.get(&id).map(|node| node.presence) {
            None => return false,
            Some(Presence::Away) => self.held.entry(id).or_default().push(message),
            Some(_) => self.effects.push(Effect::Send(id, message)),
        }
        true
    }

    pub fn send_all(&mut self, message: impl Fn() -> ToAgent) {
        for id in Vec::from_iter(self.nodes.keys().copied()) {
            self.send(id, message());
        }
    }

    pub fn send_held(&mut self, id: NodeId) {
        self.effects
            .extend(self.held.remove(&id).into_iter().flatten().map(|message| Effect::Send(id, message)));
    }

    pub fn remove(&mut self, id: NodeId) -> Option<Node> {
        let node = self.nodes.remove(&id)?;
        self.held.remove(&id);
        self.effects.push(Effect::Disconnect(id));
        Some(node)
    }
}
