//! The worker process: bound to its devices, it runs one item at a time until its agent ends it.

mod component;
mod inputs;
mod program;
mod runner;

use std::{collections::VecDeque, fs, io, os::unix::net::UnixStream, time::Instant};

use inputs::Inputs;
use jiff::Timestamp;
pub use program::{RankPlace, rank_main};
use runner::Runner;
use rustix::fs::SeekFrom;
use tallyho_core::model::{Code, ErrorKind, ItemError, Job, Problem, text};

use crate::{
    node::process,
    protocol::worker::{FrozenTask, Greeting, Reply, Report, Setup, StepRefused, ToWorker},
};

pub fn main() -> anyhow::Result<()> {
    let mut agent = process::connect_to_parent(c"tallyho-worker")?;
    let Some(setup) = agent.receive::<Setup>()? else { return Ok(()) };
    let mut runner = match start(&setup, agent.socket()) {
        Ok(runner) => runner,
        Err(error) => {
            let greeting = if error.is::<StepRefused>() { Greeting::Refused } else { Greeting::Unfit };
            agent.send(&greeting(format!("{error:#}")))?;
            return Ok(());
        }
    };
    agent.send(&Greeting::Ready(runner.devices()))?;

    let (mut inputs, mut waiting, mut is_spent) = (Inputs::new(&setup), VecDeque::new(), false);
    loop {
        while waiting.is_empty() || is_spent || agent.has_news() {
            match agent.receive::<ToWorker>()? {
                Some(ToWorker::Run(tasks)) => waiting.extend(tasks),
                Some(ToWorker::Recall) => {
                    waiting.clear();
                    agent.send(&Reply::Recalled)?;
                }
                None => return Ok(agent.send(&Reply::Farewell(runner.finish()))?),
            }
        }
        let Some(task) = waiting.pop_front() else { continue };
        let (started_at, began) = (Timestamp::now(), Instant::now());
        let mut report = Box::new(attempt(&mut *runner, &task, &mut inputs).unwrap_or_else(Report::from));
        (report.started_at, report.wall_sec) = (started_at, began.elapsed().as_micros() as f64 / 1e6);
        report.logged = rustix::fs::seek(io::stderr(), SeekFrom::End(0))?;
        is_spent = report.replace_worker;
        agent.send(&Reply::Report(report))?;
    }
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

fn attempt(runner: &mut dyn Runner, task: &FrozenTask, inputs: &mut Inputs) -> Result<Report, ItemError> {
    if let Some(fault) = &task.item.fault {
        return Err(ItemError::new(
            ErrorKind::BadInput,
            format!(
                "{fault}\nitems are frozen when a run is made, so once this is mended the item needs a new run"
            ),
        ));
    }
    let stamps = inputs.stamp(&task.item.inputs)?;
    let mut report = Report { stamps, ..runner.run(task) };
    if !report.non_finite.is_empty() {
        let message = format!(
            "{} in the record became null: not finite",
            text::count(report.non_finite.len(), "number")
        );
        report.warnings.push(Problem::warning(Code::RecordNonFinite, message));
    }
    inputs.notice_edits(&task.item.inputs, &mut report);
    if let Some(error) = report.error.as_mut().filter(|_| report.changed_input) {
        error.message += "\nnote: its input has changed meanwhile, so it is not tried again; \
                          restore that before `resume --redo failed`";
    }
    Ok(report)
}
