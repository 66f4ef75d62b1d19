//! Where an attempt's time went: the workload's phases, and under profiling its host calls.

use std::time::{Duration, Instant};

use tallyho_compute::driver::nvtx::Range;
use tallyho_core::model::{Span, Timings, text};

/// The most spans that one attempt reports. Timings go on adding up after that.
const SPAN_LIMIT: usize = 256;
const PROFILED_SPAN_LIMIT: usize = 20_000;
/// The most names of phases, and the deepest nesting.
const PHASE_LIMIT: usize = 64;

pub struct Spans {
    start: Instant,
    profiling: bool,
    /// The phases that have been entered and not left.
    open: Vec<(String, Instant, Range)>,
    timings: Timings,
    phases: Vec<Span>,
    profiled: Vec<Span>,
}

impl Spans {
    /// Starts the attempt's clock.
    pub fn start(profiling: bool) -> Self {
        let (open, phases, profiled) = Default::default();
        Self { start: Instant::now(), profiling, open, timings: Timings::new(), phases, profiled }
    }

    pub fn profiling(&self) -> bool {
        self.profiling
    }

    /// Records a host call, a transfer or a kernel, if the attempt is being profiled.
    pub fn add(&mut self, category: &str, name: &str, start: Instant, duration: Duration) {
        if self.profiling && self.profiled.len() < PROFILED_SPAN_LIMIT {
            self.profiled.push(self.span(category, name, start, duration));
        }
    }

    fn span(&self, category: &str, name: &str, start: Instant, duration: Duration) -> Span {
        Span {
            category: category.to_owned(),
            name: name.to_owned(),
            start_us: start.saturating_duration_since(self.start).as_micros() as u64,
            duration_us: duration.as_micros() as u64,
        }
    }

    pub(super) fn enter(&mut self, name: &str) -> wasmtime::Result<()> {
        let name = text::clip(name, 100).into_owned();
        self.timings.entry(name.clone()).or_default();
        if self.timings.len().max(self.open.len() + 1) > PHASE_LIMIT {
            wasmtime::bail!("an item may have {PHASE_LIMIT} phases of different names, nested as deep");
        }
        let range = Range::open(&name);
        self.open.push((name, Instant::now(), range));
        Ok(())
    }

    pub(super) fn leave(&mut self) {
        let Some((name, entered, _range)) = self.open.pop() else { return };
        let duration = entered.elapsed();
        if self.phases.len() < SPAN_LIMIT {
            self.phases.push(self.span("phase", &name, entered, duration));
        }
        // Inside another of its name, this time will be counted with that one.
        if self.open.iter().all(|(outer, ..)| *outer != name) {
            *self.timings.entry(name).or_default() += duration.as_secs_f64();
        }
    }

    /// Ends the phases that a failure left open.
    pub fn finish(mut self) -> (Timings, Vec<Span>) {
        while !self.open.is_empty() {
            self.leave();
        }
        self.phases.append(&mut self.profiled);
        self.phases.sort_by_key(|span| span.start_us);
        (self.timings, self.phases)
    }
}
