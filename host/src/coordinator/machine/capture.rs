//! Decides which attempts are profiled. One capture runs at a time, and it holds whole attempts.

use std::time::Duration;

use tallyho_core::model::{
    Code, Job, Problem,
    event::{Capture, CaptureScope, Event},
    text,
};

use super::Store;
use crate::coordinator::Fatal;

pub struct Captures {
    /// A program's attempts bring nothing back that would be worth waiting for.
    has_spans: bool,
    begun: u32,
    current: Option<Running>,
}

struct Running {
    scope: CaptureScope,
    since: Duration,
    attempts: u32,
    /// Where items take longer than it was asked to run, it waits for one attempt rather than end empty.
    waits: bool,
}

impl Running {
    fn takes_more(&self, now: Duration) -> bool {
        match self.scope {
            CaptureScope::First(count) => self.attempts < count,
            CaptureScope::For(time) => now < self.since + time || (self.waits && self.attempts == 0),
        }
    }

    /// Why no other can begin.
    fn refusal(&self, now: Duration) -> String {
        let rest = match self.scope {
            CaptureScope::For(time) if now < self.since + time => {
                format!("for another {:.0} s", (self.since + time - now).as_secs_f64().ceil())
            }
            CaptureScope::For(_) => "until its attempts have ended".into(),
            CaptureScope::First(count) => {
                format!("on the first {} (--profile-first)", text::count(count, "attempt"))
            }
        };
        format!("a capture is already running, {rest}")
    }
}

impl Captures {
    pub fn new(job: &Job) -> Self {
        Self { has_spans: matches!(job, Job::Workload(_)), begun: 0, current: None }
    }

    pub fn is_running(&self) -> bool {
        self.current.is_some()
    }

    /// Begins a capture, or records and gives the reason why not.
    pub fn begin(
        &mut self,
        store: &mut dyn Store,
        scope: CaptureScope,
        request: Option<String>,
        now: Duration,
    ) -> Result<Option<String>, Fatal> {
        if let Some(reason) = self.current.as_ref().map(|running| running.refusal(now)) {
            store.record(Event::CaptureRefused {
                request: request.unwrap_or_default(),
                reason: reason.clone(),
            })?;
            return Ok(Some(reason));
        }
        self.begun += 1;
        store.record(Event::Capture(Capture { capture: self.begun, scope, request }))?;
        if matches!(scope, CaptureScope::First(_)) && !self.has_spans {
            let why = "--profile-first only marks attempts, as tallyho cannot see into a program";
            store.report(Problem::warning(Code::ProfilerUnavailable, why))?;
        }
        store.sync()?;
        self.current = Some(Running { scope, since: now, attempts: 0, waits: self.has_spans });
        Ok(None)
    }

    /// The capture that profiles the attempt that is about to start.
    pub fn admit(&mut self, now: Duration) -> Option<u32> {
        let running = self.current.as_mut().filter(|running| running.takes_more(now))?;
        running.attempts = running.attempts.saturating_add(1);
        Some(self.begun)
    }

    /// Ends the capture once it takes no more attempts and its own have ended, or at once if the term is `over`.
    pub fn advance(&mut self, store: &mut dyn Store, now: Duration, over: bool) -> Result<(), Fatal> {
        let (capture, ledger) = (self.begun, store.ledger());
        let Some(running) = &mut self.current else { return Ok(()) };
        running.waits &= ledger.counts.pending() as usize > ledger.flights.len();
        let has_attempts =
            || self.has_spans && ledger.flights.all().any(|flight| flight.started.capture == Some(capture));
        if !over && (running.takes_more(now) || has_attempts()) {
            return Ok(());
        }
        self.current = None;
        store.record(Event::CaptureEnded { capture })
    }
}
