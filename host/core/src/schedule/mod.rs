//! Decides what runs where, and who is to blame. There is no clock, socket or file here.
//!
//! Charges, attempts in flight and open slots are read from the ledger. So the caller records each decision before it
//! asks for the next. Where items and GPUs have failed, and what ran out of memory, is kept here and is
//! forgotten with the term.

mod allocator;
mod blame;
mod classes;
mod health;
mod packing;
mod queue;
mod shape;
mod tenancy;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use allocator::{Allocator, Demand, GpuOffer, Offer, Seat};
use blame::{Blame, Whereabouts};
pub use blame::{Failure, GpuId};
use classes::Classes;
pub use classes::{ClassId, how_many_fit};
use health::Health;
pub use packing::{Changes, Opening, Packing, Shortage};
use queue::Queue;
use serde::{Deserialize, Serialize};
pub use shape::{Company, Density};
pub use tenancy::Tenancy;

use crate::{
    ledger::Ledger,
    model::{
        AttemptId, Charges, ItemIndex, Memory, Need, SlotId, Term,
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
    /// It costs nothing while the item can be given more room.
    OutOfMemory(Shortage),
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

/// The items that a term is to run.
#[derive(Default)]
pub struct Pending {
    pub weights: Vec<(ItemIndex, f64)>,
    /// Empty if all have the need that the settings give.
    pub needs: Vec<(ItemIndex, Need)>,
}

#[derive(Default)]
struct Slot {
    whereabouts: Whereabouts,
    class: ClassId,
    credit: Option<Credit>,
    last_granted: Option<AttemptId>,
}

pub struct Scheduler {
    policy: Policy,
    next_attempt: AttemptId,
    /// The failures that do not count against the policy.
    pub failed_before: u32,
    queue: Queue,
    classes: Classes,
    /// None until the nodes are known, and where slots are fixed, as those of MPI are.
    pub packing: Option<Packing>,
    slots: Vec<Slot>,
    /// Those with credit. The lowest goes first: slots are numbered so that this uses every device before sharing any.
    asking: BTreeSet<SlotId>,
    blame: Blame,
    health: Health,
}

impl Scheduler {
    pub fn new(ledger: &Ledger, term: Term, policy: Policy, pending: Pending) -> Self {
        let mut classes = Classes::new(ledger.settings.common_need());
        classes.declare(pending.needs);
        Self {
            policy,
            next_attempt: AttemptId(term, 1),
            failed_before: ledger.counts.failed,
            queue: Queue::new(pending.weights, |item| (classes.of(item), charges(ledger, item))),
            classes,
            packing: None,
            slots: Vec::new(),
            asking: BTreeSet::new(),
            blame: Blame::default(),
            health: Health::default(),
        }
    }

    pub fn add_slot(&mut self, id: SlotId, node: u32, gpus: Vec<GpuId>, opening: Option<Opening>) {
        let class = opening.as_ref().map(|opening| opening.class).unwrap_or_default();
        if let Some((packing, opening)) = self.packing.as_mut().zip(opening) {
            packing.add(id, opening);
        }
        // After a handover, the numbers of slots that have gone are missing.
        while self.slots.len() <= id.get() {
            self.slots.push(Slot::default());
            self.blame.add_slot();
        }
        self.slots[id.get()] = Slot { whereabouts: Whereabouts { node, gpus }, class, ..Slot::default() };
    }

    /// The slots to open and to close, for the items that wait. The caller adds the former before it asks again.
    pub fn rearrange(&mut self, ledger: &Ledger) -> Changes {
        if self.has_too_many_failures(ledger) {
            return Changes::default();
        }
        let Self { queue, classes, blame, packing, .. } = self;
        let Some(packing) = packing else { return Changes::default() };
        // A retry is to go elsewhere, so the slots on which it has failed are not enough.
        let spares = |class| queue.retries(class).map(|item| blame.failures_of(item)).max().unwrap_or(0);
        let wanted =
            Vec::from_iter((0..classes.len()).map(ClassId).map(|class| queue.due(class) + spares(class)));
        packing.rearrange(classes, &wanted, |slot| ledger.flights.of_slot(slot).next().is_some())
    }

    /// The waiting items that no node could hold, the first one first.
    pub fn misfits(&self) -> Vec<ItemIndex> {
        let Some(packing) = &self.packing else { return Vec::new() };
        let holds = Vec::from_iter(
            (0..self.classes.len()).map(|it| packing.could_hold(self.classes.get(ClassId(it)).need)),
        );
        let mut misfits =
            Vec::from_iter(self.queue.items().filter(|(_, class)| !holds[class.0]).map(|(item, _)| item));
        misfits.sort_unstable();
        misfits
    }

    /// To be called for items before they are [added](Self::add).
    pub fn declare(&mut self, needs: Vec<(ItemIndex, Need)>) {
        self.classes.declare(needs);
    }

    /// Drops all other waiting items.
    pub fn retain(&mut self, is_kept: impl Fn(ItemIndex) -> bool) {
        self.queue.retain(is_kept);
    }

    /// These items go behind those that wait.
    pub fn add(&mut self, items: Vec<(ItemIndex, f64)>) {
        self.queue.append(items, |item| self.classes.of(item));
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
        let has_room = |class| match &self.packing {
            Some(packing) => packing.has_room_for(class),
            None => self.open_slots(ledger) > 0,
        };
        (0..self.classes.len()).map(ClassId).any(|class| self.queue.due(class) > 0 && has_room(class))
            && !self.has_too_many_failures(ledger)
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
        let (class, is_evicted) = (slot.class, self.packing.as_ref().is_some_and(|it| !it.may_work(id)));
        if is_evicted || slot.whereabouts.gpus.iter().any(|&gpu| self.health.is_probing(gpu)) {
            return None;
        }
        let start = match credit.free_at {
            Some(log) if let Some(mut part) = self.queue.take_part(class) => {
                let item = part.remove(0);
                return self.give(id, Some(Start { item, alone: false, log, is_batch: true }), part);
            }
            Some(log) => {
                let (item, alone) = self.choose(ledger, id, leeway)?;
                Some(Start { item, alone, log, is_batch: credit.batch > 1 })
            }
            // A retry begins only on a free worker, and must not wait for ever for one.
            None if self.queue.retries(class).next().is_some() => return None,
            None => None,
        };
        // Towards the end, no slot takes more than its share.
        let share = self.queue.due(class) / self.open_slots(ledger).max(1);
        let room = match start.filter(|start| start.is_batch) {
            // What has failed or was lost before must not take a whole batch with it again.
            Some(start) if !is_untroubled(ledger, start.item) => 0,
            Some(_) => credit.batch as usize - 1,
            None if leeway.may_queue => share.min(credit.room as usize),
            None => 0,
        };
        let queued = self.queue.take_fresh(class, room, |item| may_wait_behind_others(ledger, item));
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
        let class = self.slots[id.get()].class;
        if let Some(suspect) = self.queue.take_suspect(class, ledger.flights.len()) {
            return Some(suspect);
        }
        let (term, is_backlog) = (self.next_attempt.0, self.queue.due(class) > self.open_slots(ledger));
        let Self { queue, blame, slots, packing, .. } = self;
        let could_take_it = |other: SlotId| {
            slots[other.get()].class == class
                && ledger.is_open(term, other)
                && packing.as_ref().is_none_or(|it| it.may_work(other))
        };
        let suits = |item| {
            let fitness = |slot: SlotId| blame.fitness(item, slot, |slot| &slots[slot.get()].whereabouts);
            let (own, mut others) = (fitness(id), (0..slots.len() as u32).map(SlotId));
            blame.is_on_trial(id)
                || own.is_best()
                || !others.any(|other| fitness(other) > own && could_take_it(other))
        };
        let may_retry_its_own = (is_backlog || leeway.is_stalled) && blame.is_sound(id);
        let item = queue.take_retry(class, suits).or_else(|| queue.take_fresh(class, 1, |_| true).pop());
        item.or_else(|| queue.take_retry(class, |_| may_retry_its_own)).map(|item| (item, false))
    }

    /// Running out of memory is a failure like any other once no more room can be given.
    pub fn settle(&self, slot: SlotId, ending: Ending) -> Ending {
        match ending {
            Ending::OutOfMemory(shortage) if self.more_room(slot, shortage).is_none() => {
                match shortage.call {
                    size @ 2.. => Ending::BatchFailed(size),
                    _ => Ending::Failed,
                }
            }
            other => other,
        }
    }

    fn more_room(&self, slot: SlotId, shortage: Shortage) -> Option<(Need, Company)> {
        self.packing.as_ref()?.more_room(&self.classes, slot, shortage)
    }

    /// A worker that had no attempt was stopped for want of memory. True if its slot is to close.
    pub fn crowded_out(&mut self, slot: SlotId) -> bool {
        self.packing.as_mut().is_some_and(|packing| packing.crowded_out(&mut self.classes, slot))
    }

    /// An attempt has succeeded, and held so much memory at its `peak`.
    pub fn note_peak(&mut self, slot: SlotId, peak: Option<Memory>) {
        if let Some(packing) = &mut self.packing {
            packing.succeeded(&mut self.classes, slot, peak);
        }
    }

    /// What it means for its item that an attempt has this [settled](Self::settle) ending.
    pub fn fate(&self, ledger: &Ledger, started: &Started, ending: Ending) -> Fate {
        let charges = charges(ledger, started.item);
        match ending {
            _ if !ledger.is_active(started.item) => Fate::Interrupted,
            Ending::Interrupted | Ending::BatchFailed(_) | Ending::OutOfMemory(_) => Fate::Interrupted,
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
                self.queue.put_into_part(item, self.classes.of(item), size.div_ceil(2));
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
            Ending::OutOfMemory(shortage) => {
                if let Some((room, packing)) = self.more_room(slot, shortage).zip(self.packing.as_mut()) {
                    packing.move_aside(&mut self.classes, item, room);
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
            self.queue.put_back(
                item,
                self.classes.of(item),
                charges(ledger, item),
                self.blame.last_failed_on(item),
            );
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
