//! The loop of a term: every message, signal and commit passes through here, one at a time.

mod concluding;
mod hearing;
mod placing;

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use tokio::{
    sync::mpsc,
    time::{self, Interval, MissedTickBehavior},
};

use super::{
    Book, Fatal, Launcher, Plan, Signals,
    capture::Captures,
    commit::{self, Accepted, Committer},
    dispatch::{Desk, Dispatcher},
    judging::Judging,
    nodes::{News, NodeId, Nodes},
};
use crate::{
    agent::ToAgent,
    audit::drift::Recorded,
    ledger::Run,
    model::{
        Checks, ItemIndex, Problem, Stop, StopReason, Urgency, VERSION,
        event::{CaptureScope, Event, TermKind, Verdict},
        text,
    },
    process::Countdown,
    rundir::{
        Launch,
        control::{self, Ask, Reply},
    },
};

/// No item starts while so many outcomes wait for their commit or verdict.
const BACKLOG: usize = 10_000;
/// How often requests are looked for and progress is shown.
const ROUND: Duration = Duration::from_millis(200);
/// How long agents get to hash what was finished, beyond the time that their programs may take to end.
const FAREWELL: Duration = Duration::from_secs(10);

struct Driver<'a> {
    desk: Desk<'a>,
    plan: &'a Plan,
    dispatcher: Dispatcher,
    judging: Judging,
    news: mpsc::UnboundedReceiver<News>,
    signals: Signals,
    watch: &'a mut dyn FnMut(&Run),
    tick: Interval,
    next_round: Instant,
    placed: bool,
    /// Slurm would not start some slot.
    was_refused: bool,
    stop: Option<(Stop, Urgency)>,
    /// The time that the agents have left, once they have been told to halt.
    dismissed: Option<Countdown>,
    /// The items whose files are still to be looked at once more.
    sweep: Range<u32>,
    /// The malformed validators that the user has been told of.
    announced: Vec<Problem>,
}

/// Runs, judges and finalizes all that the term can. Gives the reason if it leaves something undone.
pub async fn drive(
    book: &mut Book,
    plan: &Plan,
    launcher: Launcher,
    mut signals: Signals,
    watch: &mut dyn FnMut(&Run),
) -> Result<Option<Stop>, Fatal> {
    let (spec, patience) = (&book.run.spec, launcher.patience());
    let launch = Launch {
        version: VERSION.into(),
        mark: book.run.dir.mark(spec, book.term()),
        job: spec.job.clone(),
        program: plan.program.clone(),
        options: spec.options.clone(),
        checks: plan.checks.clone(),
        settings: plan.settings.clone(),
        patience,
    };
    let (launch, dispatcher) = (launch.write(&book.run.dir)?, Dispatcher::new(book, plan)?);
    let (tell, news) = mpsc::unbounded_channel();
    signals.may_suspend = matches!(launcher, Launcher::Local(_));
    let agents = launcher.start(launch, tell);
    let mut tick = time::interval(commit::PACE);
    tick.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let desk = Desk {
        book,
        nodes: Nodes::default(),
        committer: Committer::new(patience),
        captures: Captures::default(),
    };
    let mut driver = Driver {
        desk,
        plan,
        dispatcher,
        judging: Judging::default(),
        news,
        signals,
        watch,
        tick,
        next_round: Instant::now(),
        placed: false,
        was_refused: false,
        stop: None,
        dismissed: None,
        sweep: 0..0,
        announced: Vec::new(),
    };
    let worked = driver.work().await;
    // Also after a fatal error: with their links closed, the agents end all that they started.
    driver.desk.nodes = Nodes::default();
    driver.news.close();
    while driver.news.try_recv().is_ok() {}
    let patience = if worked.is_ok() { FAREWELL } else { driver.farewell() };
    let _ = time::timeout(patience, agents).await;
    worked?;
    driver.conclude().await
}

impl Driver<'_> {
    async fn work(&mut self) -> Result<(), Fatal> {
        if let Some(count) = self.plan.profile_first {
            self.desk.captures.begin(self.desk.book, CaptureScope::First(count), None)?;
        }
        let (ledger, is_audit) = (&self.desk.book.run.ledger, self.plan.kind == TermKind::Audit);
        for (item, current) in
            ledger.outcomes().filter(|&(item, _)| is_audit || ledger.judgement(item).is_none())
        {
            self.judging.add_older(item, current.attempt);
        }
        self.run_until(Self::is_quiet).await?;
        let counts = self.desk.book.run.ledger.counts;
        if self.dismissed.is_none() && counts.pending() + counts.unjudged() == 0 {
            // A drain that has let the last item finish has nothing left to stop.
            self.stop = None;
        }
        if self.stop.is_none() && !is_audit {
            self.sweep = 0..self.desk.book.run.items.count();
            self.run_until(Self::is_quiet).await?;
        }
        self.dismiss();
        self.run_until(|driver| driver.desk.nodes.is_empty() && driver.desk.committer.is_idle()).await?;
        self.desk.captures.advance(self.desk.book, true)
    }

    fn is_work_over(&self) -> bool {
        let scheduler = &self.dispatcher.scheduler;
        let can_start =
            scheduler.waiting() > 0 && scheduler.has_slots() && !scheduler.has_too_many_failures();
        !scheduler.is_busy() && (self.stop.is_some() || (self.placed && !can_start))
    }

    fn is_quiet(&self) -> bool {
        let settled = self.desk.committer.is_idle() && self.judging.is_idle() && self.sweep.is_empty();
        self.dismissed.is_some() || (self.is_work_over() && settled)
    }

    async fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<(), Fatal> {
        loop {
            self.advance()?;
            if done(self) {
                return Ok(());
            }
            let so_far = self.stop.as_ref().map(|(_, urgency)| *urgency);
            tokio::select! {
                biased;
                (stop, urgency) = self.signals.next(so_far) => self.stop(stop, urgency)?,
                outcomes = self.desk.committer.committed() => self.judge(outcomes?)?,
                _ = self.tick.tick() => self.round()?,
                Some(news) = self.news.recv() => {
                    self.hear(news)?;
                    // What has piled up shares one write to the journal.
                    for _ in 0..self.news.len() {
                        self.news.try_recv().map_or(Ok(()), |news| self.hear(news))?;
                    }
                }
                () = tokio::task::yield_now(), if !self.sweep.is_empty() => self.sweep_some()?,
            }
        }
    }

    /// Acts on all that has changed. The journal is written before any message leaves.
    fn advance(&mut self) -> Result<(), Fatal> {
        let behind = self.judging.backlog() + self.desk.committer.waiting() > BACKLOG;
        self.dispatcher.hold(&mut self.desk, behind || self.stop.is_some() || self.dismissed.is_some())?;
        self.desk.book.flush()?;
        let hurry = self.is_work_over();
        self.desk.committer.advance(self.desk.book, hurry);
        if self.dismissed.is_none() {
            self.judging.feed(&self.desk.book.run, &mut self.desk.nodes)?;
        }
        self.desk.nodes.deliver();
        Ok(())
    }

    /// Sends new outcomes to the checkers, unless these would have nobody to ask.
    fn judge(&mut self, outcomes: Vec<Accepted>) -> Result<(), Fatal> {
        let Checks { validators, record_schema, .. } = &self.plan.checks;
        if !validators.is_empty() || record_schema.is_some() {
            outcomes.into_iter().for_each(|outcome| self.judging.add_fresh(outcome));
            return Ok(());
        }
        outcomes.into_iter().try_for_each(|Accepted { item, attempt, .. }| {
            self.desk.book.record(Event::Verdict(Verdict { item, attempt, problems: Vec::new() }))
        })
    }

    fn round(&mut self) -> Result<(), Fatal> {
        if Instant::now() < self.next_round {
            return Ok(());
        }
        self.next_round = Instant::now() + ROUND;
        if self.desk.book.syncer().is_deposed() {
            return Err(Fatal::Deposed);
        }
        self.desk.captures.advance(self.desk.book, false)?;
        self.serve_requests()?;
        if self.dismissed.as_mut().is_some_and(|left| left.step().is_none()) {
            let late: Vec<NodeId> = self.desk.nodes.iter().map(|(node, _)| node).collect();
            late.into_iter().try_for_each(|node| self.node_left(node, None))?;
        }
        self.desk.book.flush()?;
        (self.watch)(&self.desk.book.run);
        Ok(())
    }

    fn serve_requests(&mut self) -> Result<(), Fatal> {
        for (ticket, ask) in control::receive(&self.desk.book.run.dir, self.desk.book.term()) {
            match ask {
                Ask::Cancel(urgency) => self.stop(cancelled(), urgency)?,
                Ask::Profile(time) => {
                    let (scope, request) = (CaptureScope::For(time), Some(ticket.0.clone()));
                    let refusal = self.desk.captures.begin(self.desk.book, scope, request)?;
                    self.desk.book.flush()?;
                    // The caller gives up by itself, and the journal has the answer.
                    let _ = ticket.reply(&self.desk.book.run.dir, &Reply { refusal });
                }
            }
        }
        Ok(())
    }

    /// The first reason stands, and the greatest urgency.
    fn stop(&mut self, stop: Stop, urgency: Urgency) -> Result<(), Fatal> {
        let is_more_urgent = self.stop.as_ref().is_none_or(|(_, so_far)| urgency > *so_far);
        if is_more_urgent {
            self.announce(&stop, urgency);
        }
        let (_, greatest) = self.stop.get_or_insert((stop, urgency));
        *greatest = urgency.max(*greatest);
        self.sweep = 0..0;
        self.judging.forget_older();
        if urgency >= Urgency::Halt || self.plan.kind == TermKind::Audit {
            self.dismiss();
        }
        if urgency == Urgency::Kill && is_more_urgent {
            self.dismissed = Some(Countdown::new(FAREWELL));
            self.desk.nodes.post_all(|| ToAgent::Kill);
        }
        self.dispatcher.hold(&mut self.desk, true)
    }

    fn announce(&self, Stop { reason, detail }: &Stop, urgency: Urgency) {
        let run = &self.desk.book.run;
        let items = text::count(run.ledger.running.len(), "running item");
        let is_attended = *reason != StopReason::TimeLimit;
        match urgency {
            _ if run.ledger.running.is_empty() => {}
            Urgency::Drain => {
                let again = if is_attended { "Ctrl-C again or " } else { "" };
                tracing::info!(
                    "{detail}: finishing {items}; {again}`{}` stops them",
                    run.dir.command("cancel")
                );
            }
            Urgency::Halt if run.workload().is_none() => {
                let grace = humantime::format_duration(self.plan.settings.grace());
                let again = if is_attended { "; Ctrl-C kills at once" } else { "" };
                tracing::info!("{detail}: sent SIGTERM to {items}, with {grace} to end{again}");
            }
            Urgency::Halt | Urgency::Kill => {}
        }
    }

    fn dismiss(&mut self) {
        if self.dismissed.is_none() {
            self.dismissed = Some(Countdown::new(self.farewell()));
            self.desk.nodes.post_all(|| ToAgent::Halt);
        }
    }

    /// A resident program may take one grace time to exit, and what it leaves behind two more.
    fn farewell(&self) -> Duration {
        let graces =
            self.desk.book.run.spec.job.program().map_or(0, |program| if program.resident { 3 } else { 1 });
        FAREWELL + self.plan.settings.grace() * graces
    }

    /// Has outcomes judged again whose inputs or outputs no longer look as they were recorded.
    fn sweep_some(&mut self) -> Result<(), Fatal> {
        let (run, term) = (&self.desk.book.run, self.desk.book.term());
        let outcomes =
            self.sweep.by_ref().map(ItemIndex).filter_map(|item| Some((item, run.ledger.current(item)?)));
        for (item, current) in outcomes.filter(|(_, current)| current.has_files).take(64) {
            let files = Recorded::of(run, item, current)?;
            let unseen = current.attempt.0 < term && files.has_hashed_inputs();
            if unseen || files.input_touched() || files.output_damaged() {
                self.judging.add_older(item, current.attempt);
            }
        }
        Ok(())
    }
}

fn cancelled() -> Stop {
    Stop::new(StopReason::Cancelled, "cancelled")
}
