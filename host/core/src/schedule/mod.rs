//! Decides what runs where, and who is to blame. There is no clock, socket or file here.
//!
//! Charges, attempts in flight and open slots are read from the ledger. So the caller records each decision before it
//! asks for the next. Only where items and GPUs have failed is kept here, and is forgotten with the term.

mod blame;
mod health;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use blame::Failure;
pub use blame::GpuId;
use blame::{Blame, Whereabouts};
use health::Health;
use queue::Queue;
use serde::{Deserialize, Serialize};

use crate::{
    ledger::Ledger,
    model::{
        AttemptId, Charges, ItemIndex, SlotId, Term,
        event::{Fate, Started},
    },
};

#[derive(Clone, Copy, Debug, Default)]
pub struct Policy {
    pub retries: u32,
    /// Nothing more starts once so many items have failed in this term.
    pub max_failures: Option<u32>,
}

/// What a slot asks for. It stands until it is granted or replaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credit {
    /// The last attempt that the slot has received. Credit that has crossed a later one is void.
    pub after: Option<AttemptId>,
    /// Its worker has nothing to do, and the next output will start at this offset in its log.
    pub free_at: Option<u64>,
    /// How many attempts may wait behind one that runs.
    pub room: u32,
    /// How many items its program takes in one call.
    pub batch: u32,
}

/// What the caller knows and the ledger does not.
#[derive(Clone, Copy, Debug)]
pub struct Leeway {
    /// Else only free workers get attempts.
    pub may_queue: bool,
    /// No attempt has ended for a while. So a slot that has worked retries its own failures, rather than stand idle.
    pub is_stalled: bool,
}

/// Attempts for one slot, numbered from `first` on.
#[derive(Debug, PartialEq, Eq)]
pub struct Grant {
    pub slot: SlotId,
    pub first: AttemptId,
    pub start: Option<Start>,
    pub queued: Vec<ItemIndex>,
}

/// The attempt that a free worker begins at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Start {
    pub item: ItemIndex,
    pub alone: bool,
    pub log: u64,
    /// The attempts that are queued with it share its call.
    pub is_batch: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Succeeded,
    /// By the item's own error.
    Failed,
    /// The item cannot run at all, so no device is suspected and no retry is tried.
    Unrunnable,
    /// With its worker, device or node.
    Lost,
    Interrupted,
    /// A call with so many items has failed as a whole, which says nothing of this one.
    BatchFailed(u32),
}

/// What follows from the end of an attempt.
#[derive(Debug, Default)]
pub struct Consequences {
    pub probes: Vec<GpuId>,
    /// Its slot fails what others finish.
    pub closure: Option<Closure>,
}

/// These slots are to get no more work, and these failures are not their items' fault.
#[derive(Debug)]
pub struct Closure {
    pub slots: Vec<SlotId>,
    pub failures: Vec<Failure>,
}

struct Slot {
    whereabouts: Whereabouts,
    credit: Option<Credit>,
    last_granted: Option<AttemptId>,
}

pub struct Scheduler {
    policy: Policy,
    next_attempt: AttemptId,
    failed_before: u32,
    queue: Queue,
    slots: Vec<Slot>,
    /// Those with credit. The lowest goes first: slots are numbered so that this uses every device before sharing any.
    asking: BTreeSet<SlotId>,
    blame: Blame,
    health: Health,
}

impl Scheduler {
    /// `pending` are the items that this term is to run, with their weights.
    pub fn new(ledger: &Ledger, term: Term, policy: Policy, pending: Vec<(ItemIndex, f64)>) -> Self {
        Self {
            policy,
            next_attempt: AttemptId(term, 1),
            failed_before: ledger.counts.failed,
            queue: Queue::new(pending, |item| charges(ledger, item)),
            slots: Vec::new(),
            asking: BTreeSet::new(),
            blame: Blame::default(),
            health: Health::default(),
        }
    }

    /// Slots are numbered from 0, in the order in which they are added.
    pub fn add_slot(&mut self, node: u32, gpus: Vec<GpuId>) {
        self.slots.push(Slot { whereabouts: Whereabouts { node, gpus }, credit: None, last_granted: None });
        self.blame.add_slot();
    }

    /// Drops the items that an update has retired.
    pub fn drop_retired(&mut self, ledger: &Ledger) {
        self.queue.retain(|item| ledger.is_active(item));
    }

    /// These items go behind those that wait.
    pub fn add(&mut self, items: Vec<(ItemIndex, f64)>) {
        self.queue.append(items);
    }

    /// How many items wait for a slot.
    pub fn waiting(&self) -> usize {
        self.queue.len()
    }

    /// Whether an attempt or a probe is under way.
    pub fn is_busy(&self, ledger: &Ledger) -> bool {
        !ledger.flights.is_empty() || self.health.is_probing_any()
    }

    pub fn has_too_many_failures(&self, ledger: &Ledger) -> bool {
        self.policy
            .max_failures
            .is_some_and(|most| ledger.counts.failed.saturating_sub(self.failed_before) >= most)
    }

    /// Whether any attempt may yet be granted, if all stays as it is.
    pub fn can_start(&self, ledger: &Ledger) -> bool {
        self.waiting() > 0 && self.open_slots(ledger) > 0 && !self.has_too_many_failures(ledger)
    }

    pub fn offer(&mut self, id: SlotId, credit: Credit) {
        if let Some(slot) = self.slots.get_mut(id.get()).filter(|slot| slot.last_granted == credit.after) {
            slot.credit = Some(credit);
            self.asking.insert(id);
        }
    }

    /// The next attempts to give out.
    pub fn grant(&mut self, ledger: &Ledger, leeway: Leeway) -> Option<Grant> {
        let mut from = SlotId(0);
        while self.can_start(ledger) && self.queue.admits_more(ledger.flights.len()) {
            let id = *self.asking.range(from..).next()?;
            from = SlotId(id.0 + 1);
            if !ledger.is_open(self.next_attempt.0, id) {
                self.asking.remove(&id);
            } else if let Some(grant) = self.grant_to(ledger, id, leeway) {
                return Some(grant);
            }
        }
        None
    }

    fn grant_to(&mut self, ledger: &Ledger, id: SlotId, leeway: Leeway) -> Option<Grant> {
        let slot = self.slots.get(id.get())?;
        let credit = slot.credit?;
        if slot.whereabouts.gpus.iter().any(|&gpu| self.health.is_probing(gpu)) {
            return None;
        }
        let start = match credit.free_at {
            Some(log) if let Some(mut part) = self.queue.take_part() => {
                let item = part.remove(0);
                return self.give(id, Some(Start { item, alone: false, log, is_batch: true }), part);
            }
            Some(log) => {
                let (item, alone) = self.choose(ledger, id, leeway)?;
                Some(Start { item, alone, log, is_batch: credit.batch > 1 })
            }
            // A retry begins only on a free worker, and must not wait for ever for one.
            None if self.queue.has_retries() => return None,
            None => None,
        };
        // Towards the end, no slot takes more than its share.
        let share = self.queue.len() / self.open_slots(ledger).max(1);
        let room = match start.filter(|start| start.is_batch) {
            // What has failed or was lost before must not take a whole batch with it again.
            Some(start) if !is_untroubled(ledger, start.item) => 0,
            Some(_) => credit.batch as usize - 1,
            None if leeway.may_queue => share.min(credit.room as usize),
            None => 0,
        };
        let queued = self.queue.take_fresh(room, |item| may_wait_behind_others(ledger, item));
        self.give(id, start, queued)
    }

    fn give(&mut self, id: SlotId, start: Option<Start>, queued: Vec<ItemIndex>) -> Option<Grant> {
        let count = u32::from(start.is_some()) + queued.len() as u32;
        if count == 0 {
            return None;
        }
        let first = self.next_attempt;
        self.next_attempt.1 += count;
        let slot = self.slots.get_mut(id.get())?;
        (slot.credit, slot.last_granted) = (None, Some(AttemptId(first.0, first.1 + count - 1)));
        self.asking.remove(&id);
        Some(Grant { slot: id, first, start, queued })
    }

    /// Takes back all but so many of the queued attempts of the latest grant, which must keep some attempt.
    pub fn shorten(&mut self, ledger: &Ledger, grant: &mut Grant, queued: usize) {
        for item in grant.queued.split_off(queued).into_iter().rev() {
            self.next_attempt.1 -= 1;
            self.put_back(ledger, item);
        }
        if let Some(slot) = self.slots.get_mut(grant.slot.get()) {
            slot.last_granted = Some(AttemptId(grant.first.0, self.next_attempt.1 - 1));
        }
    }

    /// The item for a free worker, and whether it runs alone.
    fn choose(&mut self, ledger: &Ledger, id: SlotId, leeway: Leeway) -> Option<(ItemIndex, bool)> {
        if let Some(suspect) = self.queue.take_suspect(ledger.flights.len()) {
            return Some(suspect);
        }
        let (term, is_backlog) = (self.next_attempt.0, self.queue.len() > self.open_slots(ledger));
        let Self { queue, blame, slots, .. } = self;
        let suits = |item| {
            let fitness = |slot: SlotId| blame.fitness(item, slot, |slot| &slots[slot.get()].whereabouts);
            let (own, mut others) = (fitness(id), (0..slots.len() as u32).map(SlotId));
            blame.is_on_trial(id)
                || own.is_best()
                || !others.any(|other| fitness(other) > own && ledger.is_open(term, other))
        };
        let may_retry_its_own = (is_backlog || leeway.is_stalled) && blame.is_sound(id);
        let item = queue.take_retry(suits).or_else(|| queue.take_fresh(1, |_| true).pop());
        item.or_else(|| queue.take_retry(|_| may_retry_its_own)).map(|item| (item, false))
    }

    /// What it means for its item that an attempt ends thus.
    pub fn fate(&self, ledger: &Ledger, started: &Started, ending: Ending) -> Fate {
        let charges = charges(ledger, started.item);
        match ending {
            _ if !ledger.is_active(started.item) => Fate::Interrupted,
            Ending::Interrupted | Ending::BatchFailed(_) => Fate::Interrupted,
            Ending::Failed | Ending::Lost if self.blame.is_trial(started) => Fate::Interrupted,
            Ending::Failed if charges.retries < self.policy.retries => Fate::Retried,
            Ending::Lost if !charges.is_on_last_try() => Fate::Lost,
            _ => Fate::Accepted,
        }
    }

    /// For when that [`fate`](Self::fate) has been recorded.
    pub fn ended(&mut self, ledger: &Ledger, started: &Started, ending: Ending, fate: Fate) -> Consequences {
        let Started { item, attempt, slot, .. } = *started;
        let gpus = self.slots.get(slot.get()).map_or(&[][..], |slot| &slot.whereabouts.gpus);
        let mut consequences = Consequences::default();
        match ending {
            _ if !ledger.is_active(item) => {}
            Ending::BatchFailed(size) if may_wait_behind_others(ledger, item) => {
                self.queue.put_into_part(item, size.div_ceil(2));
                return consequences;
            }
            Ending::Succeeded => {
                self.health.succeeded(gpus);
                self.blame.succeeded(item, slot, self.next_attempt);
            }
            Ending::Failed | Ending::Lost => {
                let failure = Failure { item, attempt, slot, fate };
                consequences.probes = self.health.failed(gpus, failure);
                if let Some(failures) = self.blame.failed(failure, self.open_slots(ledger) > 1) {
                    consequences.closure = Some(Closure { slots: vec![slot], failures });
                }
            }
            Ending::Unrunnable | Ending::Interrupted | Ending::BatchFailed(_) => {}
        }
        if fate != Fate::Accepted {
            self.put_back(ledger, item);
        }
        consequences
    }

    /// The item is pending again, unless it has been retired.
    pub fn put_back(&mut self, ledger: &Ledger, item: ItemIndex) {
        if ledger.is_active(item) {
            self.queue.put_back(item, charges(ledger, item), self.blame.last_failed_on(item));
        }
    }

    /// No worker can start on the slot. Gives the GPUs to probe.
    pub fn probe_gpus(&mut self, slot: SlotId) -> Vec<GpuId> {
        self.health.probe_gpus(self.slots.get(slot.get()).map_or(&[], |slot| &slot.whereabouts.gpus))
    }

    /// When work runs out, gives the GPUs to probe because they have only ever failed.
    pub fn last_doubts(&mut self, ledger: &Ledger) -> Vec<GpuId> {
        if ledger.flights.is_empty() && (self.waiting() == 0 || self.has_too_many_failures(ledger)) {
            self.health.last_doubts()
        } else {
            Vec::new()
        }
    }

    /// Gives a closure if the GPU is now quarantined.
    pub fn probed(&mut self, gpu: GpuId, healthy: bool) -> Option<Closure> {
        let failures = self.blame.excuse(self.health.probed(gpu, healthy)?);
        let on_it = (0..).zip(&self.slots).filter(|(_, slot)| slot.whereabouts.gpus.contains(&gpu));
        Some(Closure { slots: on_it.map(|(id, _)| SlotId(id)).collect(), failures })
    }

    /// The slots that have only failed, many times, while the others have not failed at all.
    pub fn lone_failures(&self) -> impl Iterator<Item = (SlotId, usize)> {
        self.blame.lone_failures()
    }

    fn open_slots(&self, ledger: &Ledger) -> usize {
        ledger.terms.get(&self.next_attempt.0).map_or(0, |term| term.open_slots as usize)
    }
}

fn charges(ledger: &Ledger, item: ItemIndex) -> Charges {
    ledger.item(item).map(|state| state.charges).unwrap_or_default()
}

/// If a node goes down, only the first attempt of each slot is suspected. So an item that was there then comes first.
fn may_wait_behind_others(ledger: &Ledger, item: ItemIndex) -> bool {
    ledger.item(item).is_some_and(|state| !state.was_cut_off) && !ledger.checkpoints.contains_key(&item)
}

fn is_untroubled(ledger: &Ledger, item: ItemIndex) -> bool {
    let Charges { retries, losses, .. } = charges(ledger, item);
    retries == 0 && losses == 0 && may_wait_behind_others(ledger, item)
}
