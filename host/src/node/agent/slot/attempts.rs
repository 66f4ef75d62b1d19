//! The attempts of one worker: those that it has been given, and what is made of each that is over.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use tallyho_core::{
    model::{
        AttemptId, Device, ErrorKind, ItemError, LogRange, Memory,
        event::{Attempted, Staging},
    },
    schedule::{Ending, Shortage},
};

use super::{
    pace::{OVERDUE, Pace},
    shortage,
};
use crate::{
    node::{
        agent::{
            Node,
            finish::{Finished, Finisher},
            monitor::{Gauge, Seen},
            worker::{Death, Log, Worker},
        },
        process::Countdown,
    },
    protocol::worker::{FrozenTask, Report},
};

/// How many attempts may wait to be finished while the worker goes on, beside some for each place in its queue.
const BACKLOG: usize = 2;
const BACKLOG_A_PLACE: usize = 4;

pub struct Attempts<'a> {
    pub node: &'a Node,
    pub log: &'a Log,
    pub finisher: &'a Finisher,
    /// The first is running, and in a batch all are.
    pub unreported: VecDeque<FrozenTask>,
    /// When that began, as far as is known here, and what is left of its `--item-timeout`.
    pub began: Instant,
    pub timeout: Option<Countdown>,
    /// Where its output starts.
    pub logged: u64,
    devices: Vec<Device>,
    /// How many items the worker takes in one call, and how many the present one has.
    pub batch: u32,
    pub call: usize,
    pub pace: Pace,
    /// The next item starts only once a failure has been counted.
    pub awaits_count: bool,
    pub span: Option<(AttemptId, AttemptId)>,
    pub has_stream: bool,
    gauge: Option<Arc<Gauge>>,
    /// Of the call that is being reported: when it began, and what the monitor saw of it and did to it.
    call_began: Instant,
    seen: Seen,
    stopped_at: Option<Memory>,
    /// How many calls have ended.
    calls: u64,
}

impl<'a> Attempts<'a> {
    pub fn new(node: &'a Node, log: &'a Log, finisher: &'a Finisher, worker: &Worker) -> Self {
        worker.gauge.as_ref().inspect(|gauge| _ = gauge.turn(false));
        Self {
            node,
            log,
            finisher,
            unreported: VecDeque::new(),
            began: Instant::now(),
            timeout: None,
            logged: log.length(),
            devices: worker.devices.clone(),
            batch: worker.batch,
            call: 1,
            pace: Pace::default(),
            awaits_count: false,
            span: None,
            has_stream: false,
            gauge: worker.gauge.clone(),
            call_began: Instant::now(),
            seen: Seen::default(),
            stopped_at: None,
            calls: 0,
        }
    }

    pub fn add(&mut self, tasks: Vec<FrozenTask>) {
        let was_free = self.unreported.is_empty();
        self.call = if self.takes_batches() { tasks.len() } else { 1 };
        self.unreported.extend(tasks);
        if was_free {
            self.gauge.as_ref().inspect(|gauge| _ = gauge.turn(true));
            self.begin_first();
        }
    }

    pub fn takes_batches(&self) -> bool {
        self.batch > 1
    }

    /// How many have not begun.
    pub fn waiting(&self) -> usize {
        if self.takes_batches() { 0 } else { self.unreported.len().saturating_sub(1) }
    }

    pub fn take_first(&mut self) -> Option<FrozenTask> {
        if !self.takes_batches() || self.unreported.len() == self.call {
            self.end_call(self.waiting() > 0);
        }
        let task = self.unreported.pop_front();
        self.begin_first();
        task
    }

    fn end_call(&mut self, has_successor: bool) {
        self.seen = self.gauge.as_ref().map(|gauge| gauge.turn(has_successor)).unwrap_or_default();
        (self.call_began, self.calls) = (self.began, self.calls + 1);
    }

    fn begin_first(&mut self) {
        let limit = self.node.launch.settings.item_timeout.filter(|_| !self.unreported.is_empty());
        (self.began, self.timeout) = (Instant::now(), limit.map(Countdown::new));
    }

    pub fn is_overdue(&self) -> bool {
        !self.unreported.is_empty() && self.began.elapsed() >= OVERDUE
    }

    /// Under `--max-failures`, nothing waits: it could begin after the failure that is one too many.
    /// Nor does anything wait behind a batch.
    pub fn depth(&self) -> u32 {
        if self.node.launch.settings.max_failures.is_some() || self.takes_batches() {
            0
        } else {
            self.pace.depth()
        }
    }

    pub fn most_backlog(&self) -> usize {
        if self.awaits_count {
            0
        } else {
            BACKLOG * self.batch as usize + BACKLOG_A_PLACE * self.depth() as usize
        }
    }

    pub fn why_cut(&self, is_closing: bool) -> Option<ItemError> {
        match self.node.launch.settings.item_timeout {
            _ if self.unreported.is_empty() => None,
            Some(limit) if !is_closing => {
                let message = format!(
                    "it was still running after {} (--item-timeout)",
                    humantime::format_duration(limit)
                );
                Some(ItemError::new(ErrorKind::Timeout, message))
            }
            _ => Some(ItemError::new(ErrorKind::WorkerLost, "the attempt was stopped")),
        }
    }

    pub fn explain(&self, ItemError { kind, message }: ItemError) -> ItemError {
        ItemError::new(kind, self.log.explain(message, self.logged))
    }

    /// The worker has died, or was killed for a `cause`, in the middle of all that is unreported.
    pub fn lose(&mut self, cause: Option<ItemError>, death: &Death) {
        self.end_call(false);
        self.stopped_at = death.stopped_at.filter(|_| cause.is_none());
        let (by_signal, time) =
            (cause.is_none() && death.by_signal && death.stopped_at.is_none(), self.began.elapsed());
        let error =
            self.explain(cause.unwrap_or_else(|| ItemError::new(ErrorKind::WorkerLost, &death.message)));
        while let Some(task) = self.unreported.pop_front() {
            // What cannot be moved is set aside when the term ends.
            let _ = self.node.dir.gather(task.attempt);
            let mut report = Report {
                started_at: Timestamp::now().saturating_sub(time).unwrap_or_default(),
                wall_sec: (time / self.call as u32).as_micros() as f64 / 1e6,
                logged: self.log.length(),
                wrote_files: true,

                ..Report::default()
            };
            report.fail_with(self.call, error.clone());
            self.finish(task, report, by_signal);
        }
    }

    pub fn finish(&mut self, task: FrozenTask, mut report: Report, by_signal: bool) {
        // Only of a long call is it known here just when it ran.
        if report.wall_sec * self.call as f64 >= OVERDUE.as_secs_f64() {
            report.usage = self.seen.add_to(report.usage, report.wall_sec);
        }
        if self.gauge.is_some() {
            shortage::recognize(
                &mut report,
                &self.node.monitor,
                self.call_began,
                self.stopped_at,
                &self.seen,
            );
        }
        let Report {
            started_at,
            wall_sec,
            record,
            error,
            timings,
            usage,
            spans,
            warnings,
            stamps,
            program,
            non_finite,
            ..
        } = report;
        let ending = match error.as_ref().map(|error| error.kind) {
            None => Ending::Succeeded,
            Some(ErrorKind::Memory) if !report.changed_input => Ending::OutOfMemory(Shortage {
                is_of_gpu: report.lacked_gpu_memory,
                reached: Memory(usage.max_rss_bytes.unwrap_or(0)),
                is_fresh: self.calls <= 1
                    || self.node.launch.job.program().is_some_and(|program| !program.resident),
                call: report.failed_batch.unwrap_or(1),
            }),
            Some(_) if let Some(size) = report.failed_batch.filter(|_| !report.changed_input) => {
                Ending::BatchFailed(size)
            }
            Some(_) if task.item.fault.is_some() || report.changed_input => Ending::Unrunnable,
            Some(ErrorKind::WorkerLost | ErrorKind::Device) => Ending::Lost,
            Some(_) => Ending::Failed,
        };
        let log = LogRange(self.logged, report.logged.max(self.logged));
        let result = Box::new(Attempted {
            devices: self.devices.clone(),
            started_at,
            wall_sec,
            log: Some(log),
            record,
            error,
            timings,
            usage,
            spans,
            warnings,
            artifacts: Vec::new(),
            staging: report.wrote_files.then_some(Staging(task.attempt)),
            stamps,
            program,
            non_finite,
            state: report.wrote_state.then(|| task.state()),
        });
        // The attempts of a batch share their part of the log.
        if !self.takes_batches() || self.unreported.is_empty() {
            self.logged = log.1;
        }
        self.span = Some((self.span.map_or(task.attempt, |(first, _)| first), task.attempt));
        self.pace
            .note(Duration::try_from_secs_f64(wall_sec).unwrap_or(OVERDUE), task.item.fields.as_str().len());
        let has_company = !self.unreported.is_empty();
        let over = Finished { task, ending, result, declared: report.declared, by_signal, has_company };
        self.awaits_count |= over.is_failure() && (by_signal || self.depth() == 0);
        self.finisher.add(over);
    }
}
