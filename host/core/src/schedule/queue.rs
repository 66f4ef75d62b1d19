//! The order of the waiting items: those that have failed, then the heaviest, and suspects last.
//!
//! Suspects were in flight each time that the run died. Those that have seen as many deaths run half at a time, with
//! nothing else beside them. So each further death halves them, until the guilty one is alone.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Charges, ItemIndex, SlotId};

#[derive(Default)]
pub struct Queue {
    /// By the slot on which they last failed. No list is empty.
    retries: BTreeMap<SlotId, VecDeque<ItemIndex>>,
    fresh: VecDeque<ItemIndex>,
    /// By the deaths that they have seen.
    suspects: BTreeMap<u8, Suspects>,
    /// Those of the attempts in flight, if they are suspects.
    running_suspects: Option<u8>,
    count: usize,
}

#[derive(Default)]
struct Suspects {
    waiting: VecDeque<ItemIndex>,
    /// How many run at a time.
    width: usize,
}

impl Queue {
    pub fn new(mut pending: Vec<(ItemIndex, f64)>, charges: impl Fn(ItemIndex) -> Charges) -> Self {
        pending.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
        let mut queue = Self::default();
        for (item, _) in pending.into_iter().rev() {
            queue.put_back(item, charges(item), None);
        }
        for suspects in queue.suspects.values_mut() {
            suspects.width = suspects.waiting.len().div_ceil(2);
        }
        queue
    }

    pub fn len(&self) -> usize {
        self.count
    }

    pub fn has_retries(&self) -> bool {
        !self.retries.is_empty()
    }

    pub fn put_back(&mut self, item: ItemIndex, charges: Charges, failed_on: Option<SlotId>) {
        self.count += 1;
        match failed_on {
            _ if charges.is_suspect() => {
                self.suspects.entry(charges.unclean_ends).or_default().waiting.push_front(item)
            }
            Some(slot) => self.retries.entry(slot).or_default().push_back(item),
            None => self.fresh.push_front(item),
        }
    }

    /// False while suspects run, and so many attempts are `in_flight` that no other may join them.
    pub fn admits_more(&mut self, in_flight: usize) -> bool {
        if in_flight == 0 {
            self.running_suspects = None;
        }
        let running = self.running_suspects.and_then(|deaths| self.suspects.get(&deaths));
        running.is_none_or(|suspects| in_flight < suspects.width && !suspects.waiting.is_empty())
    }

    /// The next suspect if it is their turn, and whether it runs alone.
    pub fn take_suspect(&mut self, in_flight: usize) -> Option<(ItemIndex, bool)> {
        if in_flight == 0 && !self.has_retries() && self.fresh.is_empty() {
            let next = self.suspects.iter().find(|(_, suspects)| !suspects.waiting.is_empty());
            self.running_suspects = next.map(|(&deaths, _)| deaths);
        }
        let suspects = self.suspects.get_mut(&self.running_suspects?)?;
        let item = suspects.waiting.pop_front()?;
        self.count -= 1;
        Some((item, suspects.width == 1))
    }

    pub fn take_retry(&mut self, suits: impl Fn(ItemIndex) -> bool) -> Option<ItemIndex> {
        let (&slot, items) =
            self.retries.iter_mut().find(|(_, items)| items.front().is_some_and(|&item| suits(item)))?;
        let item = items.pop_front();
        if items.is_empty() {
            self.retries.remove(&slot);
        }
        self.count -= 1;
        item
    }

    /// At most so many, up to the first that is not `wanted`. None may run beside suspects.
    pub fn take_fresh(&mut self, most: usize, wanted: impl Fn(ItemIndex) -> bool) -> Vec<ItemIndex> {
        let most = if self.running_suspects.is_some() { 0 } else { most };
        let count = self.fresh.iter().take(most).take_while(|&&item| wanted(item)).count();
        self.count -= count;
        self.fresh.drain(..count).collect()
    }
}
