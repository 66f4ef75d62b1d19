//! `debug`: sets one item of a program up as its worker would, but in a scratch folder.

use std::{
    ffi::OsString,
    fs,
    path::{Path, PathBuf},
};

use tallyho_core::{
    ledger::Run,
    model::{FrozenItem, ItemIndex, PerItem, Program, Refusal},
    rundir::moving,
};
use tokio::signal::unix::{SignalKind, signal};

use super::{Workers, runtime, setup};
use crate::{
    launch::slurm::Submission,
    node::{
        agent::ports,
        device::{self, Numbering},
        program::{self, Attempt, Environment, Templates},
        worker::Foreground,
    },
    protocol::worker::Report,
    view::{Life, logs},
};

pub struct Debug {
    pub dir: PathBuf,
    pub id: String,
    pub placement: Workers,
    pub no_setup: bool,
    pub wrapper: Vec<OsString>,
}

impl Debug {
    /// Gives what became of the item, and the folder with its files.
    pub fn run(&self) -> anyhow::Result<(Report, PathBuf)> {
        let run = Run::open(&self.dir)?;
        let program = debuggable(&run)?;
        if let Some(setup) = Submission::of(&run.dir)?.and_then(|it| it.setup).filter(|_| !self.no_setup) {
            return Err(setup::start_again_after("debug", &setup)?.into());
        }
        let (index, frozen) = self.find(&run)?;
        tell_edits(&run, program)?;
        let program = &run.dir.secrets(program)?.reveal(program);

        let scratch = tempfile::Builder::new().prefix("tallyho-debug-").tempdir()?;
        let [out, state, temporary, record] =
            ["out", "state", "tmp", "record/record.json"].map(|name| scratch.path().join(name));
        [&out, &temporary, &record.with_file_name("")].into_iter().try_for_each(fs::create_dir)?;
        let saved = run.ledger.checkpoints.get(&index).map(|saved| run.saved_state(index, saved.folder));
        match saved.transpose()?.flatten() {
            Some(place) => moving::copy_to(&run.dir.join(place), &state)?,
            None => fs::create_dir(&state)?,
        }
        let (item, number) =
            (frozen.parsed(), run.ledger.item(index).map_or(1, |state| state.attempts.max(1)));
        let attempt =
            Attempt { number, out: &out, state: &state, record: &record, ..Attempt::planned(&item) };
        let declared = declared_elsewhere(program, &attempt)?;
        if let Some(path) = declared.first().filter(|_| Life::of(&run).state.is_live()) {
            let message = format!("the run is live, and may be writing the --output {} too", path.display());
            return Err(Refusal::new(message).hint("wait for its end, or stop it").into());
        }

        let runtime = runtime()?;
        let environment = runtime.block_on(self.environment(&run, &frozen, &temporary))?;
        // Ctrl-C is for the program or its debugger.
        let _interrupts = runtime.block_on(async { signal(SignalKind::interrupt()) })?;
        let ran = Foreground { program, wrapper: &self.wrapper, environment, attempt }.run(scratch.path());
        // The item's next attempt must not find them.
        for path in declared.iter().filter(|path| path.symlink_metadata().is_ok()) {
            moving::move_to(path, &moving::vacant(out.join(path.file_name().unwrap_or_default())))?;
        }
        Ok((ran?, scratch.keep()))
    }

    fn find(&self, run: &Run) -> anyhow::Result<(ItemIndex, FrozenItem)> {
        logs::check_id(run, &self.id)?;
        let index = run.find(|id| id == self.id)?.pop();
        let index = index.ok_or_else(|| Refusal::new(format!("an update has retired {:?}", self.id)))?;
        let item = run.items.get(index)?;
        match &item.fault {
            Some(fault) => Err(Refusal::new(format!("{:?} cannot be started: {fault}", self.id)).into()),
            None => Ok((index, item)),
        }
    }

    /// That of the first worker that this machine would have for `item`.
    async fn environment(
        &self,
        run: &Run,
        item: &FrozenItem,
        temporary: &Path,
    ) -> anyhow::Result<Environment> {
        let mut settings = run.ledger.settings.clone();
        let need = settings.need_of(item)?;
        (settings.gpus_per_item, settings.cpus_per_item) =
            (need.gpus.map(PerItem::Same), need.cpus.map(PerItem::Same));
        (settings.memory_per_item, settings.node_memory) = (None, None);
        self.placement.apply(&mut settings);
        let node = device::discover(settings.device, None).await?;
        let slot = device::place(&[node], &settings)?.slots.swap_remove(0);
        let uuids = Vec::from_iter(slot.devices.iter().filter_map(|device| device.uuid.clone()));
        let indices = Numbering::default().indices(&uuids).await;
        let mut environment = Environment::for_worker(slot.threads, Some(temporary), indices.as_deref())
            .with_gpu_share(slot.portion.share);
        for (name, value) in device::worker_environment(&slot).into_iter().filter(|_| indices.is_none()) {
            environment.set(&name, value);
        }
        for (name, value) in ports::variables().next().into_iter().flatten() {
            environment.set(name, value);
        }
        Ok(environment)
    }
}

fn debuggable(run: &Run) -> Result<&Program, Refusal> {
    match run.spec.job.program() {
        Some(program) if program.mpi.is_none() => Ok(program),
        Some(_) => Err(Refusal::new("an MPI item has many processes, and debug has one terminal")
            .hint(format!("`{} ID` shows what its ranks printed", run.dir.command("logs")))),
        None => Err(Refusal::new("debug is for the programs of exec, and this run has a workload")
            .hint("put the item into the workload's examples.yaml, and run `tallyho test`")),
    }
}

fn tell_edits(run: &Run, program: &Program) -> Result<(), Refusal> {
    let mut versions = run.ledger.program.clone();
    let last = versions.digest();
    versions.push(program::survey(program, run.program_past())?.fingerprint);
    if let Some(last) = last.filter(|&last| Some(last) != versions.digest()) {
        tracing::info!("this is another version of the program than the run's{}", versions.edits_since(last));
    }
    Ok(())
}

/// The `--output`s that lie outside `{out}`. One that is there already would be overwritten, so it is refused.
fn declared_elsewhere(program: &Program, attempt: &Attempt) -> Result<Vec<PathBuf>, Refusal> {
    let outputs = Templates::new(program).outputs(attempt).map_err(Refusal::new)?;
    let paths = Vec::from_iter(outputs.into_iter().filter(|it| !it.is_in_out).map(|it| it.path));
    match paths.iter().find(|path| path.symlink_metadata().is_ok()) {
        Some(path) => {
            Err(Refusal::new(format!("the program would overwrite its --output {}", path.display()))
                .hint("move that away while you debug"))
        }
        None => Ok(paths),
    }
}
