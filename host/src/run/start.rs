//! `run` and `exec`: check everything, make the run folder, and conduct its first term.

use std::path::PathBuf;

use tallyho_core::{
    ledger::Run,
    model::{Checks, Job, Past, Program, Refusal, Secrets, Settings, VERSION, event::TermKind},
    rundir::{FrozenItems, Reservation, RunDir, Spec},
};

use super::{CheckChanges, Closing, Done, Exit, LaunchChoice, Preview, Work, runner::TermRunner};
use crate::{
    coordinator::TermPlan,
    intake::{self, Intake, Options, Request},
    node::program,
};

#[derive(Debug)]
pub struct Start {
    pub job: JobRequest,
    pub items: Request,
    pub out: PathBuf,
    pub work: Work,
    pub launcher: LaunchChoice,
    pub checks: CheckChanges,
}

#[derive(Debug)]
pub enum JobRequest {
    /// By its name or its path.
    Workload { name: String, options: Options },
    /// Its command still has its secrets, and is empty under `--shell`.
    Program { typed: Program, gpus_per_item: Option<u32> },
}

/// When the program of `exec` is looked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProgramCheck {
    Now,
    /// Only a batch job's `--setup` may bring it within reach.
    InJob,
}

impl Start {
    pub fn run(&self) -> anyhow::Result<Done> {
        self.launcher.check_alone()?;
        let new = self.prepare(ProgramCheck::Now).inspect_err(|first| self.tell_hidden_faults(first))?;
        let runner = TermRunner::choose(&new.intake.job, &new.plan.settings, true, &self.launcher)?;
        runner.vet_kernels(new.intake.kernels.clone())?;
        if self.work.dry_run {
            return Ok(Done::Previewed(runner.preview(new.preview())));
        }
        new.conduct(RunDir::at(&self.out)?.reserve()?, runner)
    }

    pub(super) fn prepare(&self, check: ProgramCheck) -> anyhow::Result<NewRun> {
        let dir = RunDir::at(&self.out)?;
        dir.check_vacant()?;
        let request = Request { every_fault: self.work.dry_run, ..self.items.clone() };
        let (typed, gpus_per_item) = match &self.job {
            JobRequest::Program { typed, gpus_per_item } => (typed, *gpus_per_item),
            JobRequest::Workload { name, options } => {
                let intake = intake::for_workload(name, &request, options)?;
                return NewRun::plan(intake, Settings::default(), &self.work, &self.checks);
            }
        };
        let (program, secrets) = complete(typed)?;
        program::check_run_folder(&program, dir.root())?;
        for warning in program::warnings(&program) {
            tracing::warn!("{warning}");
        }
        let (intake, settings) =
            (intake::for_program(program, &request)?, Settings { gpus_per_item, ..Settings::default() });
        let mut new = NewRun { secrets, ..NewRun::plan(intake, settings, &self.work, &self.checks)? };
        if let (Job::Program(program), ProgramCheck::Now) = (&new.intake.job, check) {
            new.plan.program = Some(program::survey(program, Past::default())?);
        }
        Ok(new)
    }

    /// Checking ends at the `first` refusal, and `--dry-run` is to list every fault.
    fn tell_hidden_faults(&self, first: &anyhow::Error) {
        if !self.work.dry_run {
            return;
        }
        let mut faults = self.checks.faults();
        if let JobRequest::Program { typed, .. } = &self.job {
            let surveyed =
                complete(typed).and_then(|(program, _)| program::survey(&program, Past::default()));
            faults.extend(surveyed.err().map(Into::into));
        }
        for fault in faults.iter().filter(|fault| fault.downcast_ref::<Refusal>() != first.downcast_ref()) {
            Exit::explaining(fault);
        }
    }
}

/// The program as it is stored, with its secrets apart. Whether it exists is left to [`program::survey`].
fn complete(given: &Program) -> Result<(Program, Secrets), Refusal> {
    let cwd = std::env::current_dir()
        .map_err(|error| Refusal::new(format!("cannot tell the current folder: {error}")))?;
    let mut inputs = Vec::new();
    for field in &given.inputs {
        if !inputs.contains(field) {
            inputs.push(field.clone());
        }
    }
    let mut typed = Vec::from_iter(given.shell.iter().chain(&given.command).cloned());
    let secrets = program::conceal(&mut typed);
    let shell = given.shell.as_ref().and(typed.first().cloned());
    if shell.as_ref().is_some_and(|script| script.trim().is_empty()) {
        return Err(Refusal::new("the script of --shell is empty"));
    }
    let program = Program {
        command: shell.as_deref().map_or(typed, program::command_for),
        shell,
        has_secrets: !secrets.is_empty(),
        cwd,
        inputs,
        ..given.clone()
    };
    program::check(&program)?;
    if program.resident {
        program::ready_timeout()?;
    }
    Ok((program, secrets))
}

/// A run that has been checked and has no folder yet.
pub struct NewRun {
    pub intake: Intake,
    pub plan: TermPlan,
    secrets: Secrets,
}

impl NewRun {
    pub fn plan(
        mut intake: Intake,
        settings: Settings,
        work: &Work,
        checks: &CheckChanges,
    ) -> anyhow::Result<Self> {
        for note in &intake.notes {
            tracing::warn!("{note}");
        }
        let mut plan = TermPlan::new(TermKind::Run, Checks::default(), settings);
        if let Job::Workload(workload) = &intake.job {
            plan.checks.validators.push(workload.component.clone());
        }
        plan.components.extend(intake.component.take());
        work.apply(&mut plan, &intake.job)?;
        checks.apply(&mut plan, work.dry_run)?;
        checks.refuse_unread_params(&plan, None)?;
        Ok(Self { intake, plan, secrets: Secrets::default() })
    }

    pub fn preview(&self) -> Preview {
        let items = &self.intake.items;
        Preview::new(&self.intake.job, &self.plan, items.count, items.count, &items.first)
    }

    pub fn conduct(self, place: Reservation, runner: TermRunner) -> anyhow::Result<Done> {
        let signals = runner.catch_signals()?;
        let (dir, plan) = self.store(place)?;
        let conclusion = runner.conduct(Run::open_with(dir, None, |_| ())?, plan, signals)?;
        Ok(Done::Closed(Closing::store(conclusion).into()))
    }

    /// Fills the run folder, which can be resumed from then on.
    pub fn store(self, place: Reservation) -> anyhow::Result<(RunDir, TermPlan)> {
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
        Ok((place.fill(&spec, items.lines, &std::mem::take(&mut plan.components), &self.secrets)?, plan))
    }
}
