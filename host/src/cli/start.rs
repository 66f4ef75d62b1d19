//! `run` and `exec`: check everything, make the run folder, and conduct its first term.

use std::path::PathBuf;

use super::{
    Exit,
    checks::CheckArgs,
    closing,
    conduct::{Preview, Stage},
    exec::ProgramArgs,
    flags::WorkArgs,
    intake::{OptionArgs, SourceArgs},
    launcher::LauncherArgs,
    resume::ResumeArgs,
};
use crate::{
    coordinator::Plan,
    intake::{self, Intake, Request},
    ledger::Run,
    model::{Checks, Job, Secrets, Settings, VERSION, event::TermKind},
    program::{self, Past},
    rundir::{FrozenItems, Reservation, RunDir, Spec},
};

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// A bundled workload (subtract, dipoles, minimal) or a .wasm file
    workload: String,
    #[command(flatten)]
    pub start: StartArgs,
    #[command(flatten)]
    options: OptionArgs,
}

impl RunArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        self.start.begin(None, || self.prepare())
    }

    pub fn prepare(&self) -> anyhow::Result<NewRun> {
        let intake = intake::for_workload(&self.workload, &self.start.request()?, &self.options.options())?;
        NewRun::plan(intake, Settings::default(), &self.start.work, &self.start.checks)
    }
}

#[derive(Debug, clap::Args)]
pub struct ExecArgs {
    #[command(flatten)]
    pub start: StartArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

impl ExecArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        self.start.begin(Some(&self.program), || self.prepare(ProgramCheck::Now))
    }

    pub fn prepare(&self, check: ProgramCheck) -> anyhow::Result<NewRun> {
        let (request, (program, secrets)) = (self.start.request()?, self.program.program()?);
        program::check_run_folder(&program, RunDir::at(&self.start.out)?.root())?;
        for warning in program::warnings(&program) {
            tracing::warn!("{warning}");
        }
        let settings = Settings { gpus_per_item: self.program.gpus_per_item, ..Settings::default() };
        let (intake, StartArgs { work, checks, .. }) = (intake::for_program(program, &request)?, &self.start);
        let mut new = NewRun { secrets, ..NewRun::plan(intake, settings, work, checks)? };
        if let (Job::Program(program), ProgramCheck::Now) = (&new.intake.job, check) {
            new.plan.program = Some(program::survey(program, Past::default())?);
        }
        Ok(new)
    }
}

/// When the program of `exec` is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramCheck {
    Now,
    /// Only a batch job's `--setup` may bring it within reach.
    InJob,
}

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// The run folder, which must be new or empty
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    launcher: LauncherArgs,
    #[command(flatten)]
    checks: CheckArgs,
}

impl StartArgs {
    /// Also refuses what can be refused before the items are read.
    fn request(&self) -> anyhow::Result<Request> {
        RunDir::at(&self.out)?.check_vacant()?;
        Ok(Request { every_fault: self.work.dry_run, ..self.source.request()? })
    }

    fn begin(
        &self,
        program: Option<&ProgramArgs>,
        prepare: impl FnOnce() -> anyhow::Result<NewRun>,
    ) -> anyhow::Result<Exit> {
        self.launcher.check_alone()?;
        let new = prepare().inspect_err(|first| self.tell_hidden_faults(program, first))?;
        let stage = Stage::choose(&new.intake.job, &new.plan.settings, true, &self.launcher)?;
        stage.vet_kernels(new.intake.kernels.clone())?;
        if self.work.dry_run {
            return new.preview()?.on(&stage).print(self.work.json);
        }
        new.conduct(RunDir::at(&self.out)?.reserve()?, stage, self.work.json)
    }

    /// Checking ends at the `first` refusal, and `--dry-run` is to list every fault.
    fn tell_hidden_faults(&self, program: Option<&ProgramArgs>, first: &anyhow::Error) {
        if !self.work.dry_run {
            return;
        }
        let absent = program
            .and_then(|args| args.program().and_then(|(it, _)| program::survey(&it, Past::default())).err());
        let faults = self.checks.faults().into_iter().chain(absent.map(Into::into));
        for fault in faults.filter(|fault| fault.to_string() != first.to_string()) {
            super::explain(&fault);
        }
    }

    pub fn as_resume(&self) -> ResumeArgs {
        ResumeArgs::plain(&self.out, &self.work, &self.launcher)
    }
}

/// A run that has been checked and has no folder yet.
pub struct NewRun {
    pub intake: Intake,
    pub plan: Plan,
    secrets: Secrets,
}

impl NewRun {
    pub fn plan(
        mut intake: Intake,
        settings: Settings,
        work: &WorkArgs,
        checks: &CheckArgs,
    ) -> anyhow::Result<Self> {
        for note in &intake.notes {
            tracing::warn!("{note}");
        }
        let mut plan = Plan::new(TermKind::Run, Checks::default(), settings);
        if let Job::Workload(workload) = &intake.job {
            plan.checks.validators.push(workload.component.clone());
        }
        plan.components.extend(intake.component.take());
        work.apply(&mut plan, &intake.job)?;
        checks.apply(&mut plan, work.dry_run)?;
        checks.refuse_unread_params(&plan, None)?;
        Ok(Self { intake, plan, secrets: Secrets::default() })
    }

    pub fn preview(&self) -> anyhow::Result<Preview> {
        let items = &self.intake.items;
        let first = items.items().take(Preview::SHOWN).collect::<Result<Vec<_>, _>>()?;
        Ok(Preview::new(&self.intake.job, &self.plan, items.count, items.count, &first))
    }

    pub fn conduct(self, place: Reservation, stage: Stage, json: bool) -> anyhow::Result<Exit> {
        let signals = stage.catch_signals()?;
        let (dir, plan) = self.store(place)?;
        closing::conclude(&stage.conduct(Run::open_with(dir, None, |_| ())?, plan, signals)?, json)
    }

    /// Fills the run folder, which can be resumed from then on.
    pub fn store(self, place: Reservation) -> anyhow::Result<(RunDir, Plan)> {
        let (Intake { job, options, items, origin, .. }, mut plan) = (self.intake, self.plan);
        let spec = Spec {
            version: VERSION.into(),
            created_at: jiff::Timestamp::now(),
            job,
            options,
            items: FrozenItems { origin, count: items.count, sha256: items.sha256 },
            checks: plan.checks.clone(),
            settings: plan.settings.clone(),
        };
        Ok((place.fill(&spec, items.reader(), &std::mem::take(&mut plan.components), &self.secrets)?, plan))
    }
}
