//! Places the workers of a job, which may need ranks or bring kernels.

use tallyho_core::model::{Job, Refusal, Settings};

use super::{Placement, place, ranks::place_ranks};
use crate::protocol::devices::Inventory;

/// Places the workers of `job` on `nodes`, unless they would launch kernels that they may not or cannot.
pub fn place_job(nodes: &[Inventory], job: &Job, settings: &Settings) -> Result<Placement, Refusal> {
    let placement = match job.mpi() {
        Some(mpi) => place_ranks(nodes, settings, mpi.ranks as usize)?,
        None => place(nodes, settings)?,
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
