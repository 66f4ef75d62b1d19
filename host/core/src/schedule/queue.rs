//! The order of the waiting items: those that have failed, then the heaviest, and suspects last.
//!
//! Suspects were in flight each time that the run died. Those that have seen as many deaths run half at a time, with
//! nothing else beside them. So each further death halves them, until the guilty one is alone. The items of a batch
//! that has failed are halved in the same way, and go first.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{Charges, ItemIndex, SlotId};

#[derive(Default)]
pub struct Queue {
    /// By the slot on which they last failed. No list is empty.
    retries: BTreeMap<SlotId, VecDeque<ItemIndex>>,
    /// The items of batches that have failed, by how many may share a call now. No list is empty.
    parts: BTreeMap<u32, VecDeque<ItemIndex>>,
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
        sort(&mut pending);
        let mut queue = Self::default();
        for (item, _) in pending.into_iter().rev() {
            queue.put_back(item, charges(item), None);
        }
        for suspects in queue.suspects.values_mut() {
            suspects.width = suspects.waiting.len().div_ceil(2);
        }
        queue
    }

    pub fn append(&mut self, mut items: Vec<(ItemIndex, f64)>) {
        sort(&mut items);
        self.count += items.len();
        self.fresh.extend(items.into_iter().map(|(item, _)| item));
    }

    pub fn retain(&mut self, is_kept: impl Fn(ItemIndex) -> bool) {
        let suspects = self.suspects.values_mut().map(|suspects| &mut suspects.waiting);
        self.count = 0;
        for items in
            self.retries.values_mut().chain(self.parts.values_mut()).chain(suspects).chain([&mut self.fresh])
        {
            items.retain(|&item| is_kept(item));
            self.count += items.len();
        }
        self.retries.retain(|_, items| !items.is_empty());
        self.parts.retain(|_, items| !items.is_empty());
    }

    pub fn put_into_part(&mut self, item: ItemIndex, size: u32) {
        self.count += 1;
        self.parts.entry(size.max(1)).or_default().push_back(item);
    }

    /// The items for one call, which are at least one.
    pub fn take_part(&mut self) -> Option<Vec<ItemIndex>> {
        let mut smallest = self.parts.first_entry().filter(|_| self.running_suspects.is_none())?;
        let size = smallest.get().len().min(*smallest.key() as usize);
        let part = smallest.get_mut().drain(..size).collect();
        if smallest.get().is_empty() {
            smallest.remove();
        }
        self.count -= size;
        Some(part)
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
        if in_flight == 0 && !self.has_retries() && self.parts.is_empty() && self.fresh.is_empty() {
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

fn sort(items: &mut [(ItemIndex, f64)]) {
    items.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
}
