//! Nodes join a term and leave it at any time. Those of one job or machine are a member, and leave together.

use std::{collections::BTreeSet, time::Duration};

use tallyho_core::{
    model::{Code, Problem, Stop, StopReason, Urgency, event::Event},
    schedule::Ending,
};

use super::{
    Effect, FAREWELL, Machine, Phase, Store,
    membership::Leaving,
    outbox::{Node, Presence},
    placing, stopping,
};
use crate::{
    coordinator::Fatal,
    protocol::{
        agent::{Loan, NodeId, ToAgent},
        devices::Inventory,
    },
};

/// A member that has had nothing to do for so long is sent away, if others go on.
const IDLE: Duration = Duration::from_secs(3);
/// How often the members are looked over.
const REVIEW: Duration = Duration::from_millis(50);

impl Machine {
    /// One that the term's own launcher has started.
    pub(super) fn welcome(
        &mut self,
        store: &mut dyn Store,
        id: NodeId,
        inventory: Inventory,
    ) -> Result<(), Fatal> {
        self.enrol(store, id, Node::new(inventory, self.membership.name.clone(), self.now))
    }

    /// Journals a node, under a name that no other has.
    pub(super) fn enrol(&mut self, store: &mut dyn Store, id: NodeId, mut node: Node) -> Result<(), Fatal> {
        let (nodes, mut twin) = (&mut self.dispatcher.outbox.nodes, 1);
        while nodes.values().any(|other| other.name == node.name) {
            twin += 1;
            node.name = format!("{}#{twin}", node.inventory.host);
        }
        store.record(Event::Node {
            host: node.name.clone(),
            member: node.member.clone(),
            facts: serde_json::to_value(&node.inventory).unwrap_or_default(),
            budget: Some(node.inventory.budget()),
        })?;
        nodes.insert(id, node);
        Ok(())
    }

    pub(super) fn borrow(&mut self, store: &mut dyn Store, loan: Loan) -> Result<(), Fatal> {
        let Loan { node: id, member, inventory, density, note, is_returning } = loan;
        if is_returning {
            self.take_back(id);
            return Ok(());
        }
        // It has noticed first that its link was broken.
        let is_former =
            |node: &Node| node.is_lent() && node.member == member && node.inventory.host == inventory.host;
        if let Some((&former, _)) = self.dispatcher.outbox.nodes.iter().find(|(_, node)| is_former(node)) {
            self.node_left(store, former, Some("it has joined anew".into()))?;
        }
        if let Some(answer) = self.why_not(store, &member, &inventory) {
            let effects = &mut self.dispatcher.outbox.effects;
            effects.extend(
                answer.map(|order| Effect::Send(id, order)).into_iter().chain([Effect::Disconnect(id)]),
            );
            return Ok(());
        }
        tracing::info!("{} has joined as {member}: {note}", inventory.host);
        self.enrol(store, id, Node { density: Some(density), ..Node::new(inventory, member, self.now) })?;
        placing::begin(store, &mut self.dispatcher, id);
        self.dispatcher.offer_nodes(&[id], density);
        self.judging.open(id);
        if self.phase == Phase::Joining && !self.membership.launches_nodes {
            self.phase = Phase::Working;
        }
        Ok(())
    }

    /// If a node is not taken, what it is told. One that is told nothing tries the next coordinator.
    fn why_not(&self, store: &dyn Store, member: &str, inventory: &Inventory) -> Option<Option<ToAgent>> {
        let has_same_gpu = |node: &&Node| {
            node.inventory
                .gpus
                .iter()
                .any(|theirs| inventory.gpus.iter().any(|it| it.gpu.uuid == theirs.gpu.uuid))
        };
        match self.dispatcher.outbox.nodes.values().find(has_same_gpu) {
            _ if self.leaving.is_some() && member == self.membership.name => Some(Some(ToAgent::Halt)),
            _ if !self.takes_work() => {
                let is_stopped =
                    self.stop.as_ref().is_some_and(|(stop, _)| !self.membership.is_alone_in(stop));
                Some((is_stopped || store.ledger().counts.pending() == 0).then_some(ToAgent::Halt))
            }
            Some(node) if node.leaving.is_some() => Some(None),
            Some(node) => Some(Some(ToAgent::Refuse(format!(
                "{} has already lent the run a GPU of it; name others in CUDA_VISIBLE_DEVICES",
                node.member
            )))),
            None => None,
        }
    }

    /// Whether a node that joined now would be of use.
    pub(super) fn takes_work(&self) -> bool {
        matches!(self.phase, Phase::Joining | Phase::Gathering { .. } | Phase::Working)
            && self.stop.is_none()
            && self.has_work
    }

    /// Whether a node that was handed over, and is to stay, has yet to come.
    pub(super) fn awaits_nodes(&self) -> bool {
        self.dispatcher
            .outbox
            .nodes
            .values()
            .any(|node| node.presence == Presence::Away && node.leaving.is_none())
    }

    /// The coordinator's own member is to leave. If it is all that the run has, that is a stop.
    pub(super) fn leave(&mut self, store: &dyn Store, stop: Stop, urgency: Urgency) {
        if self.leaving.as_ref().is_some_and(|leaving| urgency <= leaving.urgency) {
            return;
        }
        let first = self.leaving.take().map_or(stop.clone(), |leaving| leaving.stop);
        self.leaving = Some(Leaving { stop: first, urgency, since: self.now });
        let has_loans = self.dispatcher.outbox.nodes.values().any(|node| node.is_lent());
        if !matches!(self.phase, Phase::HandingOver { .. }) && (!has_loans || !self.takes_work()) {
            return self.begin_stop(store, stop, urgency);
        }
        let own = self.nodes_of(&self.membership.name);
        let running =
            store.ledger().flights.running().filter_map(|it| self.dispatcher.seats.node_of(it.started.slot));
        stopping::announce(
            store,
            &self.job,
            (&stop, urgency),
            running.filter(|node| own.contains(node)).count(),
        );
        own.into_iter().for_each(|node| self.send_off(store, node, urgency));
    }

    pub(super) fn nodes_of(&self, member: &str) -> BTreeSet<NodeId> {
        self.dispatcher
            .outbox
            .nodes
            .iter()
            .filter(|(_, node)| node.member == member)
            .map(|(&id, _)| id)
            .collect()
    }

    /// A node gets no more work, and leaves so urgently.
    pub(super) fn send_off(&mut self, store: &dyn Store, id: NodeId, urgency: Urgency) {
        let farewell = if urgency == Urgency::Kill { FAREWELL } else { self.farewell(store) };
        let Some(node) = self.dispatcher.outbox.nodes.get_mut(&id).filter(|it| it.leaving < Some(urgency))
        else {
            return;
        };
        node.leaving = Some(urgency);
        if urgency > Urgency::Drain {
            node.given_up_at = Some(self.now + farewell);
            self.judging.close(id);
        }
        self.dispatcher.withhold_node(id);
        self.dispatcher.outbox.send(id, order_to_leave(urgency));
    }

    /// Gives up the nodes that are overdue, and sends away those that have finished or are of no more use.
    pub(super) fn review_members(&mut self, store: &mut dyn Store) -> Result<(), Fatal> {
        if self.now < self.last_review + REVIEW || self.is_dismissed() {
            return Ok(());
        }
        self.last_review = self.now;
        let nodes = self.dispatcher.outbox.nodes.iter();
        let overdue =
            nodes.filter(|(_, node)| node.given_up_at.is_some_and(|at| self.now >= at)).map(|(&id, _)| id);
        for id in Vec::from_iter(overdue) {
            self.node_left(store, id, Some("it did not come to the next coordinator".into()))?;
        }
        if !self.takes_work() || store.ledger().counts.pending() == 0 {
            return Ok(());
        }
        let flights = store.ledger().flights.running();
        let busy =
            BTreeSet::from_iter(flights.filter_map(|it| self.dispatcher.seats.node_of(it.started.slot)));
        for member in self.idle_members(&busy) {
            if member != self.membership.name {
                tracing::info!("{member} has nothing left to do, and is sent away");
                self.nodes_of(&member)
                    .into_iter()
                    .for_each(|node| self.send_off(store, node, Urgency::Drain));
            } else if self.membership.may_leave {
                self.leave(
                    store,
                    Stop::new(StopReason::HandedOver, "nothing was left for its own nodes"),
                    Urgency::Drain,
                );
            }
        }
        let is_drained = |(id, node): &(&NodeId, &Node)| {
            node.leaving == Some(Urgency::Drain)
                && node.presence == Presence::Here
                && !(busy.contains(id)
                    || self.judging.has_cases(**id)
                    || self.dispatcher.commits.held_by(**id).next().is_some())
        };
        for id in Vec::from_iter(self.dispatcher.outbox.nodes.iter().filter(is_drained).map(|(&id, _)| id)) {
            self.send_off(store, id, Urgency::Halt);
        }
        Ok(())
    }

    /// None, unless another member is at work and is to stay.
    fn idle_members(&mut self, busy: &BTreeSet<NodeId>) -> BTreeSet<String> {
        let (seats, has_work) = (&self.dispatcher.seats, self.dispatcher.scheduler.waiting() > 0);
        let (mut idle, mut in_use, mut goes_on) = (BTreeSet::new(), BTreeSet::new(), false);
        for (&id, node) in self.dispatcher.outbox.nodes.iter_mut().filter(|(_, node)| node.leaving.is_none())
        {
            if busy.contains(&id) || (has_work && seats.has_slots(id)) {
                (node.last_used, goes_on) = (self.now, true);
            }
            if self.now >= node.last_used + IDLE { &mut idle } else { &mut in_use }.insert(&node.member);
        }
        idle.difference(&in_use).filter(|_| goes_on).map(|&member| member.clone()).collect()
    }

    pub(super) fn node_left(
        &mut self,
        store: &mut dyn Store,
        id: NodeId,
        why: Option<String>,
    ) -> Result<(), Fatal> {
        let Some(node) = self.dispatcher.outbox.remove(id) else { return Ok(()) };
        self.judging.close(id);
        if self.is_dismissed() {
            return self.dispatcher.node_left(store, id, "the attempt was stopped", Ending::Interrupted);
        }
        if node.leaving >= Some(Urgency::Halt) {
            tracing::info!("{} of {} has left", node.inventory.host, node.member);
            self.dispatcher.node_left(store, id, "the attempt was stopped", Ending::Interrupted)?;
        } else {
            let why =
                format!("the node {} was lost: {}", node.name, why.as_deref().unwrap_or("its agent left"));
            store.report(Problem::warning(Code::NodeLost, &why))?;
            self.dispatcher.node_left(store, id, &why, Ending::Lost)?;
        }
        if self.job.mpi().is_some() {
            self.dispatcher.outbox.send_all(|| ToAgent::Lost(node.inventory.host.clone()));
        }
        self.dispatcher
            .seats
            .slots_on(id)
            .into_iter()
            .try_for_each(|slot| self.dispatcher.freed(store, slot))?;
        store.record(Event::NodeLeft { host: node.name })
    }
}

pub fn order_to_leave(urgency: Urgency) -> ToAgent {
    match urgency {
        Urgency::Drain => ToAgent::Recall,
        Urgency::Halt => ToAgent::Halt,
        Urgency::Kill => ToAgent::Kill,
    }
}
