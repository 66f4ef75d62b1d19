//! The worker process: bound to its devices, it runs one item or batch at a time until its agent ends it.

mod component;
mod inputs;
mod meter;
mod program;
mod runner;

use std::{collections::VecDeque, fs, io, os::unix::net::UnixStream, time::Instant};

use inputs::Inputs;
use jiff::Timestamp;
use meter::Meter;
pub use program::{Foreground, RankPlace, rank_main};
use runner::Runner;
use rustix::fs::SeekFrom;
use tallyho_compute::driver::nvtx;
use tallyho_core::model::{Code, ErrorKind, InputStamp, ItemError, Job, Problem, text};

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
    let mut meter = Meter::start(&setup.job);
    agent.send(&Greeting::Ready { devices: runner.devices(), batch: runner.batch() })?;

    let (mut inputs, mut waiting, mut is_spent) = (Inputs::new(&setup), VecDeque::new(), false);
    loop {
        while waiting.is_empty() || is_spent || agent.has_news() {
            match agent.receive::<ToWorker>()? {
                Some(ToWorker::Run(tasks)) => waiting.extend(tasks.into_iter().map(|task| vec![task])),
                Some(ToWorker::Batch(tasks)) => waiting.push_back(tasks),
                Some(ToWorker::Recall) => {
                    waiting.clear();
                    agent.send(&Reply::Recalled)?;
                }
                None => return Ok(agent.send(&Reply::Farewell(runner.finish()))?),
            }
        }
        let Some(tasks) = waiting.pop_front() else { continue };
        let (mut started_at, began) = (Timestamp::now(), Instant::now());
        let reports = call(&mut *runner, &tasks, &mut inputs);
        // The attempts of a batch have equal shares of its time, one after another.
        let share = began.elapsed() / tasks.len().max(1) as u32;
        let usage = meter.read(tasks.len());
        let logged = rustix::fs::seek(io::stderr(), SeekFrom::End(0))?;
        // The next try is to find nothing left of this one.
        let lacked_memory = |report: &Report| {
            !report.lacked_gpu_memory
                && report.error.as_ref().is_some_and(|error| error.kind == ErrorKind::Memory)
        };
        is_spent = reports.iter().any(|report| report.replace_worker || lacked_memory(report));
        for (report, left) in reports.into_iter().zip((0..tasks.len()).rev()) {
            let (wall_sec, replace_worker) = (share.as_micros() as f64 / 1e6, is_spent && left == 0);
            agent.send(&Reply::Report(Box::new(Report {
                started_at,
                wall_sec,
                logged,
                usage,
                replace_worker,
                ..report
            })))?;
            started_at = started_at.saturating_add(share).unwrap_or(started_at);
        }
    }
}

fn start(setup: &Setup, agent: &UnixStream) -> anyhow::Result<Box<dyn Runner>> {
    bind_to_cpus(&setup.cpus);
    // If the kernel must kill for memory, it is to take an item and not the run.
    let _ = fs::write("/proc/self/oom_score_adj", "500");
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

/// Gives a report for each task. Those that cannot run are left out of the call.
fn call(runner: &mut dyn Runner, tasks: &[FrozenTask], inputs: &mut Inputs) -> Vec<Report> {
    let stamps = Vec::from_iter(tasks.iter().map(|task| admit(task, inputs)));
    let runnable =
        Vec::from_iter(tasks.iter().zip(&stamps).filter(|(_, stamps)| stamps.is_ok()).map(|(task, _)| task));
    let range = runnable
        .first()
        .map(|task| nvtx::Range::open(format_args!("item {} attempt {}", task.item.id, task.number)));
    let mut reports = runner.run(&runnable).into_iter();
    drop(range);
    let report = |(task, stamps)| match stamps {
        Ok(stamps) => {
            review(task, Report { stamps, ..reports.next().expect("a runner reports each task") }, inputs)
        }
        Err(error) => Report::from(error),
    };
    tasks.iter().zip(stamps).map(report).collect()
}

fn admit(task: &FrozenTask, inputs: &mut Inputs) -> Result<Vec<InputStamp>, ItemError> {
    match &task.item.fault {
        Some(fault) => Err(ItemError::new(
            ErrorKind::BadInput,
            format!("{fault}\nonce this is mended, `resume --update` runs the item"),
        )),
        None => inputs.stamp(&task.item.inputs),
    }
}

fn review(task: &FrozenTask, mut report: Report, inputs: &mut Inputs) -> Report {
    if !report.non_finite.is_empty() {
        let message = format!(
            "{} in the record became null: not finite",
            text::count(report.non_finite.len(), "number")
        );
        report.warnings.push(Problem::warning(Code::RecordNonFinite, message));
    }
    inputs.notice_edits(&task.item.inputs, &mut report);
    if let Some(error) = report.error.as_mut().filter(|_| report.changed_input) {
        if let Some(size) = report.failed_batch {
            error.message += &format!("\nnote: that is the error of its whole batch of {size}");
        }
        error.message += "\nnote: its input has changed meanwhile, so it is not tried again; \
                          restore that before `resume --redo failed`";
    }
    report
}
