//! A planned handover: the next term takes over the other members' nodes, with their workers and running attempts.
//!
//! The agents are paused first, so that whatever they said before is in this term's journal, and whatever they say
//! afterwards goes to the next. Slots and attempts keep their numbers.

use std::{collections::HashSet, time::Duration};

use tallyho_core::model::{SlotId, StopReason, Urgency};

use super::{
    Effect, Machine, Phase, Store,
    carried::{Carried, CarriedSlot, Handover},
    members::order_to_leave,
    outbox::{Node, Presence},
};
use crate::{
    coordinator::Fatal,
    protocol::{
        agent::{NodeId, ToAgent},
        devices::SlotPlan,
    },
};

/// After SIGTERM, Slurm may kill within seconds. So the member's own attempts get only so long to end in its term.
const HURRY: Duration = Duration::from_secs(2);
/// How long an agent may take to answer the pause, and then to come to the next coordinator.
const ANSWER: Duration = Duration::from_secs(4);
const RETURN: Duration = Duration::from_secs(30);

impl Machine {
    /// Whether the coordinator's own member has done its part, and others have theirs still to do.
    pub(super) fn is_ready_to_hand_over(&self) -> bool {
        let Some(leaving) = self.leaving.as_ref().filter(|_| self.takes_work()) else { return false };
        let is_urgent = match leaving.urgency {
            Urgency::Drain => false,
            Urgency::Halt => leaving.stop.reason != StopReason::TimeLimit,
            Urgency::Kill => true,
        };

        (self.nodes_of(&self.membership.name).is_empty() || (is_urgent && self.now >= leaving.since + HURRY))
            && self.heir().is_some()
            && !self.awaits_nodes()
    }

    /// The member that is likely to stay longest: one that is not leaving, has work, and came last.
    fn heir(&self) -> Option<&str> {
        let is_able = |node: &&Node| {
            node.member != self.membership.name
                && node.presence != Presence::Away
                && node.leaving <= Some(Urgency::Drain)
        };
        let able = self.dispatcher.outbox.nodes.values().filter(is_able);
        able.max_by_key(|node| (node.leaving.is_none(), node.last_used, node.joined))
            .map(|node| &*node.member)
    }

    pub(super) fn begin_handover(&mut self) {
        let (outbox, until) = (&mut self.dispatcher.outbox, self.now + ANSWER);
        for (&id, _) in
            outbox.nodes.iter().filter(|(_, node)| node.is_lent() && node.presence == Presence::Here)
        {
            outbox.effects.push(Effect::Send(id, ToAgent::Pause));
        }
        self.phase = Phase::HandingOver { until };
    }

    /// Ends the term once all have paused, and all that they reported is committed. True if anything has changed.
    pub(super) fn finish_handover(&mut self, store: &mut dyn Store, until: Duration) -> Result<bool, Fatal> {
        let mut nodes = self.dispatcher.outbox.nodes.iter();
        match nodes.find(|(_, node)| node.is_lent() && node.presence == Presence::Here) {
            Some((&late, _)) if self.now >= until => {
                self.node_left(store, late, Some("it missed the handover".into()))?
            }
            None if self.dispatcher.commits.is_idle() => {
                self.handover = Some(self.pack_up(store));
                self.phase = Phase::Over;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// If the heir has just been lost, any member takes the next term.
    fn pack_up(&self, store: &dyn Store) -> Handover {
        let (seats, scheduler) = (&self.dispatcher.seats, &self.dispatcher.scheduler);
        let slot = |(id, plan): (SlotId, &SlotPlan)| {
            let state = store.ledger().slots.get(&(store.term(), id))?;
            let (slot, closed, (tenancy, credit)) =
                (state.slot.clone(), state.closed.clone(), scheduler.tenancy(id));
            Some(CarriedSlot { slot, plan: plan.clone(), closed, tenancy, credit })
        };
        let node = |(&id, node): (&NodeId, &Node)| Carried {
            id,
            node: node.clone(),
            slots: seats.plans_of(id).filter_map(slot).collect(),
        };
        Handover {
            heir: self.heir().unwrap_or_default().to_owned(),
            nodes: self.dispatcher.outbox.nodes.iter().map(node).collect(),
            next_slot: seats.next_slot(),
            held: self.admissions.held.clone(),
            failed_before: scheduler.failed_before,
        }
    }

    /// For a term that follows a handover, before any input. Each node is away until its agent has come.
    pub fn inherit(&mut self, store: &mut dyn Store, handover: Handover) -> Result<(), Fatal> {
        self.dispatcher.seats.skip_to(handover.next_slot);
        let in_flight = store.ledger().flights.all().map(|flight| flight.started.item);
        let taken = HashSet::<_>::from_iter(in_flight.chain(handover.held.iter().map(|&(item, _)| item)));
        self.dispatcher.scheduler.retain(|item| !taken.contains(&item));
        self.admissions.held = handover.held;
        self.dispatcher.scheduler.failed_before = handover.failed_before;
        for Carried { id, node, slots } in handover.nodes {
            // One that was halting has that long to end its programs, whether or not it comes to say so.
            let is_halting = node.leaving > Some(Urgency::Drain);
            let given_up_at = Some(if is_halting { self.farewell(store) } else { RETURN });
            let (density, is_leaving) = (node.density, node.leaving.is_some());
            self.enrol(
                store,
                id,
                Node { presence: Presence::Away, given_up_at, last_used: self.now, ..node },
            )?;
            density.into_iter().for_each(|density| self.dispatcher.offer_nodes(&[id], density));
            for CarriedSlot { slot, plan, closed, tenancy, credit } in slots {
                self.credits.extend(credit.map(|credit| (id, slot.slot, credit)));
                self.dispatcher.adopt(store, id, (slot, plan), closed, tenancy)?;
            }
            if is_leaving {
                self.dispatcher.withhold_node(id);
            }
        }
        self.dispatcher.scheduler.respect_suspects(store.ledger());
        self.phase = Phase::Working;
        Ok(())
    }

    /// An agent has come from the last coordinator. One that has been given up meanwhile must start afresh.
    pub(super) fn take_back(&mut self, id: NodeId) {
        let is_handing_over = matches!(self.phase, Phase::HandingOver { .. });
        let (outbox, is_dismissed) =
            (&mut self.dispatcher.outbox, matches!(self.phase, Phase::Dismissing { .. }));
        let Some(node) = outbox.nodes.get_mut(&id).filter(|node| node.presence == Presence::Away) else {
            return outbox.effects.push(Effect::Disconnect(id));
        };
        node.presence = Presence::Here;
        if node.leaving <= Some(Urgency::Drain) && !is_dismissed {
            node.given_up_at = None;
            self.judging.open(id);
        }
        let leaving = node.leaving;
        outbox.send_held(id);
        // An order that was held for it has gone with its term.
        if let Some(urgency) = leaving {
            outbox.send(id, order_to_leave(urgency));
        }
        if is_handing_over {
            outbox.send(id, ToAgent::Pause);
        }
        for (_, slot, credit) in self.credits.extract_if(.., |(node, ..)| *node == id) {
            self.dispatcher.scheduler.offer(slot, credit);
        }
    }
}
