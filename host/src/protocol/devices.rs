//! What a probe and an agent say of a node's devices, and what a slot is given of them.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use tallyho_compute::driver::{Gpu, Unavailable, Version};
use tallyho_core::model::Device;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub host: String,
    pub cpu_name: String,
    /// The CPUs that workers may be bound to.
    pub cpus: Vec<usize>,
    /// How many of them may be busy at once, which a cgroup's quota can make fewer.
    pub cores: usize,
    pub gpus: Vec<NodeGpu>,
    /// Why there are no GPUs, or fewer than the driver counts. Absent if none was looked for.
    pub missing: Option<Unavailable>,
    /// It has GPUs or was granted some, whether or not they work.
    #[serde(default)]
    pub expects_gpus: bool,
    /// The newest CUDA that the driver supports.
    pub driver: Option<Version>,
    /// Looked for only where there are GPUs.
    pub compiler: Option<Result<Compiler, Unavailable>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeGpu {
    pub gpu: Gpu,
    /// The usable CPUs that are near it. None, where the system does not say.
    pub near: Vec<usize>,
}

/// The NVRTC that workers will load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compiler {
    pub version: Version,
    pub path: PathBuf,
    /// Those that it can compile for.
    pub capabilities: Vec<Version>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlotPlan {
    /// An index into the inventories.
    pub node: usize,
    /// One CPU, or GPUs.
    pub devices: Vec<Device>,
    pub cpus: Vec<usize>,
    /// How many slots have these GPUs, this one included. It is 1 on a CPU.
    pub sharers: u32,
    /// Under `--mpi`, the place of each rank. The devices are then those of them all.
    pub ranks: Vec<SlotPlan>,
}

/// What a probe is asked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Question {
    /// Answered by `Result<Survey, Unavailable>`.
    Gpus,
    /// Answered by `Vec<nvml::Card>`.
    Cards,
    /// Answered by `Result<Compiler, Unavailable>`.
    Compiler,
    /// Answered by `Result<(), String>`.
    Health(String),
    /// Answered by `Result<Vec<KernelUse>, KernelFault>`.
    Kernels { sources: Vec<(String, String)>, capability: Version },
}

/// What one process sees.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub driver: Version,
    /// Each GPU, or why it cannot be described.
    pub gpus: Vec<Result<Gpu, String>>,
}
