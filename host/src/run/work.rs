//! What the user may say of how a term runs its items. What is not said is inherited.

use std::time::Duration;

use tallyho_core::model::{Cpus, DeviceChoice, Gpus, Job, Memory, PerItem, Refusal, Settings};

use crate::coordinator::{Finalize, TermPlan};

#[derive(Clone, Debug, Default)]
pub struct Work {
    pub placement: Workers,
    /// The inner `None` lifts a limit.
    pub item_timeout: Option<Option<Duration>>,
    pub max_failures: Option<Option<u32>>,
    pub grace: Option<Duration>,
    pub retries: Option<u32>,
    pub limit: Option<u32>,
    pub hash_inputs: bool,
    pub trust_kernels: bool,
    pub finalize_partial: bool,
    pub skips_finalizer: bool,
    pub profile_first: Option<u32>,
    /// Check everything, and write nothing.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Workers {
    pub device: Option<DeviceChoice>,
    pub workers: Option<u32>,
    pub workers_per_gpu: Option<u32>,
    pub gpus_per_item: Option<PerItem<Gpus>>,
    pub cpus_per_item: Option<PerItem<Cpus>>,
    pub memory_per_item: Option<PerItem<Memory>>,
    pub node_memory: Option<Memory>,
}

/// When the program of `exec` is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramCheck {
    Now,
    /// Only a batch job's `--setup` may bring it within reach.
    InJob,
}

impl Work {
    /// Lays the flags that were given over `plan`, whose settings may be inherited.
    pub fn apply(&self, plan: &mut TermPlan, job: &Job) -> Result<(), Refusal> {
        let ignored = |flag, why| Err(Refusal::new(format!("{flag} would be ignored: {why}")));
        match job {
            Job::Workload(workload) if self.trust_kernels && !workload.has_kernels => {
                return ignored("--trust-kernels", "the workload has no CUDA kernels");
            }
            Job::Workload(_) if self.grace.is_some() => {
                return ignored("--grace", "it is for programs, and a workload is stopped at once");
            }
            Job::Program(_) if self.trust_kernels => {
                return ignored("--trust-kernels", "it is for workloads, and a program is never sandboxed");
            }
            Job::Program(program) if self.hash_inputs && program.inputs.is_empty() => {
                return ignored("--hash-inputs", "no input is declared with --input FIELD");
            }
            _ => {}
        }
        let settings = &mut plan.settings;
        self.placement.apply(settings);
        match job {
            Job::Workload(_) if settings.common_need().gpus > Some(Gpus::ONE) => {
                return Err(Refusal::new("a workload runs on one GPU, so --gpus-per-item can be at most 1"));
            }
            _ if job.mpi().is_some() && self.placement.declares_needs() => {
                return ignored("a need", "under --mpi, each rank has a GPU or a core");
            }
            _ => {}
        }
        settings.item_timeout = self.item_timeout.unwrap_or(settings.item_timeout);
        settings.max_failures = self.max_failures.unwrap_or(settings.max_failures);
        settings.grace = self.grace.or(settings.grace);
        settings.retries = self.retries.unwrap_or(settings.retries);
        settings.hash_inputs |= self.hash_inputs;
        settings.trust_kernels |= self.trust_kernels;
        (plan.limit, plan.profile_first, plan.finalize) =
            (self.limit, self.profile_first, finalize(self.finalize_partial, job)?);
        if self.skips_finalizer {
            plan.finalize = Finalize::Never;
        }
        Ok(())
    }
}

impl Workers {
    /// Lays the flags that were given over `settings`, and drops an inherited count that they replace.
    pub fn apply(&self, settings: &mut Settings) {
        settings.device = self.device.unwrap_or(settings.device);
        if self.workers.is_some() || self.workers_per_gpu.is_some() {
            (settings.workers, settings.workers_per_gpu) = (self.workers, self.workers_per_gpu);
        } else if self.device == Some(DeviceChoice::Cpu) {
            settings.workers_per_gpu = None;
        }
        if self.gpus_per_item.is_some() {
            (settings.gpus_per_item, settings.workers_per_gpu) =
                (self.gpus_per_item.clone(), self.workers_per_gpu);
        } else if settings.device == DeviceChoice::Cpu
            || (self.workers_per_gpu.is_some() && settings.gives_gpu_shares())
        {
            settings.gpus_per_item = None;
        }
        settings.cpus_per_item = self.cpus_per_item.clone().or(settings.cpus_per_item.take());
        settings.memory_per_item = self.memory_per_item.clone().or(settings.memory_per_item.take());
        settings.node_memory = self.node_memory.or(settings.node_memory);
    }

    fn declares_needs(&self) -> bool {
        self.gpus_per_item.is_some() || self.cpus_per_item.is_some() || self.memory_per_item.is_some()
    }
}

pub fn finalize(partial: bool, job: &Job) -> Result<Finalize, Refusal> {
    match job {
        _ if !partial => Ok(Finalize::Complete),
        Job::Workload(workload) if workload.has_finalizer => Ok(Finalize::Partial),
        _ => Err(Refusal::new("--finalize-partial would be ignored: this run has no finalizer")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn new_flags_replace_the_inherited_counts_that_they_would_contradict() {
        let inherited = Settings { workers_per_gpu: Some(2), ..Settings::default() };
        let applied = |flags: Workers| {
            let mut settings = inherited.clone();
            flags.apply(&mut settings);
            (settings.workers, settings.workers_per_gpu)
        };
        assert_eq!(applied(Workers::default()), (None, Some(2)));
        assert_eq!(applied(Workers { workers: Some(9), ..Workers::default() }), (Some(9), None));
        let cpu = Workers { device: Some(DeviceChoice::Cpu), ..Workers::default() };
        assert_eq!(applied(cpu), (None, None));
    }
}
