//! `join`: lends this machine or allocation to a run.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    journal,
    ledger::Run,
    model::{Refusal, Term},
};

use super::{
    LaunchChoice, Resume, Work, Workers,
    member::{Member, Parting, check_shareable},
    setup,
    source::OnEdits,
    work::ProgramCheck,
};
use crate::{
    coordinator::TermPlan,
    launch::slurm::{BatchJob, Phase, Submission},
    view::{Life, State},
};

/// How long a job that has started gets to begin its term.
const SETUP: Duration = Duration::from_secs(60);

#[derive(Clone, Debug)]
pub struct Join {
    pub dir: PathBuf,
    /// For the nodes that are lent, and for no other.
    pub placement: Workers,
    pub launcher: LaunchChoice,
    pub no_setup: bool,
}

impl Join {
    pub fn run(&self) -> anyhow::Result<Parting> {
        self.launcher.check_alone()?;
        let run = Run::open(&self.dir)?;
        check_joinable(&run)?;
        if let Some(setup) = Submission::of(&run.dir)?.and_then(|it| it.setup).filter(|_| !self.no_setup) {
            return Err(setup::start_again_after("join", &setup)?.into());
        }
        let (mut settings, since) = (run.ledger.settings.clone(), first_term(&run));
        self.placement.apply(&mut settings);
        Member { since, settings, launcher: &self.launcher, time_limit: None, plan: &|run| self.plan(run) }
            .work(run)
    }

    pub(super) fn as_resume(&self) -> Resume {
        Resume { on_edits: OnEdits::Mention, ..Resume::plain(&self.dir, &Work::default(), &self.launcher) }
    }

    /// The term that it takes where nobody coordinates.
    pub(super) fn plan(&self, run: &Run) -> anyhow::Result<Option<TermPlan>> {
        await_orders(run)?;
        // If that job has just begun its term, this one loses the claim, and joins it.
        if is_finished(run) && job_with_orders(run)?.is_none() {
            return Ok(None);
        }
        let plan = self.as_resume().plan(run, ProgramCheck::Now)?.plan;
        let TermPlan { limit, finalize, .. } = TermPlan::going_on(run);
        Ok(Some(if run.ledger.is_over_since(Term::FIRST) {
            plan
        } else {
            TermPlan { limit, finalize, ..plan }
        }))
    }
}

pub fn check_joinable(run: &Run) -> Result<(), Refusal> {
    check_shareable(&run.spec.job)?;
    if is_finished(run) && job_with_orders(run)?.is_none() {
        return Err(Refusal::new(format!(
            "{} has finished, so there is nothing to join",
            run.dir.given().display()
        ))
        .hint(format!("`{}` tells how it went", run.dir.command("status"))));
    }
    Ok(())
}

/// The job that has yet to do what only it was asked for, such as `--redo`.
fn job_with_orders(run: &Run) -> Result<Option<BatchJob>, Refusal> {
    let main =
        Submission::of(&run.dir)?.filter(|it| it.has_orders && !run.ledger.has_worked_since(it.first_term));
    Ok(main.and_then(|it| it.job).filter(|job| !job.is_cancelled(&run.dir)))
}

/// Leaves the next term to that job, unless it has ended.
fn await_orders(run: &Run) -> Result<(), Refusal> {
    let Some(job) = job_with_orders(run)? else { return Ok(()) };
    let (next, deadline) = (run.reading.last_term().map_or(Term::FIRST, Term::next), Instant::now() + SETUP);
    while journal::latest_term(&run.dir.journal(), next).is_none() {
        let standing = job.standing();
        match standing.phase {
            Phase::Ended => break,
            Phase::Running if Instant::now() < deadline => thread::sleep(Duration::from_secs(2)),
            _ => {
                let message = format!(
                    "{} was submitted with flags or a resume that only its job can begin: {standing}",
                    run.dir.given().display()
                );
                return Err(Refusal::new(message).hint("join once that job works"));
            }
        }
    }
    Ok(())
}

fn is_finished(run: &Run) -> bool {
    run.last_owner().is_none() && Life::vacant(run).state == State::Finished
}

/// The first term that a member has a part in which comes now: the one that is under way, or else the next.
pub fn first_term(run: &Run) -> Term {
    match run.reading.last_term() {
        Some(last) if Life::of_journal(run).state.is_live() => last,
        last => last.map_or(Term::FIRST, Term::next),
    }
}
