//! What every command that takes a term shares: where it runs, and the way to it.

use std::io;

use tallyho_compute::driver::nvrtc::Sources;
use tallyho_core::{
    ledger::Run,
    model::{DeviceChoice, Job, Refusal, Settings},
};

use super::{LaunchChoice, Preview, needs::Needs, queued};
use crate::{
    coordinator::{self, Conclusion, Membership, Signals, TermPlan},
    launch::{
        Launcher, TimeLimit, member_name,
        slurm::{Allocation, preemption::Sentinel},
    },
    node::device::{self, Placement},
    view,
};

/// Where a term will run.
pub struct TermRunner {
    runtime: tokio::runtime::Runtime,
    launcher: Launcher,
    /// Where it is known beforehand.
    placement: Option<Placement>,
    pub time_limit: Option<TimeLimit>,
}

impl TermRunner {
    /// The allocation that this process is in, or else this machine.
    pub fn choose(
        job: &Job,
        settings: &Settings,
        has_work: bool,
        choice: &LaunchChoice,
    ) -> anyhow::Result<Self> {
        match has_work.then(|| choice.cluster(job)).transpose()?.flatten() {
            Some(cluster) => {
                check_unseen(job, settings, cluster.has_gpus())?;
                let launcher = Launcher::Slurm(cluster);
                Ok(Self { runtime: runtime()?, launcher, placement: None, time_limit: None })
            }
            None => Self::set(job, settings, has_work),
        }
    }

    /// This machine. Finds the devices, and refuses settings that they cannot meet. A term without work needs none.
    pub fn set(job: &Job, settings: &Settings, has_work: bool) -> anyhow::Result<Self> {
        let runtime = runtime()?;
        let choice = if has_work { settings.device } else { DeviceChoice::Cpu };
        let mut node = runtime.block_on(device::discover(choice, settings.node_memory))?;
        // Not every site confines a job to its CPUs.
        if let Some(allocation) = Allocation::current().ok().flatten().filter(Allocation::is_at_hand) {
            node.cores = node.cores.min(allocation.shares[0].cpus);
        }
        let placement =
            has_work.then(|| device::place_job(std::slice::from_ref(&node), job, settings)).transpose()?;
        if let Some(problem) = placement.iter().flat_map(|placement| &placement.problems).next() {
            return Err(Refusal::new(format!("{}: {}", problem.code, problem.message)).into());
        }
        Ok(Self { runtime, launcher: Launcher::Local(Box::new(node)), placement, time_limit: None })
    }

    /// Refuses an item that this machine could not hold. Other nodes are seen only when they join.
    pub fn check_needs(&self, needs: &Needs) -> Result<(), Refusal> {
        match (&self.launcher, &self.placement) {
            (Launcher::Local(node), Some(placement)) => needs.check(placement, node),
            _ => Ok(()),
        }
    }

    /// Refuses CUDA sources that do not compile, where the GPU is at hand to say for what.
    pub fn vet_kernels(&self, sources: Sources) -> Result<(), Refusal> {
        match &self.launcher {
            Launcher::Local(node) => self.runtime.block_on(device::vet_kernels(sources, node)),
            Launcher::Slurm(_) | Launcher::Lent { .. } => Ok(()),
        }
    }

    /// Adds where the term would run.
    pub fn preview(&self, preview: Preview) -> Preview {
        let placement = match &self.launcher {
            Launcher::Slurm(cluster) => Some(cluster.describe()),
            Launcher::Local(_) | Launcher::Lent { .. } => {
                self.placement.as_ref().map(|placement| placement.note.clone())
            }
        };
        Preview {
            workers: self.placement.as_ref().map(|placement| placement.slots.len()),
            placement,
            ..preview
        }
    }

    /// From here on, a signal stops the term in good order.
    pub fn catch_signals(&self) -> io::Result<Signals> {
        let _inside = self.runtime.enter();
        Signals::catch(self.time_limit.clone())
    }

    /// Without agents, a submitted job has no step to hear of its preemption.
    fn sentinel(&self) -> Option<Sentinel> {
        let is_alone = matches!(self.launcher, Launcher::Local(_)) && self.time_limit.is_some();
        Sentinel::post(&Allocation::current().ok()?.filter(|_| is_alone)?.shares[0])
    }

    pub fn conduct(self, run: Run, mut plan: TermPlan, mut signals: Signals) -> anyhow::Result<Conclusion> {
        let job = self.time_limit.as_ref();
        plan.membership =
            Membership { name: member_name(job), may_leave: job.is_some(), launches_nodes: true };
        let _sentinel = self.sentinel();
        let mut progress = view::Progress::start();
        let mut watch = |run: &Run| progress.show(run);
        let conclusion =
            self.runtime.block_on(coordinator::conduct(run, plan, self.launcher, &mut signals, &mut watch));
        // A thread that is stuck on a dead mount must not keep the process alive.
        self.runtime.shutdown_background();
        conclusion.inspect(|conclusion| queued::cancel_if_over(&conclusion.run))
    }
}

/// Refuses what can be refused of a placement on nodes that have not been seen yet.
pub fn check_unseen(job: &Job, settings: &Settings, expects_gpus: bool) -> anyhow::Result<()> {
    match settings.device {
        DeviceChoice::Cpu => {
            let any_node = runtime()?.block_on(device::discover(DeviceChoice::Cpu, None))?;
            device::place(
                &[any_node],
                &Settings { workers: None, cpus_per_item: None, memory_per_item: None, ..settings.clone() },
            )?;
        }
        DeviceChoice::Auto if !expects_gpus => {}
        DeviceChoice::Auto | DeviceChoice::Cuda => device::check_trust(job, settings)?,
    }
    Ok(())
}

/// One thread is enough to supervise processes, and keeps all events in one order.
pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(512 << 10).build()
}
