//! Places the workers of a job, which may need ranks or bring kernels.

use tallyho_core::model::{DeviceChoice, Job, Refusal, Settings};

use super::{Placement, place, ranks::place_ranks};
use crate::protocol::devices::Inventory;

/// Places the workers of `job` on `nodes`, unless they would launch kernels that they may not or cannot.
pub fn place_job(nodes: &[Inventory], job: &Job, settings: &Settings) -> Result<Placement, Refusal> {
    let placement = match job.mpi() {
        Some(mpi) => place_ranks(nodes, settings, mpi.ranks as usize)?,
        None => place(nodes, &with_own_density(nodes, job, settings))?,
    };
    let on_gpus = placement.slots.iter().flat_map(|slot| &slot.devices).any(|device| device.uuid.is_some());
    if on_gpus && matches!(job, Job::Workload(workload) if workload.has_kernels) {
        check_trust(job, settings)?;
        if let Some(refusal) = placement.kernel_refusal {
            return Err(refusal);
        }
    }
    Ok(placement)
}

/// Adds how many workers the workload would have on a GPU, unless the user has said how GPUs are used.
///
/// Two overlap one's waiting with the other's work even on one CPU. More need a CPU each.
fn with_own_density(nodes: &[Inventory], job: &Job, settings: &Settings) -> Settings {
    let is_said = settings.workers.is_some()
        || settings.gpus_per_item.is_some()
        || settings.device == DeviceChoice::Cpu;
    let cpus_per_gpu = nodes.iter().filter_map(|node| node.cores.checked_div(node.gpus.len())).min();
    let wanted = job.workload().and_then(|workload| workload.workers_per_gpu).filter(|_| !is_said);
    let own = wanted.zip(cpus_per_gpu).map(|(wanted, cpus)| wanted.min(cpus.max(2) as u32));
    Settings { workers_per_gpu: settings.workers_per_gpu.or(own), ..settings.clone() }
}

/// Refuses to let a stranger's kernels onto a GPU unasked.
pub fn check_trust(job: &Job, settings: &Settings) -> Result<(), Refusal> {
    match job {
        Job::Workload(workload) if workload.has_kernels && !workload.bundled && !settings.trust_kernels => {
            let name = &workload.component.name;
            Err(Refusal::new(format!("{name} has CUDA kernels, which are not sandboxed as Wasm is"))
                .hint("allow them with --trust-kernels, or run it with --device cpu"))
        }
        _ => Ok(()),
    }
}
