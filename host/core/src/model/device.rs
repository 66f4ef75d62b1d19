//! What an attempt ran on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Has CUDA count cards as `nvidia-smi` and NVML do. By default it puts the fastest first.
pub const DEVICE_ORDER: (&str, &str) = ("CUDA_DEVICE_ORDER", "PCI_BUS_ID");

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeviceKind {
    Cuda,
    Cpu,
}

/// The identity of a GPU or a MIG slice as NVIDIA's tools print it: `GPU-…` or `MIG-…`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct DeviceUuid(pub String);

impl fmt::Display for DeviceUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub host: String,
    pub kind: DeviceKind,
    /// Absent for a CPU.
    pub uuid: Option<DeviceUuid>,
    pub name: String,
}

impl Device {
    /// Whether both lists are the same devices, whatever they are called.
    pub fn same(these: &[Self], those: &[Self]) -> bool {
        these.iter().map(|device| &device.uuid).eq(those.iter().map(|device| &device.uuid))
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.uuid {
            Some(uuid) => write!(f, "{} ({uuid}) on {}", self.name, self.host),
            None => write!(f, "the CPU of {}", self.host),
        }
    }
}
