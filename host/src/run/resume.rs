//! `resume`: the next term of a run.

use std::{
    collections::BTreeSet,
    env, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::Command,
};

use tallyho_core::{
    ledger::Run,
    model::{Digest, ItemIndex, Job, Refusal, Versions, event::TermKind, text},
};

use super::{
    Closing, Done, LaunchChoice, Preview, Work, checks,
    redo::{self, Redo},
    runner::TermRunner,
    start::ProgramCheck,
};
use crate::{
    coordinator::{self, Conclusion, TermPlan},
    intake::{self, manifest},
    launch::{
        TimeLimit,
        slurm::{SetupFile, Submission},
    },
    node::program,
};

#[derive(Clone, Debug, Default)]
pub struct Resume {
    pub dir: PathBuf,
    pub redo: Vec<Redo>,
    pub redo_ids: Option<PathBuf>,
    pub keep_stale: bool,
    pub no_setup: bool,
    pub work: Work,
    pub launcher: LaunchChoice,
}

impl Resume {
    /// One that runs nothing again.
    pub fn plain(dir: &Path, work: &Work, launcher: &LaunchChoice) -> Self {
        Self { dir: dir.to_owned(), work: work.clone(), launcher: launcher.clone(), ..Self::default() }
    }

    pub fn run(&self) -> anyhow::Result<Done> {
        self.launcher.check_alone()?;
        let run = Run::open(&self.dir)?;
        let submission = Submission::of(&run.dir)?;
        if !self.work.dry_run {
            coordinator::check_vacant(&run)?;
            submission
                .iter()
                .try_for_each(|submission| super::launcher::check_not_queued(&run.dir, submission))?;
        }
        let has_work = run.ledger.counts.pending() > 0 || !self.redo.is_empty() || self.redo_ids.is_some();
        if let Some(setup) = submission.and_then(|it| it.setup).filter(|_| has_work && !self.no_setup) {
            return Err(start_again_after(&setup)?.into());
        }
        let plan = self.plan(&run, ProgramCheck::Now)?;
        if self.work.dry_run {
            return Ok(Done::Previewed(self.runner(&run, &plan)?.preview(self.preview(&run, &plan)?)));
        }
        Ok(Done::Closed(Closing::store(self.conduct(run, plan, None)?).into()))
    }

    fn runner(&self, run: &Run, plan: &TermPlan) -> anyhow::Result<TermRunner> {
        let has_work = run.ledger.counts.pending() > 0 || !redone(plan).is_empty();
        TermRunner::choose(&run.spec.job, &plan.settings, has_work, &self.launcher)
    }

    pub fn preview(&self, run: &Run, plan: &TermPlan) -> anyhow::Result<Preview> {
        let redone = redone(plan);
        let pending = run.ledger.items().filter(|(_, item)| item.current.is_none()).map(|(index, _)| index);
        let first = redone
            .iter()
            .copied()
            .chain(pending)
            .take(intake::FIRST)
            .map(|index| Ok(run.items.get(index)?.parsed()));
        let first = first.collect::<anyhow::Result<Vec<_>>>()?;
        let due = run.ledger.counts.pending() + redone.len() as u32;
        let mut preview = Preview::new(&run.spec.job, plan, run.items.count(), due, &first);
        preview.redo =
            redone.iter().map(|&index| Ok(run.items.get(index)?.id)).collect::<anyhow::Result<_>>()?;
        Ok(preview)
    }

    pub fn conduct(
        &self,
        run: Run,
        plan: TermPlan,
        time_limit: Option<TimeLimit>,
    ) -> anyhow::Result<Conclusion> {
        let mut runner = self.runner(&run, &plan)?;
        runner.time_limit = time_limit;
        if let Some((items, reason)) = &plan.redo {
            tracing::info!("{reason} reopens {}", text::count(items.len(), "item"));
        }
        let signals = runner.catch_signals()?;
        runner.conduct(run, plan, signals)
    }

    /// For a batch job, which reads the ids when it starts.
    pub fn check_readable_later(&self) -> Result<(), Refusal> {
        match &self.redo_ids {
            Some(path) if path.starts_with("/dev") || path == "-" || (path.exists() && !path.is_file()) => {
                Err(Refusal::new(format!("a batch job cannot read --redo-ids {}", path.display()))
                    .hint("put the ids in a file"))
            }
            _ => Ok(()),
        }
    }

    pub fn plan(&self, run: &Run, check: ProgramCheck) -> anyhow::Result<TermPlan> {
        let mut plan = TermPlan::continuing(run, TermKind::Resume);
        self.work.apply(&mut plan, &run.spec.job)?;
        checks::verify_components(run, &plan.checks, &[])?;
        super::origins::warn_of_changes(&plan.checks, &run.dir);
        let redoes = !self.redo.is_empty() || self.redo_ids.is_some();
        plan.program = match &run.spec.job {
            Job::Program(_) if check == ProgramCheck::InJob => None,
            Job::Program(program) if redoes || run.ledger.counts.pending() > 0 => {
                program::check_run_folder(program, run.dir.root())?;
                run.dir.secrets(program)?;
                Some(program::survey(program, run.program_past())?)
            }
            // With nothing to run, the program need not be there.
            Job::Program(program) => program::review(program, run.program_past(), false).ok(),
            Job::Workload(_) if self.keep_stale => {
                return Err(
                    Refusal::new("--keep-stale would be ignored: a workload never changes in a run").into()
                );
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
                find_ids(run, path)?.into_iter().filter(|&index| run.ledger.current(index).is_some()),
            );
        }
        self.settle_stale(run, &mut plan, &versions, &redo)?;
        plan.redo = redoes.then(|| (redo.into_iter().collect(), self.redo_flags()));
        Ok(plan)
    }

    /// Decides what becomes of the outcomes and checkpoints of other versions. Results are never mixed unasked.
    fn settle_stale(
        &self,
        run: &Run,
        plan: &mut TermPlan,
        versions: &Versions,
        redo: &BTreeSet<ItemIndex>,
    ) -> anyhow::Result<()> {
        let redoes_stale = self.redo.iter().any(|kind| matches!(kind, Redo::Stale | Redo::All));
        if self.keep_stale && redoes_stale {
            return Err(Refusal::new(format!("--keep-stale contradicts {}", self.redo_flags())).into());
        }
        let ledger = &run.ledger;
        let staying = ledger.outcomes().filter(|(index, current)| current.succeeded && !redo.contains(index));
        let stale = staying.filter_map(|(_, current)| ledger.stale_version(current, versions.digest()));
        let stale: Vec<Digest> = stale.filter(|&version| !ledger.is_kept(version)).collect();
        let mut saved = redo::stale_checkpoints(run, versions.digest())?;
        saved.retain(|(item, _)| ledger.current(*item).is_none() || redo.contains(item));
        if redoes_stale {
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
            .hint("run them again with --redo stale, or accept them with --keep-stale")
            .into())
    }

    fn redo_flags(&self) -> String {
        let kinds = self.redo.iter().map(|kind| format!("--redo {kind:?}").to_lowercase());
        Vec::from_iter(kinds.chain(self.redo_ids.as_ref().map(|_| "--redo-ids".into()))).join(" ")
    }
}

/// Becomes bash, which sources the `setup` and then becomes this command again. Gives the error if it cannot.
fn start_again_after(setup: &SetupFile) -> io::Result<Refusal> {
    tracing::info!("sourcing {}, as this run's jobs do; --no-setup goes without", setup.file);
    // The setup is to find no arguments, and to print nothing among the results.
    let script = format!(
        "__tallyho=(\"$@\"); set --\n{{\n{}}} >&2 </dev/null\ncd \"${{__tallyho[0]}}\" && exec \"${{__tallyho[@]:1}}\"",
        setup.lines()
    );
    let mut words = Vec::from_iter(env::args_os().skip(1));
    words.insert(
        words.iter().position(|word| word == "resume").map_or(0, |verb| verb + 1),
        "--no-setup".into(),
    );
    let mut bash = Command::new("bash");
    let error = bash
        .args(["-c", &script, "bash"])
        .args([env::current_dir()?, env::current_exe()?])
        .args(words)
        .exec();
    Ok(Refusal::new(format!("cannot start bash for the run's --setup: {error}")))
}

fn redone(plan: &TermPlan) -> &[ItemIndex] {
    plan.redo.as_ref().map_or(&[], |(items, _)| items)
}

fn find_ids(run: &Run, path: &Path) -> anyhow::Result<Vec<ItemIndex>> {
    let lines = manifest::read_lines(path)?;
    let mut unknown: BTreeSet<&str> = lines.iter().map(|(_, id)| id.as_str()).collect();
    let mut found = run.items.find(|id| unknown.remove(id))?;
    // Spaces around an id are stray, unless an item has them too.
    let mut trimmed: BTreeSet<&str> = unknown.iter().map(|id| id.trim()).collect();
    found.extend(run.items.find(|id| trimmed.remove(id))?);
    let mut faults =
        lines.iter().filter(|(_, id)| unknown.contains(id.as_str()) && trimmed.contains(id.trim()));
    let Some((line, id)) = faults.next() else { return Ok(found) };
    let more =
        Some(faults.count()).filter(|&more| more > 0).map(|more| format!(", nor those on {more} more lines"));
    let message =
        format!("{} line {line}: the run has no item {id:?}{}", path.display(), more.unwrap_or_default());
    Err(Refusal::new(message).hint("give one id a line, as `tallyho records` shows them").into())
}
