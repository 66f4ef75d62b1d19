//! `resume`: the next term of a run.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use tallyho_core::{
    ledger::Run,
    model::{Digest, Input, ItemIndex, Job, Refusal, Versions, event::TermKind, text},
};

use super::{
    CheckChanges, Closing, Done, Exit, LaunchChoice, Preview, Updating, Work, checks,
    handover::{self, Beside, Handover},
    needs::Needs,
    preview::ChangeList,
    redo::{self, Redo},
    runner::TermRunner,
    setup,
    source::{self, OnEdits},
    work::ProgramCheck,
};
use crate::{
    coordinator::{self, Conclusion, TermPlan},
    intake::{self, Changes},
    launch::{TimeLimit, slurm::Submission},
    node::program,
};

#[derive(Clone, Debug, Default)]
pub struct Resume {
    pub dir: PathBuf,
    pub redo: Vec<Redo>,
    pub redo_ids: Option<PathBuf>,
    pub keep_stale: bool,
    pub update: Option<Updating>,
    pub on_edits: OnEdits,
    /// The source is not read yet, as a job that has yet to run will change it.
    pub is_deferred: bool,
    pub checks: CheckChanges,
    pub no_setup: bool,
    pub work: Work,
    pub launcher: LaunchChoice,
}

/// A term that has been checked.
pub struct Planned {
    pub plan: TermPlan,
    needs: Needs,
    /// Under `--dry-run`.
    changes: Option<ChangeList>,
}

impl Resume {
    /// One that runs nothing again.
    pub fn plain(dir: &Path, work: &Work, launcher: &LaunchChoice) -> Self {
        Self { dir: dir.to_owned(), work: work.clone(), launcher: launcher.clone(), ..Self::default() }
    }

    pub fn redoes(&self) -> bool {
        !self.redo.is_empty() || self.redo_ids.is_some()
    }

    fn redoes_stale(&self) -> bool {
        self.redo.iter().any(|kind| matches!(kind, Redo::Stale | Redo::All))
    }

    pub fn run(&self) -> anyhow::Result<Done> {
        self.launcher.check_alone()?;
        self.go_on(Run::open(&self.dir)?)
    }

    pub(super) fn go_on(&self, run: Run) -> anyhow::Result<Done> {
        let (run, changes) = match &self.update {
            _ if self.work.dry_run => (run, None),
            None => coordinator::check_vacant(&run).map(|()| (run, None))?,
            Some(updating) => match self.offer(updating, run)? {
                Handover::Done(handed) => return Ok(Done::Handed(handed)),
                Handover::Vacant(run, changes) => (*run, changes),
            },
        };
        let submission = Submission::of(&run.dir)?;
        if let Some(submission) = submission.as_ref().filter(|_| !self.work.dry_run) {
            super::launcher::check_not_queued(&run.dir, submission)?;
        }
        let may_have_work = run.ledger.counts.pending() > 0 || self.redoes() || self.updating(&run).is_some();
        if let Some(setup) = submission.and_then(|it| it.setup).filter(|_| may_have_work && !self.no_setup) {
            return Err(setup::start_again_after("resume", &setup)?.into());
        }
        let planned = self.plan_with(&run, ProgramCheck::Now, changes.map(|changes| *changes))?;
        if self.work.dry_run {
            let preview = self.runner(&run, &planned)?.preview(planned.preview(&run)?);
            return Ok(Done::Previewed(preview.into()));
        }
        Ok(Done::Closed(Closing::store(self.conduct(run, planned, None)?).into()))
    }

    pub(super) fn offer(&self, updating: &Updating, run: Run) -> anyhow::Result<Handover> {
        handover::offer(
            &Beside { work: &self.work, checks: &self.checks, redoes: self.redoes() },
            updating,
            run,
        )
    }

    /// A run without items has yet to read its source.
    fn updating(&self, run: &Run) -> Option<Updating> {
        self.update.clone().or_else(|| (run.ledger.counts.total == 0).then(Updating::default))
    }

    fn runner(&self, run: &Run, Planned { plan, needs, .. }: &Planned) -> anyhow::Result<TermRunner> {
        let has_work = due(run, plan) > 0;
        let mut common = run.workload().into_iter().flat_map(|workload| &workload.inputs);
        if let Some(Input { field, path }) = common.find(|input| has_work && !input.path.is_file()) {
            let message = format!("every item reads {field}, and its file is not there: {}", path.display());
            return Err(Refusal::new(message).hint("put it back, and resume").into());
        }
        let runner = TermRunner::choose(&run.spec.job, &plan.settings, has_work, &self.launcher)?;
        runner.check_needs(needs)?;
        Ok(runner)
    }

    pub fn conduct(
        &self,
        run: Run,
        planned: Planned,
        time_limit: Option<TimeLimit>,
    ) -> anyhow::Result<Conclusion> {
        let (mut runner, plan) = (self.runner(&run, &planned)?, planned.plan);
        runner.time_limit = time_limit;
        if let Some((items, reason)) = &plan.redo {
            tracing::info!("{reason} reopens {}", text::count(items.len(), "item"));
        }
        let signals = runner.catch_signals()?;
        runner.conduct(run, plan, signals)
    }

    pub fn plan(&self, run: &Run, check: ProgramCheck) -> anyhow::Result<Planned> {
        self.plan_with(run, check, None)
    }

    /// `known` are the changes of the update, if they have been worked out.
    fn plan_with(&self, run: &Run, check: ProgramCheck, known: Option<Changes>) -> anyhow::Result<Planned> {
        if self.keep_stale && self.redo.contains(&Redo::Stale) {
            return Err(Refusal::new(format!("--keep-stale contradicts {}", self.redo_flags())).into());
        }
        let mut plan = TermPlan::continuing(run, TermKind::Resume);
        self.work.apply(&mut plan, &run.spec.job)?;
        if !self.checks.is_empty() {
            self.checks.apply(&mut plan, self.work.dry_run)?;
            self.checks.refuse_unread_params(&plan, Some(run.dir.root()))?;
        }
        checks::verify_components(run, &plan.checks, &plan.components)?;
        super::origins::warn_of_changes(&plan.checks, &run.dir);
        let mut changes = match self.updating(run) {
            _ if known.is_some() || self.is_deferred => known,
            Some(updating) => Some(updating.changes(run, self.work.dry_run)?),
            None if self.redoes_stale() && !self.keep_stale => source::edits(run)?,
            None => {
                let noticed = source::notice(run, self.on_edits, self.keep_stale);
                // --keep-stale would accept a changed program too, so the user must hear of both.
                if noticed.is_err()
                    && let Err(other) = self.choose_work(run, check, &mut plan)
                {
                    Exit::explaining(&other);
                }
                plan.keep_source = noticed?;
                None
            }
        };
        plan.update = changes.as_mut().map(|changes| changes.update(run)).transpose()?.flatten();
        self.choose_work(run, check, &mut plan)?;
        let changes = changes.as_mut().filter(|_| self.work.dry_run).map(ChangeList::of).transpose()?;
        let (mut needs, leaving) = (Needs::default(), leaving(run, &plan));
        let is_due = |item| {
            (run.ledger.current(item).is_none() || redone(&plan).binary_search(&item).is_ok())
                && !leaving.contains(&item)
        };
        needs.add_due(run, is_due, &plan.settings)?;
        if let Some((_, lines)) = &mut plan.update {
            needs.add_lines(lines, &plan.settings)?;
        }
        needs.check_for(&run.spec.job)?;
        Ok(Planned { plan, needs, changes })
    }

    /// Looks at the program, and decides which finished items run again.
    fn choose_work(&self, run: &Run, check: ProgramCheck, plan: &mut TermPlan) -> anyhow::Result<()> {
        let redoes = self.redoes();
        plan.program = match &run.spec.job {
            Job::Program(_) if check == ProgramCheck::InJob => None,
            Job::Program(program) if redoes || due(run, plan) > 0 => {
                program::check_run_folder(program, run.dir.root())?;
                run.dir.secrets(program)?;
                Some(program::survey(program, run.program_past())?)
            }
            // With nothing to run, the program need not be there. But an update vouches for the results
            // of the program as it would run now, in this environment.
            Job::Program(program) => {
                let now =
                    self.update.as_ref().and_then(|_| program::survey(program, run.program_past()).ok());
                now.or_else(|| program::review(program, run.program_past(), false).ok())
            }
            Job::Workload(_) => None,
        };
        let mut versions = run.ledger.program.clone();
        if let Some(now) = &plan.program {
            versions.written.clone_from(&now.written);
            versions.push(now.fingerprint.clone());
        }
        let version = versions.digest();
        let mut redo: BTreeSet<ItemIndex> = redo::select(run, &self.redo, version)?.into_iter().collect();
        if let Some(path) = &self.redo_ids {
            redo.extend(
                redo::find_ids(run, path)?.into_iter().filter(|&index| run.ledger.current(index).is_some()),
            );
        }
        let leaving = leaving(run, plan);
        redo.retain(|item| !leaving.contains(item));
        self.settle_stale(run, plan, &versions, &redo, &leaving)?;
        plan.redo = redoes.then(|| (redo.into_iter().collect(), self.redo_flags()));
        Ok(())
    }

    /// Decides what becomes of the outcomes and checkpoints of other versions. Results are never mixed unasked.
    fn settle_stale(
        &self,
        run: &Run,
        plan: &mut TermPlan,
        versions: &Versions,
        redo: &BTreeSet<ItemIndex>,
        leaving: &BTreeSet<ItemIndex>,
    ) -> anyhow::Result<()> {
        let ledger = &run.ledger;
        let staying = ledger.outcomes().filter(|(index, current)| {
            current.succeeded && !redo.contains(index) && !leaving.contains(index)
        });
        let stale = staying.filter_map(|(_, current)| ledger.stale_version(current, versions.digest()));
        let stale: Vec<Digest> = stale.filter(|&version| !ledger.is_kept(version)).collect();
        let mut saved = redo::stale_checkpoints(run, versions.digest())?;
        saved.retain(|(item, _)| {
            !leaving.contains(item) && (ledger.current(*item).is_none() || redo.contains(item))
        });
        if self.redoes_stale() {
            plan.afresh = saved.drain(..).map(|(item, _)| item).collect();
        }
        let mixed = BTreeSet::from_iter(
            stale.iter().copied().chain(saved.iter().filter_map(|(_, version)| *version)),
        );
        if self.keep_stale || (stale.is_empty() && saved.is_empty()) {
            plan.keep_stale = mixed.into_iter().collect();
            return Ok(());
        }
        let made = [
            (!stale.is_empty()).then(|| text::count(stale.len(), "succeeded item")),
            (!saved.is_empty())
                .then(|| format!("the {{state}} of {}", text::count(saved.len(), "unfinished item"))),
        ];
        let made = Vec::from_iter(made.into_iter().flatten()).join(" and ");
        let message = match mixed.first() {
            Some(&version) => {
                format!(
                    "program-changed: another version of the program made {made}{}",
                    versions.edits_since(version)
                )
            }
            None => format!("input-changed: {made} was made from inputs that have changed since"),
        };
        Err(Refusal::new(message)
            .hint(format!(
                "run them again with `{} --redo stale`, or accept them with --keep-stale",
                run.dir.command("resume")
            ))
            .into())
    }

    fn redo_flags(&self) -> String {
        let kinds = self.redo.iter().map(|kind| format!("--redo {kind:?}").to_lowercase());
        Vec::from_iter(kinds.chain(self.redo_ids.as_ref().map(|_| "--redo-ids".into()))).join(" ")
    }
}

impl Planned {
    pub fn preview(&self, run: &Run) -> anyhow::Result<Preview> {
        let (Self { plan, changes, .. }, ledger) = (self, &run.ledger);
        let (redone, leaving) = (redone(plan), leaving(run, plan));
        let pending =
            ledger.indices().filter(|index| ledger.current(*index).is_none() && !leaving.contains(index));
        let first = redone.iter().copied().chain(pending).map(|index| Ok(run.items.get(index)?.parsed()));
        let first = first.chain(changes.iter().flat_map(|changes| changes.first.clone()).map(Ok));
        let first = first.take(intake::FIRST).collect::<anyhow::Result<Vec<_>>>()?;
        let total = ledger.counts.total - leaving.len() as u32 + coming(plan);
        Ok(Preview {
            redo: redone.iter().map(|&index| Ok(run.items.get(index)?.id)).collect::<anyhow::Result<_>>()?,
            update: changes.clone(),
            ..Preview::new(&run.spec.job, plan, total, due(run, plan), &first)
        })
    }
}

/// How many items will be pending when the term begins.
fn due(run: &Run, plan: &TermPlan) -> u32 {
    let dropped = leaving(run, plan).into_iter().filter(|&item| run.ledger.current(item).is_none()).count();
    run.ledger.counts.pending() - dropped as u32 + coming(plan) + redone(plan).len() as u32
}

fn coming(plan: &TermPlan) -> u32 {
    plan.update.as_ref().map_or(0, |(update, _)| update.chunk.count)
}

/// The items that the plan's update replaces or retires.
fn leaving(run: &Run, plan: &TermPlan) -> BTreeSet<ItemIndex> {
    let places = plan.update.iter().flat_map(|(update, _)| update.places.iter().chain(&update.retired));
    places.map(|&place| run.ledger.holder(place)).filter(|&item| run.ledger.is_active(item)).collect()
}

fn redone(plan: &TermPlan) -> &[ItemIndex] {
    plan.redo.as_ref().map_or(&[], |(items, _)| items)
}
