//! What the batch script runs, at each of the job's starts: the run's next term, and then perhaps a requeue.

use std::{
    collections::BTreeMap,
    fs::Metadata,
    time::{Duration, Instant, SystemTime},
};

use anyhow::ensure;
use tallyho_core::{
    ledger::{Checkpoint, Run},
    model::{
        ItemIndex, Refusal, StopReason, Term, Urgency,
        event::{Identity, TermKind},
        text,
    },
    rundir::{
        RunDir,
        control::{self, Ask, Request},
        files,
    },
};

use super::Task;
use crate::{
    coordinator::{self, Conclusion},
    launch::{
        TimeLimit,
        slurm::{BatchJob, Options, SetupFile, Standing, Start, Submission},
    },
    run::{Closing, Exit, Resume, resume::Planned, source::OnEdits, work::ProgramCheck},
};

/// The most time that is kept back from the last items for ending the term and requeueing.
const CLOSING: Duration = Duration::from_secs(30);
/// How long the job's former start gets to stop, if it has outlived its requeue.
const HANDOVER: Duration = Duration::from_secs(120);

pub struct InJob {
    pub ticket: String,
    pub drain: Duration,
    pub max_requeues: u32,
    pub setup: Option<SetupFile>,
    pub sbatch: Vec<String>,
    pub work: Task,
}

impl InJob {
    /// `tell` is shown how the term has ended, before anybody who waits for the job hears of that.
    pub fn run(&self, tell: &dyn Fn(&Closing) -> anyhow::Result<Exit>) -> anyhow::Result<Exit> {
        let job = BatchJob::current()
            .ok_or(Refusal::new("this command is for the batch script of `tallyho submit`"))?;
        let resume = self.work.as_resume();
        let dir = RunDir::at(&resume.dir)?;
        let first_term = self.move_in(&job, &dir)?;
        let former = job.latest_start(&dir);
        let mut start = Start { owner: Identity::current(), exit: None, not_requeued: None };
        job.record(&dir, &start)?;
        let exit = self
            .work(&job, resume, first_term, former, &mut start, tell)
            .unwrap_or_else(|error| Exit::explaining(&error));
        if job.is_latest(&dir, &start) {
            // On a full disk, `--wait` goes by the summary instead.
            let _ = job.record(&dir, &Start { exit: Some(exit as u8), ..start });
        }
        Ok(exit)
    }

    /// Makes sure that the folder names this job, and gives the job's first term.
    ///
    /// A script from `--print` finds nothing prepared, and does here what `submit` would have done.
    fn move_in(&self, job: &BatchJob, dir: &RunDir) -> anyhow::Result<Term> {
        let known = Submission::of(dir)?.filter(|submission| submission.ticket == self.ticket);
        if known.is_none()
            && let Some(new) = self.work.new_run(ProgramCheck::Now, false)?
        {
            new.store(dir.clone().reserve()?)?;
        }
        let first_term = match &known {
            Some(Submission { job: Some(named), first_term, .. }) if named.id == job.id => {
                return Ok(*first_term);
            }
            Some(Submission { job: None, first_term, .. }) => *first_term,
            _ => next_term(&Run::open(dir.given())?),
        };
        let submission = Submission {
            ticket: self.ticket.clone(),
            job: Some(job.clone()),
            folder: dir.root().to_owned(),
            first_term,
            options: Options::new(self.sbatch.clone())?,
            setup: self.setup.clone(),
            drain: self.drain,
            max_requeues: self.max_requeues,
        };
        submission.write(dir)?;
        Ok(first_term)
    }

    fn work(
        &self,
        job: &BatchJob,
        resume: Resume,
        first_term: Term,
        former: Option<Start>,
        start: &mut Start,
        tell: &dyn Fn(&Closing) -> anyhow::Result<Exit>,
    ) -> anyhow::Result<Exit> {
        let run = take_over(&resume, former)?;
        if job.is_cancelled(&run.dir) {
            tracing::info!("job {} has been cancelled", job.id);
            return Ok(Exit::Incomplete);
        }
        let planned = plan(&resume, &run, first_term)?;
        let (left, margin) = (job.standing().time_left, (self.drain / 2).min(CLOSING));
        let limit = TimeLimit { job: job.clone(), left, margin, grace: planned.plan.settings.grace() };
        let saved = checkpoints(&run);
        let conclusion = resume.conduct(run, planned, Some(limit))?;
        // First, as Slurm may be about to kill this process.
        let requeued = out_of_time(job, &conclusion).map(|standing| {
            let run = &conclusion.run;
            let has_finished = run.ledger.last_term().is_some_and(|(term, _)| finished_since(run, term) > 0);
            let has_saved = || checkpoints(run).iter().any(|(item, now)| saved.get(item) != Some(now));
            ensure!(
                standing.is_preempted || has_finished || has_saved(),
                "it finished no item and saved no {{state}}, and may need a longer --time"
            );
            self.requeue(job)
        });
        let is_latest = job.is_latest(&conclusion.run.dir, start);
        let is_final = match &requeued {
            Some(requeued) => requeued.is_err(),
            // Whoever sent the signal may mean to requeue the job.
            None => conclusion.summary.stop_reason != Some(StopReason::Signal),
        };
        if is_final && is_latest && (BatchJob::restarts() > 0 || job.standing().is_preempted) {
            job.forbid_requeue()
                .unwrap_or_else(|error| tracing::warn!("Slurm may start this job again: {error}"));
        }
        let (id, most, again) = (job.id, self.max_requeues, conclusion.run.dir.command("submit resume"));
        let exit = tell(&Closing::store(conclusion));
        match requeued {
            Some(Ok(count)) => {
                tracing::info!("job {id} is requeued ({count} of at most {most}), and goes on by itself")
            }
            Some(Err(why)) => {
                tracing::warn!("job {id} does not requeue itself: {why}\n  for another: {again}");
                start.not_requeued = Some(why.to_string());
            }
            None => {}
        }
        exit
    }

    /// Gives the number of this requeue.
    fn requeue(&self, job: &BatchJob) -> anyhow::Result<u32> {
        let (restarts, most) = (BatchJob::restarts(), self.max_requeues);
        ensure!(
            restarts < most,
            "it has been requeued {} (--max-requeues {most})",
            text::count(restarts, "time")
        );
        job.requeue()?;
        Ok(restarts + 1)
    }
}

/// The size and the latest change of each unfinished item's `{state}`.
fn checkpoints(run: &Run) -> BTreeMap<ItemIndex, (u64, Option<SystemTime>)> {
    let look = |(&item, saved): (&ItemIndex, &Checkpoint)| {
        let folder = run.dir.join(RunDir::state_of(&run.items.get(item).ok()?.id, saved.folder));
        let add = |(bytes, latest): (u64, Option<SystemTime>), (_, file): (_, Metadata)| {
            (bytes + file.len(), latest.max(file.modified().ok()))
        };
        Some((item, files::leaves(&folder).fold((0, None), add))).filter(|(_, (_, latest))| latest.is_some())
    };
    run.ledger.checkpoints.iter().filter_map(look).collect()
}

/// The job's standing, if work is left only for lack of time. A job that somebody has cancelled or requeued is left to them.
fn out_of_time(job: &BatchJob, Conclusion { run, summary, .. }: &Conclusion) -> Option<Standing> {
    let is_warned = summary.stop_reason == Some(StopReason::TimeLimit);
    if !(is_warned || summary.stop_reason == Some(StopReason::Signal)) || job.is_cancelled(&run.dir) {
        return None;
    }
    Some(job.standing()).filter(|standing| standing.is_evicted || (is_warned && standing.is_undisturbed()))
}

pub fn next_term(run: &Run) -> Term {
    run.reading.last_term().map_or(Term::FIRST, Term::next)
}

/// Whether a job whose terms begin at `first_term` has had one.
pub fn has_begun(run: &Run, first_term: Term) -> bool {
    run.ledger.terms.range(first_term..).any(|(_, term)| term.start.kind != TermKind::Audit)
}

fn finished_since(run: &Run, term: Term) -> u32 {
    run.ledger.outcomes().filter(|(_, current)| current.attempt.0 >= term).count() as u32
}

/// Opens the run once it is vacant. On a node that Slurm has given up, the `former` start may still be at work.
fn take_over(resume: &Resume, former: Option<Start>) -> anyhow::Result<Run> {
    let (former, deadline) = (former.map(|start| start.owner), Instant::now() + HANDOVER);
    loop {
        let run = Run::open(&resume.dir)?;
        let Err(refusal) = coordinator::check_vacant(&run) else { return Ok(run) };
        match run.last_owner().filter(|owner| former.is_some() && owner.identity == former) {
            Some(owner) if Instant::now() < deadline => {
                control::send(&run.dir, &Request { term: owner.term, ask: Ask::Cancel(Urgency::Halt) })?;
            }
            _ => return Err(refusal.into()),
        }
    }
}

/// What is asked for once, like `--redo` and `--limit`, is not done anew at each start.
fn plan(resume: &Resume, run: &Run, first_term: Term) -> anyhow::Result<Planned> {
    // A start that opened no slot may have been killed before it had recorded all that.
    if run.ledger.slots.last_key_value().is_none_or(|(&(term, _), _)| term < first_term) {
        let kind = if run.ledger.terms.is_empty() { TermKind::Run } else { TermKind::Resume };
        let resume = Resume { on_edits: OnEdits::Mention, ..resume.clone() };
        let mut planned = resume.plan(run, ProgramCheck::Now)?;
        planned.plan.kind = kind;
        return Ok(planned);
    }
    let plain =
        Resume { on_edits: OnEdits::Ignore, ..Resume::plain(&resume.dir, &resume.work, &resume.launcher) };
    let mut planned = plain.plan(run, ProgramCheck::Now)?;
    let limit = planned.plan.limit.map(|limit| limit.saturating_sub(finished_since(run, first_term)));
    (planned.plan.limit, planned.plan.profile_first) = (limit, None);
    Ok(planned)
}
