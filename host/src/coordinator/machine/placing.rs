//! Once all agents have joined, gives them their slots and checkers.

use std::collections::BTreeSet;

use tallyho_core::model::{Job, Settings, SlotId, Stop, StopReason, text};

use super::{Store, dispatch::Dispatcher};
use crate::{
    coordinator::Fatal,
    node::device,
    protocol::{
        agent::{NodeId, ToAgent},
        devices::{Inventory, SlotPlan},
    },
};

/// Gives the slots, or why there can be none.
pub fn place(
    store: &mut dyn Store,
    dispatcher: &mut Dispatcher,
    job: &Job,
    settings: &Settings,
) -> Result<Result<BTreeSet<SlotId>, Stop>, Fatal> {
    // As people count them, with n9 before n10, and not as they happened to join.
    let mut nodes = Vec::from_iter(dispatcher.outbox.nodes.clone());
    nodes.sort_by_cached_key(|(_, inventory)| (inventory.host.len(), inventory.host.clone()));
    let (nodes, inventories): (Vec<NodeId>, Vec<Inventory>) = nodes.into_iter().unzip();

    let planned = plan_slots(store, &inventories, dispatcher.scheduler.waiting(), job, settings)?;
    let (mut slots, mut opened) = (vec![Vec::new(); nodes.len()], BTreeSet::new());
    for plan in planned.iter().flatten() {
        let at = plan.node;
        let slot = dispatcher.open(store, (nodes[at], &inventories[at].host), slots[at].len(), plan)?;
        opened.insert(slot.slot);
        slots[at].push((slot, plan.clone()));
    }
    for ((node, inventory), slots) in nodes.into_iter().zip(&inventories).zip(slots) {
        let wanted =
            if slots.is_empty() { inventory.cores.min(16) } else { (inventory.cores / 4).clamp(2, 8) };
        let checkers = wanted.min(store.ledger().counts.total as usize).max(1);
        dispatcher.outbox.send(node, ToAgent::Open { slots, checkers });
    }
    Ok(planned.map(|_| opened))
}

fn plan_slots(
    store: &mut dyn Store,
    inventories: &[Inventory],
    waiting: usize,
    job: &Job,
    settings: &Settings,
) -> Result<Result<Vec<SlotPlan>, Stop>, Fatal> {
    if waiting == 0 || inventories.is_empty() {
        return Ok(Ok(Vec::new()));
    }
    Ok(match device::place_job(inventories, job, settings) {
        Ok(mut placement) if placement.problems.is_empty() => {
            tracing::info!("running {}: {}", text::count(waiting, "item"), placement.note);
            let on_cpus = placement.slots[0].devices.iter().all(|device| device.uuid.is_none());
            // Spare workers are worth their start only where a GPU or a node may fail.
            if inventories.len() == 1 && on_cpus {
                placement.slots.truncate(waiting);
            }
            Ok(placement.slots)
        }
        Ok(placement) => {
            placement.problems.into_iter().try_for_each(|problem| store.report(problem))?;
            Err(Stop::new(StopReason::NoWorkers, "the devices cannot be told apart"))
        }
        Err(refusal) => {
            let detail = Vec::from_iter([refusal.message].into_iter().chain(refusal.hint)).join("; ");
            Err(Stop::new(StopReason::Refused, detail))
        }
    })
}
