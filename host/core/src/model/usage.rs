//! What attempts and nodes were measured to use.

use serde::{Deserialize, Serialize, Serializer};

use super::{DeviceUuid, Memory};

/// Of one attempt. What cannot be put down to it is absent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub cpu_sec: Option<f64>,
    pub max_rss_bytes: Option<u64>,
    pub gpu_memory_bytes: Option<u64>,
    /// The share of the time in which a kernel ran, from 0 to 1.
    pub gpu_busy: Option<f64>,
    pub energy_joules: Option<f64>,
}

impl Usage {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// As a list without its last nulls, since every attempt has one in the journal. It is read as any struct is.
    pub fn serialize_briefly<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { cpu_sec, max_rss_bytes, gpu_memory_bytes, gpu_busy, energy_joules } = *self;
        match (gpu_memory_bytes, gpu_busy, energy_joules) {
            (None, None, None) => (cpu_sec, max_rss_bytes).serialize(serializer),
            _ => (cpu_sec, max_rss_bytes, gpu_memory_bytes, gpu_busy, energy_joules).serialize(serializer),
        }
    }
}

/// What a node has used since it last said so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Load {
    pub host: String,
    /// How long that is.
    pub seconds: f64,
    /// The most that its workers held together.
    pub memory: Memory,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuLoad>,
}

/// Of a whole GPU, whoever uses it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GpuLoad {
    pub uuid: DeviceUuid,
    pub busy_percent: Option<u32>,
    /// The most that was in use.
    pub memory: Option<Memory>,
}

/// What a node has to promise to its slots.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Budget {
    pub cpus: u32,
    pub memory: Memory,
}
