//! Keeps the slots in line with the items that wait: which are to open, which may work, and which are to go.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    allocator::{Allocator, Demand, Seat, Tenant},
    classes::{ClassId, Classes, how_many_fit},
    shape::{Company, Wish},
};
use crate::model::{Gpus, ItemIndex, Memory, Need, SlotId};

/// How an attempt ran out of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortage {
    pub is_of_gpu: bool,
    /// Of the node's memory.
    pub reached: Memory,
    /// Nothing that an earlier item left in its worker can have been the cause.
    pub is_fresh: bool,
    /// How many items shared its call.
    pub call: u32,
}

/// What the caller is to do about the slots.
#[derive(Debug, Default)]
pub struct Changes {
    pub open: Vec<Opening>,
    /// They are idle. Their places are free once they are [gone](Packing::remove).
    pub close: Vec<SlotId>,
}

#[derive(Clone, Debug)]
pub struct Opening {
    pub class: ClassId,
    pub seat: Seat,
    /// How many slots its node is to have.
    pub crowd: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tenure {
    Kept,
    /// It is in the way, and gets no more work while that is so.
    Evicted,
    /// It has been told to close.
    Leaving,
}

struct Held {
    class: ClassId,
    seat: Seat,
    tenure: Tenure,
    /// The most slots that its node has had while it was there.
    crowd: u32,
}

#[derive(Default)]
pub struct Packing {
    allocator: Allocator,
    held: BTreeMap<SlotId, Held>,
    /// By class, as the last layout had them. None once that is out of date.
    shares: Option<Vec<(usize, bool)>>,
    /// How many slots have proved useless. As many more are tried, so that a program that never starts is soon known.
    losses: usize,
}

impl Packing {
    pub fn allocator_mut(&mut self) -> &mut Allocator {
        self.shares = None;
        &mut self.allocator
    }

    pub fn remove_node(&mut self, node: usize) {
        self.allocator_mut().remove_node(node);
        self.held.retain(|_, held| held.seat.node != node);
    }

    pub(super) fn add(&mut self, slot: SlotId, Opening { class, seat, .. }: Opening) {
        let node = seat.node;
        self.held.insert(slot, Held { class, seat, tenure: Tenure::Kept, crowd: 0 });
        let crowd = self.on_node(node).count() as u32;
        for held in self.held.values_mut().filter(|held| held.seat.node == node) {
            held.crowd = held.crowd.max(crowd);
        }
    }

    /// Its seat, and whether it has been told to close. None if its node gets no more work.
    pub(super) fn seat_of(&self, slot: SlotId) -> Option<(Seat, bool)> {
        self.held.get(&slot).map(|held| (held.seat.clone(), held.tenure == Tenure::Leaving))
    }

    pub(super) fn mark_leaving(&mut self, slot: SlotId) {
        self.held.entry(slot).and_modify(|held| held.tenure = Tenure::Leaving);
        self.shares = None;
    }

    /// Its worker has gone.
    pub fn remove(&mut self, slot: SlotId) {
        self.held.remove(&slot);
        self.shares = None;
    }

    /// The slot has been closed as useless.
    pub fn lose(&mut self, slot: SlotId) {
        let Some(held) = self.held.get_mut(&slot) else { return };
        held.tenure = Tenure::Leaving;
        let seat = held.seat.clone();
        let cpu_slots = self.on_node(seat.node).filter(|held| held.seat.gpus.is_empty()).count();
        self.allocator_mut().lose_seat(&seat, cpu_slots as u32);
        self.losses += 1;
    }

    fn on_node(&self, node: usize) -> impl Iterator<Item = &Held> {
        self.held.values().filter(move |held| held.seat.node == node)
    }

    pub(super) fn may_work(&self, slot: SlotId) -> bool {
        self.held.get(&slot).is_some_and(|held| held.tenure == Tenure::Kept)
    }

    /// Whether the class has a slot or is to get one, as far as is known.
    pub(super) fn has_room_for(&self, class: ClassId) -> bool {
        self.shares.as_ref().and_then(|shares| shares.get(class.0)).is_none_or(|&(slots, _)| slots > 0)
    }

    pub(super) fn could_hold(&self, need: Need) -> bool {
        self.allocator.roomiest_for((need, Company::ANY)).is_some()
    }

    /// `wanted` tells, by class, how many more slots could be used.
    pub(super) fn rearrange(
        &mut self,
        classes: &Classes,
        wanted: &[usize],
        is_busy: impl Fn(SlotId) -> bool,
    ) -> Changes {
        let mut changes = Changes::default();
        if !self.is_settled(wanted) && wanted.iter().any(|&wanted| wanted > 0) {
            changes.open = self.lay_out(classes, wanted, &is_busy);
        }
        if self.shares.is_some() && wanted.iter().any(|&wanted| wanted > 0) {
            for (&slot, held) in self.held.iter_mut().filter(|(_, held)| held.tenure == Tenure::Evicted) {
                if !is_busy(slot) {
                    held.tenure = Tenure::Leaving;
                    changes.close.push(slot);
                }
            }
        }
        changes
    }

    /// Whether the last layout still holds, because each class either fills all the room that it got or is over.
    fn is_settled(&self, wanted: &[usize]) -> bool {
        let holds = |(&(slots, is_short), &wanted): (&(usize, bool), &usize)| match is_short {
            true => wanted > slots,
            false => wanted == 0 && slots == 0,
        };
        self.shares
            .as_ref()
            .is_some_and(|shares| shares.len() == wanted.len() && shares.iter().zip(wanted).all(holds))
    }

    fn lay_out(
        &mut self,
        classes: &Classes,
        wanted: &[usize],
        is_busy: impl Fn(SlotId) -> bool,
    ) -> Vec<Opening> {
        let (order, mut leaving) = (classes.by_urgency(), Vec::new());
        let wish = |class| -> Wish { (classes.get(class).need, classes.get(class).company) };
        let mut tenants = Vec::from_iter(order.iter().map(|_| Vec::new()));
        for (&slot, held) in &mut self.held {
            let Some(shape) = self.allocator.shape_on(held.seat.node, wish(held.class)) else { continue };
            held.seat.shape.company = shape.company;
            let tenant = Tenant { slot, seat: held.seat.clone(), is_busy: is_busy(slot) };
            held.tenure = match held.tenure {
                Tenure::Leaving => Tenure::Leaving,
                _ if held.seat.shape == shape => Tenure::Kept,
                _ => Tenure::Evicted,
            };
            if held.tenure == Tenure::Kept { &mut tenants[held.class.0] } else { &mut leaving }.push(tenant);
        }
        let demand = |&ClassId(class): &ClassId| Demand {
            wish: wish(ClassId(class)),
            wanted: if wanted[class] > 0 { wanted[class] + self.losses } else { 0 },
            tenants: std::mem::take(&mut tenants[class]),
        };
        let layout = self.allocator.lay_out(&Vec::from_iter(order.iter().map(demand)), &leaving);
        for slot in &layout.evicted {
            self.held.entry(*slot).and_modify(|held| held.tenure = Tenure::Evicted);
        }
        let shares = self.shares.insert(vec![(0, false); order.len()]);
        for (class, &share) in order.iter().zip(&layout.shares) {
            shares[class.0] = share;
        }
        let opening =
            |(at, seat): (usize, Seat)| Opening { class: order[at], crowd: layout.crowds[seat.node], seat };
        layout.opened.into_iter().map(opening).collect()
    }

    /// What would give an item that ran short on `slot` more room than it had there, if anything would.
    pub(super) fn more_room(
        &self,
        classes: &Classes,
        slot: SlotId,
        shortage: Shortage,
    ) -> Option<(Need, Company)> {
        let Held { class, seat, crowd, .. } = self.held.get(&slot)?;
        let (mut need, mut company) = (classes.get(*class).need, classes.get(*class).company);
        let budget = self.allocator.memory_of(seat.node);
        let roomiest = |need, company| self.allocator.roomiest_for((need, company));
        if shortage.is_of_gpu {
            company.on_gpu =
                Some(seat.portion.share).filter(|&share| share < Gpus::ONE)?.sharers().max(2) / 2;
        } else if *crowd > 1 {
            company.on_node = company.on_node.min(crowd / 2).min(how_many_fit(shortage.reached, budget));
        } else if shortage.call > 1 {
            return None;
        } else if !shortage.is_fresh {
            company.on_node = 1;
        } else {
            need.memory = Some(roomiest(need, company).filter(|most| most.0 > budget.0 + budget.0 / 10)?);
            company.on_node = 1;
        }
        roomiest(need, company).map(|_| (need, company))
    }

    pub(super) fn move_aside(
        &mut self,
        classes: &mut Classes,
        item: ItemIndex,
        (need, company): (Need, Company),
    ) {
        classes.move_aside(item, need, company);
        self.shares = None;
    }

    /// A worker that had no attempt was stopped for want of memory. True if its slot is to close, as it has neighbours.
    pub(super) fn crowded_out(&mut self, classes: &mut Classes, slot: SlotId) -> bool {
        let Some(held) = self.held.get(&slot).filter(|held| held.tenure != Tenure::Leaving) else {
            return false;
        };
        let others = self.on_node(held.seat.node).filter(|other| other.tenure != Tenure::Leaving).count() - 1;
        if others > 0 {
            classes.restrict(held.class, Company { on_node: others as u32, ..Company::ANY });
            self.mark_leaving(slot);
        }
        others > 0
    }

    pub(super) fn succeeded(&mut self, classes: &mut Classes, slot: SlotId, peak: Option<Memory>) {
        if let Some(held) = self.held.get(&slot)
            && classes.succeeded(held.class, peak, self.allocator.memory_of(held.seat.node))
        {
            self.shares = None;
        }
    }
}
