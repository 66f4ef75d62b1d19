//! Shared runs in the simulation: members join, leave, hand the run over and race to take it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use tallyho_core::model::{
    Stop, StopReason, Urgency,
    event::{Event, Fate},
};

use super::{Agent, Scenario, World, try_schedules};
use crate::{
    coordinator::machine::{Input, Membership, Phase, Store, members::order_to_leave},
    node::device,
    protocol::agent::{FromAgent, Loan, NodeId},
};

#[derive(Default)]
pub struct Sharing {
    owner: String,
    /// Each as its agent offers it.
    loans: BTreeMap<NodeId, Loan>,
    /// The paused agents that have not found the present coordinator.
    away: BTreeSet<NodeId>,
    hosts: u32,
    /// Nothing dies, and nothing is stopped in a hurry.
    is_planned: bool,
    reached: BTreeSet<&'static str>,
}

impl World {
    fn shared(scenario: Scenario, random: Rng, is_planned: bool) -> Self {
        let (hosts, mut world) = (scenario.nodes, Self::new(scenario, random));
        world.sharing = Some(Sharing { owner: "job0".into(), hosts, is_planned, ..Sharing::default() });
        world.restart();
        world
    }

    fn sharing(&mut self) -> &mut Sharing {
        self.sharing.as_mut().unwrap()
    }

    pub(super) fn membership(&self) -> Membership {
        let of = |it: &Sharing| Membership { name: it.owner.clone(), may_leave: true, launches_nodes: false };
        self.sharing.as_ref().map(of).unwrap_or_default()
    }

    /// A new agent on that host joins. Two hosts make a job.
    pub(super) fn lend(&mut self, host: u32) {
        let (inventory, node) = (self.scenario.inventory(host), NodeId(self.sharing().loans.len() as u32));
        let density =
            device::place(std::slice::from_ref(&inventory), &self.store.spec.settings).unwrap().density;
        let member = format!("job{}", host / 2);
        let loan = Loan { node, member, inventory, density, note: String::new(), is_returning: false };
        self.sharing().loans.insert(node, loan.clone());
        self.agents.insert(node, Agent::default());
        self.input(Input::Lent(loan.into()));
    }

    /// A paused agent finds the next coordinator, if there is one yet.
    pub(super) fn bring_back(&mut self, node: NodeId) {
        if self.sharing().away.remove(&node) {
            self.agents.get_mut(&node).unwrap().is_paused = false;
            let loan = Loan { is_returning: true, ..self.sharing().loans[&node].clone() };
            self.input(Input::Lent(loan.into()));
        }
    }

    /// A member comes or goes.
    fn shuffle(&mut self) {
        let urgency = match self.sharing().is_planned {
            true => Urgency::Drain,
            false => self.random.choice([Urgency::Drain, Urgency::Halt, Urgency::Kill]).unwrap(),
        };
        let reason = self.random.choice([StopReason::TimeLimit, StopReason::Signal]).unwrap();
        match (self.random.u8(..6), self.random.choice(self.agents.keys().copied())) {
            (0 | 1, _) => self.input(Input::Leave(Stop::new(reason, ""), urgency)),
            (2, Some(node)) => {
                let agent = self.agents.get_mut(&node).unwrap();
                agent.reports.push_back(FromAgent::Leaving(urgency));
                agent.orders.extend((urgency > Urgency::Drain).then(|| order_to_leave(urgency)));
            }
            // It was lost, or the coordinator has yet to notice that.
            (3, Some(_)) if !self.sharing().is_planned => {
                let hosts = self.sharing().hosts;
                let host = self.random.u32(..hosts);
                self.lend(host);
            }
            // More would be too slow to answer, as they take turns.
            _ if self.agents.len() >= 12 => {}
            _ => {
                self.sharing().hosts += 1;
                let host = self.sharing().hosts - 1;
                self.lend(host);
            }
        }
    }

    /// The term is over. Of the members that race for the next, any may win, and perhaps one that knows of no handover.
    fn succeed(&mut self) {
        let (stop, handover) = (self.machine.why_unfinished(&self.store), self.machine.handover().cloned());
        let heir = handover.as_ref().map(|handover| handover.heir.clone());
        self.store.record(Event::End { stop, heir, is_open: true }).unwrap();
        let is_ignored = !self.sharing().is_planned && self.random.u8(..8) == 0;
        let Some(handover) = handover.filter(|_| !is_ignored) else {
            self.sharing().owner = "job0".into();
            return self.restart();
        };
        self.agents.retain(|_, agent| agent.is_paused);
        let (away, rival) =
            (self.agents.keys().copied().collect(), self.random.choice(self.agents.keys().copied()));
        let rival =
            rival.filter(|_| self.random.bool()).map(|node| self.sharing().loans[&node].member.clone());
        let in_flight = !self.store.ledger.flights.is_empty();
        let sharing = self.sharing();
        let is_outrun = rival.as_ref().is_some_and(|rival| *rival != handover.heir);
        sharing.reached.extend(
            [is_outrun.then_some("heir outrun"), in_flight.then_some("handed over in flight")]
                .iter()
                .flatten(),
        );
        (sharing.owner, sharing.away) = (rival.unwrap_or(handover.heir.clone()), away);
        self.store.take_over(self.store.journal.len());
        self.start_machine();
        // As it goes through the run folder.
        let handover = serde_json::from_str(&serde_json::to_string(&handover).unwrap()).unwrap();
        self.machine.inherit(&mut self.store, handover).unwrap();
        self.joining.clear();
    }

    fn run_shared(&mut self) -> BTreeSet<&'static str> {
        let (steps, rarity) = (self.random.u32(..3000), self.random.u32(20..200));
        for _ in 0..steps {
            match self.random.u32(..rarity) {
                _ if *self.machine.phase() == Phase::Over => self.succeed(),
                0 | 1 => self.shuffle(),
                2 if !self.sharing().is_planned => self.fault(),
                _ => self.step(),
            }
        }
        self.finish();
        for _ in 0..=self.store.holders.len() + 10 {
            if self.machine.why_unfinished(&self.store).is_some() {
                self.succeed();
                self.finish();
            }
        }
        self.check_end();
        &self.reached() | &self.sharing().reached
    }
}

#[test]
fn no_schedule_of_faults_among_members_loses_an_item_or_gives_one_two_outcomes() {
    let seen = try_schedules(|seed| {
        let mut random = Rng::with_seed(seed);
        let mut scenario = Scenario::random(&mut random);
        scenario.weights.resize(scenario.weights.len() * 3, 0.5);
        World::shared(scenario, random, false).run_shared()
    });
    let kinds = ["handed over in flight", "heir outrun", "node left", "node lost", "orphaned", "updated"];
    assert!(kinds.iter().all(|kind| seen.contains_key(kind)), "{seen:?}");
}

#[test]
fn planned_joins_leaves_and_handovers_start_no_item_twice() {
    let seen = try_schedules(|seed| {
        let mut random = Rng::with_seed(seed);
        let (nodes, depth, has_gpus) = (random.u32(1..5), random.u32(..4), random.bool());
        let scenario = Scenario { nodes, depth, has_gpus, ..Scenario::new(random.usize(1..120), 2) };
        let mut world = World::shared(scenario, random, true);
        let reached = world.run_shared();
        let is_wasted = |event: &Event| matches!(event, Event::Ended(ended) if ended.fate != Fate::Accepted);
        let trouble =
            world.store.events().find(|event| is_wasted(event) || matches!(event, Event::Problem(_)));
        assert!(trouble.is_none(), "{trouble:?}");
        reached
    });
    assert!(seen.contains_key("handed over in flight") && seen.contains_key("heir outrun"), "{seen:?}");
}
