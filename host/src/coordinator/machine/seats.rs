//! Where a term's slots and GPUs are.

use std::collections::{BTreeMap, BTreeSet};

use tallyho_core::{
    model::{Device, SlotId},
    schedule::GpuId,
};

use crate::protocol::{agent::NodeId, devices::SlotPlan};

#[derive(Default)]
pub struct Seats {
    /// By their numbers in the allocator and in plans.
    pub nodes: Vec<NodeId>,
    /// By slot: the node of its worker, and then those of its devices. Only under `--mpi` do they differ.
    slots: Vec<(NodeId, Vec<NodeId>)>,
    /// For each node: the slots whose workers have not gone, by the numbers that those have there.
    present: BTreeMap<usize, BTreeMap<usize, (SlotId, SlotPlan)>>,
    /// By their [`GpuId`].
    gpus: Vec<(NodeId, Device)>,
}

impl Seats {
    /// Gives the new slot, its worker's number on its node, and its GPUs. `homes` are the nodes of its devices.
    pub fn add(&mut self, plan: &SlotPlan, homes: Vec<NodeId>) -> (SlotId, usize, Vec<GpuId>) {
        let mut gpus = Vec::new();
        for (&home, device) in homes.iter().zip(&plan.devices).filter(|(_, device)| device.uuid.is_some()) {
            if self.gpu_id(home, device).is_none() {
                self.gpus.push((home, device.clone()));
            }
            gpus.extend(self.gpu_id(home, device));
        }
        let (slot, present) = (SlotId(self.slots.len() as u32), self.present.entry(plan.node).or_default());
        let number = (0..).zip(present.keys()).take_while(|(free, taken)| free == *taken).count();
        present.insert(number, (slot, plan.clone()));
        self.slots.push((self.nodes[plan.node], homes));
        (slot, number, gpus)
    }

    /// Its worker has gone.
    pub fn remove(&mut self, slot: SlotId) {
        for present in self.present.values_mut() {
            present.retain(|_, (other, _)| *other != slot);
        }
    }

    pub fn plans_on(&self, node: usize) -> Vec<&SlotPlan> {
        self.present.get(&node).into_iter().flat_map(BTreeMap::values).map(|(_, plan)| plan).collect()
    }

    pub fn node_of(&self, slot: SlotId) -> Option<NodeId> {
        self.slots.get(slot.get()).map(|&(node, _)| node)
    }

    pub fn number_of(&self, node: NodeId) -> Option<usize> {
        self.nodes.iter().position(|&known| known == node)
    }

    /// The slots that have their worker or a device there.
    pub fn reaching(&self, node: NodeId) -> BTreeSet<SlotId> {
        let all = (0..).map(SlotId).zip(&self.slots);
        all.filter(|(_, (own, homes))| *own == node || homes.contains(&node)).map(|(slot, _)| slot).collect()
    }

    pub fn gpu(&self, gpu: GpuId) -> &(NodeId, Device) {
        &self.gpus[gpu.0 as usize]
    }

    pub fn gpu_id(&self, node: NodeId, device: &Device) -> Option<GpuId> {
        self.gpus_of(node).find(|&gpu| self.gpu(gpu).1.uuid == device.uuid)
    }

    pub fn gpus_of(&self, node: NodeId) -> impl Iterator<Item = GpuId> {
        (0..).map(GpuId).zip(&self.gpus).filter(move |(_, (home, _))| *home == node).map(|(gpu, _)| gpu)
    }
}
