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
    spares: &mut Vec<SlotPlan>,
) -> Result<Result<BTreeSet<SlotId>, Stop>, Fatal> {
    // As people count them, with n9 before n10, and not as they happened to join.
    let mut nodes = Vec::from_iter(dispatcher.outbox.nodes.clone());
    nodes.sort_by_cached_key(|(_, inventory)| (inventory.host.len(), inventory.host.clone()));
    let (nodes, inventories): (Vec<NodeId>, Vec<Inventory>) = nodes.into_iter().unzip();

    let waiting = dispatcher.scheduler.waiting();
    let mut planned = plan_slots(store, &inventories, waiting, job, settings)?;
    // Spare workers are worth their start only where a GPU or a node may fail.
    if let (Ok(plans), [_]) = (&mut planned, &inventories[..])
        && plans.iter().flat_map(|plan| &plan.devices).all(|device| device.uuid.is_none())
    {
        *spares = plans.split_off(waiting.min(plans.len()));
    }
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

/// Opens as many of the `spares` as items wait.
pub fn open_spares(
    store: &mut dyn Store,
    dispatcher: &mut Dispatcher,
    spares: &mut Vec<SlotPlan>,
) -> Result<(), Fatal> {
    let Some((&node, inventory)) = dispatcher.outbox.nodes.first_key_value() else { return Ok(()) };
    let (host, mut slots) = (inventory.host.clone(), Vec::new());
    for plan in spares.drain(..spares.len().min(dispatcher.scheduler.waiting())) {
        let number = store.ledger().slots_of(store.term()).count();
        slots.push((dispatcher.open(store, (node, &host), number, &plan)?, plan));
    }
    if !slots.is_empty() {
        dispatcher.outbox.send(node, ToAgent::Open { slots, checkers: 0 });
    }
    Ok(())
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
        Ok(placement) if placement.problems.is_empty() => {
            tracing::info!("running {}: {}", text::count(waiting, "item"), placement.note);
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
