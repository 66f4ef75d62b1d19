//! The coordinator as a state machine: inputs go in, and journal events and effects come out.
//!
//! It has no clock, socket or thread, and reaches the run only through a [`Store`]. So the simulation drives this very
//! code. A caller gives it any number of inputs, has it [`advance`](Machine::advance), writes the journal, and only
//! then carries out the effects.

pub mod admission;
mod capture;
mod carried;
mod commits;
mod dispatch;
pub mod endings;
mod handover;
mod judging;
mod members;
mod membership;
mod outbox;
mod placing;
mod seats;
#[cfg(test)]
mod simulation;
mod stopping;
mod store;
#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, mem, time::Duration};

use admission::Admissions;
use capture::Captures;
pub use carried::Handover;
pub use commits::PACE;
use dispatch::Dispatcher;
use judging::Judging;
use membership::Leaving;
pub use membership::Membership;
use outbox::Presence;
pub use outbox::{Effect, Publication};
pub use store::{ITEMS_A_LINE, Store};
use tallyho_core::{
    model::{
        AttemptId, Code, ItemIndex, Job, Load, Problem, Recheck, SlotId, Stop, StopReason, Update, Urgency,
        event::{CaptureScope, Event, TermKind},
        text,
    },
    schedule::{Credit, Ending, Leeway, Pending, Policy, Scheduler},
};

use super::Fatal;
use crate::protocol::{
    agent::{FromAgent, Loan, NodeId, ToAgent},
    devices::Inventory,
};

/// Work waits this long after the first worker is ready for the others, so that a short batch is spread too.
const GATHERING: Duration = Duration::from_secs(3);
/// How long a retry waits for another slot, if its own is idle and has worked.
const STALL: Duration = Duration::from_secs(3);
/// How long agents get to hash what was finished, beyond the time that their programs may take to end.
pub const FAREWELL: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub enum Input {
    Joined(NodeId, Box<Inventory>),
    AllJoined,
    Lent(Box<Loan>),
    /// The agents that the coordinator's own member has lent are all gone.
    Abandoned,
    Message(NodeId, FromAgent),
    Left {
        node: NodeId,
        why: Option<String>,
    },
    Problem(Problem),
    Stop(Stop, Urgency),
    /// Only the coordinator's own member is to stop. Others may go on with the run.
    Leave(Stop, Urgency),
    Committed,
    Swept(Swept),
    /// Not before the last one has been answered.
    Update(Box<Update>),
}

#[derive(Debug, Default)]
pub struct Swept {
    /// The outcomes whose files no longer look as they were recorded.
    pub changed: Vec<(ItemIndex, AttemptId)>,
    /// Those with an input that has its recorded hash now, but may have had another when they ran.
    pub unsure: Vec<(ItemIndex, AttemptId)>,
}

/// They come in this order, and a stop skips some.
#[derive(Debug, PartialEq, Eq)]
pub enum Phase {
    Joining,
    /// The first workers of these slots have neither greeted nor failed.
    Gathering {
        starting: BTreeSet<SlotId>,
        until: Option<Duration>,
    },
    Working,
    /// In place of all that follows: the lent nodes have been told to pause, and are given up at this time.
    HandingOver {
        until: Duration,
    },
    /// All is done, and the files of all outcomes are looked at once more.
    Sweeping,
    /// Those whose files have changed are judged again.
    Rechecking,
    /// The agents have been told to halt, and are given up at this time.
    Dismissing {
        until: Duration,
    },
    Over,
}

pub struct Machine {
    kind: TermKind,
    job: Job,
    /// Else its nodes may have been chosen for judging alone.
    has_work: bool,
    phase: Phase,
    /// Since the term began, less any time for which it was suspended.
    now: Duration,
    /// When an attempt last ended.
    last_end: Duration,
    /// The first reason stands, and the greatest urgency.
    stop: Option<(Stop, Urgency)>,
    dispatcher: Dispatcher,
    judging: Judging,
    captures: Captures,
    admissions: Admissions,
    membership: Membership,
    /// The coordinator's own member is.
    leaving: Option<Leaving>,
    last_review: Duration,
    /// What the slots of nodes that are away had asked of the last term.
    credits: Vec<(NodeId, SlotId, Credit)>,
    /// Once it is over: what the next term is to go on with.
    handover: Option<Handover>,

    /// Names the items that were left because no node could hold them.
    unplaced: Option<Stop>,
    /// The batch system would not start some slot.
    was_refused: bool,
    /// The malformed validators that the user has been told of.
    announced: Vec<Problem>,
}

impl Machine {
    /// For a term that has begun, and is to run the `pending` items.
    pub fn new(
        store: &dyn Store,
        kind: TermKind,
        job: Job,
        pending: Pending,
        membership: Membership,
    ) -> Self {
        let (ledger, mut judging) = (store.ledger(), Judging::default());
        let unjudged = ledger.outcomes().filter(|&(item, _)| ledger.judgement(item).is_none());
        judging.add_older(unjudged.map(|(item, current)| (item, current.attempt)));
        let policy = Policy { retries: ledger.settings.retries, max_failures: ledger.settings.max_failures };
        Self {
            kind,
            has_work: !pending.weights.is_empty() || !membership.launches_nodes,
            phase: Phase::Joining,
            now: Duration::ZERO,
            last_end: Duration::ZERO,
            stop: None,
            dispatcher: Dispatcher::new(Scheduler::new(ledger, store.term(), policy, pending)),
            judging,
            captures: Captures::new(&job),
            admissions: Admissions::default(),
            membership,
            leaving: None,
            last_review: Duration::ZERO,
            credits: Vec::new(),
            handover: None,

            job,
            unplaced: None,
            was_refused: false,
            announced: Vec::new(),
        }
    }

    pub fn phase(&self) -> &Phase {
        &self.phase
    }

    pub fn stop(&self) -> Option<&(Stop, Urgency)> {
        self.stop.as_ref()
    }

    pub fn handover(&self) -> Option<&Handover> {
        self.handover.as_ref()
    }

    pub fn handle(&mut self, store: &mut dyn Store, input: Input) -> Result<(), Fatal> {
        match input {
            Input::Joined(node, inventory) if self.phase == Phase::Joining => {
                self.welcome(store, node, *inventory)?
            }
            Input::Joined(latecomer, _) => self.dispatcher.outbox.effects.push(Effect::Disconnect(latecomer)),
            Input::AllJoined if self.phase == Phase::Joining => self.place(store)?,
            Input::AllJoined => {}
            Input::Lent(loan) => self.borrow(store, *loan)?,
            Input::Abandoned if self.leaving.is_none() && self.takes_work() => self.leave(
                store,
                Stop::new(StopReason::NoWorkers, "its own agents have gone"),
                Urgency::Drain,
            ),
            Input::Abandoned => {}
            Input::Leave(stop, urgency) => self.leave(store, stop, urgency),
            Input::Message(node, message) if self.dispatcher.outbox.nodes.contains_key(&node) => {
                self.hear(store, node, message)?
            }
            Input::Message(..) => {}
            Input::Left { node, why } => self.node_left(store, node, why)?,
            Input::Problem(problem) => store.report(problem)?,
            Input::Stop(stop, urgency) => self.begin_stop(store, stop, urgency),
            Input::Committed => {
                let outcomes = self.dispatcher.commits.committed();
                self.judging.add_committed(store, &mut self.dispatcher.outbox, outcomes);
            }
            Input::Swept(Swept { changed, unsure }) if self.phase == Phase::Sweeping => {
                let message = "a folder among its inputs was changed and restored during the run, perhaps while it was read";
                endings::flag(store, &unsure, &Problem::error(Code::InputUnsteady, message))?;
                self.judging.add_older(changed);
                self.phase = Phase::Rechecking;
            }
            Input::Swept(_) => {}
            Input::Update(update) => self.admissions.waiting = Some(*update),
        }
        Ok(())
    }

    /// Begins a capture, or gives the reason why not.
    pub fn capture(
        &mut self,
        store: &mut dyn Store,
        scope: CaptureScope,
        request: Option<String>,
    ) -> Result<Option<String>, Fatal> {
        self.captures.begin(store, scope, request, self.now)
    }

    /// Acts on all that has changed by `now`.
    pub fn advance(&mut self, store: &mut dyn Store, now: Duration) -> Result<Vec<Effect>, Fatal> {
        self.now = now;
        self.act(store)?;
        while self.move_on(store)? {
            self.act(store)?;
        }
        Ok(mem::take(&mut self.dispatcher.outbox.effects))
    }

    /// Once it is over: the reason, if it has left something undone.
    pub fn why_unfinished(&self, store: &dyn Store) -> Option<Stop> {
        if let Some((Leaving { stop, .. }, Handover { heir, .. })) =
            self.leaving.as_ref().zip(self.handover())
        {
            return Some(Stop::new(stop.reason, format!("{}; {heir} goes on with the run", stop.detail)));
        }
        let stop = self.stop.as_ref().map(|(stop, _)| stop.clone());
        let unchecked = || {
            Stop::new(StopReason::NoWorkers, "no node was left to judge the items whose files have changed")
        };
        stop.or_else(|| self.unplaced.clone())
            .or_else(|| {
                stopping::why_unfinished(store, &self.dispatcher.scheduler, self.kind, self.was_refused)
            })
            .or_else(|| self.judging.has_older().then(unchecked))
    }

    /// A resident program may take one grace time to exit, and what it leaves behind two more.
    pub fn farewell(&self, store: &dyn Store) -> Duration {
        let graces = self.job.program().map_or(0, |program| if program.resident { 3 } else { 1 });
        FAREWELL + store.ledger().settings.grace() * graces
    }

    fn act(&mut self, store: &mut dyn Store) -> Result<(), Fatal> {
        self.judging.record_cleared(store)?;
        self.captures.advance(store, self.now, self.phase == Phase::Over)?;
        self.admit(store)?;
        self.review_members(store)?;
        let is_handing_over = matches!(self.phase, Phase::HandingOver { .. });
        if self.stop.is_none() && self.phase != Phase::Joining && !self.is_dismissed() && !is_handing_over {
            placing::rearrange(store, &mut self.dispatcher)?;
        }
        if matches!(self.phase, Phase::Working | Phase::Sweeping | Phase::Rechecking) {
            let is_held = self.stop.is_some()
                || self.admissions.waiting.is_some()
                || self.judging.is_behind(self.dispatcher.commits.backlog());
            // A capture holds whole attempts, so it must know when each begins.
            let leeway = Leeway {
                may_queue: !self.captures.is_running(),
                is_stalled: self.now >= self.last_end + STALL,
            };
            while !is_held && let Some(grant) = self.dispatcher.scheduler.grant(store.ledger(), leeway) {
                self.dispatcher.give(store, grant, self.captures.admit(self.now))?;
            }
            let doubted = self.dispatcher.scheduler.last_doubts(store.ledger());
            self.dispatcher.probe(doubted);
        }
        let hurry = is_handing_over || self.is_work_over(store);
        self.dispatcher.commits.advance(&mut self.dispatcher.outbox, self.now, hurry);
        match self.phase {
            Phase::HandingOver { .. } | Phase::Dismissing { .. } | Phase::Over => Ok(()),
            Phase::Rechecking => self.judging.feed(store, &mut self.dispatcher.outbox, Recheck::AtEnd),
            _ => self.judging.feed(store, &mut self.dispatcher.outbox, Recheck::DuringWork),
        }
    }

    /// Takes or refuses the update that waits, as soon as that can be told.
    fn admit(&mut self, store: &mut dyn Store) -> Result<(), Fatal> {
        let is_at_work = self.takes_work()
            && (self.phase == Phase::Joining || store.ledger().slots_of(store.term()).next().is_some());
        let is_published = self.dispatcher.commits.is_idle();
        if let Some(update) = self.admissions.waiting.take_if(|_| is_published || !is_at_work) {
            let refusal = if !is_at_work {
                Some("it takes no more work")
            } else if !admission::fits(store.ledger(), &update) {
                Some(admission::OVERTAKEN)
            } else {
                let shares_files = self.job.program().is_some_and(|program| !program.outputs.is_empty());
                self.admissions.take(store, &mut self.dispatcher.scheduler, update, shares_files)?;

                None
            };
            self.dispatcher.outbox.effects.push(Effect::Admitted(refusal));
        }
        if self.kind != TermKind::Audit {
            admission::set_aside(store)?;
        }
        self.admissions.release(store.ledger(), &mut self.dispatcher.scheduler);
        Ok(())
    }

    /// Enters the next phase, if its time has come.
    fn move_on(&mut self, store: &mut dyn Store) -> Result<bool, Fatal> {
        let Dispatcher { outbox, commits, .. } = &self.dispatcher;
        let is_quiet = self.is_work_over(store)
            && commits.is_idle()
            && self.judging.is_idle()
            && (self.stop.is_some() || !self.awaits_nodes());
        let (counts, first_node) = (store.ledger().counts, outbox.nodes.keys().next().copied());
        match (&self.phase, first_node) {
            (&Phase::HandingOver { until }, _) => return self.finish_handover(store, until),
            _ if (!is_quiet || counts.pending() > 0)
                && self.phase != Phase::Joining
                && self.is_ready_to_hand_over() =>
            {
                self.begin_handover()
            }
            (Phase::Gathering { starting, until }, _) => {
                let is_starting = |slot: &SlotId| store.ledger().is_open(store.term(), *slot);
                if !is_quiet && starting.iter().any(is_starting) && until.is_none_or(|until| self.now < until)
                {
                    return Ok(false);
                }
                self.phase = Phase::Working;
            }
            (Phase::Working, _) if is_quiet => {
                if let Some(leaving) =
                    self.leaving.as_ref().filter(|it| it.stop.reason != StopReason::HandedOver)
                {
                    self.stop.get_or_insert((leaving.stop.clone(), leaving.urgency));
                }
                // A drain that has let the last item finish has nothing left to stop.
                self.stop.take_if(|_| counts.pending() + counts.unjudged() == 0);
                self.dispatcher.warn_of_lone_failures(store)?;
                // An update may have brought them, or the only node that could hold them has left.
                let misfits = placing::misfits(store, &self.dispatcher)?
                    .filter(|_| store.ledger().settings.has_mixed_needs());
                self.unplaced = misfits.map(|stop| Stop { reason: StopReason::NoWorkers, ..stop });
                if self.stop.is_some() || self.kind == TermKind::Audit {
                    self.dismiss(store);
                } else {
                    self.phase = Phase::Sweeping;
                    self.dispatcher.outbox.effects.push(Effect::Sweep);
                }
            }
            (Phase::Sweeping, _) if self.stop.is_some() => self.phase = Phase::Rechecking,
            (Phase::Joining | Phase::Rechecking, _) if is_quiet => self.dismiss(store),
            (&Phase::Dismissing { until }, Some(late)) if self.now >= until => {
                self.node_left(store, late, None)?
            }
            (Phase::Dismissing { .. }, None) if commits.is_idle() => {
                endings::end_all_streams(store)?;
                self.phase = Phase::Over;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn is_work_over(&self, store: &dyn Store) -> bool {
        let (scheduler, ledger) = (&self.dispatcher.scheduler, store.ledger());
        let may_go_on = self.phase == Phase::Joining || scheduler.can_start(ledger);
        !scheduler.is_busy(ledger) && (self.stop.is_some() || !may_go_on)
    }

    fn is_dismissed(&self) -> bool {
        matches!(self.phase, Phase::Dismissing { .. } | Phase::Over)
    }

    fn place(&mut self, store: &mut dyn Store) -> Result<(), Fatal> {
        let refusal = placing::place(store, &mut self.dispatcher, &self.job)?;
        self.dispatcher.outbox.nodes.keys().for_each(|&node| self.judging.open(node));
        self.phase = Phase::Working;
        match refusal {
            Some(stop) => self.begin_stop(store, stop, Urgency::Drain),
            None if self.stop.is_some() => {}
            None => {
                placing::rearrange(store, &mut self.dispatcher)?;
                self.phase = Phase::Gathering { starting: placing::open_slots(store), until: None };
            }
        }
        Ok(())
    }

    fn hear(&mut self, store: &mut dyn Store, node: NodeId, message: FromAgent) -> Result<(), Fatal> {
        match message {
            FromAgent::Ready { slot, devices } => {
                if let Phase::Gathering { starting, until } = &mut self.phase {
                    starting.remove(&slot);
                    until.get_or_insert(self.now + GATHERING);
                }
                self.dispatcher.ready(store, slot, &devices)?;
            }
            FromAgent::Wants { slot, credit } => self.dispatcher.scheduler.offer(slot, credit),
            FromAgent::Withdrawn { slot, attempts } => self.dispatcher.withdraw(store, slot, &attempts)?,
            FromAgent::Ended { slot, attempt, ending, result } => {
                self.last_end = self.now;
                // Whatever stopped the run may have stopped this attempt a moment sooner.
                let leaving = self.dispatcher.outbox.nodes[&node].leaving;
                let is_stopped = self.is_dismissed() || leaving > Some(Urgency::Drain);
                let is_excused = match ending {
                    Ending::Failed | Ending::Lost => is_stopped,
                    // A node that is leaving has no more room to give, but another may.
                    Ending::OutOfMemory(_) => is_stopped || leaving.is_some(),
                    _ => false,
                };
                let ending = if is_excused { Ending::Interrupted } else { ending };
                self.dispatcher.reported(store, node, (slot, attempt), ending, *result)?;
            }
            FromAgent::Doubted { slot, attempts: Some(span), problem } => {
                endings::doubt(store, slot, span, problem)?
            }
            FromAgent::Doubted { attempts: None, problem, .. } => store.report(problem)?,
            FromAgent::Stream(stream) => store.record(Event::Stream(stream))?,
            FromAgent::StreamEnded { since, last, is_orderly } => {
                endings::end_stream(store, since, last, is_orderly)?
            }
            FromAgent::Warning(problem) => store.record(Event::Problem(problem))?,
            FromAgent::Retired { slot, reason, is_refusal } => {
                self.was_refused |= is_refusal;
                self.dispatcher.retired(store, slot, &reason)?;
            }
            FromAgent::Freed(slot) => self.dispatcher.freed(store, slot)?,
            FromAgent::CrowdedOut(slot) => self.dispatcher.crowded_out(store, slot)?,
            FromAgent::Load(load) => store.record(Event::Load(Load {
                host: self.dispatcher.outbox.nodes[&node].name.clone(),
                ..load
            }))?,
            FromAgent::Probed { device, fault } => self.dispatcher.probed(store, node, &device, fault)?,
            FromAgent::Judged(verdict) => self.judging.judged(store, node, verdict)?,
            FromAgent::Malformed(problem) if self.announced.contains(&problem) => {}
            FromAgent::Malformed(problem) => {
                let (audit, Problem { code, message, validator, .. }) = (store.command("audit"), &problem);
                let name = text::shell_word(validator.as_deref().unwrap_or("NAME"));
                tracing::warn!(
                    "{code}: {message}\n  the run goes on but cannot pass; afterwards: {audit} --validator {name}=FIXED.wasm"
                );
                self.announced.push(problem);
            }
            FromAgent::Post(message) => {
                // If that node is lost, all have been told so.
                if let Some(node) = self.dispatcher.outbox.find(&message.to.host) {
                    self.dispatcher.outbox.send(node, ToAgent::Post(message));
                }
            }
            // If the fault is not that member's alone, the coordinator's will meet it too.
            FromAgent::Stop(Stop { detail, .. })
                if self.dispatcher.outbox.nodes[&node].member != self.membership.name =>
            {
                let name = &self.dispatcher.outbox.nodes[&node].name;
                store.report(Problem::warning(
                    Code::NodeLost,
                    format!("the node {name} was sent away: {detail}"),
                ))?;
                self.send_off(store, node, Urgency::Halt);
            }
            FromAgent::Stop(stop) => self.begin_stop(store, stop, Urgency::Halt),
            FromAgent::Leaving(urgency) => self.send_off(store, node, urgency),
            FromAgent::Paused => {
                self.dispatcher.outbox.nodes.entry(node).and_modify(|node| node.presence = Presence::Paused);
            }
        }
        Ok(())
    }

    fn begin_stop(&mut self, store: &dyn Store, stop: Stop, urgency: Urgency) {
        let is_too_late = matches!(self.phase, Phase::HandingOver { .. });
        if is_too_late || self.stop.as_ref().is_some_and(|(_, so_far)| urgency <= *so_far) {
            return;
        }
        stopping::announce(store, &self.job, (&stop, urgency), store.ledger().flights.running().count());
        self.stop.get_or_insert((stop, urgency)).1 = urgency;
        self.judging.forget_older();
        match urgency {
            Urgency::Drain if self.kind != TermKind::Audit => {
                self.dispatcher.outbox.send_all(|| ToAgent::Recall)
            }
            Urgency::Drain | Urgency::Halt => self.dismiss(store),
            Urgency::Kill => {
                self.phase = Phase::Dismissing { until: self.now + FAREWELL };
                self.dispatcher.outbox.send_all(|| ToAgent::Kill);
            }
        }
    }

    fn dismiss(&mut self, store: &dyn Store) {
        if !self.is_dismissed() {
            self.phase = Phase::Dismissing { until: self.now + self.farewell(store) };
            self.dispatcher.outbox.send_all(|| ToAgent::Halt);
        }
    }
}
