//! The nodes of a term: what each has, what it has promised to slots, and what was measured there.

use std::collections::BTreeMap;

use crate::model::{
    Budget, DeviceUuid, Gpus, Load, Memory, Portion, Usage,
    event::{Attempted, Slot},
};

#[derive(Default)]
pub struct NodeState {
    pub facts: serde_json::Value,
    pub member: String,
    pub has_left: bool,
    /// A release that knew no needs stored none.
    pub budget: Option<Budget>,
    /// The latest.
    pub load: Option<Load>,
    promised_cpus: u64,
    promised_memory: u64,
    promised_gpus: BTreeMap<DeviceUuid, u64>,
}

impl NodeState {
    /// Counts a new slot's portion, and names what is now promised twice, if anything is.
    pub(super) fn promise(&mut self, slot: &Slot) -> Option<String> {
        let Portion { share, cpus, memory } = slot.portion;
        self.promised_cpus = self.promised_cpus.saturating_add(cpus.into());
        self.promised_memory = self.promised_memory.saturating_add(memory.0);
        let mut short = None;
        for uuid in slot.devices.iter().flat_map(|device| &device.uuid) {
            let promised = self.promised_gpus.entry(uuid.clone()).or_default();
            *promised += share.parts();
            if *promised > Gpus::ONE.parts() {
                short = Some(format!("more than all of {uuid}"));
            }
        }
        match self.budget {
            Some(budget) if self.promised_cpus > budget.cpus.into() => Some("more CPUs than it has".into()),
            Some(budget) if self.promised_memory > budget.memory.0 => Some("more memory than it has".into()),
            _ => short,
        }
    }

    pub(super) fn take_back(&mut self, slot: &Slot) {
        let Portion { share, cpus, memory } = slot.portion;
        self.promised_cpus = self.promised_cpus.saturating_sub(cpus.into());
        self.promised_memory = self.promised_memory.saturating_sub(memory.0);
        for uuid in slot.devices.iter().flat_map(|device| &device.uuid) {
            self.promised_gpus.entry(uuid.clone()).and_modify(|it| *it = it.saturating_sub(share.parts()));
        }
    }
}

/// What a term's succeeded attempts have used, and how busy its GPUs were.
#[derive(Clone, Copy, Debug, Default)]
pub struct Used {
    pub attempts: u32,
    pub wall_sec: f64,
    pub cpu_sec: Option<f64>,
    /// The most of any one.
    pub memory: Option<Memory>,
    pub gpu_memory: Option<Memory>,
    /// Summed over the GPUs that had a slot, while any attempt was in flight.
    pub gpu_watched_sec: f64,
    pub gpu_busy_sec: f64,
}

impl Used {
    pub(super) fn add(&mut self, result: &Attempted) {
        let Usage { cpu_sec, max_rss_bytes, gpu_memory_bytes, .. } = result.usage;
        self.attempts = self.attempts.saturating_add(1);
        self.wall_sec += result.wall_sec;
        if let Some(seconds) = cpu_sec {
            *self.cpu_sec.get_or_insert(0.0) += seconds;
        }
        self.memory = self.memory.max(max_rss_bytes.map(Memory));
        self.gpu_memory = self.gpu_memory.max(gpu_memory_bytes.map(Memory));
    }

    pub(super) fn watch(&mut self, load: &Load) {
        for percent in load.gpus.iter().filter_map(|gpu| gpu.busy_percent) {
            self.gpu_watched_sec += load.seconds;
            self.gpu_busy_sec += load.seconds * f64::from(percent) / 100.0;
        }
    }

    /// From 0 to 1, once enough has been seen.
    pub fn gpu_busy(&self) -> Option<f64> {
        (self.gpu_watched_sec >= 1.0).then(|| self.gpu_busy_sec / self.gpu_watched_sec)
    }
}
