//! Gives the agents their checkers, and opens and closes slots as the waiting items need them.

use std::collections::{BTreeMap, BTreeSet};

use tallyho_core::{
    model::{Code, Job, Problem, Refusal, SlotId, Stop, StopReason, text},
    schedule::Opening,
};

use super::{Store, dispatch::Dispatcher};
use crate::{
    coordinator::Fatal,
    node::device,
    protocol::{
        agent::{NodeId, ToAgent},
        devices::Inventory,
    },
};

/// The first order to a node.
pub fn begin(store: &dyn Store, dispatcher: &mut Dispatcher, node: NodeId) {
    let cores = dispatcher.outbox.nodes[&node].inventory.cores;
    let wanted = if dispatcher.scheduler.waiting() == 0 { cores.min(16) } else { (cores / 4).clamp(2, 8) };
    let checkers = wanted.min(store.ledger().counts.total as usize).max(1);
    dispatcher.outbox.send(node, ToAgent::Begin { checkers });
}

/// Once the launcher's agents have joined. Gives why there can be no slots, if that is so.
pub fn place(store: &mut dyn Store, dispatcher: &mut Dispatcher, job: &Job) -> Result<Option<Stop>, Fatal> {
    let own = dispatcher.outbox.nodes.iter().filter(|(_, node)| !node.is_lent());
    // As people count them, with n9 before n10, and not as they happened to join.
    let mut nodes = Vec::from_iter(own.map(|(&id, node)| (id, node.inventory.clone())));
    nodes.sort_by_cached_key(|(_, inventory)| (inventory.host.len(), inventory.host.clone()));
    let (nodes, inventories): (Vec<NodeId>, Vec<Inventory>) = nodes.into_iter().unzip();
    let waiting = dispatcher.scheduler.waiting();
    nodes.iter().for_each(|&node| begin(store, dispatcher, node));
    if waiting == 0 || nodes.is_empty() {
        return Ok(None);
    }
    let placement = match device::place_job(&inventories, job, &store.ledger().settings) {
        Ok(placement) if placement.problems.is_empty() => placement,
        Ok(placement) => {
            placement.problems.into_iter().try_for_each(|problem| store.report(problem))?;
            return Ok(Some(Stop::new(StopReason::NoWorkers, "the devices cannot be told apart")));
        }
        Err(refusal) => return Ok(Some(refused(refusal))),
    };
    if job.mpi().is_some() {
        dispatcher.seats.nodes = nodes;
        placement.slots.into_iter().try_for_each(|plan| dispatcher.open(store, plan, None))?;
    } else {
        dispatcher.offer_nodes(&nodes, placement.density);
        if let Some(stop) = misfits(store, dispatcher)? {
            dispatcher.scheduler.packing = None;
            return Ok(Some(stop));
        }
    }
    tracing::info!("running {}: {}", text::count(waiting, "item"), placement.note);
    Ok(None)
}

/// Names the first of the waiting items that no node could hold, if there are any.
pub fn misfits(store: &dyn Store, dispatcher: &Dispatcher) -> Result<Option<Stop>, Fatal> {
    let misfits = dispatcher.scheduler.misfits();
    let Some(item) = misfits.first().map(|&first| store.item(first)).transpose()? else { return Ok(None) };
    let need = store.ledger().settings.need_of(&item).unwrap_or_default();
    let who = device::name_misfits(&item.id, misfits.len());
    Ok(Some(refused(device::misfit(
        &who,
        need,
        dispatcher.outbox.nodes.values().map(|node| &node.inventory),
    ))))
}

fn refused(Refusal { message, hint }: Refusal) -> Stop {
    Stop::new(StopReason::Refused, Vec::from_iter([message].into_iter().chain(hint)).join("; "))
}

pub fn rearrange(store: &mut dyn Store, dispatcher: &mut Dispatcher) -> Result<(), Fatal> {
    let changes = dispatcher.scheduler.rearrange(store.ledger());
    changes.close.into_iter().for_each(|slot| dispatcher.release(slot));
    let mut plans = BTreeMap::new();
    for at in BTreeSet::from_iter(changes.open.iter().map(|opening| opening.seat.node)) {
        let here = Vec::from_iter(changes.open.iter().filter(|opening| opening.seat.node == at));
        let node = dispatcher.seats.nodes[at];
        let (inventory, present) = (
            &dispatcher.outbox.nodes[&node].inventory,
            Vec::from_iter(dispatcher.seats.plans_of(node).map(|(_, plan)| plan)),
        );
        let seats = Vec::from_iter(here.iter().map(|opening| &opening.seat));
        plans.insert(at, inventory.furnish(&seats, &present, here[0].crowd).into_iter());
    }
    for opening in changes.open {
        warn_of_strangers(store, dispatcher, &opening)?;
        if let Some(plan) = plans.get_mut(&opening.seat.node).and_then(Iterator::next) {
            dispatcher.open(store, plan, Some(opening))?;
        }
    }
    Ok(())
}

fn warn_of_strangers(
    store: &mut dyn Store,
    dispatcher: &Dispatcher,
    Opening { seat, .. }: &Opening,
) -> Result<(), Fatal> {
    let inventory = &dispatcher.outbox.nodes[&dispatcher.seats.nodes[seat.node]].inventory;
    for found in seat.gpus.iter().map(|&gpu| &inventory.gpus[gpu]) {
        let Some(stranger) = &found.stranger else { continue };
        let device = device::as_device(&inventory.host, &found.gpu);
        let message =
            format!("{device} is shared with {stranger}, as there are too few idle GPUs for all workers");
        store.report_once(Problem::warning(Code::DeviceShared, message))?;
    }
    Ok(())
}

/// The slots that have a worker, or are to get one.
pub fn open_slots(store: &dyn Store) -> BTreeSet<SlotId> {
    store
        .ledger()
        .slots_of(store.term())
        .filter(|state| state.is_open())
        .map(|state| state.slot.slot)
        .collect()
}
