//! The order of the waiting items of each class: those that have failed, then the heaviest, and suspects last.
//!
//! Suspects were in flight each time that the run died. Those that have seen as many deaths run half at a time, with
//! nothing else beside them. So each further death halves them, until the guilty one is alone. The items of a batch
//! that has failed are halved in the same way, and go first.

use std::collections::{BTreeMap, VecDeque};

use super::ClassId;
use crate::model::{Charges, ItemIndex, SlotId};

#[derive(Default)]
pub struct Queue {
    /// By class.
    lines: Vec<Line>,
    /// By the deaths that they have seen.
    suspects: BTreeMap<u8, Suspects>,
    /// Those of the attempts in flight, if they are suspects.
    running_suspects: Option<u8>,
}

#[derive(Default)]
struct Line {
    /// By the slot on which they last failed. No list is empty.
    retries: BTreeMap<SlotId, VecDeque<ItemIndex>>,
    /// The items of batches that have failed, by how many may share a call now. No list is empty.
    parts: BTreeMap<u32, VecDeque<ItemIndex>>,
    fresh: VecDeque<ItemIndex>,
    count: usize,
}

#[derive(Default)]
struct Suspects {
    waiting: VecDeque<(ItemIndex, ClassId)>,
    /// How many run at a time.
    width: usize,
}

impl Queue {
    pub fn new(mut pending: Vec<(ItemIndex, f64)>, about: impl Fn(ItemIndex) -> (ClassId, Charges)) -> Self {
        sort(&mut pending);
        let mut queue = Self::default();
        for (item, _) in pending.into_iter().rev() {
            let (class, charges) = about(item);
            queue.put_back(item, class, charges, None);
        }
        for suspects in queue.suspects.values_mut() {
            suspects.width = suspects.waiting.len().div_ceil(2);
        }
        queue
    }

    fn line(&mut self, ClassId(class): ClassId) -> &mut Line {
        if self.lines.len() <= class {
            self.lines.resize_with(class + 1, Line::default);
        }
        &mut self.lines[class]
    }

    pub fn append(&mut self, mut items: Vec<(ItemIndex, f64)>, class_of: impl Fn(ItemIndex) -> ClassId) {
        sort(&mut items);
        for (item, _) in items {
            let line = self.line(class_of(item));
            line.fresh.push_back(item);
            line.count += 1;
        }
    }

    pub fn retain(&mut self, is_kept: impl Fn(ItemIndex) -> bool) {
        for suspects in self.suspects.values_mut() {
            suspects.waiting.retain(|&(item, _)| is_kept(item));
        }
        for Line { retries, parts, fresh, count } in &mut self.lines {
            *count = 0;
            for items in retries.values_mut().chain(parts.values_mut()).chain([fresh]) {
                items.retain(|&item| is_kept(item));
                *count += items.len();
            }
            retries.retain(|_, items| !items.is_empty());
            parts.retain(|_, items| !items.is_empty());
        }
    }

    pub fn put_into_part(&mut self, item: ItemIndex, class: ClassId, size: u32) {
        let line = self.line(class);
        line.count += 1;
        line.parts.entry(size.max(1)).or_default().push_back(item);
    }

    /// The items for one call, which are at least one.
    pub fn take_part(&mut self, class: ClassId) -> Option<Vec<ItemIndex>> {
        let line = self.lines.get_mut(class.0).filter(|_| self.running_suspects.is_none())?;
        let mut smallest = line.parts.first_entry()?;
        let size = smallest.get().len().min(*smallest.key() as usize);
        let part = smallest.get_mut().drain(..size).collect();
        if smallest.get().is_empty() {
            smallest.remove();
        }
        line.count -= size;
        Some(part)
    }

    pub fn len(&self) -> usize {
        self.in_lines() + self.suspects.values().map(|suspects| suspects.waiting.len()).sum::<usize>()
    }

    fn in_lines(&self) -> usize {
        self.lines.iter().map(|line| line.count).sum()
    }

    /// The suspects whose turn it is, or will be once nothing is in flight.
    fn next_suspects(&self) -> Option<(u8, &Suspects)> {
        let mut waiting = self.suspects.iter().filter(|(_, suspects)| !suspects.waiting.is_empty());
        waiting.next().filter(|_| self.in_lines() == 0).map(|(&deaths, suspects)| (deaths, suspects))
    }

    /// How many items of a class are waiting for a slot, and not for other items to end.
    pub fn due(&self, class: ClassId) -> usize {
        let suspects = self.next_suspects().into_iter().flat_map(|(_, suspects)| &suspects.waiting);
        self.lines.get(class.0).map_or(0, |line| line.count) + suspects.filter(|(_, of)| *of == class).count()
    }

    /// With their classes, in no order.
    pub fn items(&self) -> impl Iterator<Item = (ItemIndex, ClassId)> {
        let in_lines =
            self.lines.iter().enumerate().flat_map(|(class, Line { retries, parts, fresh, .. })| {
                let items = retries.values().chain(parts.values()).chain([fresh]).flatten();
                items.map(move |&item| (item, ClassId(class)))
            });
        in_lines.chain(self.suspects.values().flat_map(|suspects| suspects.waiting.iter().copied()))
    }

    /// The first of the retries from each slot.
    pub fn retries(&self, class: ClassId) -> impl Iterator<Item = ItemIndex> {
        self.lines
            .get(class.0)
            .into_iter()
            .flat_map(|line| line.retries.values())
            .filter_map(|it| it.front().copied())
    }

    pub fn put_back(&mut self, item: ItemIndex, class: ClassId, charges: Charges, failed_on: Option<SlotId>) {
        if charges.is_suspect() {
            return self.suspects.entry(charges.unclean_ends).or_default().waiting.push_front((item, class));
        }
        let line = self.line(class);
        line.count += 1;
        match failed_on {
            Some(slot) => line.retries.entry(slot).or_default().push_back(item),
            None => line.fresh.push_front(item),
        }
    }

    /// Suspects that have seen so many `deaths` are in flight, and were started by the last term.
    pub fn note_running_suspects(&mut self, deaths: u8) {
        self.suspects.entry(deaths).or_default();
        self.running_suspects = Some(deaths);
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
    pub fn take_suspect(&mut self, class: ClassId, in_flight: usize) -> Option<(ItemIndex, bool)> {
        if in_flight == 0 {
            self.running_suspects = self.next_suspects().map(|(deaths, _)| deaths);
        }
        let suspects = self.suspects.get_mut(&self.running_suspects?)?;
        let (item, _) = suspects.waiting.remove(suspects.waiting.iter().position(|(_, of)| *of == class)?)?;
        Some((item, suspects.width == 1))
    }

    /// None may run beside suspects.
    pub fn take_retry(&mut self, class: ClassId, suits: impl Fn(ItemIndex) -> bool) -> Option<ItemIndex> {
        let line = self.lines.get_mut(class.0).filter(|_| self.running_suspects.is_none())?;
        let (&slot, items) =
            line.retries.iter_mut().find(|(_, items)| items.front().is_some_and(|&item| suits(item)))?;
        let item = items.pop_front();
        if items.is_empty() {
            line.retries.remove(&slot);
        }
        line.count -= 1;
        item
    }

    /// At most so many, up to the first that is not `wanted`. None may run beside suspects.
    pub fn take_fresh(
        &mut self,
        class: ClassId,
        most: usize,
        wanted: impl Fn(ItemIndex) -> bool,
    ) -> Vec<ItemIndex> {
        let Some(line) = self.lines.get_mut(class.0).filter(|_| self.running_suspects.is_none()) else {
            return Vec::new();
        };
        let count = line.fresh.iter().take(most).take_while(|&&item| wanted(item)).count();
        line.count -= count;
        line.fresh.drain(..count).collect()
    }
}

fn sort(items: &mut [(ItemIndex, f64)]) {
    items.sort_unstable_by(|a, b| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0)));
}
