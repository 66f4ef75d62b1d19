//! Drives the scheduler and the real ledger through seeded schedules of faults, checking both after each step.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;

use super::*;
use crate::{
    journal::{Entry, Place},
    ledger::Ledger,
    model::{
        Checks, Digest, ErrorKind, ItemError, ItemId, Job, Object, Program, Settings,
        event::{Attempted, Ended, Event, Started},
    },
    rundir::{FrozenItems, Spec},
};

const SCHEDULES: u64 = 2000;
const FAULTY_STEPS: u32 = 150;

struct World {
    random: Rng,
    spec: Spec,
    policy: Policy,
    journal: Vec<Entry>,
    /// How much of the journal a crash would leave at least.
    synced: usize,
    ledger: Ledger,
    term: Term,
    scheduler: Scheduler,
    /// Messages on their way, which arrive in any order and sometimes twice. They outlast restarts.
    network: Vec<Input>,
    open: Vec<SlotId>,
    slots_made: u32,
    broken: DeviceId,
    faults: bool,
    /// An account that is kept apart from the ledger's: how many outcomes each item has.
    outcomes: Vec<u32>,
    /// How many ends each attempt has.
    ends: BTreeMap<AttemptId, u32>,
    /// How often each kind of event came up.
    seen: BTreeMap<&'static str, u32>,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let spec = Spec {
            version: String::new(),
            created_at: jiff::Timestamp::default(),
            job: Job::Program(Program::default()),
            options: Object::new(),
            items: FrozenItems { origin: String::new(), count: random.u32(1..30), sha256: Digest::of(b"") },
            checks: Checks::default(),
            settings: Settings::default(),
        };
        let policy = Policy { retries: random.u32(0..3), max_failures: None };
        let mut world = Self {
            policy,
            journal: Vec::new(),
            synced: 0,
            ledger: Ledger::new(&spec),
            term: Term(0),
            scheduler: Scheduler::new(Term(0), policy, Vec::new()),
            network: Vec::new(),
            open: Vec::new(),
            slots_made: 0,
            broken: DeviceId::Gpu(random.u32(..6)),
            faults: true,
            outcomes: Vec::new(),
            ends: BTreeMap::new(),
            seen: BTreeMap::new(),
            spec,
            random,
        };
        world.restart();
        world
    }

    /// The coordinator dies, with part of what it had not synced, and a new term begins.
    fn restart(&mut self) {
        let mut journal = std::mem::take(&mut self.journal);
        journal.truncate(self.random.usize(self.synced..=journal.len()));
        (self.ledger, self.outcomes) = (Ledger::new(&self.spec), vec![0; self.spec.items.count as usize]);
        self.ends.clear();
        journal.into_iter().for_each(|entry| self.record(entry.event));
        self.term = self.term.next();
        for (attempt, _) in self.ledger.running.clone() {
            self.settle(attempt, Fate::Orphaned, Ending::Lost);
        }
        if self.random.bool() {
            let items =
                self.ledger.outcomes().map(|(item, _)| item).filter(|_| self.random.u8(..4) == 0).collect();
            self.record(Event::Reopened { items, reason: String::new() });
        }
        self.synced = self.journal.len();
        let pending = self.ledger.items().filter(|(_, state)| state.current.is_none());
        let pending =
            pending.map(|(item, state)| Pending { item, weight: self.random.f64(), charges: state.charges });
        self.scheduler = Scheduler::new(self.term, self.policy, pending.collect());
        self.open.clear();
        (0..self.random.u32(1..5)).for_each(|_| self.join());
    }

    fn join(&mut self) {
        let slot = SlotId(self.slots_made);
        self.slots_made += 1;
        self.open.push(slot);
        self.input(Input::Joined { slot, devices: vec![self.device_of(slot)] });
        self.network.push(Input::Idle(slot));
    }

    fn device_of(&self, slot: SlotId) -> DeviceId {
        DeviceId::Gpu(slot.0 % 4)
    }

    fn step(&mut self) {
        match if self.faults { self.random.u8(..100) } else { 100 } {
            0..3 => self.restart(),
            3..7 if !self.open.is_empty() => {
                let slot = self.open.swap_remove(self.random.usize(..self.open.len()));
                self.input(Input::Left { slot, ending: Ending::Lost });
            }
            7..11 => self.join(),
            11..20 => self.synced = self.journal.len(),
            20..23 => {
                let held = self.random.bool();
                self.input(Input::Hold(held));
            }
            _ if self.network.is_empty() => self.join(),
            roll => {
                let message = self.network.swap_remove(self.random.usize(..self.network.len()));
                if roll < 35 && matches!(message, Input::Ended { .. }) {
                    self.network.push(message.clone());
                }
                self.input(message);
            }
        }
        self.check();
    }

    fn input(&mut self, input: Input) {
        let ending = match input {
            Input::Ended { ending, .. } | Input::Left { ending, .. } => ending,
            _ => Ending::Interrupted,
        };
        let mut commands = Vec::new();
        self.scheduler.step(input, &mut commands);
        let mut commands = VecDeque::from(commands);
        while let Some(command) = commands.pop_front() {
            let kind = match command {
                Command::Start { attempt, item, slot, alone } => self.start(attempt, item, slot, alone),
                Command::Settle { attempt, fate } => self.settle(attempt, fate, ending),
                Command::Refuse(_) => "refused",
                Command::Probe(device) => {
                    self.network.push(Input::Probed { device, healthy: device != self.broken });
                    "probe"
                }
                Command::Quarantine { device, slots, reopened } => {
                    assert_eq!(device, self.broken, "a healthy device was quarantined");
                    self.open.retain(|slot| !slots.contains(slot));
                    self.record(Event::Reopened { items: reopened, reason: String::new() });
                    "quarantine"
                }
            };
            *self.seen.entry(kind).or_default() += 1;
        }
    }

    fn start(&mut self, attempt: AttemptId, item: ItemIndex, slot: SlotId, alone: bool) -> &'static str {
        assert_eq!(self.outcomes[item.get()], 0, "an accepted item was started again");
        assert!(self.open.contains(&slot), "a closed slot was given work");
        assert!(!alone || self.ledger.running.is_empty(), "a suspect has company");
        assert!(self.ledger.running.values().all(|(other, _)| other.item != item && !other.alone));
        let number = self.ledger.item(item).unwrap().attempts + 1;
        self.record(Event::Started(Started {
            item,
            attempt,
            number,
            slot,
            log: 0,
            alone,
            resumes: false,
            capture: None,
        }));
        let ending = match self.random.u8(..if self.faults { 10 } else { 1 }) {
            _ if self.device_of(slot) == self.broken => Ending::Failed,
            0..6 => Ending::Succeeded,
            6 => Ending::Interrupted,
            7 => Ending::Lost,
            _ => Ending::Failed,
        };
        self.network.extend([Input::Ended { attempt, ending }, Input::Idle(slot)]);
        if alone { "alone" } else { "start" }
    }

    fn settle(&mut self, attempt: AttemptId, fate: Fate, ending: Ending) -> &'static str {
        let Started { item, number, slot, .. } = self.ledger.running[&attempt].0;
        let error = (ending != Ending::Succeeded).then(|| ItemError::new(ErrorKind::Exit, ""));
        let (id, result) = (ItemId::new("a").unwrap(), Attempted { error, ..Attempted::default() });
        let ended = Ended { item, id, attempt, number, slot, worker: String::new(), fate, result };
        self.record(Event::Ended(Box::new(ended)));
        if fate == Fate::Accepted { "accepted" } else { "tried again" }
    }

    fn record(&mut self, event: Event) {
        match &event {
            Event::Started(started) => assert!(self.ends.insert(started.attempt, 0).is_none()),
            Event::Ended(ended) => {
                *self.ends.get_mut(&ended.attempt).unwrap() += 1;
                self.outcomes[ended.item.get()] += u32::from(ended.fate == Fate::Accepted);
            }
            Event::Reopened { items, .. } => items.iter().for_each(|item| self.outcomes[item.get()] -= 1),
            _ => {}
        }
        let place = Place { term: self.term, offset: self.journal.len() as u64, length: 1 };
        self.journal.push(Entry { place, at: 0, event: event.clone() });
        self.ledger.apply(Entry { place, at: 0, event });
    }

    fn check(&self) {
        for (item, state) in self.ledger.items() {
            assert_eq!(
                self.outcomes[item.get()],
                u32::from(state.current.is_some()),
                "{item:?} has two outcomes"
            );
        }
        let pending = self.ledger.counts.pending() as usize;
        assert_eq!(pending, self.scheduler.waiting() + self.ledger.running.len(), "an item was lost");
        assert!(self.ends.values().all(|&ends| ends <= 1));
        assert_eq!(self.ledger.damage().count(), 0);
    }
}

#[test]
fn no_schedule_of_faults_loses_an_item_or_gives_one_two_outcomes() {
    let mut seen = BTreeMap::<_, u32>::new();
    for seed in 0..SCHEDULES {
        let mut world = World::new(seed);
        (0..FAULTY_STEPS).for_each(|_| world.step());
        world.faults = false;
        world.input(Input::Hold(false));
        for steps in 0.. {
            if world.ledger.counts.pending() == 0 && !world.scheduler.is_busy() {
                break;
            }
            assert!(steps < 5000, "the run with the seed {seed} does not end");
            world.step();
        }
        assert!(world.ends.values().all(|&ends| ends == 1), "an attempt has no end with the seed {seed}");
        world.seen.into_iter().for_each(|(kind, count)| *seen.entry(kind).or_default() += count);
    }
    for kind in ["accepted", "tried again", "refused", "probe", "quarantine", "alone"] {
        assert!(seen.get(kind) > Some(&100), "the schedules hardly reach {kind:?}: {seen:?}");
    }
}
