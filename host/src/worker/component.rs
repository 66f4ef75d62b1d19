//! Runs items with a component. Its instance stays warm from item to item, and is replaced after a trap.

use std::{fs, mem, path::PathBuf};

use anyhow::anyhow;

use super::Runner;
use crate::{
    model::{Device, ErrorKind, ItemError, Record, Workload},
    rundir::{self, files},
    sandbox::{self, Access, Compute, Failure, Fault, Guest, Instance, Sandbox, Spans, State},
    wire::worker::{Report, Setup, Task},
};

struct Component {
    name: String,
    /// As JSON.
    options: String,
    guest: Guest,
    instance: Instance,
    /// The staging folder that is known to exist.
    staging: PathBuf,
}

pub fn start(workload: &Workload, setup: &Setup) -> anyhow::Result<Box<dyn Runner>> {
    let name = workload.component.name.clone();
    let unfit = |fault| anyhow!("the workload {name:?} {fault}");
    let bytes = rundir::read_component(&setup.run_dir, workload.component.sha256)?;
    let guest = Sandbox::new().and_then(|mut sandbox| sandbox.load(&bytes)).map_err(unfit)?;
    let mut instance = guest.instance(State::working(Access::default()));
    let description = guest.describe(&mut instance).map_err(unfit)?;
    instance.state().compute = Some(Compute::open(setup, &description.cuda_sources)?);
    Ok(Box::new(Component {
        name,
        options: serde_json::to_string(&setup.options)?,
        guest,
        instance,
        staging: PathBuf::new(),
    }))
}

impl Runner for Component {
    fn devices(&self) -> Vec<Device> {
        self.instance.compute().map(Compute::devices).unwrap_or_default()
    }

    fn run(&mut self, task: &Task) -> Report {
        if self.staging != task.staging {
            if let Err(error) = fs::create_dir_all(&task.staging) {
                let message = format!("cannot make {}: {error}", task.staging.display());
                return ItemError::new(ErrorKind::BadOutput, message).into();
            }
            self.staging.clone_from(&task.staging);
        }
        let state = self.instance.state();
        state.access = Access::for_item(&task.item.inputs, &task.staging);
        state.spans = Spans::start(task.profile);
        state.console.start_echo();
        let answer = self.guest.run(&mut self.instance, &sandbox::Task::new(&task.item, &self.options));

        let state = self.instance.state();
        let device = state.compute.as_mut().map_or(Ok(()), |compute| compute.end_attempt(&mut state.spans));
        let warnings = mem::take(&mut state.warnings);
        let (timings, spans) = mem::replace(&mut state.spans, Spans::start(false)).finish();
        if answer.is_err() {
            self.replace_instance();
        }
        let broken = self.instance.compute().is_some_and(Compute::is_broken);
        let replace_worker = broken || matches!(answer, Err(Fault::Host(_)));
        let wrote_files = !files::is_empty_folder(&task.staging);
        let mut report =
            Report { timings, spans, warnings, replace_worker, wrote_files, ..Report::default() };

        // A device fault comes first: whatever the guest made of it is only its echo.
        match device.and_then(|()| self.record(answer)).and_then(|text| Record::parse(text.as_bytes())) {
            Ok(parsed) => (report.record, report.non_finite) = parsed,
            Err(error) => report.error = Some(error),
        }
        report
    }
}

impl Component {
    fn replace_instance(&mut self) {
        let mut fresh = self.guest.instance(State::working(Access::default()));
        fresh.state().compute = self.instance.state().compute.take();
        self.instance = fresh;
    }

    fn record(&self, answer: Result<Result<String, Failure>, Fault>) -> Result<String, ItemError> {
        let fault = match answer {
            Ok(Ok(record)) => return Ok(record),
            Ok(Err(Failure::BadInput(message))) => return Err(ItemError::new(ErrorKind::BadInput, message)),
            Ok(Err(Failure::Other(message))) => return Err(ItemError::new(ErrorKind::Guest, message)),
            Err(fault) => fault,
        };
        let kind = match fault {
            Fault::Stopped(error) => return Err(error),
            Fault::Host(_) => ErrorKind::WorkerLost,
            Fault::Reply(_) => ErrorKind::BadRecord,
            Fault::Trap(_) | Fault::Memory { .. } | Fault::Unloadable(_) => ErrorKind::Trap,
        };
        Err(ItemError::new(kind, format!("the workload {:?} {fault}", self.name)))
    }
}
