//! Keeps which items a run has now, as updates add, change and retire them.

use super::{ItemState, Ledger, Standing};
use crate::model::{ChangeCounts, ItemIndex, Update};

/// No run has had more items, so that a senseless event cannot fill the memory.
const INDEX_LIMIT: usize = 1 << 27;

impl Ledger {
    /// The index that the next new item gets.
    pub fn next_index(&self) -> ItemIndex {
        ItemIndex(self.items.len() as u32)
    }

    /// The latest item at a place. It may be retired.
    pub fn holder(&self, place: ItemIndex) -> ItemIndex {
        self.growth.successors.get(&place).copied().unwrap_or(place)
    }

    /// For each id that the run has ever had, in order: its place, and its latest item.
    pub fn places(&self) -> impl Iterator<Item = (ItemIndex, ItemIndex, &ItemState)> {
        let places = (0..).map(ItemIndex).zip(&self.items).filter(|(_, first)| !first.is_successor);
        places.filter_map(|(place, first)| {
            let index = if first.standing == Standing::Active { place } else { self.holder(place) };
            let item = self.items.get(index.get())?;
            (item.standing != Standing::Unknown).then_some((place, index, item))
        })
    }

    /// Whether the run has this item now.
    pub fn is_active(&self, index: ItemIndex) -> bool {
        self.item(index).is_some_and(|item| item.standing == Standing::Active)
    }

    /// The retired items whose files can be set aside now.
    pub fn leaving(&self) -> impl Iterator<Item = ItemIndex> {
        self.growth.leaving.iter().copied().filter(|&item| !self.flights.has_item(item))
    }

    /// How many ids the run has had, and has no more.
    pub fn retired_ids(&self) -> u32 {
        self.places().filter(|(.., item)| item.standing == Standing::Retired).count() as u32
    }

    /// Gives nothing, and changes nothing, if the update does not fit the items so far.
    pub(super) fn update(&mut self, update: Update) -> Option<ChangeCounts> {
        let Update { number, chunk, places, retired, origin, source } = update;
        let (first, end) = (chunk.first.get(), chunk.first.get() + chunk.count as usize);
        let is_place =
            |place: &ItemIndex| *place < chunk.first && self.item(*place).is_none_or(|it| !it.is_successor);
        let fits = self.items.len() <= first && end <= INDEX_LIMIT && number > self.growth.updates;
        if !fits || places.len() > chunk.count as usize || !places.iter().chain(&retired).all(is_place) {
            return None;
        }
        self.items.resize(first, ItemState { standing: Standing::Unknown, ..ItemState::default() });
        self.items.resize(end, ItemState::default());
        self.counts.total += chunk.count;

        let mut counts = ChangeCounts { added: chunk.count, ..ChangeCounts::default() };
        for place in retired {
            counts.retired += u32::from(self.retire(self.holder(place)));
        }
        for (place, index) in places.into_iter().zip(chunk.indices()) {
            let former = self.holder(place);
            if self.retire(former) {
                (counts.added, counts.changed) = (counts.added - 1, counts.changed + 1);
            }
            let ItemState { attempts, is_redo, .. } = self.items[former.get()];
            self.items[index.get()] =
                ItemState { attempts, is_redo, is_successor: true, ..ItemState::default() };
            self.growth.successors.insert(place, index);
        }
        if counts != ChangeCounts::default() {
            (self.results, self.whole.verdict) = (None, None);
        }
        let growth = &mut self.growth;
        growth.chunks.extend(Some(chunk).filter(|chunk| chunk.count > 0));
        (growth.updates, growth.origin, growth.source, growth.kept_source) = (number, origin, source, None);
        Some(counts)
    }

    /// False if the run did not have the item.
    fn retire(&mut self, index: ItemIndex) -> bool {
        if !self.is_active(index) {
            return false;
        }
        self.reopen(index);
        self.checkpoints.remove(&index);
        let item = &mut self.items[index.get()];
        item.standing = Standing::Retired;
        if item.attempts > 0 {
            self.growth.leaving.push(index);
        }
        self.counts.total -= 1;
        true
    }
}
