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
    /// Those whose workers have not gone.
    slots: BTreeMap<SlotId, Place>,
    on_node: BTreeMap<NodeId, BTreeMap<usize, SlotId>>,
    next_slot: u32,
    /// By their [`GpuId`].
    gpus: Vec<(NodeId, Device)>,
}

struct Place {
    node: NodeId,
    /// Of its devices. Only under `--mpi` are they other nodes.
    homes: Vec<NodeId>,
    plan: SlotPlan,
}

impl Seats {
    pub fn next_slot(&self) -> SlotId {
        SlotId(self.next_slot)
    }

    pub fn skip_to(&mut self, next: SlotId) {
        self.next_slot = self.next_slot.max(next.0);
    }

    /// The lowest number that no worker on the node has.
    pub fn free_number(&self, node: NodeId) -> usize {
        (0..)
            .zip(self.on_node.get(&node).into_iter().flat_map(BTreeMap::keys))
            .take_while(|(free, it)| free == *it)
            .count()
    }

    /// Gives the slot's GPUs. `homes` are the nodes of its devices.
    pub fn add(
        &mut self,
        slot: SlotId,
        (node, number): (NodeId, usize),
        plan: &SlotPlan,
        homes: Vec<NodeId>,
    ) -> Vec<GpuId> {
        let mut gpus = Vec::new();
        for (&home, device) in homes.iter().zip(&plan.devices).filter(|(_, device)| device.uuid.is_some()) {
            if self.gpu_id(home, device).is_none() {
                self.gpus.push((home, device.clone()));
            }
            gpus.extend(self.gpu_id(home, device));
        }
        self.on_node.entry(node).or_default().insert(number, slot);
        self.slots.insert(slot, Place { node, homes, plan: plan.clone() });
        self.skip_to(SlotId(slot.0 + 1));
        gpus
    }

    /// Its worker has gone. False if that was known.
    pub fn remove(&mut self, slot: SlotId) -> bool {
        let Some(Place { node, .. }) = self.slots.remove(&slot) else { return false };
        self.on_node.entry(node).or_default().retain(|_, other| *other != slot);
        true
    }

    pub fn slots_on(&self, node: NodeId) -> Vec<SlotId> {
        self.plans_of(node).map(|(slot, _)| slot).collect()
    }

    pub fn has_slots(&self, node: NodeId) -> bool {
        self.plans_of(node).next().is_some()
    }

    pub fn plans_of(&self, node: NodeId) -> impl Iterator<Item = (SlotId, &SlotPlan)> {
        self.on_node
            .get(&node)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(|slot| (*slot, &self.slots[slot].plan))
    }

    pub fn node_of(&self, slot: SlotId) -> Option<NodeId> {
        self.slots.get(&slot).map(|place| place.node)
    }

    pub fn number_of(&self, node: NodeId) -> Option<usize> {
        self.nodes.iter().position(|&known| known == node)
    }

    /// The slots that have their worker or a device there.
    pub fn reaching(&self, node: NodeId) -> BTreeSet<SlotId> {
        self.slots
            .iter()
            .filter(|(_, it)| it.node == node || it.homes.contains(&node))
            .map(|(&slot, _)| slot)
            .collect()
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
