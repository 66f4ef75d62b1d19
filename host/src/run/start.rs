//! `run` and `exec`: check everything, make the run folder, and conduct its first term.

use std::path::PathBuf;

use tallyho_core::{
    ledger::Run,
    model::{Checks, Job, Past, Program, Refusal, Secrets, Settings, VERSION, event::TermKind},
    rundir::{FrozenItems, Reservation, RunDir, Spec},
};

use super::{
    CheckChanges, Closing, Done, Exit, LaunchChoice, Preview, Redo, Resume, Updating, Work, needs::Needs,
    runner::TermRunner, same_job, work::ProgramCheck,
};
use crate::{
    coordinator::TermPlan,
    intake::{self, Intake, OnBadInput, Options, Request, manifest::Source},
    node::program,
};

#[derive(Debug)]
pub struct Start {
    pub job: JobRequest,
    pub items: Request,
    pub out: PathBuf,
    /// A run that is there already is updated. The source is that of `items`.
    pub update: Option<Updating>,
    /// These two count only for such an update.
    pub redo: Vec<Redo>,
    pub keep_stale: bool,
    pub work: Work,
    pub launcher: LaunchChoice,
    pub checks: CheckChanges,
}

#[derive(Debug)]
pub enum JobRequest {
    /// By its name or its path.
    Workload { name: String, options: Options },
    /// Its command still has its secrets, and is empty under `--shell`.
    Program(Program),
}

impl Start {
    pub fn run(&self) -> anyhow::Result<Done> {
        self.launcher.check_alone()?;
        if let Some(run) = self.run_to_update()? {
            return self.as_resume().go_on(run);
        }
        let new =
            self.prepare(ProgramCheck::Now, false).inspect_err(|first| self.tell_hidden_faults(first))?;
        let runner = TermRunner::choose(&new.intake.job, &new.plan.settings, true, &self.launcher)?;
        runner.check_needs(&new.needs)?;
        runner.vet_kernels(new.intake.kernels.clone())?;
        if self.work.dry_run {
            return Ok(Done::Previewed(runner.preview(new.preview()).into()));
        }
        new.conduct(RunDir::at(&self.out)?.reserve()?, runner)
    }

    /// How the work goes on once there is a run.
    pub(super) fn as_resume(&self) -> Resume {
        let plain = Resume::plain(&self.out, &self.work, &self.launcher);
        let Some(updating) = self.update.clone() else { return plain };
        let (source, on_bad_input) = (Some(self.items.source.clone()), Some(self.items.on_bad_input));
        Resume {
            update: Some(Updating { source, on_bad_input, ..updating }),
            redo: self.redo.clone(),
            keep_stale: self.keep_stale,
            checks: self.checks.clone(),
            no_setup: true,
            ..plain
        }
    }

    /// Under `--update`, the run that is there, if it has this job.
    pub(super) fn run_to_update(&self) -> anyhow::Result<Option<Run>> {
        if self.update.is_none() || !RunDir::at(&self.out)?.has_run() {
            return Ok(None);
        }
        let run = Run::open(&self.out)?;
        match &self.job {
            JobRequest::Workload { name, options } => same_job::check_workload(&run, name, options)?,
            JobRequest::Program(typed) => {
                let (program, secrets) = complete(typed)?;
                same_job::check_program(&run, &intake::with_input_of(&self.items.source, program))?;
                // A token may have been renewed since.
                if !secrets.is_empty() && !self.work.dry_run {
                    run.dir.store_secrets(&secrets).map_err(|error| Refusal::new(error.to_string()))?;
                }
            }
        }
        Ok(Some(run))
    }

    /// For a job that `waits` for others, which may make its source. The run then has no items until the job starts.
    pub(super) fn prepare(&self, check: ProgramCheck, waits: bool) -> anyhow::Result<NewRun> {
        let dir = RunDir::at(&self.out)?;
        dir.check_vacant()?;
        let mut settings = Settings::default();
        self.work.placement.apply(&mut settings);
        let items =
            Request { need_fields: settings.need_fields().map(String::from).collect(), ..self.items.clone() };
        let Request { source, cwd, .. } = &self.items;
        let is_deferred =
            waits && source.listing(cwd).is_some() && !matches!(source, Source::Range(_) | Source::Grid(_));
        if is_deferred && matches!(source, Source::File(_)) && !source.is_absent(cwd) {
            self.read(&Request { on_bad_input: OnBadInput::Fail, ..items.clone() })?;
        }
        let request = Request { every_fault: self.work.dry_run, is_deferred, ..items };
        let mut secrets = Secrets::default();
        if let JobRequest::Program(typed) = &self.job {
            let program;
            (program, secrets) = complete(typed)?;
            program::check_run_folder(&program, dir.root())?;
            program::warnings(&program).into_iter().for_each(|warning| tracing::warn!("{warning}"));
        }
        let mut new =
            NewRun { secrets, ..NewRun::plan(self.read(&request)?, settings, &self.work, &self.checks)? };
        if let (Job::Program(program), ProgramCheck::Now) = (&new.intake.job, check) {
            new.plan.program = Some(program::survey(program, Past::default())?);
        }
        Ok(new)
    }

    fn read(&self, request: &Request) -> anyhow::Result<Intake> {
        match &self.job {
            JobRequest::Workload { name, options } => intake::for_workload(name, request, options),
            JobRequest::Program(typed) => intake::for_program(complete(typed)?.0, request),
        }
    }

    /// Checking ends at the `first` refusal, and `--dry-run` is to list every fault.
    fn tell_hidden_faults(&self, first: &anyhow::Error) {
        if !self.work.dry_run {
            return;
        }
        let mut faults = self.checks.faults();
        if let JobRequest::Program(typed) = &self.job {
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
    needs: Needs,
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
        let mut needs = Needs::default();
        needs.add_lines(&mut intake.items.lines, &plan.settings)?;
        needs.check_for(&intake.job)?;
        Ok(Self { intake, plan, needs, secrets: Secrets::default() })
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
        let (Intake { job, options, items, origin, source, .. }, mut plan) = (self.intake, self.plan);
        let spec = Spec {
            version: VERSION.into(),
            created_at: jiff::Timestamp::now(),
            job,
            options,
            items: FrozenItems { origin, count: items.count, sha256: items.sha256, source },
            checks: plan.checks.clone(),
            settings: plan.settings.clone(),
        };
        Ok((place.fill(&spec, items.lines, &std::mem::take(&mut plan.components), &self.secrets)?, plan))
    }
}
