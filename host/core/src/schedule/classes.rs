//! Sorts items into a few classes by what they need, and learns from those that run out of memory.
//!
//! Such an item moves to a class that allows it fewer neighbours. If that happens often, its whole class gets fewer. A
//! node's crowd grows again once the measured peaks show that there is room.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashMap},
};

use super::shape::Company;
use crate::model::{ItemIndex, Memory, Need};

/// Beyond so many different needs, those within a sixth of another's memory share its class, and so its warm workers.
const FEW: usize = 16;
/// A shortage weighs as much as so many successes, and a class learns once more than two are outstanding.
const SUCCESSES_A_SHORTAGE: u32 = 10;
/// So many peaks are seen, at the least, before a crowd grows again.
const PEAKS: usize = 16;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassId(pub usize);

pub struct Class {
    pub need: Need,
    pub company: Company,
    /// Its items have run out of memory. They wait for the others, since warm workers must make way for them.
    is_for_shortages: bool,
    /// In successes.
    recent_shortages: u32,
    peaks: Vec<Memory>,
}

pub struct Classes {
    all: Vec<Class>,
    by_need: BTreeMap<(Need, Option<Company>), ClassId>,
    /// The items that are not of the first class.
    members: HashMap<ItemIndex, ClassId>,
}

impl Classes {
    /// An item has the `common` need until another is declared for it.
    pub fn new(common: Need) -> Self {
        let mut classes = Self { all: Vec::new(), by_need: BTreeMap::new(), members: HashMap::new() };
        classes.intern(common, None);
        classes
    }

    fn intern(&mut self, need: Need, after_shortage: Option<Company>) -> ClassId {
        *self.by_need.entry((need, after_shortage)).or_insert_with(|| {
            self.all.push(Class {
                need,
                company: after_shortage.unwrap_or(Company::ANY),
                is_for_shortages: after_shortage.is_some(),
                recent_shortages: 0,
                peaks: Vec::new(),
            });
            ClassId(self.all.len() - 1)
        })
    }

    pub fn with_need(&mut self, need: Need) -> ClassId {
        self.intern(need, None)
    }

    pub fn declare(&mut self, mut needs: Vec<(ItemIndex, Need)>) {
        needs.sort_unstable_by_key(|&(_, need)| Reverse(need));
        let are_many = needs.chunk_by(|a, b| a.1 == b.1).count() > FEW;
        let mut last: Option<Need> = None;
        for (item, need) in needs {
            let bytes = |need: Need| need.memory.unwrap_or_default().0;
            let covers = |larger: &Need| {
                (larger.gpus, larger.cpus) == (need.gpus, need.cpus) && bytes(need) >= bytes(*larger) / 6 * 5
            };
            let class =
                self.intern(*last.insert(last.filter(|it| are_many && covers(it)).unwrap_or(need)), None);
            self.members.insert(item, class);
        }
    }

    pub fn of(&self, item: ItemIndex) -> ClassId {
        if self.members.is_empty() {
            ClassId(0)
        } else {
            self.members.get(&item).copied().unwrap_or_default()
        }
    }

    pub fn get(&self, class: ClassId) -> &Class {
        &self.all[class.0]
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// The largest first, as small ones fill gaps.
    pub fn by_urgency(&self) -> Vec<ClassId> {
        let mut order = Vec::from_iter((0..self.all.len()).map(ClassId));
        order.sort_by_key(|&class| (self.get(class).is_for_shortages, Reverse(self.get(class).need)));
        order
    }

    /// `item` has run out of memory, and is to run again with this `need` in this `company`.
    pub fn move_aside(&mut self, item: ItemIndex, need: Need, company: Company) {
        let (from, to) = (self.of(item), self.intern(need, Some(company)));
        self.members.insert(item, to);
        let class = &mut self.all[from.0];
        class.recent_shortages = class.recent_shortages.saturating_add(SUCCESSES_A_SHORTAGE);
        if !class.is_for_shortages && class.recent_shortages > 2 * SUCCESSES_A_SHORTAGE {
            self.restrict(from, company);
        }
    }

    pub fn restrict(&mut self, class: ClassId, company: Company) {
        let class = &mut self.all[class.0];
        class.company.on_node = class.company.on_node.min(company.on_node);
        class.company.on_gpu = class.company.on_gpu.min(company.on_gpu);
        class.recent_shortages = class.recent_shortages.min(2 * SUCCESSES_A_SHORTAGE);
        class.peaks.clear();
    }

    /// An item has succeeded with this `peak`, on a node with this `budget`. True if its class may now have more company.
    pub fn succeeded(&mut self, class: ClassId, peak: Option<Memory>, budget: Memory) -> bool {
        let class = &mut self.all[class.0];
        class.recent_shortages = class.recent_shortages.saturating_sub(1);
        let crowd = class.company.on_node;
        if class.is_for_shortages || crowd == u32::MAX {
            return false;
        }
        class.peaks.extend(peak);
        if class.peaks.len() < PEAKS.max(2 * crowd as usize) {
            return false;
        }
        let mut peaks = std::mem::take(&mut class.peaks);
        peaks.sort_unstable();
        class.company.on_node = how_many_fit(peaks[peaks.len() * 9 / 10], budget).clamp(crowd, 2 * crowd);
        class.company.on_node > crowd
    }
}

/// With a tenth of the `budget` to spare, but at least one.
pub fn how_many_fit(each: Memory, budget: Memory) -> u32 {
    u32::try_from(budget.0 / 10 * 9 / each.0.max(1)).unwrap_or(u32::MAX).max(1)
}
