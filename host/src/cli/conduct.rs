//! What `run`, `exec`, `demo`, `resume` and `audit` share: the way to a term.

use std::io::{self, Write};

use serde::Serialize;

use super::{Exit, launcher::LauncherArgs};
use crate::{
    coordinator::{self, Conclusion, Launcher, Plan, Signals, TimeLimit},
    device::{self, Placement},
    ledger::Run,
    model::{DeviceChoice, Item, ItemId, Job, Refusal, Settings, text},
    program, report,
    slurm::{Allocation, preemption::Sentinel},
};

/// Where a term will run.
pub struct Stage {
    runtime: tokio::runtime::Runtime,
    launcher: Launcher,
    /// Where it is known beforehand.
    placement: Option<Placement>,
    pub time_limit: Option<TimeLimit>,
}

impl Stage {
    /// The allocation that this process is in, or else this machine.
    pub fn choose(
        job: &Job,
        settings: &Settings,
        has_work: bool,
        args: &LauncherArgs,
    ) -> anyhow::Result<Self> {
        match has_work.then(|| args.cluster(job)).transpose()?.flatten() {
            Some(cluster) => {
                check_unseen(job, settings, cluster.has_gpus())?;
                let launcher = Launcher::Slurm(cluster);
                Ok(Self { runtime: super::runtime()?, launcher, placement: None, time_limit: None })
            }
            None => Self::set(job, settings, has_work),
        }
    }

    /// This machine. Finds the devices, and refuses settings that they cannot meet. A term without work needs none.
    pub fn set(job: &Job, settings: &Settings, has_work: bool) -> anyhow::Result<Self> {
        let runtime = super::runtime()?;
        let mut node =
            runtime.block_on(device::discover(if has_work { settings.device } else { DeviceChoice::Cpu }))?;
        // Not every site confines a job to its CPUs.
        if let Some(allocation) = Allocation::current().ok().flatten().filter(Allocation::is_at_hand) {
            node.cores = node.cores.min(allocation.shares[0].cpus);
        }
        let placement =
            has_work.then(|| coordinator::place(std::slice::from_ref(&node), job, settings)).transpose()?;
        if let Some(problem) = placement.iter().flat_map(|placement| &placement.problems).next() {
            return Err(Refusal::new(format!("{}: {}", problem.code, problem.message)).into());
        }
        Ok(Self { runtime, launcher: Launcher::Local(Box::new(node)), placement, time_limit: None })
    }

    /// Refuses CUDA sources that do not compile, where the GPU is at hand to say for what.
    pub fn vet_kernels(&self, sources: Vec<(String, String)>) -> Result<(), Refusal> {
        match &self.launcher {
            Launcher::Local(node) => self.runtime.block_on(device::vet_kernels(sources, node)),
            Launcher::Slurm(_) => Ok(()),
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
        let allocation = Allocation::current().ok()?.filter(|_| is_alone)?;
        let posted = Sentinel::post(&allocation.shares[0]);
        posted
            .inspect_err(|error| tracing::warn!("this job will not hear of its preemption: srun: {error}"))
            .ok()
    }

    pub fn conduct(self, run: Run, plan: Plan, signals: Signals) -> anyhow::Result<Conclusion> {
        let _sentinel = self.sentinel();
        let mut progress = report::Progress::start();
        let mut watch = |run: &Run| progress.show(run);
        let conclusion =
            self.runtime.block_on(coordinator::conduct(run, plan, self.launcher, signals, &mut watch));
        // A thread that is stuck on a dead mount must not keep the process alive.
        self.runtime.shutdown_background();
        conclusion
    }
}

/// Refuses what can be refused of a placement on nodes that have not been seen yet.
pub fn check_unseen(job: &Job, settings: &Settings, expects_gpus: bool) -> anyhow::Result<()> {
    match settings.device {
        DeviceChoice::Cpu => {
            let any_node = super::runtime()?.block_on(device::discover(DeviceChoice::Cpu))?;
            device::place(&[any_node], &Settings { workers: None, ..settings.clone() })?;
        }
        DeviceChoice::Auto if !expects_gpus => {}
        DeviceChoice::Auto | DeviceChoice::Cuda => coordinator::check_trust(job, settings)?,
    }
    Ok(())
}

/// What `--dry-run` prints.
#[derive(Serialize)]
pub struct Preview {
    format: &'static str,
    total: u32,
    /// How many items would run.
    items: u32,
    /// The finished ones among them.
    pub redo: Vec<ItemId>,
    workers: Option<usize>,
    placement: Option<String>,
    validators: Vec<String>,
    first: Vec<FirstItem>,
}

#[derive(Serialize)]
struct FirstItem {
    id: ItemId,
    /// Under `exec`.
    command: Option<String>,
}

impl Preview {
    pub const SHOWN: usize = 5;

    /// Of a term that would find `due` of the `total` items pending, and begin with those in `first`.
    pub fn new(job: &Job, plan: &Plan, total: u32, due: u32, first: &[Item]) -> Self {
        let items = plan.limit.map_or(due, |limit| limit.min(due));
        let command = |item| match job {
            Job::Program(program) => Some(program::preview(program, item)),
            Job::Workload(_) => None,
        };
        let first = first.iter().take(items as usize);
        Self {
            format: "tallyho.plan/1",
            total,
            items,
            redo: Vec::new(),
            workers: None,
            placement: None,
            validators: plan.checks.validators.iter().map(|validator| validator.name.clone()).collect(),
            first: first.map(|item| FirstItem { id: item.id.clone(), command: command(item) }).collect(),
        }
    }

    pub fn on(self, stage: &Stage) -> Self {
        let placement = match &stage.launcher {
            Launcher::Slurm(cluster) => Some(cluster.describe()),
            Launcher::Local(_) => stage.placement.as_ref().map(|placement| placement.note.clone()),
        };
        Self { workers: stage.placement.as_ref().map(|placement| placement.slots.len()), placement, ..self }
    }

    pub fn print(&self, json: bool) -> anyhow::Result<Exit> {
        if json {
            writeln!(io::stdout(), "{}", serde_json::to_string_pretty(self)?)?;
            return Ok(Exit::Passed);
        }
        let mut lines = vec![format!("would run {} of {}", self.items, text::count(self.total, "item"))];
        lines.extend(self.placement.as_ref().map(|note| format!("placement: {note}")));
        if !self.validators.is_empty() {
            lines.push(format!("validators: {}", self.validators.join(", ")));
        }
        if !self.redo.is_empty() {
            lines.push(format!("would reopen {}:", text::count(self.redo.len(), "item")));
            lines.extend(self.redo.iter().map(|id| format!("  {id}")));
        }
        lines.extend((!self.first.is_empty()).then(|| "the first:".into()));
        lines.extend(self.first.iter().map(|FirstItem { id, command }| match command {
            Some(command) => format!("  {id}: {command}"),
            None => format!("  {id}"),
        }));
        writeln!(io::stdout(), "{}", text::printable(&lines.join("\n")))?;
        Ok(Exit::Passed)
    }
}
