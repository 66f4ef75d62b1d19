//! One attempt on a slot's worker, from its order to its report.

use std::{
    future,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::spawn_blocking, time::sleep};

use super::Supervisor;
use crate::{
    agent::{FromAgent, Order, finish::Finish, worker::Worker},
    model::{
        AttemptId, ErrorKind, ItemError, LogRange,
        event::{Attempted, Staging, Stream},
    },
    process::Countdown,
    schedule::Ending,
    wire::worker::{Farewell, Report, Task},
};

/// How many attempts' outputs may wait to be hashed while the worker goes on.
const HASHING_BACKLOG: usize = 2;
/// A scheduler signals all the processes of a job at about the same time. A death by signal waits this long
/// for word that the run is stopping, before it counts against the item.
const SIGNAL_LAG: Duration = Duration::from_millis(250);

impl Supervisor {
    /// Runs one attempt, and gives the worker back if it is fit for another.
    pub(super) async fn attempt(&mut self, mut worker: Worker, order: Order) -> Option<Worker> {
        let Order { attempt, number, item, history, profile } = order;
        let staging = self.staging.take().unwrap_or(Staging(attempt));
        let task = Task { attempt, number, item, history, staging: self.node.dir.staging(staging), profile };
        self.attempts = Some((self.attempts.map_or(attempt, |(first, _)| first), attempt));
        let (started_at, began, devices) = (jiff::Timestamp::now(), Instant::now(), worker.devices.clone());
        let answer = self.exchange(&mut worker, &task).await;
        let wall_sec = began.elapsed().as_micros() as f64 / 1e6;
        let Account { report, worker, by_signal } = self.account(answer, worker, attempt).await;

        if let Some((file, (since, _))) = report.stream.clone().zip(self.attempts) {
            self.has_stream = true;
            (self.node.send)(FromAgent::Stream(Stream {
                slot: self.slot.slot,
                since,
                file: file.display().to_string(),
            }));
        }

        let from = std::mem::replace(&mut self.logged, self.log.length());
        let Report { error, record, non_finite, timings, spans, warnings, program, stamps, .. } = report;
        let (log, state) = (Some(LogRange(from, self.logged)), report.wrote_state.then(|| task.state()));
        let facts = Attempted { devices, started_at, wall_sec, log, record, error, ..Attempted::default() };
        let result =
            Box::new(Attempted { timings, spans, warnings, stamps, program, non_finite, state, ..facts });
        if !report.wrote_files && self.node.launch.job.program().is_none() {
            self.staging = Some(staging);
        }
        let (node, staging) = (Arc::clone(&self.node), report.wrote_files.then_some(staging));
        let mut probed = report.declared.clone();
        probed.retain(|file| {
            !task.item.inputs.iter().any(|input| file.parent().is_some_and(|it| it.starts_with(&input.path)))
        });
        let finish = Finish { node, attempt, id: task.item.id, staging, declared: report.declared, probed };
        if result.error.is_none() && staging.is_none() && finish.declared.is_empty() {
            finish.report(Ending::Succeeded, result);
        } else if result.error.is_none() {
            self.await_hashing(HASHING_BACKLOG - 1).await;
            self.hashing.spawn_blocking(move || finish.succeed(result));
        } else if task.item.fault.is_some() || report.changed_input {
            finish.report(Ending::Unrunnable, result);
        } else if self.is_closed_within(if by_signal { SIGNAL_LAG } else { Duration::ZERO }).await {
            finish.report(Ending::Interrupted, result);
        } else {
            // The slot waits, so that the next item starts only once this failure has been counted.
            let _ = spawn_blocking(move || finish.fail(result)).await;
        }
        match worker {
            Some(worker) if report.replace_worker => {
                let death = worker.dismiss(&self.node).await;
                self.remains = death.remains;
                self.pass_on(death.farewell).await;
                None
            }
            Some(survivor) => Some(survivor),
            None => {
                self.pass_on(Farewell::default()).await;
                None
            }
        }
    }

    async fn exchange(&self, worker: &mut Worker, task: &Task) -> Answer {
        let timeout = async {
            let Some(limit) = self.node.launch.settings.item_timeout else { return future::pending().await };
            Countdown::new(limit).run_out().await;
            let limit = humantime::format_duration(limit);
            (ErrorKind::Timeout, format!("it was still running after {limit} (--item-timeout)"))
        };
        let (kind, message) = tokio::select! {
            biased;
            () = self.close.cancelled() => (ErrorKind::WorkerLost, "the attempt was stopped".to_owned()),
            report = worker.run(task) => return report.map_or(Answer::Died, Answer::Report),
            timeout = timeout => timeout,
        };
        Answer::Cut { report: worker.interrupt(&self.node).await, kind, message }
    }

    async fn account(&mut self, answer: Answer, worker: Worker, attempt: AttemptId) -> Account {
        let (log, logged) = (&self.log, self.logged);
        let explain = |kind, message| Some(ItemError::new(kind, log.explain(message, logged)));
        let cause = match answer {
            Answer::Report(report) => {
                let kind = report.error.as_ref().map(|error| error.kind);
                let by_signal = matches!(kind, Some(ErrorKind::Signal | ErrorKind::WorkerLost));
                return Account { report: *report, worker: Some(worker), by_signal };
            }
            // Whatever the program made of the request to stop, it has not finished.
            Answer::Cut { report: Some(report), kind, message } => {
                let report = Report { error: explain(kind, message), replace_worker: true, ..*report };
                return Account { report, worker: Some(worker), by_signal: false };
            }
            Answer::Cut { report: None, kind, message } => Some((kind, message)),
            Answer::Died => None,
        };
        let death = worker.kill().await;
        self.remains = death.remains;
        // What cannot be moved is set aside when the term ends.
        let _ = self.node.dir.gather(attempt);
        let by_signal = cause.is_none() && death.by_signal;
        let (kind, message) = cause.unwrap_or((ErrorKind::WorkerLost, death.message));
        let report = Report { error: explain(kind, message), wrote_files: true, ..Report::default() };
        Account { report, worker: None, by_signal }
    }

    async fn is_closed_within(&self, time: Duration) -> bool {
        if !time.is_zero() {
            self.close.run_until_cancelled(sleep(time)).await;
        }
        self.close.is_cancelled()
    }
}

enum Answer {
    Report(Box<Report>),
    Died,
    /// The attempt was ended from here, for this cause.
    Cut {
        report: Option<Box<Report>>,
        kind: ErrorKind,
        message: String,
    },
}

struct Account {
    report: Report,
    /// Unless it had to be killed.
    worker: Option<Worker>,
    /// A signal may have been the cause of a failure.
    by_signal: bool,
}
