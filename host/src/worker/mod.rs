//! The worker process: bound to its devices, it runs one item at a time until its agent ends it.

mod component;
mod program;

use std::{fs, io, os::unix::net::UnixStream};

pub use program::rank_main;

use crate::{
    model::{Code, Device, ErrorKind, Input, InputStamp, ItemError, Job, Problem, text},
    process, slurm,
    wire::worker::{Farewell, Greeting, Reply, Report, Setup, Task},
};

/// One way to run items. Whatever it writes to stdout and stderr goes to the worker's log.
trait Runner {
    /// The devices that it really has, which the coordinator compares with the plan.
    fn devices(&self) -> Vec<Device>;

    /// Runs one attempt. On return its outputs are in the staging folder, and nothing still writes to them.
    fn run(&mut self, task: &Task) -> Report;

    /// There are no more tasks.
    fn finish(&mut self) -> Farewell {
        Farewell::default()
    }
}

pub fn main() -> anyhow::Result<()> {
    let mut agent = process::connect_to_parent(c"tallyho-worker")?;
    let Some(setup) = agent.receive::<Setup>()? else { return Ok(()) };
    let mut runner = match start(&setup, agent.socket()) {
        Ok(runner) => runner,
        Err(error) => {
            let greeting =
                if error.is::<slurm::step::Refused>() { Greeting::Refused } else { Greeting::Unfit };
            agent.send(&greeting(format!("{error:#}")))?;
            return Ok(());
        }
    };
    agent.send(&Greeting::Ready(runner.devices()))?;
    while let Some(task) = agent.receive::<Task>()? {
        let report = attempt(&mut *runner, &task, &setup).unwrap_or_else(Report::from);
        agent.send(&Reply::Report(Box::new(report)))?;
    }
    Ok(agent.send(&Reply::Farewell(runner.finish()))?)
}

fn start(setup: &Setup, agent: &UnixStream) -> anyhow::Result<Box<dyn Runner>> {
    bind_to_cpus(&setup.cpus);
    fs::create_dir_all(&setup.scratch)?;
    match &setup.job {
        Job::Workload(workload) => component::start(workload, setup),
        Job::Program(program) => program::start(program, setup, agent),
    }
}

fn bind_to_cpus(cpus: &[usize]) {
    let mut set = rustix::thread::CpuSet::new();
    cpus.iter().filter(|&&cpu| cpu < rustix::thread::CpuSet::MAX_CPU).for_each(|&cpu| set.set(cpu));
    if let Err(error) = rustix::thread::sched_setaffinity(None, &set) {
        eprintln!("tallyho: this worker is not bound to the CPUs {cpus:?}: {error}");
    }
}

fn attempt(runner: &mut dyn Runner, task: &Task, setup: &Setup) -> Result<Report, ItemError> {
    if let Some(fault) = &task.item.fault {
        return Err(ItemError::new(
            ErrorKind::BadInput,
            format!(
                "{fault}\nitems are frozen when a run is made, so once this is mended the item needs a new run"
            ),
        ));
    }
    let stamp = |input: &Input| {
        InputStamp::take(&input.path, setup.hash_inputs).map_err(|error| {
            let (field, path) = (&input.field, input.path.display());
            let message = match error.kind() {
                io::ErrorKind::NotFound => format!("the input {field:?} does not exist: {path}"),
                _ => format!("cannot read the input {field:?}, {path}: {error}"),
            };
            ItemError::new(ErrorKind::BadInput, message)
        })
    };
    let stamps = task.item.inputs.iter().map(stamp).collect::<Result<_, _>>()?;
    let mut report = Report { stamps, ..runner.run(task) };
    if !report.non_finite.is_empty() {
        let message = format!(
            "{} in the record became null: not finite",
            text::count(report.non_finite.len(), "number")
        );
        report.warnings.push(Problem::warning(Code::RecordNonFinite, message));
    }
    if setup.job.program().is_some() {
        notice_edits(&task.item.inputs, &mut report);
    }
    if let Some(error) = report.error.as_mut().filter(|_| report.changed_input) {
        error.message += "\nnote: its input has changed meanwhile, so it is not tried again; \
                          restore that before `resume --redo failed`";
    }
    Ok(report)
}

/// Takes the stamps of the inputs that changed during the attempt again, so that they do not count as stale: running
/// the item once more would edit them once more.
fn notice_edits(inputs: &[Input], report: &mut Report) {
    for (Input { field, path }, stamp) in inputs.iter().zip(&mut report.stamps) {
        let is_touched = InputStamp::take(path, false).is_ok_and(|now| !now.looks_like(stamp));
        if !is_touched || !matches!(stamp.difference(path), Ok(Some(_))) {
            continue;
        }
        let Ok(now) = InputStamp::take(path, stamp.sha256.is_some()) else { continue };
        *stamp = now;
        let real = path.canonicalize().unwrap_or_default();
        let mut declared = report
            .declared
            .iter()
            .filter_map(|output| output.canonicalize().ok().or_else(|| output.parent()?.canonicalize().ok()));
        if !declared.any(|output| output.starts_with(&real)) {
            report.changed_input = true;
            let message = format!(
                "the program changed its own input {field:?}, {}, or something else did while it ran; \
                 to edit in place, declare it: --output {{{field}}}",
                path.display()
            );
            report.warnings.push(Problem::error(Code::InputModified, message));
        }
    }
}
