//! Between the allocator and a real node: what the node offers, and which devices and CPUs a seat on it comes to.

use tallyho_core::{
    model::{Budget, Device, DeviceKind, ItemId, Need, Refusal, text::count},
    schedule::{Density, GpuOffer, Offer, Seat},
};

use super::{binding::as_device, cpus};
use crate::protocol::devices::{Inventory, NodeGpu, SlotPlan};

impl Inventory {
    pub fn budget(&self) -> Budget {
        Budget { cpus: self.cores as u32, memory: self.memory.size }
    }

    pub fn offer(&self, density: Density) -> Offer {
        let gpu = |NodeGpu { gpu, stranger, .. }: &NodeGpu| GpuOffer {
            is_exclusive: gpu.is_exclusive,
            is_slice: gpu.is_slice(),
            has_stranger: stranger.is_some(),
        };
        Offer { gpus: self.gpus.iter().filter(|_| density.on_gpus).map(gpu).collect(), budget: self.budget() }
    }

    /// For `seats` that open together beside the slots that are `present`, on a node that is to have a `crowd` of them.
    ///
    /// A worker is pinned only to CPUs that nobody else is. Where those are too few, it may use them all.
    pub fn furnish(&self, seats: &[&Seat], present: &[&SlotPlan], crowd: u32) -> Vec<SlotPlan> {
        let is_pinned = |slot: &&&SlotPlan| slot.cpus.len() < self.cpus.len();
        let is_taken = |cpu| {
            self.pinned.contains(cpu) || present.iter().filter(is_pinned).any(|it| it.cpus.contains(cpu))
        };
        let mut free = Vec::from_iter(self.cpus.iter().filter(|cpu| !is_taken(cpu)).copied());
        let near = |seat: &Seat| seat.gpus.first().map_or(&[][..], |&gpu| &self.gpus[gpu].near);
        let declared = seats.iter().map(|seat| cpus::take(&mut free, near(seat), seat.portion.cpus as usize));
        let declared = Vec::from_iter(declared);

        // The others divide what is left, unless more are to come.
        let others =
            Vec::from_iter(seats.iter().filter(|seat| seat.portion.cpus == 0).map(|seat| near(seat)));
        let is_whole = present.iter().filter(is_pinned).count() + seats.len() >= crowd as usize;
        let mut shares =
            if is_whole && others.len() <= free.len() { cpus::share(&free, &others) } else { Vec::new() };
        shares.reverse();
        let plan = |(seat, declared): (&&Seat, Option<Vec<usize>>)| {
            let own = if seat.portion.cpus == 0 { shares.pop() } else { declared };
            let threads = match (seat.portion.cpus, &own) {
                (0, Some(own)) => own.len() * self.cores / self.cpus.len(),
                (0, None) => self.cores / crowd.max(1) as usize,
                (declared, _) => declared as usize,
            };
            let mut cpus = own.unwrap_or_else(|| self.cpus.clone());
            cpus.sort_unstable();
            let (node, devices, portion) = (seat.node, self.devices(seat), seat.portion);
            SlotPlan { node, devices, cpus, threads: threads.max(1), portion, crowd, ranks: Vec::new() }
        };
        seats.iter().zip(declared).map(plan).collect()
    }

    fn devices(&self, seat: &Seat) -> Vec<Device> {
        if seat.gpus.is_empty() {
            let (host, name) = (self.host.clone(), self.cpu_name.clone());
            return vec![Device { host, kind: DeviceKind::Cpu, uuid: None, name }];
        }
        seat.gpus.iter().map(|&gpu| as_device(&self.host, &self.gpus[gpu].gpu)).collect()
    }
}

/// `who` has a `need` that none of the `nodes` can meet.
pub fn misfit<'a>(who: &str, need: Need, nodes: impl IntoIterator<Item = &'a Inventory>) -> Refusal {
    let size = |node: &&Inventory| (node.gpus.len(), node.cores, node.memory.size);
    let Some(node) = nodes.into_iter().max_by_key(size) else { return Refusal::new("no node is left") };
    let slices = node.gpus.iter().any(|found| found.gpu.is_slice());
    let gpus =
        count(node.gpus.len(), "GPU") + if slices { " (a process sees only one MIG slice)" } else { "" };
    let (cpus, host) = (count(node.cores, "CPU"), &node.host);
    Refusal::new(format!(
        "{who} needs {need}, and no node has that: {host} has {gpus}, {cpus} and {}",
        node.memory
    ))
    .hint("lower the need, or use a larger node; `tallyho devices` shows what this one has")
}

/// The `first` of so many items, as the subject of a [`misfit`].
pub fn name_misfits(first: &ItemId, all: usize) -> String {
    let others = (all > 1).then(|| format!(" (one of {all} that are too large)"));
    format!("the item {:?}{}", first.as_str(), others.unwrap_or_default())
}
