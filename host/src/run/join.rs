//! `join`: lends this machine or allocation to a run.

use std::path::PathBuf;

use tallyho_core::{
    ledger::Run,
    model::{Refusal, Term},
};

use super::{
    LaunchChoice, Resume, Work, Workers,
    launcher::check_not_queued,
    member::{Member, Parting, check_shareable},
    setup,
    source::OnEdits,
    work::ProgramCheck,
};
use crate::{
    coordinator::TermPlan,
    launch::slurm::Submission,
    view::{Life, State},
};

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
        Member {
            since,
            settings,
            launcher: &self.launcher,
            time_limit: None,
            plan: &|run| self.plan(run, since),
        }
        .work(run)
    }

    pub(super) fn as_resume(&self) -> Resume {
        Resume { on_edits: OnEdits::Mention, ..Resume::plain(&self.dir, &Work::default(), &self.launcher) }
    }

    /// The term that it takes where nobody coordinates. It is a member of the terms from `since` on.
    pub(super) fn plan(&self, run: &Run, since: Term) -> anyhow::Result<Option<TermPlan>> {
        // What that job has been asked for, such as `--redo`, only it can do.
        let main = Submission::of(&run.dir)?
            .filter(|it| it.has_orders && !run.ledger.has_worked_since(it.first_term));
        main.map_or(Ok::<(), Refusal>(()), |submission| check_not_queued(&run.dir, &submission))?;
        if is_finished(run) {
            return Ok(None);
        }
        let plan = self.as_resume().plan(run, ProgramCheck::Now)?.plan;
        let TermPlan { limit, finalize, .. } = TermPlan::going_on(run);
        Ok(Some(if run.ledger.has_worked_since(since) { TermPlan { limit, finalize, ..plan } } else { plan }))
    }
}

pub fn check_joinable(run: &Run) -> Result<(), Refusal> {
    check_shareable(&run.spec.job)?;
    let has_orders = Submission::of(&run.dir)?
        .is_some_and(|it| it.has_orders && !run.ledger.has_worked_since(it.first_term));
    if is_finished(run) && !has_orders {
        return Err(Refusal::new(format!(
            "{} has finished, so there is nothing to join",
            run.dir.given().display()
        ))
        .hint(format!("`{}` tells how it went", run.dir.command("status"))));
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
