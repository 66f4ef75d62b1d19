//! Once all agents have joined, gives them their work.

use super::Driver;
use crate::{
    agent::ToAgent,
    coordinator::{Fatal, launcher, nodes::NodeId},
    device::{Inventory, SlotPlan},
    model::{Stop, StopReason, Urgency, text},
};

impl Driver<'_> {
    /// Gives every node its slots and checkers.
    pub(super) fn place(&mut self) -> Result<(), Fatal> {
        self.placed = true;
        let (nodes, inventories): (Vec<NodeId>, Vec<Inventory>) =
            self.desk.nodes.in_order().into_iter().unzip();
        let mut slots = vec![Vec::new(); nodes.len()];
        for plan in self.plan_slots(&inventories)? {
            let (at, host) = (plan.node, &inventories[plan.node].host);
            let slot = self.dispatcher.open(&mut self.desk, nodes[at], host, slots[at].len(), &plan)?;
            slots[at].push((slot, plan));
        }
        for ((node, inventory), slots) in nodes.into_iter().zip(&inventories).zip(slots) {
            let wanted =
                if slots.is_empty() { inventory.cores.min(16) } else { (inventory.cores / 4).clamp(2, 8) };
            let checkers = wanted.min(self.desk.book.run.items.count() as usize).max(1);
            self.desk.nodes.post(node, ToAgent::Open { slots, checkers });
            self.judging.open(node);
        }
        self.dispatcher.hold(&mut self.desk, self.stop.is_some())
    }

    fn plan_slots(&mut self, inventories: &[Inventory]) -> Result<Vec<SlotPlan>, Fatal> {
        let waiting = self.dispatcher.scheduler.waiting();
        if waiting == 0 || inventories.is_empty() {
            return Ok(Vec::new());
        }
        let stop = match launcher::place(inventories, &self.desk.book.run.spec.job, &self.plan.settings) {
            Ok(mut placement) if placement.problems.is_empty() => {
                tracing::info!("running {}: {}", text::count(waiting, "item"), placement.note);
                let on_cpus = placement.slots[0].devices.iter().all(|device| device.uuid.is_none());
                // Spare workers are worth their start only where a GPU or a node may fail.
                if inventories.len() == 1 && on_cpus {
                    placement.slots.truncate(waiting);
                }
                return Ok(placement.slots);
            }
            Ok(placement) => {
                placement.problems.into_iter().try_for_each(|problem| self.desk.book.report(problem))?;
                Stop::new(StopReason::NoWorkers, "the devices cannot be told apart")
            }
            Err(refusal) => {
                let detail = Vec::from_iter([refusal.message].into_iter().chain(refusal.hint)).join("; ");
                Stop::new(StopReason::Refused, detail)
            }
        };
        self.stop(stop, Urgency::Drain)?;
        Ok(Vec::new())
    }
}
