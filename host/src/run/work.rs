//! What the user may say of how a term runs its items. What is not said is inherited.

use std::time::Duration;

use tallyho_core::model::{DeviceChoice, Job, Refusal, Settings, event::TermKind};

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
    pub profile_first: Option<u32>,
    /// Check everything, and write nothing.
    pub dry_run: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Workers {
    pub device: Option<DeviceChoice>,
    pub workers: Option<u32>,
    pub workers_per_gpu: Option<u32>,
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
        if plan.kind == TermKind::Resume && settings.device == DeviceChoice::Cpu {
            settings.gpus_per_item = None;
        }
        settings.item_timeout = self.item_timeout.unwrap_or(settings.item_timeout);
        settings.max_failures = self.max_failures.unwrap_or(settings.max_failures);
        settings.grace = self.grace.or(settings.grace);
        settings.retries = self.retries.unwrap_or(settings.retries);
        settings.hash_inputs |= self.hash_inputs;
        settings.trust_kernels |= self.trust_kernels;
        (plan.limit, plan.profile_first, plan.finalize) =
            (self.limit, self.profile_first, finalize(self.finalize_partial, job)?);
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
