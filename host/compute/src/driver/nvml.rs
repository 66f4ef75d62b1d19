//! What only NVML knows: the MIG slices, of which CUDA may show a process just one, and who uses a GPU how much.

use nvml_wrapper::{Device, Nvml, enums::device::UsedGpuMemory, struct_wrappers::device::ProcessInfo};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: String,
    /// Their UUIDs. Empty unless it is in MIG mode.
    pub slices: Vec<String>,
}

/// Every card that this process may open, whatever `CUDA_VISIBLE_DEVICES` says. `None` without NVML.
pub fn cards() -> Option<Vec<Card>> {
    let nvml = Nvml::init().ok()?;
    // The count includes cards that this process has no right to open.
    let cards = (0..nvml.device_count().ok()?).filter_map(|index| nvml.device_by_index(index).ok());
    Some(cards.filter_map(|card| Some(Card { uuid: card.uuid().ok()?, slices: slices(&card) })).collect())
}

fn slices(card: &Device) -> Vec<String> {
    // Any of the places may be vacant.
    let places = 0..card.mig_device_count().unwrap_or(0);
    places.filter_map(|index| card.mig_device_by_index(index).ok()?.uuid().ok()).collect()
}

/// One GPU or slice at one moment. What it cannot tell is absent, as a slice's load and energy are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Reading {
    pub uuid: String,
    /// Of the last sixth of a second to a second, by the product: the time in which some kernel ran.
    pub busy_percent: Option<u32>,
    /// Since the driver was loaded.
    pub millijoules: Option<u64>,
    pub used_memory: Option<u64>,
    pub total_memory: Option<u64>,
    /// Those with a CUDA context.
    pub processes: Option<Vec<Process>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub id: u32,
    pub memory: Option<u64>,
}

/// Reads the GPUs with these UUIDs again and again, for as long as `take` wants more. Does nothing without NVML.
pub fn watch(uuids: &[String], mut take: impl FnMut(Vec<Reading>) -> bool) {
    let Ok(nvml) = Nvml::init() else { return };
    let devices =
        Vec::from_iter(uuids.iter().filter_map(|uuid| Some((uuid, nvml.device_by_uuid(&**uuid).ok()?))));
    while take(devices.iter().map(|(uuid, device)| read(uuid, device)).collect()) {}
}

fn read(uuid: &str, device: &Device) -> Reading {
    let process = |ProcessInfo { pid, used_gpu_memory, .. }| match used_gpu_memory {
        UsedGpuMemory::Used(bytes) => Process { id: pid, memory: Some(bytes) },
        UsedGpuMemory::Unavailable => Process { id: pid, memory: None },
    };
    let memory = device.memory_info().ok();
    Reading {
        uuid: uuid.to_owned(),
        busy_percent: device.utilization_rates().ok().map(|rates| rates.gpu.min(100)),
        millijoules: device.total_energy_consumption().ok(),
        used_memory: memory.as_ref().map(|memory| memory.used),
        total_memory: memory.map(|memory| memory.total),
        processes: device.running_compute_processes().ok().map(|all| all.into_iter().map(process).collect()),
    }
}
