//! Which variables must not pass from a job or step into a new one.
//!
//! Slurm describes a step in variables that `srun` also reads as options, so a stale `SLURM_CPU_BIND` or
//! `SLURM_MEM_PER_NODE` makes the next step fail. Each release adds more, so the lists name what may stay.

use std::{env, process::Command};

use tallyho_core::{model::Memory, rundir::host_name};

use crate::{node::site::Site, protocol::devices::SlotPlan};

pub fn variable(name: &str) -> Option<String> {
    env::var_os(name).filter(|value| !value.is_empty()).map(|value| value.to_string_lossy().into_owned())
}

/// Slurm's name for the node that this process is on.
pub fn node_name() -> String {
    variable("SLURMD_NODENAME").unwrap_or_else(host_name)
}

/// How to reach the cluster, and the user's own preferences.
const SETTINGS: &[&str] = &[
    "SLURM_CONF*",
    "SLURM_JWT",
    "SLURM_SACK_*",
    "SLURM_CLUSTERS",
    "SLURM_ACCOUNT",
    "SLURM_TIME_FORMAT",
    "SLURM_ROOT",
    "SLURM_NETWORK",
    "SLURM_PMIX_*",
    "PMIX_MCA_*",
    "PMIX_INSTALL_PREFIX",
];

/// What is true of a job in all its steps.
const OF_THE_JOB: &[&str] = &[
    "SLURM_JOB*",
    "SLURM_ARRAY_*",
    "SLURM_SUBMIT_*",
    "SLURM_CLUSTER_NAME",
    "SLURM_WORKING_CLUSTER",
    "SLURM_NODELIST",
    "SLURM_NODE_ALIASES",
    "SLURM_RESTART_COUNT",
];

/// What is true of a node for all the programs on it.
const OF_THE_NODE: &[&str] =
    &["SLURMD_NODENAME", "SLURM_TMPDIR", "SLURM_CPUS_*", "SLURM_GPUS_ON_NODE", "SLURM_MEM_PER_*"];

fn is_among(name: &str, patterns: &[&str]) -> bool {
    patterns.iter().any(|pattern| pattern.strip_suffix('*').map_or(name == *pattern, |p| name.starts_with(p)))
}

fn is_set_by_slurm(name: &str) -> bool {
    // Slurm's plugin sets that one for its own use in a step.
    let is_setting = is_among(name, SETTINGS) && name != "SLURM_PMIX_MAPPING_SERV";
    is_among(name, &["SLURM_*", "SLURMD_*", "SRUN_*", "PMIX_*", "PMI_*"]) && !is_setting
}

pub(super) fn remove(command: &mut Command, unwanted: impl Fn(&str) -> bool) {
    for (name, _) in env::vars_os().filter(|(name, _)| name.to_str().is_some_and(&unwanted)) {
        command.env_remove(name);
    }
}

/// For `sbatch`.
pub(super) fn leave_job(command: &mut Command) {
    let in_job = env::var_os("SLURM_JOB_ID").is_some();
    let granted = ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"];
    remove(command, |name| {
        is_set_by_slurm(name)
            || (in_job && is_among(name, &granted))
            || is_among(name, &["SBATCH_WAIT", "SBATCH_ARRAY_INX", "TALLYHO_ITEM_ID"])
    });
}

/// For `srun`.
pub(super) fn leave_step(command: &mut Command) {
    remove(command, |name| is_set_by_slurm(name) && !is_among(name, OF_THE_JOB) && name != "SLURM_TMPDIR");
}

/// What Slurm means for this process, if anything.
pub fn site() -> Site {
    let is_job = env::var_os("SLURM_JOB_ID").is_some();
    let names = env::vars_os().map(|(name, _)| name);
    Site {
        host: node_name(),
        is_job,
        // A setup script is less likely to clear this than CUDA's own variable.
        grants_gpus: env::var("SLURM_GPUS_ON_NODE")
            .is_ok_and(|count| count.parse().is_ok_and(|count: u32| count > 0)),
        memory: memory_grant().filter(|_| is_job),
        job_folder: env::var_os("SLURM_TMPDIR").filter(|folder| !folder.is_empty()),
        hidden: names.filter(|name| is_job && name.to_str().is_some_and(is_hidden_from_workers)).collect(),
        share,
        cpus_variable: Some("SLURM_CPUS_PER_TASK"),
    }
}

/// Libraries that find themselves in a task of a step take the other tasks for their peers: Open MPI aborts, and
/// PyTorch Lightning waits for them. `mpirun` takes the old spellings of the job's id and nodes for the sign of an
/// allocation that is its own to fill.
fn is_hidden_from_workers(name: &str) -> bool {
    let is_shown = is_among(name, OF_THE_JOB) || is_among(name, OF_THE_NODE);
    (is_set_by_slurm(name) && !is_shown) || is_among(name, &["SLURM_JOBID", "SLURM_NODELIST"])
}

fn number(name: &str) -> Option<usize> {
    variable(name)?.parse().ok()
}

/// What the job has of this node. `--mem=0` asks for all that there is.
fn memory_grant() -> Option<Memory> {
    let each = |amount, units| number(amount)?.checked_mul(number(units)?);
    let mebibytes = number("SLURM_MEM_PER_NODE")
        .or_else(|| each("SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE"))
        .or_else(|| each("SLURM_MEM_PER_GPU", "SLURM_GPUS_ON_NODE"));
    mebibytes.filter(|&mebibytes| mebibytes > 0).map(|mebibytes| Memory((mebibytes as u64) << 20))
}

/// Slurm's counts for one worker of this node. Scripts size their thread pools and caches by them.
fn share(slot: &SlotPlan) -> Vec<(String, String)> {
    if env::var_os("SLURM_JOB_ID").is_none() {
        return Vec::new();
    }
    let (cpus, gpus) = (slot.threads, slot.devices.iter().filter(|device| device.uuid.is_some()).count());
    let memory = number("SLURM_MEM_PER_NODE").map(|all| match slot.portion.memory.0 >> 20 {
        0 => (all / slot.crowd.max(1) as usize).max(1),
        declared => declared as usize,
    });
    let counts = [
        ("SLURM_CPUS_PER_TASK", Some(cpus)),
        ("SLURM_CPUS_ON_NODE", Some(cpus)),
        ("SLURM_CPUS_PER_GPU", env::var_os("SLURM_CPUS_PER_GPU").map(|_| (cpus / gpus.max(1)).max(1))),
        ("SLURM_GPUS_ON_NODE", env::var_os("SLURM_GPUS_ON_NODE").map(|_| gpus)),
        ("SLURM_MEM_PER_NODE", memory),
    ];
    counts.into_iter().filter_map(|(name, count)| Some((name.to_owned(), count?.to_string()))).collect()
}
