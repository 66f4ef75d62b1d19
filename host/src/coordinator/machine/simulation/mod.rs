//! Drives the real machine and the real ledger through seeded schedules of faults, and checks both after each step.
//!
//! `TALLYHO_SCHEDULES` says how many schedules to try.

mod agent;
mod members;
mod memory;
mod scenario;
mod timed;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use agent::Agent;
use fastrand::Rng;
use members::Sharing;
use memory::Memory;
pub use scenario::Scenario;
use tallyho_core::{
    model::{
        AttemptId, Chunk, Code, Digest, SlotId, Stop, StopReason, Update, Urgency,
        event::{Event, Fate, TermKind},
    },
    schedule::{Ending, Pending},
};

use super::{Effect, Input, Machine, Phase, Store, Swept, endings};
use crate::protocol::agent::{FromAgent, NodeId, ToAgent};

pub struct World {
    pub scenario: Scenario,
    pub store: Memory,
    pub machine: Machine,
    /// How many probes have been asked for.
    pub probes: u32,
    /// How many pending items a test keeps from the machine.
    withheld: usize,
    random: Rng,
    now: Duration,
    agents: BTreeMap<NodeId, Agent>,
    /// The nodes that have yet to join, and how much of the journal the commit under way will have synced.
    joining: Vec<NodeId>,
    commit: Option<usize>,
    is_sweeping: bool,
    is_updating: bool,
    /// In a shared run, all nodes are lent.
    sharing: Option<Sharing>,
}

impl World {
    pub fn new(scenario: Scenario, random: Rng) -> Self {
        let store = Memory::new(scenario.spec());
        let machine = Machine::new(
            &store,
            TermKind::Run,
            store.spec.job.clone(),
            Pending::default(),
            Default::default(),
        );
        let (probes, withheld, now, agents, joining, commit, is_sweeping, is_updating) = Default::default();
        let mut world = Self {
            scenario,
            store,
            machine,
            probes,
            withheld,
            random,
            now,
            agents,
            joining,
            commit,
            is_sweeping,
            is_updating,
            sharing: None,
        };
        world.restart();
        world
    }

    /// The coordinator and its agents die, with nothing lost that was written, and a new term begins.
    pub fn restart(&mut self) {
        self.begin_term(self.store.journal.len());
    }

    fn begin_term(&mut self, lines: usize) {
        self.store.take_over(lines);
        endings::end_orphans(&mut self.store, TermKind::Resume).unwrap();
        self.store.sync().unwrap();
        self.start_machine();
        self.agents.clear();
        self.joining = (0..self.scenario.nodes).map(NodeId).collect();
    }

    fn start_machine(&mut self) {
        let pending = self.store.ledger.items().filter(|(_, state)| state.current.is_none());
        let weights = Vec::from_iter(
            pending.map(|(item, _)| (item, self.scenario.weights.get(item.get()).copied().unwrap_or(1.0))),
        );
        let needs =
            weights.iter().filter_map(|&(item, _)| Some((item, self.scenario.need_of(item)?))).collect();
        let pending = Pending { weights, needs };
        self.machine = Machine::new(
            &self.store,
            TermKind::Resume,
            self.store.spec.job.clone(),
            pending,
            self.membership(),
        );
        (self.now, self.commit, self.is_sweeping, self.is_updating) = Default::default();
    }

    /// Goes on without faults until the term is over.
    pub fn finish(&mut self) {
        self.run_until(|world| *world.machine.phase() == Phase::Over);
    }

    pub fn run_until(&mut self, is_reached: impl Fn(&Self) -> bool) {
        for _ in 0..1_000_000 {
            if is_reached(self) {
                return;
            }
            self.step();
        }
        panic!("it is stuck in {:?}, with {:?}", self.machine.phase(), self.store.ledger.counts);
    }

    pub fn input(&mut self, input: Input) {
        self.machine.handle(&mut self.store, input).unwrap();
    }

    /// One thing happens that is no fault.
    fn step(&mut self) {
        match self.random.u8(..20) {
            _ if !self.joining.is_empty() => self.join(),
            0 => self.now += Duration::from_millis(self.random.u64(..30)),
            1 => self.finish_chore(),
            2..6 => self.advance(),
            _ => {
                if let Some(&node) = self.random.choice(self.agents.keys()) {
                    self.move_agent(node);
                }
            }
        }
    }

    fn join(&mut self) {
        let node = self.joining.swap_remove(self.random.usize(..self.joining.len()));
        if self.sharing.is_some() {
            return self.lend(node.0);
        }
        self.agents.insert(node, Agent::default());
        self.input(Input::Joined(node, Box::new(self.scenario.inventory(node.0))));
        if self.joining.is_empty() {
            self.input(Input::AllJoined);
        }
    }

    fn finish_chore(&mut self) {
        if let Some(lines) = self.commit.take() {
            self.store.synced = self.store.synced.max(lines);
            self.input(Input::Committed);
        } else if std::mem::take(&mut self.is_sweeping) {
            let changed = self.store.ledger.outcomes().filter(|_| self.random.u8(..10) == 0);
            let changed = changed.map(|(item, current)| (item, current.attempt)).collect();
            self.input(Input::Swept(Swept { changed, unsure: Vec::new() }));
        }
    }

    fn move_agent(&mut self, node: NodeId) {
        let (agent, scenario) = (self.agents.get_mut(&node).unwrap(), &self.scenario);
        match (self.random.u8(..10), self.random.choice(agent.slots())) {
            (0..3, _) => agent.orders.pop_front().into_iter().for_each(|order| agent.obey(order, scenario)),
            (3..7, _) if agent.is_paused => self.bring_back(node),
            (3..7, _) => match agent.reports.pop_front() {
                Some(message) => {
                    agent.is_paused = matches!(message, FromAgent::Paused);
                    self.input(Input::Message(node, message))
                }
                None if agent.has_halted => self.lose(node),
                None => {}
            },
            (7, _) if !agent.cases.is_empty() => agent.judge(self.random.usize(..agent.cases.len())),
            (_, Some(slot)) => {
                let worker = &agent.workers[&slot];
                match worker.attempts.front() {
                    Some(_)
                        if worker
                            .attempts
                            .iter()
                            .take(worker.call as usize)
                            .any(|&(_, item)| Some(item) == scenario.poison) =>
                    {
                        return self.restart();
                    }
                    Some(_) if worker.call > 1 && self.random.u8(..8) == 0 => {
                        agent.end_call(slot, Ending::Failed, scenario)
                    }
                    Some(&(_, item))
                        if scenario.is_broken(&worker.devices[0])
                            || (scenario.needs_two_attempts
                                && self.store.ledger.item(item).unwrap().attempts == 1) =>
                    {
                        agent.end(slot, Ending::Failed, scenario)
                    }
                    Some(&(_, item)) => {
                        agent.end(slot, (scenario.ending)(slot, item, &mut self.random), scenario)
                    }
                    None => {}
                }
                agent.ask(slot, scenario);
            }
            (_, None) => {}
        }
    }

    pub fn lose(&mut self, node: NodeId) {
        self.agents.remove(&node);
        self.input(Input::Left { node, why: None });
    }

    fn fault(&mut self) {
        let stop = |urgency| Input::Stop(Stop::new(StopReason::Signal, ""), urgency);
        let (roll, node) = (self.random.u8(..24), self.random.choice(self.agents.keys().copied()));
        match (roll, node) {
            (0..3, _) => self.crash(),
            (3, _) => self.input(stop(Urgency::Drain)),
            (4, _) if self.now.as_millis().is_multiple_of(2) => self.input(stop(Urgency::Halt)),
            (4, _) => self.input(stop(Urgency::Kill)),
            (5, _) => self.now += Duration::from_secs(60),
            (20.., _) => self.update(),
            (6..8, Some(node)) => self.lose(node),
            (19, Some(node)) => {
                // The result of an attempt that is over comes once more.
                let attempt =
                    self.store.is_over.iter().find_map(|(&attempt, &is_over)| is_over.then_some(attempt));
                if let Some(attempt) = attempt.filter(|attempt| attempt.0 < self.store.term()) {
                    let (slot, ending, result) = (SlotId(0), Ending::Succeeded, Box::default());
                    self.input(Input::Message(node, FromAgent::Ended { slot, attempt, ending, result }));
                }
            }
            (_, Some(node)) => {
                let agent = self.agents.get_mut(&node).unwrap();
                let Some(slot) = self.random.choice(agent.slots()) else { return };
                agent.withdraw(slot);
                if roll < 15 {
                    agent.end_call(slot, Ending::Lost, &self.scenario);
                }
                if roll == 15 && agent.workers[&slot].attempts.is_empty() {
                    agent.reports.push_back(FromAgent::CrowdedOut(slot));
                }
                if roll < 10 {
                    agent.close(slot, &self.scenario);
                    agent.reports.push_back(FromAgent::Retired {
                        slot,
                        reason: String::new(),
                        is_refusal: false,
                    });
                }
            }
            (_, None) => {}
        }
    }

    /// The user adds, changes and retires some items, unless the last such request still waits.
    fn update(&mut self) {
        if std::mem::replace(&mut self.is_updating, true) {
            return;
        }
        let (mut places, mut retired) = (Vec::new(), Vec::new());
        for (&place, holder) in &self.store.holders {
            match self.random.u8(..12) {
                0 | 1 => places.push(place),
                2 if !self.store.retired.contains(holder) => retired.push(place),
                _ => {}
            }
        }
        let (ledger, count) = (&self.store.ledger, places.len() as u32 + self.random.u32(1..6));
        let chunk = Chunk { first: ledger.next_index(), count, sha256: Digest::of(b"") };
        let update = Update {
            number: ledger.growth.updates + 1,
            chunk,
            places,
            retired,
            origin: String::new(),
            source: None,
        };
        self.input(Input::Update(update.into()));
    }

    /// The machine goes down, with part of what was not synced. The user may then ask for some items again.
    fn crash(&mut self) {
        let lines = self.random.usize(self.store.synced..=self.store.journal.len());
        if self.random.u8(..4) == 0 {
            self.store.take_over(lines);
            let items = self.store.outcomes.keys().copied().filter(|_| self.random.bool()).collect();
            self.store.record(Event::Reopened { items, reason: String::new() }).unwrap();
            return self.restart();
        }
        self.begin_term(lines);
    }

    fn advance(&mut self) {
        for effect in self.machine.advance(&mut self.store, self.now).unwrap() {
            match effect {
                Effect::Send(node, order) => {
                    self.check_order(&order);
                    self.probes += u32::from(matches!(order, ToAgent::Probe(_)));
                    if let Some(agent) = self.agents.get_mut(&node) {
                        agent.orders.push_back(order);
                    }
                }
                Effect::Disconnect(node) => drop(self.agents.remove(&node)),
                Effect::Commit(_) => {
                    assert_eq!(self.commit.replace(self.store.journal.len()), None, "two commits overlap");
                }
                Effect::Sweep => self.is_sweeping = true,
                Effect::Admitted(_) => {
                    assert!(std::mem::take(&mut self.is_updating), "an update was answered twice")
                }
            }
        }
        let ledger = &self.store.ledger;
        assert_eq!(self.store.outcomes.len() as u32, ledger.counts.finished());
        let accounted_for = self.machine.dispatcher.scheduler.waiting()
            + self.machine.admissions.held.len()
            + self.withheld
            + ledger.flights.all().filter(|it| ledger.is_active(it.started.item)).count();
        assert_eq!(
            ledger.counts.total as usize,
            self.store.holders.values().filter(|item| !self.store.retired.contains(item)).count()
        );
        assert_eq!(ledger.counts.pending() as usize, accounted_for, "an item was lost");
        assert_eq!(ledger.damage().count(), 0);
    }

    fn check_order(&self, order: &ToAgent) {
        let is_synced = |attempt: AttemptId| {
            let mut synced = self.store.journal[..self.store.synced].iter().rev();
            synced.any(|entry| matches!(&entry.event, Event::Ended(ended) if ended.attempt == attempt))
        };
        match order {
            ToAgent::Run { slot, tasks } => {
                assert!(self.store.ledger.is_open(self.store.term(), *slot), "a closed slot was given work");
                assert!(self.machine.stop().is_none(), "work was given out after a stop");
                assert!(tasks.iter().all(|task| self.store.is_over.get(&task.attempt) == Some(&false)));
            }
            ToAgent::Committed(outcomes) => assert!(outcomes.iter().all(|&(attempt, _)| is_synced(attempt))),
            ToAgent::Judge(case) => {
                assert!(is_synced(case.attempt), "an outcome was judged before it was safe")
            }
            _ => {}
        }
    }

    fn check_end(&self) {
        let ledger = &self.store.ledger;
        assert_eq!((ledger.counts.pending(), ledger.counts.unjudged()), (0, 0));
        assert!(self.store.is_over.values().all(|&is_over| is_over), "an attempt has no end");
    }

    /// The kinds of trouble that the journal shows.
    fn reached(&self) -> BTreeSet<&'static str> {
        let kind = |event: &Event| match event {
            Event::Started(started) if started.alone => Some("alone"),
            Event::Started(started) if started.batch_mates.is_some() => Some("batch"),
            Event::Updated(_) => Some("updated"),
            Event::Ended(ended)
                if self.store.retired.contains(&ended.item)
                    && ended.fate == Fate::Interrupted
                    && ended.result.error.is_none() =>
            {
                Some("retired in flight")
            }
            Event::Queued { .. } => Some("queued"),
            Event::NodeLeft { .. } => Some("node left"),
            Event::End { heir: Some(_), .. } => Some("handed over"),
            Event::SlotFreed { .. } => Some("slot freed"),
            Event::Problem(problem) if problem.code == Code::MemoryShort => Some("out of memory"),
            Event::Withdrawn { .. } => Some("withdrawn"),
            Event::Refused { .. } => Some("refused"),
            Event::Refunded(_) => Some("refunded"),
            Event::Reopened { .. } => Some("reopened"),
            Event::Ended(ended) if ended.fate == Fate::Retried => Some("retried"),
            Event::Ended(ended) if ended.fate == Fate::Orphaned => Some("orphaned"),
            Event::Problem(problem) if problem.code == Code::DeviceQuarantined => Some("quarantined"),
            Event::Problem(problem) if problem.code == Code::NodeLost => Some("node lost"),
            _ => None,
        };
        self.store.events().filter_map(kind).collect()
    }
}

fn schedule(seed: u64) -> BTreeSet<&'static str> {
    let mut random = Rng::with_seed(seed);
    let (steps, rarity) = (random.u32(..1500), random.u32(10..200));
    let mut world = World::new(Scenario::random(&mut random), random);
    for _ in 0..steps {
        match world.random.u32(..rarity) {
            _ if *world.machine.phase() == Phase::Over => world.restart(),
            0 => world.fault(),
            _ => world.step(),
        }
    }
    world.finish();
    // Each term now finishes the run, or meets `--max-failures` with one more item done.
    for _ in 0..=world.store.holders.len() {
        if world.machine.why_unfinished(&world.store).is_some() {
            world.restart();
            world.finish();
        }
    }
    world.check_end();
    world.reached()
}

/// Gives the kinds of trouble that more than one schedule in a hundred has reached, and how many did.
fn try_schedules(schedule: fn(u64) -> BTreeSet<&'static str>) -> BTreeMap<&'static str, u64> {
    let schedules = std::env::var("TALLYHO_SCHEDULES").map_or(400, |count| count.parse().unwrap());
    let mut seen = BTreeMap::<_, u64>::new();
    for seed in 0..schedules {
        let reached = std::panic::catch_unwind(|| schedule(seed));
        for kind in reached.unwrap_or_else(|_| panic!("with the seed {seed}")) {
            *seen.entry(kind).or_default() += 1;
        }
    }
    println!("of {schedules} schedules, so many reached each: {seen:?}");
    seen.retain(|_, count| *count > schedules / 100);
    seen
}

#[test]
fn no_schedule_of_faults_loses_an_item_or_gives_one_two_outcomes() {
    let seen = try_schedules(schedule);
    assert_eq!(seen.len(), 16, "only these were reached: {seen:?}");
}
