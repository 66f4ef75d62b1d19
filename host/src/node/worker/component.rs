//! Runs items with a component. Its instance stays warm from item to item, and is replaced after a trap, or
//! when a file among the options has changed.

use std::{fs, mem, os::unix::fs::MetadataExt};

use anyhow::{anyhow, ensure};
use tallyho_compute::{
    cuda,
    driver::{nvrtc::Sources, nvtx},
};
use tallyho_core::{
    model::{Checks, Device, DeviceKind, ErrorKind, Input, ItemError, Record, Workload, event::Staging},
    rundir::{self, RunDir},
};
use tallyho_sandbox::{Access, Compute, Failure, Fault, Guest, Instance, Sandbox, Spans, State, Task};

use super::Runner;
use crate::{
    node::device,
    protocol::worker::{Farewell, FrozenTask, Report, Setup},
};

struct Component {
    name: String,
    /// As JSON.
    options: String,
    /// The files among those, and their versions when the instance last ran.
    common: Vec<Input>,
    versions: Vec<Option<Version>>,
    guest: Guest,
    instance: Instance,
    dir: RunDir,
    devices: Vec<Device>,
}

/// An inode, and the time of its last change.
type Version = (u64, i64, i64);

pub fn start(workload: &Workload, setup: &Setup) -> anyhow::Result<Box<dyn Runner>> {
    let name = workload.component.name.clone();
    let unfit = |fault| anyhow!("the workload {name:?} {fault}");
    let bytes = rundir::read_component(&setup.run_dir, workload.component.sha256)?;
    let guest = Sandbox::new().and_then(|mut sandbox| sandbox.load(&bytes)).map_err(unfit)?;
    let mut instance = guest.instance(State::working(Access::default()));
    let options = serde_json::to_string(&setup.options)?;
    // It is asked just as `inspect` asks, so it cannot tell that these kernels will run.
    let mut asked = guest.instance(State::confined(Access::default(), Checks::default().memory));
    let description = guest.describe(&mut asked).map_err(unfit)?;

    let is_on_gpu = setup.devices.iter().any(|device| device.kind == DeviceKind::Cuda);
    let devices = if is_on_gpu { device::bound_devices(&setup.devices)? } else { setup.devices.clone() };
    ensure!(devices.len() == 1, "a workload runs on one GPU, but its worker sees {}", devices.len());
    let mut open_gpu = || {
        let files = guest.cuda_sources(&mut asked, &description).map_err(unfit)?;
        let defines = guest
            .defines(&mut instance, &options)
            .map_err(unfit)?
            .map_err(|failure| anyhow!(failure.message()))?;
        cuda::open(setup.share.into(), setup.threads, &Sources { files, defines })
    };
    let gpu = is_on_gpu.then(&mut open_gpu).transpose()?;
    instance.state().compute = Some(Compute::new(gpu, setup.memory));
    Ok(Box::new(Component {
        name,
        options,
        common: workload.inputs.clone(),
        versions: versions(&workload.inputs),
        guest,
        instance,
        dir: RunDir::at(&setup.run_dir)?,
        devices,
    }))
}

fn versions(inputs: &[Input]) -> Vec<Option<Version>> {
    let version = |file: fs::Metadata| (file.ino(), file.ctime(), file.ctime_nsec());
    inputs.iter().map(|input| fs::metadata(&input.path).ok().map(version)).collect()
}

impl Runner for Component {
    fn devices(&self) -> Vec<Device> {
        self.devices.clone()
    }

    fn run(&mut self, tasks: &[&FrozenTask]) -> Vec<Report> {
        tasks.iter().map(|task| self.attempt(task)).collect()
    }

    fn finish(&mut self) -> Farewell {
        // A worker is otherwise killed, and a profiler writes the last of its records as the process exits.
        if nvtx::is_watched() {
            std::process::exit(0);
        }
        Farewell::default()
    }
}

impl Component {
    fn attempt(&mut self, task: &FrozenTask) -> Report {
        // The attempt's stamps have been taken by now, so it never works with older contents than they say.
        let now = versions(&self.common);
        if mem::replace(&mut self.versions, now) != self.versions {
            self.replace_instance();
        }
        let staging = self.dir.staging(Staging(task.attempt));
        let state = self.instance.state();
        state.access = Access::for_item(&task.item.inputs, &self.common, &staging);
        state.spans = Spans::start(task.profile);
        state.console.start_echo();
        let (id, fields) = (task.item.id.to_string(), task.item.fields.as_str().to_owned());
        let answer = self.guest.run(&mut self.instance, &Task { id, fields, options: self.options.clone() });

        let state = self.instance.state();
        let device = state.compute.as_mut().map_or(Ok(()), |compute| compute.end_attempt(&mut state.spans));
        let lacked_gpu_memory =
            state.compute.as_mut().is_some_and(|compute| compute.backend.take_gpu_shortage());
        let (warnings, wrote_files) = (mem::take(&mut state.warnings), state.access.has_written());
        let (timings, spans) = mem::replace(&mut state.spans, Spans::start(false)).finish();
        if answer.is_err() {
            self.replace_instance();
        }
        let broken = self.instance.compute().is_some_and(Compute::is_broken);
        let replace_worker = broken || matches!(answer, Err(Fault::Host(_)));
        let mut report = Report {
            timings,
            spans,
            warnings,
            replace_worker,
            wrote_files,
            lacked_gpu_memory,
            ..Report::default()
        };

        // A device fault comes first: whatever the guest made of it is only its echo.
        match device.and_then(|()| self.record(answer)).and_then(|text| Record::parse(text.as_bytes())) {
            Ok(parsed) => (report.record, report.non_finite) = parsed,
            Err(error) => report.error = Some(error),
        }
        report
    }

    fn replace_instance(&mut self) {
        let mut fresh = self.guest.instance(State::working(Access::default()));
        let mut compute = self.instance.state().compute.take();
        if let Some(compute) = &mut compute {
            compute.backend.free_all();
        }
        fresh.state().compute = compute;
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
