//! How a term runs its items.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Cpus, FrozenItem, Gpus, Memory, Need, PerItem, Refusal};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceChoice {
    /// GPUs if there are any, else the CPU
    #[default]
    Auto,
    /// GPUs, or an error
    Cuda,
    /// The CPU, even where there are GPUs
    Cpu,
}

/// How items are run. Each term inherits these from the one before, and may change them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub device: DeviceChoice,
    /// In all, over every node.
    pub workers: Option<u32>,
    pub workers_per_gpu: Option<u32>,
    pub gpus_per_item: Option<PerItem<Gpus>>,
    pub cpus_per_item: Option<PerItem<Cpus>>,
    pub memory_per_item: Option<PerItem<Memory>>,
    /// In place of what each node is found to have.
    pub node_memory: Option<Memory>,
    pub item_timeout: Option<Duration>,
    pub grace: Option<Duration>,
    pub retries: u32,
    pub max_failures: Option<u32>,
    pub hash_inputs: bool,
    pub trust_kernels: bool,
}

impl Settings {
    /// How long a process has between SIGTERM and SIGKILL, or to finish what it writes.
    pub fn grace(&self) -> Duration {
        self.grace.unwrap_or(Duration::from_secs(10))
    }

    /// What all items need, less whatever their fields say.
    pub fn common_need(&self) -> Need {
        Need {
            gpus: self.gpus_per_item.as_ref().and_then(PerItem::same),
            cpus: self.cpus_per_item.as_ref().and_then(PerItem::same),
            memory: self.memory_per_item.as_ref().and_then(PerItem::same),
        }
    }

    /// The fields that hold needs.
    pub fn need_fields(&self) -> impl Iterator<Item = &str> {
        let gpus = self.gpus_per_item.as_ref().and_then(PerItem::field);
        let cpus = self.cpus_per_item.as_ref().and_then(PerItem::field);
        [gpus, cpus, self.memory_per_item.as_ref().and_then(PerItem::field)].into_iter().flatten()
    }

    /// Whether items may have fractions of GPUs.
    pub fn gives_gpu_shares(&self) -> bool {
        self.gpus_per_item.as_ref().is_some_and(|gpus| gpus.same().is_none_or(Gpus::is_fraction))
    }

    pub fn has_mixed_needs(&self) -> bool {
        self.need_fields().next().is_some()
    }

    pub fn need_of(&self, item: &FrozenItem) -> Result<Need, Refusal> {
        if !self.has_mixed_needs() {
            return Ok(self.common_need());
        }
        if item.fault.is_some() {
            // It fails at once, on any worker.
            return Ok(Need { gpus: Some(Gpus::NONE), ..Need::default() });
        }
        let fields = &item.fields.to_object();
        Ok(Need {
            gpus: self.gpus_per_item.as_ref().map(|it| it.of(item, fields, "--gpus-per-item")).transpose()?,
            cpus: self.cpus_per_item.as_ref().map(|it| it.of(item, fields, "--cpus-per-item")).transpose()?,
            memory: self
                .memory_per_item
                .as_ref()
                .map(|it| it.of(item, fields, "--memory-per-item"))
                .transpose()?,
        })
    }
}
