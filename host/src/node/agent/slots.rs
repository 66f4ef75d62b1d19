//! The slots of a node, as they come and go.

use std::{collections::HashMap, sync::Arc};

use tallyho_core::model::{SlotId, event::Slot};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

use super::{
    Node, ports,
    slot::{self, Instruction},
};
use crate::{
    node::{
        device::{self, neighbours},
        site,
    },
    protocol::{agent::FromAgent, devices::SlotPlan},
};

pub struct Slots {
    node: Arc<Node>,
    handles: HashMap<SlotId, (mpsc::UnboundedSender<Instruction>, CancellationToken)>,
    supervisors: JoinSet<()>,
    /// Of the disk and the GPUs. They start with the first slot.
    watchers: Option<JoinSet<()>>,
    ports: Box<dyn Iterator<Item = Vec<(&'static str, String)>> + Send>,
}

impl Slots {
    pub fn new(node: Arc<Node>) -> Self {
        let (handles, supervisors, watchers) = Default::default();
        Self { node, handles, supervisors, watchers, ports: Box::new(ports::variables()) }
    }

    pub fn open(&mut self, slot: Slot, plan: SlotPlan) {
        let node = Arc::clone(&self.node);
        self.watchers.get_or_insert_with(|| watchers(&node));
        while let Some(ended) = self.supervisors.try_join_next() {
            ended.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()));
        }
        let ((instructions, inbox), close) = (mpsc::unbounded_channel(), node.halt.child_token());
        self.handles.insert(slot.slot, (instructions, close.clone()));
        let mut variables = device::worker_environment(&plan);
        variables.extend((site::get().share)(&plan));
        // An item that runs tallyho itself is no stranger to its own devices.
        variables.push((neighbours::VARIABLE.into(), format!("{}.{}", node.launch.mark, slot.slot.0)));
        let port = node.launch.job.program().and_then(|_| self.ports.next()).unwrap_or_default();
        variables.extend(port.into_iter().map(|(name, port)| (name.to_owned(), port)));
        let claims = neighbours::claim(&node.inventory, &plan);
        self.supervisors.spawn(async move {
            slot::run(node, slot, plan, variables, inbox, close).await;
            drop(claims);
        });
    }

    /// A slot that has retired says so, which ends its attempts.
    pub fn instruct(&self, slot: SlotId, instruction: Instruction) {
        if let Some((instructions, _)) = self.handles.get(&slot) {
            let _ = instructions.send(instruction);
        }
    }

    pub fn recall(&self) {
        self.handles.keys().for_each(|&slot| self.instruct(slot, Instruction::Recall));
    }

    pub fn close(&mut self, slot: SlotId) {
        if let Some((_, close)) = self.handles.remove(&slot) {
            close.cancel();
        }
    }

    /// For when the node has halted. Returns once all have ended.
    pub async fn end(mut self) {
        self.watchers.take().unwrap_or_default().shutdown().await;
        self.supervisors.join_all().await;
    }
}

fn watchers(node: &Arc<Node>) -> JoinSet<()> {
    let mut watchers = JoinSet::new();
    if !node.inventory.gpus.is_empty() {
        watchers.spawn(node.monitor.watch_gpus(&node.inventory));
    }
    if node.launch.job.program().is_some() {
        let node = Arc::clone(node);
        // No attempt that is in flight then can be accepted.
        watchers.spawn(async move {
            let error = Arc::clone(&node.disk).exhausted().await;
            (node.send)(FromAgent::Stop(error.into()));
            node.halt.cancel();
        });
    }
    watchers
}
