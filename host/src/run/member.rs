//! What every machine or job of a shared run does: it lends its nodes to whoever coordinates, and coordinates itself
//! when nobody does.

use std::time::Duration;

use tallyho_core::{
    journal,
    ledger::{Run, Summary},
    model::{Job, Refusal, Settings, Stop, StopReason, Term, Urgency, event::TermKind},
    rundir::{
        RunDir,
        control::{self, Listening},
    },
};
use tokio::time::{sleep, timeout};

use super::{LaunchChoice, queued, runtime, vacancy::Vacancy};
use crate::{
    coordinator::{self, Conclusion, Membership, Signals, Succession, TermPlan},
    launch::{Launcher, Lender, Offer, TimeLimit, member_name, slurm::preemption::Sentinel},
    node::process::describe_exit,
    view,
};

const POLL: Duration = Duration::from_millis(250);
/// What halted agents get beyond their programs' grace times.
const FAREWELL: Duration = Duration::from_secs(20);

pub struct Member<'a> {
    /// It goes on with the terms from this one on, until one of them has ended the run.
    pub since: Term,
    /// With the flags for its own nodes.
    pub settings: Settings,
    pub launcher: &'a LaunchChoice,
    pub time_limit: Option<TimeLimit>,
    /// The term that it takes if the run is vacant. None if there is nothing to do.
    pub plan: &'a dyn Fn(&Run) -> anyhow::Result<Option<TermPlan>>,
}

/// How a member has left.
pub struct Parting {
    /// The run as it then was.
    pub conclusion: Conclusion,
    /// It has ended a term, and nobody was asked to take the next.
    pub has_concluded: bool,
    pub stop: Option<Stop>,
    /// Its agents would not work, and have said why.
    pub was_refused: bool,
}

impl Parting {
    /// Of the owner of a term.
    pub fn after(conclusion: Conclusion) -> Self {
        let term = conclusion.run.ledger.last_term().map(|(_, term)| term);
        let summary = &conclusion.summary;
        let stop = summary
            .stop_reason
            .map(|reason| Stop::new(reason, summary.stop_detail.clone().unwrap_or_default()));
        Self {
            has_concluded: term.is_none_or(|term| term.heir.is_none()),
            stop,
            was_refused: false,
            conclusion,
        }
    }
}

/// Refuses a run whose work cannot be shared.
pub fn check_shareable(job: &Job) -> Result<(), Refusal> {
    job.mpi().map_or(Ok(()), |_| {
        Err(Refusal::new(
            "the ranks of --mpi must be in one Slurm job, so other jobs or machines cannot join",
        )
        .hint("give one job more --nodes"))
    })
}

impl Member<'_> {
    pub fn work(&self, run: Run) -> anyhow::Result<Parting> {
        check_shareable(&run.spec.job)?;
        let (dir, allocation, runtime) = (run.dir.clone(), self.launcher.allocation()?, runtime()?);
        let mut signals = runtime.block_on(async { Signals::catch(self.time_limit.clone()) })?;
        signals.may_suspend = false;
        let offer = Offer {
            dir: dir.root().to_owned(),
            member: self.name(),
            since: self.since,
            shares: allocation.as_ref().map(|it| it.shares.clone()).unwrap_or_default(),
            settings: self.settings.clone(),
            needs_gpus: has_used_gpus(&run),
            listening: self.launcher.listening()?,
        };
        drop(run);
        let what = if offer.shares.len() > 1 {
            format!("{} nodes", offer.shares.len())
        } else {
            "this machine".into()
        };
        tracing::info!("lending {what} to {}, as {}", dir.given().display(), offer.member);
        let lender = Lender::start(&offer, allocation.as_ref().is_some_and(|it| !it.is_at_hand()))?;
        let _sentinel =
            allocation.filter(|_| self.time_limit.is_some()).and_then(|it| Sentinel::post(&it.shares[0]));
        let parting = runtime.block_on(async {
            let served = self.serve(&dir, &offer.listening, &lender, &mut signals).await;
            let has_heir = matches!(&served, Ok(Some(parting)) if !parting.has_concluded);
            self.see_off(&lender, &mut signals, has_heir).await;
            served
        });
        // A thread that is stuck on a dead mount must not keep the process alive.
        runtime.shutdown_background();
        let mut parting = match parting? {
            Some(parting) => parting,
            None => {
                let run = Run::open_with(dir, None, |_| ())?;
                let conclusion = Conclusion { summary: Summary::of(&run)?, run, unsaved: None };
                Parting { conclusion, has_concluded: false, stop: None, was_refused: false }
            }
        };
        parting.stop = signals.last.map(|(stop, _)| stop).filter(|_| !parting.has_concluded).or(parting.stop);
        if let Some(status) = lender
            .failure()
            .filter(|_| parting.stop.as_ref().map_or(!parting.has_concluded, is_for_lack_of_nodes))
        {
            parting.was_refused = status.code() == Some(super::Exit::Refused as i32);
            anyhow::ensure!(
                parting.was_refused || parting.has_concluded,
                "an agent {}",
                describe_exit(status)
            );
        }
        Ok(parting)
    }

    fn name(&self) -> String {
        member_name(self.time_limit.as_ref())
    }

    /// Until the agents have gone or the run is over. Gives how its own term has ended, if it has had one.
    async fn serve(
        &self,
        dir: &RunDir,
        listening: &Listening,
        lender: &Lender,
        signals: &mut Signals,
    ) -> anyhow::Result<Option<Parting>> {
        let mut vacancy = Vacancy::new(dir, &self.name());
        loop {
            if let Some((run, succession)) = vacancy.look()? {
                let Some(plan) = self.next_term(&run, succession, signals)? else { return Ok(None) };
                let launcher = Launcher::Lent { listening: listening.clone(), own_gone: lender.gone.clone() };
                if let Some(conclusion) = coordinate(run, plan, launcher, signals).await? {
                    queued::cancel_if_over(&conclusion.run);
                    return Ok(Some(Parting::after(conclusion)));
                }
            }
            tokio::select! {
                biased;
                (stop, urgency) = signals.next(None) => recall(lender, &stop, urgency),
                () = lender.gone.cancelled() => return Ok(None),
                () = sleep(POLL) => {}
            }
        }
    }

    fn next_term(
        &self,
        run: &Run,
        succession: Option<Succession>,
        signals: &Signals,
    ) -> anyhow::Result<Option<TermPlan>> {
        let plan = match succession {
            // It takes a cancelled run too, to end the attempts that are handed over.
            Some(succession) if run.reading.last_term() >= Some(self.since) => {
                Some(TermPlan { succession: Some(succession), ..TermPlan::going_on(run) })
            }
            _ if run.ledger.is_over_since(self.since) || signals.last.is_some() => None,
            _ if control::cancelled_since(&run.dir, self.since).is_some() => None,
            _ => (self.plan)(run)?,
        };
        let kind = if run.ledger.terms.is_empty() { TermKind::Run } else { TermKind::Resume };
        let membership = Membership { name: self.name(), may_leave: true, launches_nodes: false };
        Ok(plan.map(|plan| TermPlan { kind, membership, shared_since: Some(self.since), ..plan }))
    }

    /// Waits for its agents. Only under an heir may they still have work to finish.
    async fn see_off(&self, lender: &Lender, signals: &mut Signals, has_heir: bool) {
        let so_far = signals.last.as_ref().map(|(_, urgency)| *urgency);
        lender.recall(
            so_far.max(Some(if has_heir { Urgency::Drain } else { Urgency::Halt })).unwrap_or(Urgency::Halt),
        );
        let waiting = async {
            while let Some((stop, urgency)) = lender.gone.run_until_cancelled(signals.next(None)).await {
                recall(lender, &stop, urgency);
            }
        };
        let _ = timeout(self.settings.grace() * 3 + FAREWELL, waiting).await;
    }
}

fn recall(lender: &Lender, stop: &Stop, urgency: Urgency) {
    match urgency {
        Urgency::Drain => {
            tracing::info!("{}: leaving the run once the items here have finished", stop.detail)
        }
        Urgency::Halt | Urgency::Kill => {
            tracing::info!("{}: stopping the items here, at no cost to them", stop.detail)
        }
    }
    lender.recall(urgency);
}

/// None if another has won the run, or has taken it since.
async fn coordinate(
    run: Run,
    plan: TermPlan,
    launcher: Launcher,
    signals: &mut Signals,
) -> anyhow::Result<Option<Conclusion>> {
    let (folder, term) = (run.dir.journal(), run.reading.last_term().map_or(Term::FIRST, Term::next));
    if journal::latest_term(&folder, term).is_some() {
        return Ok(None);
    }
    tracing::info!("taking the run over, to coordinate term {term}");
    let mut progress = view::Progress::start();
    match coordinator::conduct(run, plan, launcher, signals, &mut |run| progress.show(run)).await {
        Ok(conclusion) if conclusion.summary.stop_reason == Some(StopReason::TakenOver) => Ok(None),
        Ok(conclusion) => Ok(Some(conclusion)),
        Err(error) if error.is::<coordinator::Outrun>() => Ok(None),
        Err(error) => Err(error),
    }
}

fn is_for_lack_of_nodes(stop: &Stop) -> bool {
    matches!(stop.reason, StopReason::NoWorkers | StopReason::HandedOver)
}

fn has_used_gpus(run: &Run) -> bool {
    let Some((&(term, _), _)) = run.ledger.slots.last_key_value() else { return false };
    run.ledger.slots_of(term).flat_map(|state| &state.slot.devices).any(|device| device.uuid.is_some())
}
