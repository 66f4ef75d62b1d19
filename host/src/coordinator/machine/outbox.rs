//! The nodes of a term, and the effects that wait to be carried out.

use std::{collections::BTreeMap, path::PathBuf};

use tallyho_core::model::event::Staging;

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

#[derive(Default)]
pub struct Outbox {
    pub nodes: BTreeMap<NodeId, Inventory>,
    pub effects: Vec<Effect>,
}

impl Outbox {
    pub fn find(&self, host: &str) -> Option<NodeId> {
        self.nodes.iter().find_map(|(&node, inventory)| (inventory.host == host).then_some(node))
    }

    /// False if the node has left.
    pub fn send(&mut self, node: NodeId, message: ToAgent) -> bool {
        let is_present = self.nodes.contains_key(&node);
        if is_present {
            self.effects.push(Effect::Send(node, message));
        }
        is_present
    }

    pub fn send_all(&mut self, message: impl Fn() -> ToAgent) {
        self.effects.extend(self.nodes.keys().map(|&node| Effect::Send(node, message())));
    }
}
