//! The thin asynchronous shell around the machine: brings it news, signals and the time, and carries out its effects.

use std::{collections::HashMap, time::Duration};

use tallyho_core::{
    ledger::Run,
    model::{
        Digest, Stop, StopReason, Term, Urgency, VERSION,
        event::{CaptureScope, TermKind},
    },
    rundir::{
        Launch,
        control::{self, Ask, Reply, Ticket},
    },
    schedule::Pending,
};
use tokio::{
    sync::mpsc,
    time::{self, MissedTickBehavior},
};

use super::{
    Fatal, OwnedRun, Signals, Succession, TermPlan,
    agents::Agents,
    chores::{Chores, Progress},
    machine::{self, Effect, Input, Machine, Phase, Store, admission},
};
use crate::{
    launch::{LATE_FILES, Launcher},
    node::process::Stopwatch,
    protocol::agent::{News, NodeId, ToAgent},
};

/// How often requests are looked for and progress is shown.
pub const ROUND: Duration = Duration::from_millis(200);

struct Shell<'a> {
    machine: Machine,
    owned: &'a mut OwnedRun,
    plan: &'a TermPlan,
    agents: Agents,
    links: HashMap<NodeId, mpsc::UnboundedSender<ToAgent>>,
    chores: Chores,
    /// The request whose update the machine has.
    updater: Option<Ticket>,
    /// For a file that another node wrote.
    patience: Duration,
}

/// A machine that is over, with the agents that it has let go.
pub struct Driven {
    pub machine: Machine,
    pub agents: Agents,
    /// The term whose launch descriptor they have worked by, and that one's hash.
    pub launch: (Term, Digest),
}

/// Runs and judges all that the term can.
pub async fn drive(
    owned: &mut OwnedRun,
    plan: &TermPlan,
    launcher: Launcher,
    signals: &mut Signals,
    watch: &mut dyn FnMut(&Run),
) -> Result<Driven, Fatal> {
    let (job, patience) = (owned.run.spec.job.clone(), launcher.patience());
    let mut machine =
        Machine::new(owned, plan.kind, job, pending(&owned.run, plan)?, plan.membership.clone());
    if let Some(count) = plan.profile_first {
        machine.capture(owned, CaptureScope::First(count), None)?;
    }
    let launch = match &plan.succession {
        Some(succession) => {
            machine.inherit(owned, succession.handover.clone())?;
            Succession::remove(&owned.run.dir, Term(owned.term().0 - 1));
            succession.launch
        }
        None => (owned.term(), describe_launch(owned, plan, patience).write(&owned.run.dir)?.sha256),
    };
    signals.may_suspend = matches!(launcher, Launcher::Local(_));
    let (agents, news) = Agents::start(&owned.run.dir, owned.term(), launch, launcher)?;
    let (links, chores) = Default::default();
    let mut shell = Shell { machine, owned, plan, agents, links, chores, updater: None, patience };
    let worked = shell.work(news, signals, watch).await;
    // Also after a fatal error: with their links closed, the agents end all that they started.
    shell.links.clear();
    if worked.is_err() {
        shell.agents.see_off(shell.machine.farewell(shell.owned)).await;
    }
    worked.map(|()| Driven { machine: shell.machine, agents: shell.agents, launch })
}

fn describe_launch(owned: &OwnedRun, plan: &TermPlan, patience: Duration) -> Launch {
    let spec = &owned.run.spec;
    Launch {
        version: VERSION.into(),
        mark: owned.run.dir.mark(spec, owned.term()),
        job: spec.job.clone(),
        program: plan.program.clone(),
        options: spec.options.clone(),
        checks: plan.checks.clone(),
        settings: plan.settings.clone(),
        patience,
    }
}

/// The items that the term is to run.
fn pending(run: &Run, plan: &TermPlan) -> anyhow::Result<Pending> {
    if plan.kind == TermKind::Audit || run.ledger.counts.pending() == 0 {
        return Ok(Pending::default());
    }
    let (mut weights, mut needs) = (run.pending()?, Vec::new());
    weights.truncate(plan.limit.map_or(usize::MAX, |limit| limit as usize));
    if plan.settings.has_mixed_needs() {
        // The command that began the term has refused any that cannot be read.
        let is_due = |index| weights.binary_search_by_key(&index, |&(item, _)| item).is_ok();
        run.see_items(is_due, |index, item| {
            needs.push((index, plan.settings.need_of(&item).unwrap_or_default()))
        })?;
    }
    Ok(Pending { weights, needs })
}

impl Shell<'_> {
    async fn work(
        &mut self,
        mut news: mpsc::UnboundedReceiver<News>,
        signals: &mut Signals,
        watch: &mut dyn FnMut(&Run),
    ) -> Result<(), Fatal> {
        let (mut stopwatch, mut heard) = (Stopwatch::start(), Vec::new());
        let (mut ticks, mut rounds) = (time::interval(machine::PACE), time::interval(ROUND));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        rounds.set_missed_tick_behavior(MissedTickBehavior::Delay);
        // An heir may have been told to leave itself.
        signals.last.clone().map_or(Ok(()), |(stop, urgency)| self.obey(stop, urgency))?;
        loop {
            let effects = self.machine.advance(self.owned, stopwatch.read())?;
            self.owned.flush()?;
            effects.into_iter().try_for_each(|effect| self.carry_out(effect))?;
            if *self.machine.phase() == Phase::Over {
                return Ok(());
            }
            let so_far = self.machine.stop().map(|(_, urgency)| *urgency);
            tokio::select! {
                biased;
                (stop, urgency) = signals.next(so_far) => self.obey(stop, urgency)?,
                Some(progress) = self.chores.next() => match progress? {
                    Progress::Done(input) => self.machine.handle(self.owned, input)?,
                    Progress::Sweeping(sweep) => self.chores.sweep(self.owned, sweep)?,
                },
                _ = rounds.tick() => {
                    watch(&self.owned.run);
                    self.serve_requests()?;
                    signals.may_suspend &= self.patience.is_zero();
                }
                // What has piled up shares one write to the journal.
                1.. = news.recv_many(&mut heard, usize::MAX) => heard.drain(..).try_for_each(|news| self.hear(news))?,
                _ = ticks.tick() => {}
            }
        }
    }

    /// A signal stops the run where somebody is watching it, and else only this member.
    fn obey(&mut self, stop: Stop, urgency: Urgency) -> Result<(), Fatal> {
        let input = if self.plan.membership.may_leave { Input::Leave } else { Input::Stop };
        self.machine.handle(self.owned, input(stop, urgency))
    }

    fn hear(&mut self, news: News) -> Result<(), Fatal> {
        let input = match news {
            News::Connected(node, link) => {
                self.links.insert(node, link);
                return Ok(());
            }
            News::Joined(node, inventory) => Input::Joined(node, inventory),
            News::AllJoined => Input::AllJoined,
            News::Lent(loan) => Input::Lent(loan),
            News::Abandoned => Input::Abandoned,
            News::Message(node, message) => Input::Message(node, message),
            News::Left { node, why } => Input::Left { node, why },
            News::Problem(problem) => Input::Problem(problem),
            News::Stop(stop, urgency) => Input::Stop(stop, urgency),
        };
        self.machine.handle(self.owned, input)
    }

    fn carry_out(&mut self, effect: Effect) -> Result<(), Fatal> {
        match effect {
            // If the link has closed, the news of that is on its way.
            Effect::Send(node, message) => drop(self.links.get(&node).map(|link| link.send(message))),
            Effect::Disconnect(node) => drop(self.links.remove(&node)),
            Effect::Commit(publication) => self.chores.commit(self.owned, publication, self.patience),
            Effect::Sweep => self.chores.begin_sweep(self.owned)?,
            Effect::Admitted(refusal) => {
                if let Some(ticket) = self.updater.take() {
                    self.reply(&ticket, refusal.map(Into::into));
                }
            }
        }
        Ok(())
    }

    fn serve_requests(&mut self) -> Result<(), Fatal> {
        if self.owned.syncer().is_deposed() {
            return Err(Fatal::Deposed);
        }
        if let Some(urgency) =
            self.plan.shared_since.and_then(|since| control::cancelled_since(&self.owned.run.dir, since))
        {
            self.machine.handle(self.owned, Input::Stop(cancelled(), urgency))?;
        }
        for (ticket, ask) in control::receive(&self.owned.run.dir, self.owned.term()) {
            match ask {
                Ask::Cancel(urgency) => self.machine.handle(self.owned, Input::Stop(cancelled(), urgency))?,
                // Whoever asks goes on to the next term.
                Ask::Listen(_) if self.plan.kind == TermKind::Audit => {}
                Ask::Listen(listening) => match self.agents.listen(listening) {
                    Ok(()) => self.patience = LATE_FILES,
                    Err(error) => self.reply(&ticket, Some(format!("{error:#}"))),
                },
                Ask::Profile(time) => {
                    let refusal =
                        self.machine.capture(self.owned, CaptureScope::For(time), Some(ticket.0.clone()))?;
                    self.owned.flush()?;
                    self.reply(&ticket, refusal);
                }
                Ask::Update(_) if self.updater.is_some() => {
                    self.reply(&ticket, Some(admission::OVERTAKEN.into()))
                }
                Ask::Update(update) => match self.owned.run.items.check(update.chunk) {
                    Ok(()) => {
                        self.updater = Some(ticket);
                        self.machine.handle(self.owned, Input::Update(update))?;
                    }
                    Err(refusal) => self.reply(&ticket, Some(refusal.message)),
                },
            }
        }
        Ok(())
    }

    /// If this fails, the caller gives up by itself, and the journal has the answer.
    fn reply(&self, ticket: &Ticket, refusal: Option<String>) {
        let _ = ticket.reply(&self.owned.run.dir, &Reply { refusal });
    }
}

pub fn cancelled() -> Stop {
    Stop::new(StopReason::Cancelled, "cancelled")
}
