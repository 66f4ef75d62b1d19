//! What a probe and an agent say of a node's devices, and what a slot is given of them.

use std::{fmt, path::PathBuf};

use serde::{Deserialize, Serialize};
use tallyho_compute::driver::{Gpu, Unavailable, Version, nvrtc::Sources};
use tallyho_core::model::{Device, Memory, Portion};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    pub host: String,
    pub cpu_name: String,
    /// The CPUs that workers may be bound to.
    pub cpus: Vec<usize>,
    /// How many of them may be busy at once, which a cgroup's quota can make fewer.
    pub cores: usize,
    /// Those of the CPUs to which other runs have bound workers.
    #[serde(default)]
    pub pinned: Vec<usize>,
    #[serde(default)]
    pub memory: MemoryBudget,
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
    /// Who else was using it when the run came.
    #[serde(default)]
    pub stranger: Option<String>,
}

/// What a node's workers may hold together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MemoryBudget {
    pub size: Memory,
    pub source: MemorySource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MemorySource {
    Flag,
    Slurm,
    Cgroup,
    #[default]
    Free,
}

impl fmt::Display for MemoryBudget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let source = match self.source {
            MemorySource::Flag => "by --node-memory",
            MemorySource::Slurm => "from Slurm",
            MemorySource::Cgroup => "in its cgroup",
            MemorySource::Free => "free",
        };
        write!(f, "{} {source}", self.size)
    }
}

/// The NVRTC that workers will load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compiler {
    pub version: Version,
    pub path: PathBuf,
    /// Those that it can compile for.
    pub capabilities: Vec<Version>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SlotPlan {
    /// An index into the inventories.
    pub node: usize,
    /// One CPU, or GPUs.
    pub devices: Vec<Device>,
    pub cpus: Vec<usize>,
    /// How many of them it should keep busy.
    pub threads: usize,
    pub portion: Portion,
    /// How many slots its node is to have.
    pub crowd: u32,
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
    /// Of the GPUs with these UUIDs. Answered by a `Vec<nvml::Reading>` several times a second.
    Readings(Vec<String>),
    /// Answered by `Result<Compiler, Unavailable>`.
    Compiler,
    /// Answered by `Result<(), String>`.
    Health(String),
    /// Answered by `Result<Vec<KernelUse>, KernelFault>`.
    Kernels { sources: Sources, capability: Version },
}

/// What one process sees.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub driver: Version,
    /// Each GPU, or why it cannot be described.
    pub gpus: Vec<Result<Gpu, String>>,
}
