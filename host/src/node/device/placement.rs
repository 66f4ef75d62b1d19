//! Decides how many workers there are, and which devices and CPUs each gets.

use std::collections::{BTreeMap, BTreeSet};

use tallyho_core::model::{Code, Device, DeviceChoice, DeviceKind, Problem, Refusal, Settings, text::count};

use super::{binding::as_device, cpus};
use crate::protocol::devices::{Inventory, NodeGpu, SlotPlan};

/// More than this on one node is taken for a slip of the finger.
const MOST_WORKERS_A_NODE: usize = 4096;

#[derive(Clone, Debug)]
pub struct Placement {
    /// Never empty. Nodes take turns, and every device comes once before any comes again.
    pub slots: Vec<SlotPlan>,
    /// What was chosen and why, as a line for the user.
    pub note: String,
    /// GPUs that more than one node claims. Only the first claim has a slot.
    pub problems: Vec<Problem>,
    /// Why these slots cannot run a workload's kernels: one has a GPU but no NVRTC that suits it.
    pub kernel_refusal: Option<Refusal>,
}

/// What one worker has to itself unless there are more workers than these: a core, or an item's GPUs.
#[derive(Clone, Copy)]
struct Unit<'a> {
    node: usize,
    gpus: &'a [&'a NodeGpu],
}

pub fn place(nodes: &[Inventory], settings: &Settings) -> Result<Placement, Refusal> {
    let (gpus, problems) = claim_gpus(nodes, settings.device);
    let on_gpus = gpus.iter().any(|node| !node.is_empty());
    let units = if on_gpus { gpu_units(&gpus, settings)? } else { cpu_units(nodes, settings)? };
    let wanted = worker_count(units.len(), nodes.len(), settings)?;
    let is_shareable = |unit: &Unit| unit.gpus.iter().all(|found| !found.gpu.is_exclusive);
    let workers =
        (0..wanted).filter(|&worker| worker < units.len() || is_shareable(&units[worker % units.len()]));
    let workers = Vec::from_iter(workers);
    let unit_of = |worker: &usize| units[worker % units.len()];

    let mut shares: Vec<_> = (nodes.iter().enumerate())
        .map(|(index, node)| {
            let own = workers.iter().map(unit_of).filter(|unit| unit.node == index);
            let near: Vec<&[usize]> =
                own.map(|unit| unit.gpus.first().map_or(&[][..], |gpu| &gpu.near)).collect();
            cpus::share(&node.cpus, &near).into_iter()
        })
        .collect();
    let slots: Vec<SlotPlan> = (workers.iter())
        .map(|worker| {
            let unit = unit_of(worker);
            let is_shared = on_gpus && is_shareable(&unit);
            let sharers = if is_shared { (wanted - worker % units.len()).div_ceil(units.len()) } else { 1 };
            let cpus = shares[unit.node].next().unwrap_or_default();
            SlotPlan {
                node: unit.node,
                devices: unit.devices(&nodes[unit.node]),
                cpus,
                sharers: sharers as u32,
                ranks: Vec::new(),
            }
        })
        .collect();
    let mut note = describe(nodes, &slots, gpus.iter().map(Vec::len).sum());
    if slots.len() < wanted {
        note += &format!("; not {wanted}, as a GPU in exclusive mode takes only one");
    }
    note.extend(crowding(nodes, &slots));
    Ok(Placement { kernel_refusal: kernel_refusal(nodes, &slots), slots, note, problems })
}

impl Unit<'_> {
    fn devices(&self, node: &Inventory) -> Vec<Device> {
        if self.gpus.is_empty() {
            let (host, name) = (node.host.clone(), node.cpu_name.clone());
            return vec![Device { host, kind: DeviceKind::Cpu, uuid: None, name }];
        }
        self.gpus.iter().map(|found| as_device(&node.host, &found.gpu)).collect()
    }
}

/// Each node's GPUs, less those that an earlier node has.
fn claim_gpus(nodes: &[Inventory], choice: DeviceChoice) -> (Vec<Vec<&NodeGpu>>, Vec<Problem>) {
    let (mut claimed, mut problems) = (vec![Vec::new(); nodes.len()], Vec::new());
    let mut owners = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate().filter(|_| choice != DeviceChoice::Cpu) {
        for found in &node.gpus {
            let (uuid, host) = (&found.gpu.uuid, &node.host);
            match *owners.entry(uuid).or_insert(index) {
                owner if owner == index => claimed[index].push(found),
                owner => problems.push(Problem::error(
                    Code::DeviceDuplicate,
                    format!(
                        "{uuid} was given both to agent {owner} on {} and to agent {index} on {host}",
                        nodes[owner].host
                    ),
                )),
            }
        }
    }
    (claimed, problems)
}

fn gpu_units<'a>(gpus: &'a [Vec<&'a NodeGpu>], settings: &Settings) -> Result<Vec<Unit<'a>>, Refusal> {
    let each = settings.gpus_per_item.unwrap_or(1).max(1) as usize;
    if each > 1 && gpus.iter().flatten().any(|found| found.gpu.is_slice()) {
        let message =
            format!("--gpus-per-item {each} cannot be met by MIG slices, as a process may see only one");
        return Err(Refusal::new(message).hint("name only whole GPUs in CUDA_VISIBLE_DEVICES"));
    }
    let units = in_turns(gpus.len(), |node, turn| gpus[node].chunks_exact(each).nth(turn));
    if units.is_empty() {
        let most = gpus.iter().map(Vec::len).max().unwrap_or(0);
        let message = format!("--gpus-per-item is {each}, but no node has more than {}", count(most, "GPU"));
        return Err(Refusal::new(message).hint("`tallyho devices` lists the GPUs that can be used"));
    }
    Ok(units)
}

fn cpu_units(nodes: &[Inventory], settings: &Settings) -> Result<Vec<Unit<'static>>, Refusal> {
    let needs_gpus = [
        ("--device cuda", settings.device == DeviceChoice::Cuda),
        ("--gpus-per-item", settings.gpus_per_item.is_some()),
        ("--workers-per-gpu", settings.workers_per_gpu.is_some()),
    ];
    let Some((flag, _)) = needs_gpus.into_iter().find(|&(_, given)| given) else {
        let broken = nodes.iter().filter(|node| node.expects_gpus && settings.device == DeviceChoice::Auto);
        if let Some((host, why)) = broken.filter_map(|node| Some((&node.host, node.missing.as_ref()?))).next()
        {
            return Err(Refusal::new(format!(
                "{host} has GPUs or was granted some, and none works: {}",
                why.reason
            ))
            .hint(format!("{}; to work on the CPU, add --device cpu", why.remedy)));
        }
        return Ok(in_turns(nodes.len(), |node, turn| (turn < nodes[node].cores.max(1)).then_some(&[][..])));
    };
    if settings.device == DeviceChoice::Cpu {
        let refusal = Refusal::new(format!("{flag} has no meaning with --device cpu"));
        return Err(refusal.hint("leave one of them out; --workers sets the number of workers on a CPU"));
    }
    Err(match nodes.iter().find_map(|node| Some((&node.host, node.missing.as_ref()?))) {
        Some((host, why)) => Refusal::new(format!("{flag} needs a GPU, and {host} has none: {}", why.reason))
            .hint(format!("{}; to work on the CPU, leave out {flag}", why.remedy)),
        None => Refusal::new(format!("{flag} needs a GPU, and none was found")),
    })
}

/// Each node's first unit, then each node's second, and so on. `unit` gives its GPUs, if there is such a unit.
fn in_turns<'a>(nodes: usize, unit: impl Fn(usize, usize) -> Option<&'a [&'a NodeGpu]>) -> Vec<Unit<'a>> {
    let round =
        |turn| (0..nodes).filter_map(|node| Some(Unit { node, gpus: unit(node, turn)? })).collect::<Vec<_>>();
    (0..).map(round).take_while(|round| !round.is_empty()).flatten().collect()
}

fn worker_count(units: usize, nodes: usize, settings: &Settings) -> Result<usize, Refusal> {
    let room = units * settings.workers_per_gpu.unwrap_or(1) as usize;
    let workers = settings.workers.map_or(room, |workers| workers as usize);
    if units == 0 || workers == 0 {
        return Err(Refusal::new("there would be no worker"));
    }
    if let Some(each) = settings.workers_per_gpu.filter(|_| workers > room) {
        let message =
            format!("--workers is {workers}, but --workers-per-gpu {each} leaves room for only {room}");
        return Err(Refusal::new(message).hint("give only one of the two"));
    }
    if workers > MOST_WORKERS_A_NODE * nodes {
        let message = format!("{workers} workers are too many: a node takes at most {MOST_WORKERS_A_NODE}");
        return Err(Refusal::new(message));
    }
    Ok(workers)
}

/// `found` is the number of GPUs that could have been used.
fn describe(nodes: &[Inventory], slots: &[SlotPlan], found: usize) -> String {
    let workers = count(slots.len(), "worker");
    let devices = || slots.iter().flat_map(|slot| &slot.devices);
    let mut note = if found == 0 {
        format!("{workers} on the CPU")
    } else {
        let used = devices().map(|device| &device.uuid).collect::<BTreeSet<_>>().len();
        let names = Vec::from_iter(devices().map(|device| &*device.name).collect::<BTreeSet<_>>()).join(", ");
        let part = if used < found { format!("{used} of ") } else { String::new() };
        format!("{workers} on {part}{} ({names})", count(found, "GPU"))
    };
    if nodes.len() > 1 {
        note += &format!(
            " of {}",
            count(slots.iter().map(|slot| slot.node).collect::<BTreeSet<_>>().len(), "node")
        );
    }
    match nodes.iter().find_map(|node| Some((&node.host, &node.missing.as_ref()?.reason))) {
        Some((_, reason)) if found == 0 => format!("{note}, as {reason}"),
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
