//! Gathers places for single workers into slots for the ranks of an MPI program.

use tallyho_core::model::{Portion, Refusal, Settings, text::count};

use super::{Placement, place};
use crate::protocol::devices::{Inventory, SlotPlan};

/// Each rank gets what a worker would: a GPU, or a core. `--workers` counts the slots.
pub fn place_ranks(nodes: &[Inventory], settings: &Settings, ranks: usize) -> Result<Placement, Refusal> {
    let with_places = |places| place(nodes, &Settings { workers: places, ..settings.clone() });
    let mut placement = with_places(None)?;
    let room = placement.slots.len();
    let on_gpus = placement.slots.iter().flat_map(|slot| &slot.devices).any(|device| device.uuid.is_some());
    if on_gpus && ranks > room && settings.workers.is_none() {
        return Err(Refusal::new(format!(
            "--mpi is {ranks}, but the GPUs have room for {}",
            count(room, "rank")
        ))
        .hint("ask for more GPUs, let ranks share them with --workers-per-gpu, or use --device cpu"));
    }
    let wanted = settings.workers.map_or((room / ranks).max(1), |workers| workers as usize);
    let needed = wanted.saturating_mul(ranks);
    if needed > room {
        placement = with_places(Some(needed.try_into().unwrap_or(u32::MAX)))?;
    }
    if placement.slots.len() < ranks {
        return Err(Refusal::new(format!(
            "--mpi is {ranks}, but GPUs in exclusive mode take only one rank each"
        ))
        .hint("ask for more GPUs"));
    }
    let slots = Vec::from_iter(pack(placement.slots, ranks).into_iter().take(wanted).map(slot));
    let kind = if on_gpus { "GPU" } else { "core" };
    let how =
        if needed > room { format!("sharing {}", count(room, kind)) } else { format!("each on a {kind}") };
    let note = format!("{} of {}, {how}", count(slots.len(), "MPI slot"), count(ranks, "rank"));
    Ok(Placement { slots, note, ..placement })
}

/// Groups that fit on one node come first, with the nodes in turn. What is left over spans nodes.
fn pack(mut places: Vec<SlotPlan>, ranks: usize) -> Vec<Vec<SlotPlan>> {
    places.sort_by_key(|place| place.node);
    let (mut whole, mut left) = (Vec::new(), Vec::new());
    for node in places.chunk_by(|a, b| a.node == b.node) {
        left.extend_from_slice(node.chunks_exact(ranks).remainder());
        whole.extend(node.chunks_exact(ranks).enumerate());
    }
    whole.sort_by_key(|&(turn, _)| turn);
    whole.into_iter().map(|(_, group)| group).chain(left.chunks_exact(ranks)).map(<[_]>::to_vec).collect()
}

/// Its worker runs beside the first rank.
fn slot(ranks: Vec<SlotPlan>) -> SlotPlan {
    let mut devices = Vec::new();
    for device in ranks.iter().flat_map(|rank| &rank.devices) {
        if !devices.contains(device) {
            devices.push(device.clone());
        }
    }
    SlotPlan { devices, portion: Portion::default(), ranks: ranks.clone(), ..ranks[0].clone() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slot_spans_nodes_only_with_what_is_left_over() {
        let place = |node| SlotPlan { node, ..SlotPlan::default() };
        let packed = pack([0, 1, 2, 0, 1, 0, 1, 0, 0].map(place).into(), 2);
        let nodes = Vec::from_iter(packed.iter().map(|group| [group[0].node, group[1].node]));
        assert_eq!(nodes, [[0, 0], [1, 1], [0, 0], [0, 1]]);
    }
}
