//! Runs items with a native program: a process for each item, or one resident process for them all.

mod channel;
mod declared;
mod descendants;
mod folders;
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

use std::{os::unix::net::UnixStream, path::PathBuf};

use declared::Declared;
use folders::Folders;
use host::ProgramHost;
use mode::Mode;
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

    fn run(&mut self, task: &FrozenTask) -> Report {
        let task = &task.parsed();
        let mut report = Report { program: Some(self.mode.version(&mut self.host)), ..Report::default() };
        self.host.log.begin();
        let mut result = if signals::was_terminated() { Ok(()) } else { self.attempt(task, &mut report) };
        // A program may answer SIGTERM by saving what it has, and exiting with 0.
        if signals::was_terminated() {
            result = Err(host::stopped());
        }
        // A new worker starts a step before it takes an item, so a slot on which none starts is retired.
        report.replace_worker |= result.as_ref().is_err_and(|error| error.kind == ErrorKind::WorkerLost);
        // The agent inherits what will not die, and keeps the slot closed until it has.
        report.replace_worker |= !tree::stuck().is_empty();
        report.error =
            result.err().map(|error| ItemError { message: self.secrets.mask(&error.message), ..error });
        let state = RunDir::state_of(&task.item.id, task.state());
        if report.error.is_none()
            && report.wrote_state
            && report.record.as_str().contains(&*state.to_string_lossy())
        {
            let message =
                "the record holds a path into {state}, which is now deleted; copy what is to last to {out}";
            report.warnings.push(Problem::warning(Code::TemporaryPath, message));
        }
        report.record = record::finish(report.record, task, &self.dir, &self.secrets);
        report
    }

    fn finish(&mut self) -> Farewell {
        self.mode.finish(&self.host)
    }
}

impl ProgramRunner {
    fn attempt(&mut self, task: &Task, report: &mut Report) -> Result<(), ItemError> {
        let places = self.folders.open(task)?;
        if self.has_secrets {
            files::make_private(&places.state);
        }
        let attempt = Attempt {
            id: task.attempt,
            item: &task.item,
            number: task.number,
            out: &places.out,
            state: &places.state,
            record: &self.record,
        };
        let host = &self.host;
        let mut execute = || {
            let outputs = host
                .templates
                .outputs(&attempt)
                .map_err(|cause| ItemError::new(ErrorKind::BadInput, cause))?;
            let declared = Declared::before_attempt(outputs, task, &self.dir, &host.log)?;
            let executed = self.mode.execute(host, &attempt, &declared, report);
            host.log.settle();
            let written = declared.settle(&host.name, task, report);
            let result = executed.and_then(|()| check_room(host)).and(written);
            if result.is_err() || signals::was_terminated() {
                declared.withdraw(task, attempt.out);
            }
            result
        };
        let executed = execute();
        let closed = self.folders.close(task, places, report);
        executed.and(closed)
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
