//! Runs items with a native program: a process for each item, or one resident process for them all.

mod channel;
mod declared;
mod descendants;
mod folders;
mod foreground;
mod gpu_memory;
mod host;
mod log;
mod mode;
mod mpi;
mod per_item;
mod protocol;
mod record;
mod resident;
mod signals;
mod spawn;
mod writers;

use std::{
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
};

use declared::Declared;
use folders::{Folders, Places};
pub use foreground::Foreground;
use host::ProgramHost;
use mode::{Member, Mode};
pub use mpi::rank::{RankPlace, main as rank_main};
use tallyho_core::{
    model::{Code, Device, ErrorKind, ItemError, Problem, Program, Secrets},
    rundir::{RunDir, files},
};

use super::Runner;
use crate::{
    node::{device, process::tree, program::Attempt},
    protocol::worker::{Farewell, FrozenTask, Report, Setup, Task},
};

struct ProgramRunner {
    devices: Vec<Device>,
    dir: RunDir,
    /// `{record}`. Nothing is there between attempts.
    record: PathBuf,
    secrets: Secrets,
    /// Among its arguments, which many a program saves.
    has_secrets: bool,
    host: ProgramHost,
    folders: Folders,
    mode: Box<dyn Mode>,
}

pub fn start(program: &Program, setup: &Setup, agent: &UnixStream) -> anyhow::Result<Box<dyn Runner>> {
    let (dir, signals) = (RunDir::at(&setup.run_dir)?, signals::Signals::catch(agent)?);
    let secrets = crate::node::program::with_environment(dir.secrets(program)?);
    // An MPI slot's devices may be on other nodes, where their agents have seen them.
    let devices =
        if setup.ranks.is_some() { setup.devices.clone() } else { device::bound_devices(&setup.devices)? };
    let mut host = ProgramHost::new(program, &secrets, setup, signals)?;
    let mode: Box<dyn Mode> = if program.resident {
        Box::new(resident::Resident::start(&mut host, setup)?)
    } else {
        Box::new(per_item::PerItem::new(&host, program, setup)?)
    };
    // What the worker that this one replaces left there must not become the next item's.
    let folder = setup.scratch.join("record");
    files::discard(&folder);
    std::fs::create_dir(&folder)?;
    let record = folder.join("record.json");
    let folders = Folders::new(dir.clone(), mode.supply());
    Ok(Box::new(ProgramRunner {
        devices,
        dir,
        record,
        secrets,
        has_secrets: program.has_secrets,
        host,
        folders,
        mode,
    }))
}

impl Runner for ProgramRunner {
    fn devices(&self) -> Vec<Device> {
        self.devices.clone()
    }

    fn batch(&self) -> u32 {
        self.mode.batch()
    }

    fn run(&mut self, tasks: &[&FrozenTask]) -> Vec<Report> {
        let tasks = Vec::from_iter(tasks.iter().map(|task| task.parsed()));
        let program = Some(self.mode.version(&mut self.host));
        let mut reports = Vec::from_iter(tasks.iter().map(|_| Report { program, ..Report::default() }));
        self.host.log.begin();
        if !signals::was_terminated() {
            self.attempt(&tasks, &mut reports);
        }
        // A program may answer SIGTERM by saving what it has, and exiting with 0.
        if signals::was_terminated() {
            reports.iter_mut().for_each(|report| report.fail_with(tasks.len(), host::stopped()));
        }
        // The agent inherits what will not die, and keeps the slot closed until it has.
        let has_remains = !tree::stuck().is_empty();
        for (task, report) in tasks.iter().zip(&mut reports) {
            // A new worker starts a step before it takes an item, so a slot on which none starts is retired.
            let is_lost = report.error.as_ref().is_some_and(|error| error.kind == ErrorKind::WorkerLost);
            report.replace_worker |= is_lost || has_remains;
            let has_gpu = self.devices.iter().any(|device| device.uuid.is_some());
            report.lacked_gpu_memory = has_gpu && report.error.as_ref().is_some_and(gpu_memory::has_run_out);
            self.make_fit_to_keep(task, report);
        }
        reports
    }

    fn finish(&mut self) -> Farewell {
        self.mode.finish(&self.host)
    }
}

impl ProgramRunner {
    fn attempt(&mut self, tasks: &[Task], reports: &mut [Report]) {
        let places = Vec::from_iter(tasks.iter().map(|task| self.folders.open(task)));
        let (record, mut call) = (self.record.clone(), Vec::new());
        for ((task, places), report) in tasks.iter().zip(&places).zip(&mut *reports) {
            match places.as_ref().map_err(Clone::clone).and_then(|places| self.prepare(task, places, &record))
            {
                Ok((attempt, declared)) => call.push(Member { task, attempt, declared, report }),
                Err(error) => report.error = Some(error),
            }
        }
        if !call.is_empty() {
            execute(&mut *self.mode, &self.host, call);
        }
        for ((task, places), report) in tasks.iter().zip(places).zip(reports) {
            if let Ok(places) = places
                && let Err(error) = self.folders.close(task, places, report)
            {
                report.error.get_or_insert(error);
            }
        }
    }

    fn prepare<'a>(
        &self,
        task: &'a Task,
        Places { out, state, .. }: &'a Places,
        record: &'a Path,
    ) -> Result<(Attempt<'a>, Declared), ItemError> {
        if self.has_secrets {
            files::make_private(state);
        }
        let attempt = Attempt { id: task.attempt, item: &task.item, number: task.number, out, state, record };
        let outputs = self
            .host
            .templates
            .outputs(&attempt)
            .map_err(|cause| ItemError::new(ErrorKind::BadInput, cause))?;
        Ok((attempt, Declared::before_attempt(outputs, task, &self.dir, &self.host.log)?))
    }

    fn make_fit_to_keep(&self, task: &Task, report: &mut Report) {
        let state = || RunDir::state_of(&task.item.id, task.state());
        match &mut report.error {
            Some(error) => error.message = self.secrets.mask(&error.message),
            None if report.wrote_state && report.record.as_str().contains(&*state().to_string_lossy()) => {
                let message = "the record holds a path into {state}, which is now deleted; copy what is to last to {out}";
                report.warnings.push(Problem::warning(Code::TemporaryPath, message));
            }
            None => {}
        }
        report.record = record::finish(std::mem::take(&mut report.record), task, &self.dir, &self.secrets);
    }
}

fn execute(mode: &mut dyn Mode, host: &ProgramHost, mut call: Vec<Member>) {
    let executed = mode.execute(host, &mut call);
    host.log.settle();
    let has_successes = call.iter().any(|member| member.report.error.is_none());
    let whole = executed.and_then(|()| if has_successes { check_room(host) } else { Ok(()) });
    let size = call.len();
    for Member { task, attempt, declared, report } in call {
        if let Err(error) = &whole {
            report.fail_with(size, error.clone());
        }
        if let Err(error) = declared.settle(&host.name, task, report) {
            report.error.get_or_insert(error);
        }
        if report.error.is_some() || signals::was_terminated() {
            declared.withdraw(task, attempt.out);
        }
    }
}

/// A disk or a quota can be full for a moment that only the program sees, and many a script then goes on.
fn check_room(host: &ProgramHost) -> Result<(), ItemError> {
    let Some(line) = host.log.line_with(&["No space left on device", "Disk quota exceeded"]) else {
        return Ok(());
    };
    let message = format!("{} succeeded, but a disk ran full and its files may be cut:\n{line}", host.name);
    Err(ItemError::new(ErrorKind::BadOutput, message))
}
