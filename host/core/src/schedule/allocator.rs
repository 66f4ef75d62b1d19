//! Decides which slots the nodes should have, so that nothing is promised twice.
//!
//! It lays the classes out afresh on empty nodes, in their order, and leaves each present slot where it is if it still
//! fits. A slot that does not fit is in the way of a more urgent class: it gets no more work, and so that class never
//! starves. A new slot opens once its place is really free. Later classes fill what is left.

use serde::{Deserialize, Serialize};

use super::shape::{Density, Shape, Wish};
use crate::model::{Budget, Gpus, Memory, Portion, SlotId};

/// What a node offers.
#[derive(Clone, Debug)]
pub struct Offer {
    pub gpus: Vec<GpuOffer>,
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct GpuOffer {
    /// It admits one process at a time.
    pub is_exclusive: bool,
    /// A process that has it can have no other.
    pub is_slice: bool,
    pub has_stranger: bool,
}

/// A shape in its place.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// By the order in which nodes were added, and within that node's offer.
    pub node: usize,
    pub gpus: Vec<usize>,
    pub shape: Shape,
    /// The shape's, but all of a GPU in exclusive mode.
    pub portion: Portion,
}

/// A slot that has been opened, and whose worker has not gone.
pub struct Tenant {
    pub slot: SlotId,
    pub seat: Seat,
    pub is_busy: bool,
}

/// One class, with the slots that it has.
pub struct Demand {
    pub wish: Wish,
    /// How many slots it could use beside the busy ones.
    pub wanted: usize,
    pub tenants: Vec<Tenant>,
}

#[derive(Debug, Default)]
pub struct Layout {
    /// The present slots that are in the way.
    pub evicted: Vec<SlotId>,
    /// What can be opened now, each for the demand at this index.
    pub opened: Vec<(usize, Seat)>,
    /// For each demand: how many slots it has or is to get, and whether that is fewer than it wants.
    pub shares: Vec<(usize, bool)>,
    /// For each node: how many slots it is to have.
    pub crowds: Vec<u32>,
}

#[derive(Clone, Debug)]
struct Node {
    offer: Offer,
    /// Of the nodes that it came with.
    group: usize,
    /// How many slots without a GPU it may have.
    cpu_slots: u32,
    /// Of each GPU: the part that has proved useless.
    lost: Vec<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Allocator {
    /// By group.
    densities: Vec<Density>,
    /// None for one that has left.
    nodes: Vec<Option<Node>>,
}

impl Allocator {
    /// They are numbered on from those that it has had.
    pub fn add_nodes(&mut self, offers: impl IntoIterator<Item = Offer>, density: Density) {
        let group = self.densities.len();
        self.densities.push(density);
        for offer in offers {
            let cpu_slots = offer.budget.cpus.max(1).saturating_mul(density.sharers);
            self.nodes.push(Some(Node { group, cpu_slots, lost: vec![0; offer.gpus.len()], offer }));
        }
    }

    /// None if the node has left.
    pub fn shape_on(&self, node: usize, (need, company): Wish) -> Option<Shape> {
        Some(self.densities[self.nodes[node].as_ref()?.group].shape(need, company))
    }

    pub fn remove_node(&mut self, node: usize) {
        self.nodes[node] = None;
    }

    /// No worker is of use in `seat`, so none is put there again. Its node had so many `cpu_slots`.
    pub fn lose_seat(&mut self, seat: &Seat, cpu_slots: u32) {
        let Some(node) = &mut self.nodes[seat.node] else { return };
        for &gpu in &seat.gpus {
            node.lost[gpu] += seat.portion.share.parts();
        }
        // Cores do not differ, so those that were never tried are given up too.
        if seat.gpus.is_empty() {
            node.cpu_slots = node.cpu_slots.min(cpu_slots).saturating_sub(1);
        }
    }

    pub fn lose_gpu(&mut self, node: usize, gpu: usize) {
        if let Some(node) = &mut self.nodes[node] {
            node.lost[gpu] = Gpus::ONE.parts();
        }
    }

    pub fn memory_of(&self, node: usize) -> Memory {
        self.nodes[node].as_ref().map(|node| node.offer.budget.memory).unwrap_or_default()
    }

    /// Of the nodes that could hold `wish` if they were empty, the most memory that any has.
    pub fn roomiest_for(&self, wish: Wish) -> Option<Memory> {
        let empty = self.empty();
        let able = (0..self.nodes.len()).filter(|&at| self.best_on(at, wish, [&empty; 3]).is_some());
        able.map(|at| self.memory_of(at)).max()
    }

    /// `demands` come with the most urgent first. `leaving` are slots that get no more work, but are still there.
    pub fn lay_out(&self, demands: &[Demand], leaving: &[Tenant]) -> Layout {
        let (mut ideal, mut real, mut busy) = (self.empty(), self.empty(), self.empty());
        for tenant in demands.iter().flat_map(|demand| &demand.tenants).chain(leaving) {
            real.take(&tenant.seat);
            if tenant.is_busy {
                busy.take(&tenant.seat);
            }
        }
        let (mut layout, mut spare) = (Layout::default(), Vec::new());
        for (at, Demand { wish, wanted, tenants }) in demands.iter().enumerate() {
            let (mut wanted, mut share) = (*wanted, 0);
            let (working, idle) =
                (tenants.iter().filter(|it| it.is_busy), tenants.iter().filter(|it| !it.is_busy));
            for tenant in working.chain(idle) {
                if !tenant.is_busy && wanted == 0 {
                    spare.push(tenant);
                } else if self.fits(&tenant.seat, &ideal) {
                    ideal.take(&tenant.seat);
                    wanted -= usize::from(!tenant.is_busy);
                    share += 1;
                } else {
                    layout.evicted.push(tenant.slot);
                }
            }
            while wanted > 0
                && let Some(seat) = self.best(*wish, [&ideal, &real, &busy])
            {
                ideal.take(&seat);
                (wanted, share) = (wanted - 1, share + 1);
                if self.fits(&seat, &real) {
                    real.take(&seat);
                    layout.opened.push((at, seat));
                }
            }
            layout.shares.push((share, wanted > 0));
        }
        // A worker that nothing needs stays warm, unless it is in the way.
        for tenant in spare {
            if self.fits(&tenant.seat, &ideal) {
                ideal.take(&tenant.seat);
            } else {
                layout.evicted.push(tenant.slot);
            }
        }
        layout.crowds = ideal.nodes.iter().map(|taken| taken.slots).collect();
        layout
    }

    fn empty(&self) -> Occupancy {
        let of = |node: &Option<Node>| Taken {
            gpus: node.as_ref().map(|node| node.lost.clone()).unwrap_or_default(),
            group: node.as_ref().map_or(0, |node| node.group),
            company: u32::MAX,
            ..Taken::default()
        };
        Occupancy { nodes: self.nodes.iter().map(of).collect(), slots: vec![0; self.densities.len()] }
    }

    fn fits(&self, seat: &Seat, occupancy: &Occupancy) -> bool {
        let (Some(node), taken) = (&self.nodes[seat.node], &occupancy.nodes[seat.node]) else { return false };
        let (Portion { share, cpus, memory }, budget) = (seat.portion, node.offer.budget);
        occupancy.slots[node.group] < self.densities[node.group].most_workers
            && taken.slots < taken.company.min(seat.shape.company)
            && (!seat.gpus.is_empty() || taken.cpu_slots < node.cpu_slots)
            && taken.cpus.saturating_add(cpus) <= budget.cpus
            && taken.memory.saturating_add(memory.0) <= budget.memory.0
            && seat.gpus.iter().all(|&gpu| taken.gpus[gpu] + share.parts() <= Gpus::ONE.parts())
    }

    fn best(&self, wish: Wish, occupancies: [&Occupancy; 3]) -> Option<Seat> {
        let seats = (0..self.nodes.len()).filter_map(|at| self.best_on(at, wish, occupancies));
        seats.min_by_key(|(cost, _)| *cost).map(|(_, seat)| seat)
    }

    /// The seat on one node that fits the `ideal` layout, and is free soonest.
    fn best_on(&self, at: usize, wish: Wish, [ideal, real, busy]: [&Occupancy; 3]) -> Option<(Cost, Seat)> {
        let (offer, shape) = (&self.nodes[at].as_ref()?.offer, self.shape_on(at, wish)?);
        let share_of =
            |gpu: usize| if offer.gpus[gpu].is_exclusive { Gpus::ONE } else { shape.portion.share };
        let taken = |occupancy: &Occupancy, gpu: usize| occupancy.nodes[at].gpus[gpu];
        let has_room = |occupancy, gpu| taken(occupancy, gpu) + share_of(gpu).parts() <= Gpus::ONE.parts();
        let may_have = |&gpu: &usize| has_room(ideal, gpu) && !(offer.gpus[gpu].is_slice && shape.gpus > 1);
        let mut gpus = Vec::from_iter((0..offer.gpus.len()).filter(may_have));
        gpus.sort_by_key(|&gpu| {
            let work_in_the_way = (!has_room(real, gpu)).then(|| taken(busy, gpu));
            (work_in_the_way, offer.gpus[gpu].has_stranger, taken(ideal, gpu))
        });
        let mut gpus = gpus.get(..shape.gpus as usize)?.to_vec();
        gpus.sort_unstable();
        let share = gpus.iter().map(|&gpu| share_of(gpu)).max().unwrap_or(Gpus::NONE);
        let seat = Seat { node: at, gpus, shape, portion: Portion { share, ..shape.portion } };
        let slots = ideal.nodes[at].slots;
        let cost = Cost {
            work_in_the_way: (!self.fits(&seat, real)).then(|| {
                (
                    !self.fits(&seat, busy),
                    seat.gpus.iter().map(|&gpu| taken(busy, gpu)).sum(),
                    busy.nodes[at].slots,
                )
            }),
            has_stranger: seat.gpus.iter().any(|&gpu| offer.gpus[gpu].has_stranger),
            sharing: (seat.gpus.iter().map(|&gpu| taken(ideal, gpu)).max())
                .unwrap_or((slots / offer.budget.cpus.max(1)).into()),
            slots,
        };
        self.fits(&seat, ideal).then_some((cost, seat))
    }
}

/// Of a seat. Less is better: so every device is used before any is shared, and nodes take turns.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cost {
    work_in_the_way: Option<(bool, u64, u32)>,
    has_stranger: bool,
    sharing: u64,
    slots: u32,
}

/// What some slots take of all the nodes.
struct Occupancy {
    nodes: Vec<Taken>,
    /// By group.
    slots: Vec<u32>,
}

#[derive(Default)]
struct Taken {
    group: usize,
    slots: u32,
    cpu_slots: u32,
    /// The least that any of its slots allows.
    company: u32,
    cpus: u32,
    memory: u64,
    gpus: Vec<u64>,
}

impl Occupancy {
    fn take(&mut self, seat: &Seat) {
        let taken = &mut self.nodes[seat.node];
        self.slots[taken.group] += 1;
        taken.slots += 1;
        taken.cpu_slots += u32::from(seat.gpus.is_empty());
        taken.company = taken.company.min(seat.shape.company);
        taken.cpus += seat.portion.cpus;
        taken.memory += seat.portion.memory.0;
        for &gpu in &seat.gpus {
            taken.gpus[gpu] += seat.portion.share.parts();
        }
    }
}
