//! Times an attempt's kernels and transfers by the GPU's own clock, without making it wait.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    Span,
    driver::{Context, CudaError, CudaEvent},
};

/// Later work of the attempt is not timed, which bounds the events and the journal's line.
const MOST_SPANS: usize = 10_000;

pub struct Profile {
    context: Arc<Context>,
    /// One moment on both clocks: an event, and how long after the attempt's start it passed.
    anchor: (CudaEvent, Duration),
    timed: Vec<Timed>,
}

struct Timed {
    category: &'static str,
    name: String,
    start: CudaEvent,
    end: CudaEvent,
}

impl Profile {
    pub fn start(context: &Arc<Context>, origin: Instant) -> Result<Self, CudaError> {
        let event = CudaEvent::timed(context)?;
        event.wait()?;
        Ok(Self { context: context.clone(), anchor: (event, origin.elapsed()), timed: Vec::new() })
    }

    /// An event after all that is queued. Profiling never fails the work, so there may be none.
    pub fn mark(&self) -> Option<CudaEvent> {
        (self.timed.len() < MOST_SPANS).then(|| CudaEvent::timed(&self.context).ok())?
    }

    /// Adds a span for what was queued since `start`.
    pub fn add(&mut self, category: &'static str, name: String, start: CudaEvent) {
        self.timed.extend(self.mark().map(|end| Timed { category, name, start, end }));
    }

    /// The spans of all that the GPU finished.
    pub fn finish(self) -> Vec<Span> {
        let (anchor, offset) = self.anchor;
        let span = |Timed { category, name, start, end }| {
            end.wait().ok()?;
            let start_us = (offset + start.since(&anchor).ok()?).as_micros() as u64;
            let duration_us = end.since(&start).ok()?.as_micros() as u64;
            Some(Span { category: category.to_owned(), name, start_us, duration_us })
        };
        self.timed.into_iter().map_while(span).collect()
    }
}
