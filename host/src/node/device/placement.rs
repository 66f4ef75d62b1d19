//! Settles how densely workers sit on the nodes, and shows the slots that a long queue would get.

use std::collections::{BTreeMap, BTreeSet};

use tallyho_core::{
    model::{Code, DeviceChoice, DeviceKind, Gpus, Need, PerItem, Problem, Refusal, Settings, text::count},
    schedule::{Allocator, Company, Demand, Density, Seat},
};

use super::seating::misfit;
use crate::protocol::devices::{Inventory, SlotPlan};

/// More than this on one node is taken for a slip of the finger.
const MOST_WORKERS_A_NODE: usize = 4096;

#[derive(Clone, Debug)]
pub struct Placement {
    /// It has the nodes, in their order.
    pub(super) allocator: Allocator,
    pub density: Density,
    /// For items with the need that all have. Never empty. Nodes take turns, and every device comes once before any
    /// comes again.
    pub slots: Vec<SlotPlan>,
    /// What was chosen and why, as a line for the user.
    pub note: String,
    /// GPUs that more than one node claims.
    pub problems: Vec<Problem>,
    /// Why these slots cannot run a workload's kernels: one has a GPU but no NVRTC that suits it.
    pub kernel_refusal: Option<Refusal>,
}

impl Placement {
    pub fn could_hold(&self, need: Need) -> bool {
        self.allocator.roomiest_for((need, Company::ANY)).is_some()
    }
}

pub fn place(nodes: &[Inventory], settings: &Settings) -> Result<Placement, Refusal> {
    let (density, need) = (density(nodes, settings)?, settings.common_need());
    let mut allocator = Allocator::default();
    allocator.add_nodes(nodes.iter().map(|node| node.offer(density)), density);
    let (wish, wanted) = ((need, Company::ANY), MOST_WORKERS_A_NODE * nodes.len());
    let layout = allocator.lay_out(&[Demand { wish, wanted, tenants: Vec::new() }], &[]);
    if layout.opened.is_empty() {
        return Err(misfit("each item", need, nodes));
    }
    let seats = || layout.opened.iter().map(|(_, seat)| seat);
    let furnish = |(at, node): (usize, &Inventory)| {
        node.furnish(&Vec::from_iter(seats().filter(|seat| seat.node == at)), &[], layout.crowds[at])
            .into_iter()
    };
    let mut plans = Vec::from_iter(nodes.iter().enumerate().map(furnish));
    let slots = Vec::from_iter(seats().filter_map(|seat| plans[seat.node].next()));

    let mut note = describe(nodes, &slots, settings, density);
    let is_exclusive = |seat: &Seat| seat.portion.share != seat.shape.portion.share;
    if seats().any(is_exclusive) {
        note += "; a GPU in exclusive mode takes only one";
    } else if let Some(workers) =
        settings.workers.filter(|&it| slots.len() < it as usize && !settings.has_mixed_needs())
    {
        note += &format!("; not {workers}, as each needs {need}");
    }
    note.extend(crowding(nodes, &slots).filter(|_| !settings.has_mixed_needs()));
    let problems = duplicates(nodes.iter().filter(|_| density.on_gpus));
    Ok(Placement { kernel_refusal: kernel_refusal(nodes, &slots), allocator, density, slots, note, problems })
}

pub fn duplicates<'a>(nodes: impl Iterator<Item = &'a Inventory>) -> Vec<Problem> {
    let (mut owners, mut problems) = (BTreeMap::new(), Vec::new());
    for (index, Inventory { host, gpus, .. }) in nodes.enumerate() {
        for uuid in gpus.iter().map(|found| &found.gpu.uuid) {
            if let Some((owner, first)) = owners.insert(uuid, (index, host)) {
                let message = format!(
                    "{uuid} was given both to agent {owner} on {first} and to agent {index} on {host}"
                );
                problems.push(Problem::error(Code::DeviceDuplicate, message));
            }
        }
    }
    problems
}

fn density(nodes: &[Inventory], settings: &Settings) -> Result<Density, Refusal> {
    let need = settings.common_need();
    let wants_none = settings.device == DeviceChoice::Cpu || need.gpus == Some(Gpus::NONE);
    let on_gpus = !wants_none && nodes.iter().any(|node| !node.gpus.is_empty());
    let units =
        if on_gpus { gpu_units(nodes, need.gpus.unwrap_or(Gpus::ONE))? } else { cpu_units(nodes, settings)? };
    if settings.workers.is_some_and(|workers| workers as usize > MOST_WORKERS_A_NODE * nodes.len()) {
        let workers = count(settings.workers.unwrap_or(0), "worker");
        return Err(Refusal::new(format!(
            "{workers} are too many: a node takes at most {MOST_WORKERS_A_NODE}"
        )));
    }
    let gives_shares = settings.gives_gpu_shares();
    let sharers = match (settings.workers_per_gpu, settings.workers) {
        (Some(_), _) if gives_shares => {
            return Err(Refusal::new(
                "--workers-per-gpu and this --gpus-per-item both say how GPUs are shared",
            )
            .hint("give only one of the two"));
        }
        (Some(each), _) if each as usize > MOST_WORKERS_A_NODE => {
            let message = format!("{each} workers are too many: a node takes at most {MOST_WORKERS_A_NODE}");
            return Err(Refusal::new(message));
        }
        (Some(each), Some(workers)) if workers > units.saturating_mul(each) => {
            let room = units * each;
            let message =
                format!("--workers is {workers}, but --workers-per-gpu {each} leaves room for only {room}");
            return Err(Refusal::new(message).hint("give only one of the two"));
        }
        (Some(each), _) => each,
        (None, Some(workers)) if !gives_shares => workers.div_ceil(units.max(1)),
        (None, _) => 1,
    };
    Ok(Density { on_gpus, sharers, most_workers: settings.workers.unwrap_or(u32::MAX) })
}

/// How many items could have `each` to themselves.
fn gpu_units(nodes: &[Inventory], each: Gpus) -> Result<u32, Refusal> {
    let each = each.count() as usize;
    if each > 1 && nodes.iter().flat_map(|node| &node.gpus).any(|found| found.gpu.is_slice()) {
        let message =
            format!("--gpus-per-item {each} cannot be met by MIG slices, as a process may see only one");
        return Err(Refusal::new(message).hint("name only whole GPUs in CUDA_VISIBLE_DEVICES"));
    }
    let most = nodes.iter().map(|node| node.gpus.len()).max().unwrap_or(0);
    if most < each {
        let message = format!("--gpus-per-item is {each}, but no node has more than {}", count(most, "GPU"));
        return Err(Refusal::new(message).hint("`tallyho devices` lists the GPUs that can be used"));
    }
    Ok(nodes.iter().map(|node| (node.gpus.len() / each) as u32).sum())
}

fn cpu_units(nodes: &[Inventory], settings: &Settings) -> Result<u32, Refusal> {
    let wants_none = settings.gpus_per_item == Some(PerItem::Same(Gpus::NONE));
    // Where a field holds the need, an item that does need a GPU is refused by name.
    let is_by_field = settings.gpus_per_item.as_ref().is_some_and(|it| it.field().is_some());
    let needs_gpus = [
        ("--device cuda", settings.device == DeviceChoice::Cuda),
        (
            "--gpus-per-item",
            settings.gpus_per_item.is_some()
                && !wants_none
                && (!is_by_field || settings.device == DeviceChoice::Cpu),
        ),
        ("--workers-per-gpu", settings.workers_per_gpu.is_some()),
    ];
    let Some((flag, _)) = needs_gpus.into_iter().find(|&(_, given)| given) else {
        let broken = nodes
            .iter()
            .filter(|node| node.expects_gpus && settings.device == DeviceChoice::Auto && !wants_none);
        if let Some((host, why)) = broken.filter_map(|node| Some((&node.host, node.missing.as_ref()?))).next()
        {
            return Err(Refusal::new(format!(
                "{host} has GPUs or was granted some, and none works: {}",
                why.reason
            ))
            .hint(format!("{}; to work on the CPU, add --device cpu", why.remedy)));
        }
        return Ok(nodes.iter().map(|node| node.cores.max(1) as u32).sum());
    };
    if settings.device == DeviceChoice::Cpu || wants_none {
        let other = if wants_none { "--gpus-per-item 0" } else { "--device cpu" };
        let refusal = Refusal::new(format!("{flag} has no meaning with {other}"));
        return Err(refusal.hint("leave one of them out; --workers sets the number of workers on a CPU"));
    }
    // A run remembers the flag, so leaving it out may not do.
    let undo = if flag == "--gpus-per-item" { ", or make it 0" } else { "" };
    Err(match nodes.iter().find_map(|node| Some((&node.host, node.missing.as_ref()?))) {
        Some((host, why)) => Refusal::new(format!("{flag} needs a GPU, and {host} has none: {}", why.reason))
            .hint(format!("{}; to work on the CPU, leave out {flag}{undo}", why.remedy)),
        None => Refusal::new(format!("{flag} needs a GPU, and none was found")),
    })
}

fn describe(nodes: &[Inventory], slots: &[SlotPlan], settings: &Settings, density: Density) -> String {
    let workers =
        if settings.has_mixed_needs() { "workers by need".into() } else { count(slots.len(), "worker") };
    let devices = || slots.iter().flat_map(|slot| &slot.devices);
    let mut note = if density.on_gpus {
        let found: usize = nodes.iter().map(|node| node.gpus.len()).sum();
        let used = devices().map(|device| &device.uuid).collect::<BTreeSet<_>>().len();
        let names = Vec::from_iter(devices().map(|device| &*device.name).collect::<BTreeSet<_>>()).join(", ");
        let part =
            if used < found && !settings.has_mixed_needs() { format!("{used} of ") } else { String::new() };
        format!("{workers} on {part}{} ({names})", count(found, "GPU"))
    } else {
        format!("{workers} on the CPU")
    };
    if nodes.len() > 1 {
        note += &format!(
            " of {}",
            count(slots.iter().map(|slot| slot.node).collect::<BTreeSet<_>>().len(), "node")
        );
    }
    match nodes.iter().find_map(|node| Some((&node.host, &node.missing.as_ref()?.reason))) {
        Some((_, reason)) if !density.on_gpus => format!("{note}, as {reason}"),
        Some((host, reason)) => format!("{note}; on {host}, {reason}"),
        None => note,
    }
}

fn crowding(nodes: &[Inventory], slots: &[SlotPlan]) -> Option<String> {
    nodes.iter().enumerate().find_map(|(index, node)| {
        let workers = slots.iter().filter(|slot| slot.node == index).count();
        let (cpus, host) = (count(node.cores, "CPU"), &node.host);
        (workers > node.cores)
            .then(|| format!("; {workers} workers outnumber the {cpus} of {host}, and may wait for them"))
    })
}

fn kernel_refusal(nodes: &[Inventory], slots: &[SlotPlan]) -> Option<Refusal> {
    let on_gpus =
        slots.iter().filter(|slot| slot.devices.iter().any(|device| device.kind == DeviceKind::Cuda));
    on_gpus.map(|slot| &nodes[slot.node]).find_map(|node| {
        let why = node.kernel_fault()?;
        let refusal =
            Refusal::new(format!("the workload's kernels cannot run on {}: {}", node.host, why.reason));
        Some(refusal.hint(format!("{}; or use --device cpu", why.remedy)))
    })
}

#[cfg(test)]
mod tests;
