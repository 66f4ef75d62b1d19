//! What the batch script runs, at each of the job's starts: its part in the run, and then perhaps a requeue.

use std::{
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    ledger::Run,
    model::{
        Refusal, StopReason, Term, Urgency,
        event::{Identity, TermKind},
    },
    rundir::{
        RunDir,
        control::{self, Ask, Request},
    },
};

use super::{
    Task,
    requeue::{self, Headway},
};
use crate::{
    coordinator,
    launch::{
        LATE_FILES, TimeLimit,
        slurm::{BatchJob, Options, SetupFile, Start, Submission},
    },
    run::{
        Exit, Parting, Resume, join, member::Member, resume::Planned, source::OnEdits, work::ProgramCheck,
    },
};

/// It is shown how the job has left the run, before anybody who waits for the job hears of that.
type Tell<'a> = dyn Fn(Parting) -> anyhow::Result<Exit> + 'a;

/// The most time that is kept back from the last items for ending the term and requeueing.
const CLOSING: Duration = Duration::from_secs(30);
/// How long the job's former start gets to stop, if it has outlived its requeue.
const HANDOVER: Duration = Duration::from_secs(120);

pub struct InJob {
    pub ticket: String,
    pub jobs: Option<u32>,
    pub drain: Duration,
    pub max_requeues: u32,
    pub setup: Option<SetupFile>,
    pub sbatch: Vec<String>,
    pub work: Task,
}

impl InJob {
    pub fn run(&self, tell: &Tell) -> anyhow::Result<Exit> {
        let job = BatchJob::current()
            .ok_or(Refusal::new("this command is for the batch script of `tallyho submit`"))?;
        let resume = self.work.as_resume();
        let dir = RunDir::at(&resume.dir)?;
        // Its array may have been replaced by another, whose place it must not take.
        if self.jobs.is_some() && job.is_cancelled(&dir) {
            tracing::info!("job {job} has been cancelled");
            return Ok(Exit::Incomplete);
        }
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
        let find = || Submission::all(dir).into_iter().find(|submission| submission.ticket == self.ticket);
        let mut known = find();
        if known.is_none()
            && let Err(error) = self.store_run(dir)
        {
            // Another job of the array may be doing the same.
            let deadline = Instant::now() + LATE_FILES;
            while self.jobs.is_some() && known.is_none() && dir.root().exists() && Instant::now() < deadline {
                thread::sleep(Duration::from_millis(200));
                known = find();
            }
            known.as_ref().ok_or(error)?;
        }
        let is_addition = matches!(self.work, Task::Join(_));
        let first_term = match &known {
            Some(Submission { job: Some(named), first_term, .. }) if named.id == job.id => {
                return Ok(*first_term);
            }
            Some(Submission { job: None, first_term, .. }) => *first_term,
            _ if is_addition || self.jobs.is_some() => join::first_term(&Run::open(dir.given())?),
            _ => next_term(&Run::open(dir.given())?),
        };
        let submission = Submission {
            ticket: self.ticket.clone(),
            job: Some(BatchJob { task: job.task.filter(|_| self.jobs.is_none()), ..job.clone() }),
            folder: dir.root().to_owned(),
            first_term,
            options: Options::new(self.sbatch.clone())?,
            setup: self.setup.clone(),
            drain: self.drain,
            max_requeues: self.max_requeues,
            jobs: self.jobs,
            is_addition,
            has_orders: self.work.has_orders(),
        };
        submission.write(dir)?;
        Ok(first_term)
    }

    fn store_run(&self, dir: &RunDir) -> anyhow::Result<()> {
        if let Some(new) = self.work.new_run(ProgramCheck::Now, false)? {
            new.store(dir.clone().reserve()?)?;
        }
        Ok(())
    }

    fn work(
        &self,
        job: &BatchJob,
        resume: Resume,
        first_term: Term,
        former: Option<Start>,
        start: &mut Start,
        tell: &Tell,
    ) -> anyhow::Result<Exit> {
        let (run, is_member) = self.arrive(job, &resume, first_term, former)?;
        if job.is_cancelled(&run.dir) {
            tracing::info!("job {job} has been cancelled");
            return Ok(Exit::Incomplete);
        }
        let (settings, before) = (self.work.settings(&run), Headway::of(&run, job));
        let (left, margin) = (job.standing().time_left, (self.drain / 2).min(CLOSING));
        let limit = |grace| Some(TimeLimit { job: job.clone(), left, margin, grace });
        let parting = if is_member {
            let time_limit = limit(resume.work.grace.unwrap_or(settings.grace()));
            let plan = |run: &Run| match &self.work {
                Task::Join(join) => join.plan(run),
                _ => Ok(Some(plan(&resume, run, first_term)?.plan)),
            };
            Member { since: first_term, settings, launcher: &resume.launcher, time_limit, plan: &plan }
                .work(run)?
        } else {
            let planned = plan(&resume, &run, first_term)?;
            let limit = limit(planned.plan.settings.grace());
            Parting::after(resume.conduct(run, planned, limit)?)
        };
        // First, as Slurm may be about to kill this process.
        let requeued = requeue::if_out_of_time(job, &parting, first_term, &before, self.max_requeues);
        let dir = parting.conclusion.run.dir.clone();
        let is_final = match &requeued {
            Some(requeued) => requeued.is_err(),
            // Whoever sent the signal may mean to requeue the job.
            None => parting.stop.as_ref().is_none_or(|stop| stop.reason != StopReason::Signal),
        };
        if is_final && job.is_latest(&dir, start) && (BatchJob::restarts() > 0 || job.standing().is_preempted)
        {
            job.forbid_requeue()
                .unwrap_or_else(|error| tracing::warn!("Slurm may start this job again: {error}"));
        }
        let again = dir.command(if parting.has_concluded { "submit resume" } else { "submit join" });
        let (most, exit) = (self.max_requeues, tell(parting));
        match requeued {
            Some(Ok(count)) => {
                tracing::info!("job {job} is requeued ({count} of at most {most}), and goes on by itself")
            }
            Some(Err(why)) => {
                tracing::warn!("job {job} does not requeue itself: {why}\n  for another: {again}");
                start.not_requeued = Some(why.to_string());
            }
            None => {}
        }
        exit
    }

    /// Opens the run, and tells whether the job is to be one of several members. Else the run is vacant.
    fn arrive(
        &self,
        job: &BatchJob,
        resume: &Resume,
        first_term: Term,
        former: Option<Start>,
    ) -> anyhow::Result<(Run, bool)> {
        let (run, former) = (Run::open(&resume.dir)?, former.map(|start| start.owner));
        let has_others = run.last_owner().is_none_or(|owner| owner.identity != former)
            && self.has_company(job, &run, first_term);
        if self.jobs.is_some() || matches!(self.work, Task::Join(_)) || has_others {
            return Ok((run, true));
        }
        Ok((take_over(run, former)?, false))
    }

    /// Whether others have joined, or are to join, a run whose job was submitted to work alone.
    fn has_company(&self, job: &BatchJob, run: &Run, first_term: Term) -> bool {
        let terms = run.ledger.terms.range(first_term..).map(|(_, term)| term);
        let members = Vec::from_iter(
            terms
                .flat_map(|term| term.nodes.values().filter(|_| term.start.kind != TermKind::Audit))
                .map(|node| &node.member),
        );
        // Nobody else carries its orders out, so it must not take their work for its own.
        if self.work.has_orders() && !members.is_empty() && !members.contains(&&job.to_string()) {
            return false;
        }
        let is_awaited = |it: &Submission| it.is_addition && !run.ledger.is_over_since(it.first_term);
        members.iter().any(|&member| *member != job.to_string())
            || Submission::all(&run.dir).iter().any(is_awaited)
    }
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
fn take_over(mut run: Run, former: Option<Identity>) -> anyhow::Result<Run> {
    let deadline = Instant::now() + HANDOVER;
    loop {
        let Err(refusal) = coordinator::check_vacant(&run) else { return Ok(run) };
        match run.last_owner().filter(|owner| former.is_some() && owner.identity == former) {
            Some(owner) if Instant::now() < deadline => {
                control::send(&run.dir, &Request { term: owner.term, ask: Ask::Cancel(Urgency::Halt) })?;
            }
            _ => return Err(refusal.into()),
        }
        run = Run::open(run.dir.given())?;
    }
}

/// What is asked for once, like `--redo` and `--limit`, is not done anew at each start.
fn plan(resume: &Resume, run: &Run, first_term: Term) -> anyhow::Result<Planned> {
    // A start that opened no slot may have been killed before it had recorded all that.
    if !run.ledger.has_worked_since(first_term) {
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
