//! How many CPUs a job needs to keep its GPUs busy.

use tallyho_core::model::{Gpus, Settings, text};

use crate::launch::slurm::Options;

/// Reading, decoding and writing stay on the CPU, and with fewer the GPU would wait for them.
const CPUS_PER_WORKER: u32 = 4;

pub fn for_each_gpu(options: &Options, settings: &Settings) -> u32 {
    let spread = settings.workers.zip(options.gpus()).map(|(workers, gpus)| workers.div_ceil(gpus.max(1)));
    let (need, workers) = (settings.common_need(), spread.unwrap_or(sharers(settings)).max(1));
    let declared = need.cpus.map(|cpus| cpus.0.div_ceil(need.gpus.map_or(1, Gpus::count).max(1)));
    workers.saturating_mul(declared.unwrap_or(CPUS_PER_WORKER))
}

fn sharers(settings: &Settings) -> u32 {
    settings.workers_per_gpu.or(settings.common_need().gpus.map(Gpus::sharers)).unwrap_or(1)
}

pub fn warn_of_few(options: &Options, settings: &Settings) {
    let cpus = options.value(&["--cpus-per-task", "--mincpus"]).and_then(|cpus| cpus.parse::<u32>().ok());
    let Some((cpus, gpus)) = cpus.zip(options.gpus_per_node()).filter(|_| settings.workers.is_none()) else {
        return;
    };
    let workers =
        (gpus / settings.common_need().gpus.map_or(1, Gpus::count).max(1)).saturating_mul(sharers(settings));
    if workers > cpus {
        let cpus = text::count(cpus, "CPU");
        tracing::warn!(
            "{workers} workers outnumber the {cpus} of a node, so GPUs may stand idle; raise --cpus-per-task"
        );
    }
}
