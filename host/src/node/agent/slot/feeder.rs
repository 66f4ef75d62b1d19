//! Keeps one worker supplied with attempts, from its greeting to its end.

use std::task::Poll;

use tallyho_core::model::{AttemptId, ErrorKind, ItemError, event::Stream};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{
    attempts::Attempts,
    orders::{Instruction, Orders},
    pace::OVERDUE,
};
use crate::{
    node::{
        agent::{
            Node,
            finish::Finisher,
            worker::{Death, Log, Worker},
        },
        process::Countdown,
    },
    protocol::{
        agent::FromAgent,
        worker::{FrozenTask, Reply, Report, ToWorker},
    },
};

pub struct WorkerEnd {
    pub death: Death,
    /// Its first and its last.
    pub attempts: Option<(AttemptId, AttemptId)>,
    pub has_stream: bool,
    pub was_idle: bool,
}

pub struct Feeder<'a> {
    worker: Worker,
    attempts: Attempts<'a>,
    close: &'a CancellationToken,
    orders: &'a mut Orders,
    recall: Recall,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Recall {
    None,
    Sending,
    /// All but the first attempt have been given back. The worker has yet to say whether it began that.
    Sent,
}

/// Why a worker does no more.
enum Reason {
    /// It has ended, is of no more use, or has nothing to do and is to close.
    Over,
    /// Its attempt is ended from here.
    Cut(ItemError),
}

impl<'a> Feeder<'a> {
    pub fn new(
        node: &'a Node,
        log: &'a Log,
        close: &'a CancellationToken,
        orders: &'a mut Orders,
        finisher: &'a Finisher,
        worker: Worker,
    ) -> Self {
        let attempts = Attempts::new(node, log, finisher, &worker);
        Self { worker, attempts, close, orders, recall: Recall::None }
    }

    pub async fn work(mut self) -> WorkerEnd {
        let cause = loop {
            match self.step().await {
                Ok(()) => {}
                Err(Reason::Over) => break None,
                Err(Reason::Cut(cause)) => break self.cut(cause).await,
            }
        };
        let Self { worker, mut attempts, orders, .. } = self;
        let begun =
            if worker.has_said_farewell() { 0 } else { attempts.unreported.len() - attempts.waiting() };
        orders.withdraw(attempts.unreported.drain(begun..));
        orders.pause();
        let death = if begun == 0 { worker.dismiss(attempts.node).await } else { worker.kill().await };
        attempts.lose(cause, &death);
        let death = Death { message: attempts.log.explain(death.message, attempts.logged), ..death };
        WorkerEnd { death, attempts: attempts.span, has_stream: attempts.has_stream, was_idle: begun == 0 }
    }

    /// Deals with one thing, or waits for the next.
    async fn step(&mut self) -> Result<(), Reason> {
        let is_flushed = self.worker.flush();
        if let Poll::Ready(reply) = self.worker.try_reply() {
            return self.hear(reply);
        }
        // All that it said before it could see the recall has been heard.
        if self.recall == Recall::Sending && is_flushed {
            self.recall = Recall::Sent;
            let unreported = &mut self.attempts.unreported;
            self.orders.withdraw(unreported.drain(unreported.len().min(1)..));
        }
        let time_left = self.attempts.timeout.as_mut().map(Countdown::step);
        let must_stop = self.close.is_cancelled() || time_left == Some(None);
        if (must_stop || self.attempts.is_overdue()) && self.start_recall() {
            return Ok(());
        }
        if must_stop {
            return Err(self.attempts.why_cut(self.close.is_cancelled()).map_or(Reason::Over, Reason::Cut));
        }

        let most_backlog = self.attempts.most_backlog();
        let is_behind = self.attempts.finisher.backlog() > most_backlog;
        if !is_behind {
            self.attempts.awaits_count = false;
            self.ask();
        }
        let waiting = self.attempts.waiting();
        let nap = self.attempts.pace.nap(waiting).filter(|_| is_flushed);
        if nap.is_some() {
            self.worker.look_away();
        }
        let until_overdue =
            (waiting > 0).then(|| OVERDUE.checked_sub(self.attempts.began.elapsed()).unwrap_or(OVERDUE));
        let pause = [nap, until_overdue, time_left.flatten()].into_iter().flatten().min();
        tokio::select! {
            biased;
            () = self.close.cancelled() => {}
            Some(instruction) = self.orders.next() => self.obey(instruction),
            reply = self.worker.reply(), if nap.is_none() => return self.hear(reply),
            () = self.attempts.finisher.catch_up(most_backlog), if is_behind => {}
            () = sleep(pause.unwrap_or_default()), if pause.is_some() => {}
        }
        Ok(())
    }

    fn ask(&mut self) {
        let Attempts { unreported, logged, batch, .. } = &self.attempts;
        let depth = self.attempts.depth();
        let room = depth.saturating_sub(unreported.len().saturating_sub(1) as u32);
        match self.recall {
            Recall::None if unreported.is_empty() => self.orders.ask(Some(*logged), room, *batch),
            Recall::None if room > depth / 2 && !self.attempts.is_overdue() => {
                self.orders.ask(None, room, *batch)
            }
            _ => {}
        }
    }

    fn obey(&mut self, instruction: Instruction) {
        match instruction {
            Instruction::Recall => drop(self.start_recall()),
            Instruction::Run(tasks) if self.recall != Recall::None || self.attempts.is_overdue() => {
                self.orders.withdraw(tasks);
            }
            Instruction::Run(tasks) => self.pass_on(tasks),
        }
    }

    fn pass_on(&mut self, tasks: Vec<FrozenTask>) {
        let (message, call) = match self.attempts.takes_batches() {
            true => (ToWorker::Batch(&tasks[..]), tasks.len()),
            false => (ToWorker::Run(&tasks[..]), 1),
        };
        let Err(error) = self.worker.queue(&message) else { return self.attempts.add(tasks) };
        for task in tasks {
            let mut report = Report::default();
            report.fail_with(
                call,
                ItemError::new(ErrorKind::BadInput, format!("it cannot be sent to a worker: {error}")),
            );
            self.attempts.finish(task, report, false);
        }
    }

    /// False if there is nothing to recall, or that is under way.
    fn start_recall(&mut self) -> bool {
        let is_due = self.recall == Recall::None && self.attempts.waiting() > 0;
        if is_due && self.worker.queue(&ToWorker::Recall).is_ok() {
            self.recall = Recall::Sending;
        }
        is_due
    }

    fn hear(&mut self, reply: Option<Reply>) -> Result<(), Reason> {
        match reply {
            Some(Reply::Report(report)) => {
                let (is_spent, task) =
                    (report.replace_worker, self.attempts.take_first().ok_or(Reason::Over)?);
                let kind = report.error.as_ref().map(|error| error.kind);
                self.note_stream(&task, &report);
                self.attempts.finish(
                    task,
                    *report,
                    matches!(kind, Some(ErrorKind::Signal | ErrorKind::WorkerLost)),
                );
                if is_spent {
                    self.orders.withdraw(self.attempts.unreported.drain(..));
                    return Err(Reason::Over);
                }
            }
            Some(Reply::Recalled) => {
                self.orders.withdraw(self.attempts.unreported.drain(..));
                (self.recall, self.attempts.timeout) = (Recall::None, None);
            }
            Some(Reply::Farewell(_)) | None => return Err(Reason::Over),
        }
        Ok(())
    }

    fn note_stream(&mut self, task: &FrozenTask, report: &Report) {
        if let Some(file) = &report.stream {
            let since = self.attempts.span.map_or(task.attempt, |(first, _)| first);
            let stream = Stream { slot: self.orders.slot, since, file: file.display().to_string() };
            self.attempts.has_stream = true;
            (self.attempts.node.send)(FromAgent::Stream(stream));
        }
    }

    /// Ends the running attempts. Gives the `cause` back if the worker has to be killed for that.
    async fn cut(&mut self, cause: ItemError) -> Option<ItemError> {
        for _ in self.attempts.waiting()..self.attempts.unreported.len() {
            match self.worker.interrupt(self.attempts.node).await {
                // Whatever the program made of the request to stop, it has not finished.
                Some(Reply::Report(mut report)) => {
                    let task = self.attempts.take_first()?;
                    report.fail_with(self.attempts.call, self.attempts.explain(cause.clone()));
                    self.note_stream(&task, &report);
                    self.attempts.finish(task, *report, false);
                }
                Some(Reply::Recalled) => break,
                Some(Reply::Farewell(_)) | None => return Some(cause),
            }
        }
        self.orders.withdraw(self.attempts.unreported.drain(..));
        None
    }
}
