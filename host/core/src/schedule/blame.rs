//! Tells a broken slot from broken items, by what becomes of its failures elsewhere.
//!
//! Once other slots have finished three of a slot's unbroken run of failures, it is on trial: its next retry costs
//! the item nothing. It must be a retry, as some items fail at first wherever they run.
//! A success clears it, as after an outage that hit all slots. A failure closes it, unless attempts
//! fail so often that such a run is to be expected.

use std::collections::{HashMap, HashSet};

use crate::model::{
    AttemptId, ItemIndex, SlotId,
    event::{Fate, Started},
};

/// A GPU, numbered by the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GpuId(pub u32);

const FINISHED_BEFORE_TRIAL: u32 = 3;
/// A slot with so many failures in a row gets retries only if all others have as many.
const FAILING: usize = 3;
/// A run of failures is put down to the slot if chance would bring fewer than this many.
const CHANCE: f64 = 0.001;
/// So many failures on one slot alone are worth a warning.
const LONE_FAILURES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    pub item: ItemIndex,
    pub attempt: AttemptId,
    pub slot: SlotId,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Whereabouts {
    pub node: u32,
    pub gpus: Vec<GpuId>,
}

/// How well a slot suits an item's next attempt. More is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fitness {
    is_working: bool,
    /// From the nearest slot on which the item has failed.
    distance: Distance,
    is_a_change: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Distance {
    SameSlot,
    SameGpu,
    SameNode,
    Elsewhere,
}

impl Fitness {
    pub fn is_best(self) -> bool {
        self.is_working && self.distance == Distance::Elsewhere
    }
}

#[derive(Default)]
pub struct Blame {
    slots: Vec<Standing>,
    /// The failures of each item that has no outcome yet.
    tried: HashMap<ItemIndex, Vec<Failure>>,
    /// Of the attempts in this term, on slots that have worked since.
    usual_successes: u64,
    usual_failures: u64,
    excused: HashSet<AttemptId>,
}

#[derive(Default)]
struct Standing {
    successes: u64,
    /// The failures since its last success, and what is known of them.
    streak: Vec<Failure>,
    finished_elsewhere: u32,
    failed_elsewhere: u32,
    /// Its attempts from this one on decide its trial.
    trial: Option<AttemptId>,
}

impl Blame {
    pub fn add_slot(&mut self) {
        self.slots.push(Standing::default());
    }

    pub fn is_on_trial(&self, slot: SlotId) -> bool {
        self.slots[slot.get()].trial.is_some()
    }

    pub fn is_trial(&self, started: &Started) -> bool {
        self.tried.contains_key(&started.item)
            && self.slots[started.slot.get()].trial.is_some_and(|from| started.attempt >= from)
    }

    pub fn is_sound(&self, slot: SlotId) -> bool {
        let standing = &self.slots[slot.get()];
        standing.successes > 0 && standing.streak.len() < FAILING
    }

    pub fn failures_of(&self, item: ItemIndex) -> usize {
        self.tried.get(&item).map_or(0, Vec::len)
    }

    pub fn last_failed_on(&self, item: ItemIndex) -> Option<SlotId> {
        Some(self.tried.get(&item)?.last()?.slot)
    }

    pub fn fitness<'a>(
        &self,
        item: ItemIndex,
        slot: SlotId,
        locate: impl Fn(SlotId) -> &'a Whereabouts,
    ) -> Fitness {
        let here = locate(slot);
        let distance = |failure: &Failure| match locate(failure.slot) {
            _ if failure.slot == slot => Distance::SameSlot,
            there if there.gpus.iter().any(|gpu| here.gpus.contains(gpu)) => Distance::SameGpu,
            there if there.node == here.node => Distance::SameNode,
            _ => Distance::Elsewhere,
        };
        Fitness {
            is_working: self.slots[slot.get()].streak.len() < FAILING,
            distance: self
                .tried
                .get(&item)
                .into_iter()
                .flatten()
                .map(distance)
                .min()
                .unwrap_or(Distance::Elsewhere),
            is_a_change: self.last_failed_on(item) != Some(slot),
        }
    }

    /// `next` is the next attempt that will be granted.
    pub fn succeeded(&mut self, item: ItemIndex, slot: SlotId, next: AttemptId) {
        let standing = &mut self.slots[slot.get()];
        self.usual_failures += standing.streak.len() as u64;
        self.usual_successes += 1;
        *standing = Standing { successes: standing.successes + 1, ..Standing::default() };
        for failure in self.tried.remove(&item).into_iter().flatten() {
            if let Some(standing) = self.still_failing(failure) {
                standing.finished_elsewhere += 1;
                if standing.finished_elsewhere >= FINISHED_BEFORE_TRIAL {
                    standing.trial.get_or_insert(next);
                }
            }
        }
    }

    /// If its slot is to be closed, gives the failures that are put down to that.
    pub fn failed(&mut self, failure: Failure, may_close: bool) -> Option<Vec<Failure>> {
        let tried = self.tried.entry(failure.item).or_default();
        let standing = &mut self.slots[failure.slot.get()];
        let is_retry = !tried.is_empty();
        standing.streak.push(failure);
        tried.push(failure);
        if failure.fate == Fate::Accepted {
            let earlier = self.tried.remove(&failure.item).into_iter().flatten();
            for earlier in earlier.filter(|earlier| earlier.slot != failure.slot) {
                if let Some(standing) = self.still_failing(earlier) {
                    standing.failed_elsewhere += 1;
                }
            }
        }

        let standing = &mut self.slots[failure.slot.get()];
        standing.trial.take_if(|from| is_retry && failure.attempt >= *from)?;
        standing.finished_elsewhere = 0;
        let length = standing.streak.len().saturating_sub(standing.failed_elsewhere as usize);
        let chance = chance_of_failures(length, self.usual_failures, self.usual_successes);
        if !may_close || (standing.successes + 1) as f64 * chance >= CHANCE {
            return None;
        }
        let streak = std::mem::take(&mut standing.streak);
        Some(self.excuse(streak))
    }

    /// Those of the `failures` that have not been put down to something else already.
    pub fn excuse(&mut self, mut failures: Vec<Failure>) -> Vec<Failure> {
        failures.retain(|failure| self.excused.insert(failure.attempt));
        failures
    }

    pub fn lone_failures(&self) -> impl Iterator<Item = (SlotId, usize)> {
        let others_work = self.usual_failures == 0 && self.usual_successes > 0;
        let is_lone = move |standing: &Standing| {
            others_work && standing.successes == 0 && standing.streak.len() >= LONE_FAILURES
        };
        let lone = (0..).zip(&self.slots).filter(move |(_, standing)| is_lone(standing));
        lone.map(|(slot, standing)| (SlotId(slot), standing.streak.len()))
    }

    /// The standing of the failure's slot, unless that has succeeded since.
    fn still_failing(&mut self, failure: Failure) -> Option<&mut Standing> {
        let standing = &mut self.slots[failure.slot.get()];
        standing.streak.first().is_some_and(|first| first.attempt <= failure.attempt).then_some(standing)
    }
}

/// The chance that the next `length` attempts all fail, by Laplace's rule of succession.
fn chance_of_failures(length: usize, failures: u64, successes: u64) -> f64 {
    let (failures, all) = (failures as f64, (failures + successes) as f64);
    (0..length.min(1000)).map(|more| (failures + more as f64 + 1.0) / (all + more as f64 + 2.0)).product()
}
