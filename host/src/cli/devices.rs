//! The flags that place workers, and the `devices` command.

use std::io::{self, Write};

use bytesize::ByteSize;
use clap::value_parser;
use serde_json::{Value, json};
use tallyho_core::model::{Cpus, DeviceChoice, Gpus, Memory, PerItem, Settings, text};

use crate::{
    node::device::{self, Placement},
    protocol::devices::{Inventory, NodeGpu, SlotPlan},
    run::Workers,
};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct PlacementArgs {
    #[command(flatten)]
    workers: WorkerArgs,
    /// The GPUs of one node that an item needs: 0, a fraction such as 0.25, several, or a {FIELD} [default: 1]
    #[arg(long, value_name = "N", help_heading = "Needs")]
    gpus_per_item: Option<PerItem<Gpus>>,
    /// The CPUs that an item needs, or a {FIELD} [default: a share of what there is]
    #[arg(long, value_name = "N", help_heading = "Needs")]
    cpus_per_item: Option<PerItem<Cpus>>,
    /// The memory that an item needs, such as 8GiB, or a {FIELD} [default: learnt when it runs out]
    #[arg(long, value_name = "SIZE", help_heading = "Needs")]
    memory_per_item: Option<PerItem<Memory>>,
}

/// Those that may differ between the members of a run.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct WorkerArgs {
    /// What to run on [default: auto]
    #[arg(long, value_enum, help_heading = "Placement")]
    device: Option<DeviceArg>,
    /// How many workers in all [default: --workers-per-gpu for each GPU, or one for each usable core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Placement")]
    workers: Option<u32>,
    /// How many workers share each GPU; with 2, one reads its item while the other computes [default: 1, or the workload's own]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..), help_heading = "Placement")]
    workers_per_gpu: Option<u32>,
    /// The memory that each node's workers may hold together [default: its cgroup's limit, Slurm's grant, or what is free]
    #[arg(long, value_name = "SIZE", help_heading = "Needs")]
    node_memory: Option<Memory>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum DeviceArg {
    /// GPUs if there are any, else the CPU
    Auto,
    /// GPUs, or an error
    Cuda,
    /// The CPU, even where there are GPUs
    Cpu,
}

impl From<DeviceArg> for DeviceChoice {
    fn from(device: DeviceArg) -> Self {
        match device {
            DeviceArg::Auto => Self::Auto,
            DeviceArg::Cuda => Self::Cuda,
            DeviceArg::Cpu => Self::Cpu,
        }
    }
}

impl WorkerArgs {
    pub fn workers(&self) -> Workers {
        let device = self.device.map(Into::into);
        let Self { workers, workers_per_gpu, node_memory, .. } = *self;
        Workers { device, workers, workers_per_gpu, node_memory, ..Workers::default() }
    }
}

impl PlacementArgs {
    pub fn workers(&self) -> Workers {
        let Self { workers, gpus_per_item, cpus_per_item, memory_per_item } = self.clone();
        Workers { gpus_per_item, cpus_per_item, memory_per_item, ..workers.workers() }
    }
}

#[derive(Debug, clap::Args)]
pub struct DevicesArgs {
    #[command(flatten)]
    placement: PlacementArgs,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl DevicesArgs {
    pub async fn run(self) -> anyhow::Result<()> {
        let mut settings = Settings::default();
        self.placement.workers().apply(&mut settings);
        let node = device::discover(settings.device, settings.node_memory).await?;
        let placement = device::place(std::slice::from_ref(&node), &settings)?;
        let shown =
            if self.json { format!("{:#}", as_json(&node, &placement)) } else { as_text(&node, &placement) };
        match writeln!(io::stdout(), "{}", text::printable(&shown)) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

fn as_json(node: &Inventory, placement: &Placement) -> Value {
    let gpu = |NodeGpu { gpu, stranger, .. }: &NodeGpu| {
        json!({
            "host": node.host,
            "kind": "cuda",
            "uuid": gpu.uuid,
            "name": gpu.name,
            "memory_bytes": gpu.memory,
            "compute_capability": gpu.capability.to_string(),
            "used_by": stranger,
        })
    };
    let devices = match placement.slots.first() {
        Some(slot) if node.gpus.is_empty() => json!(slot.devices),
        _ => node.gpus.iter().map(gpu).collect(),
    };
    let worker = |slot: &SlotPlan| json!({"gpus": Vec::from_iter(slot.devices.iter().flat_map(|device| &device.uuid)), "cpus": slot.cpus});
    let compiler = node.compiler.as_ref().and_then(|found| found.as_ref().ok());
    json!({
        "format": "tallyho.devices/1",
        "note": placement.note,
        "devices": devices,
        "memory_bytes": node.memory.size,
        "workers": Vec::from_iter(placement.slots.iter().map(worker)),
        "cuda_driver": node.driver.map(|version| version.to_string()),
        "nvrtc": compiler.map(|compiler| compiler.version.to_string()),
    })
}

fn as_text(node: &Inventory, placement: &Placement) -> String {
    let mut lines = vec![format!("{}: {}", node.host, placement.note), String::new()];
    let lists: Vec<String> = placement.slots.iter().map(|slot| ranges(&slot.cpus)).collect();
    let width = lists.iter().map(String::len).fold("CPUs".len(), usize::max);
    lines.push(format!("worker  {:width$}  device", "CPUs"));
    for (worker, (slot, cpus)) in placement.slots.iter().zip(&lists).enumerate() {
        for device in &slot.devices {
            let device = match node
                .gpus
                .iter()
                .find(|found| device.uuid.as_ref().is_some_and(|uuid| uuid.0 == found.gpu.uuid))
            {
                Some(NodeGpu { gpu, stranger, .. }) => {
                    let shared = stranger
                        .as_ref()
                        .map(|stranger| format!(", shared with {stranger}"))
                        .unwrap_or_default();
                    format!("{}  {}, {}{shared}", gpu.uuid, gpu.name, ByteSize(gpu.memory))
                }
                None => device.name.clone(),
            };
            lines.push(format!("{worker:<6}  {cpus:width$}  {device}"));
        }
    }
    lines.push(format!("\nmemory  {}", node.memory));
    if let Some(version) = node.driver {
        lines.push(format!("driver  CUDA {version}"));
    }
    match &node.compiler {
        Some(Ok(compiler)) => {
            lines.push(format!("NVRTC   {}, {}", compiler.version, compiler.path.display()))
        }
        Some(Err(why)) => lines.push(format!("NVRTC   {why}")),
        None => {}
    }
    lines.join("\n")
}

/// Ascending numbers in the form `0-3,8`.
fn ranges(numbers: &[usize]) -> String {
    let spell = |run: &[usize]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run.iter().map(usize::to_string).collect(),
    };
    Vec::from_iter(numbers.chunk_by(|a, b| a + 1 == *b).map(spell)).join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpus_are_listed_as_ranges() {
        assert_eq!(ranges(&[0, 1, 2, 5, 8, 9]), "0-2,5,8-9");
    }
}
