//! The journal as a trace in Chrome's JSON format, which Perfetto loads. It is written as it is read.
//!
//! An attempt's start and end marker are written together and in one place, so they always pair. All times
//! come from the clock of a term's coordinator, and terms are laid end to end. A node contributes only lengths.

mod spans;
mod writer;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    io::{self, Write},
    ops::Range,
};

use serde_json::{Value, json};
use tallyho_core::{
    journal::Entry,
    ledger::Run,
    model::{
        AttemptId, ItemId, SlotId, Term, Timings, VERSION,
        event::{Capture, CaptureScope, Ended, Event, Fate, Started},
    },
};
pub use writer::End;
use writer::{Ending, Track, Writer};

use super::{facts, state::Life, words};

/// Between two terms, in microseconds.
const GAP: i64 = 1000;

/// Writes the trace of the whole run, or of its `only`th capture.
pub fn write(run: &Run, life: &Life, only: Option<u32>, out: impl Write) -> anyhow::Result<()> {
    let mut tracer = Tracer {
        run,
        only,
        out: Writer::begin(out)?,
        term: None,
        now: 0,
        open: BTreeMap::new(),
        ended: HashSet::new(),
        latest: HashMap::new(),
        free_from: HashMap::new(),
        retried_from: HashMap::new(),
        captures: 0,
        capture: None,
        nodes: BTreeMap::new(),
    };
    super::replay(run, |entry| Ok(tracer.see(entry)?))?;
    tracer.end_term()?;
    for (attempt, open) in std::mem::take(&mut tracer.open) {
        tracer.unended(attempt, &open, life.state.has_owner())?;
    }
    let job = words::job(&run.spec.job);
    Ok(tracer
        .out
        .end(&json!({"format": "tallyho.trace/1", "version": VERSION, "job": job, "nodes": tracer.nodes}))?)
}

struct Tracer<'a, W> {
    run: &'a Run,
    only: Option<u32>,
    out: Writer<W>,
    term: Option<TermClock>,
    /// In microseconds of the trace, like all times here.
    now: i64,
    open: BTreeMap<AttemptId, Open>,
    /// A damaged journal may repeat lines.
    ended: HashSet<AttemptId>,
    /// The attempt that each slot of this term was given last.
    latest: HashMap<SlotId, AttemptId>,
    /// Quick attempts are journalled together, and must not share a moment on their track.
    free_from: HashMap<Option<&'a str>, i64>,
    /// A track may run late, and an item's next attempt must still follow the one that it replaces.
    retried_from: HashMap<ItemId, i64>,
    /// How many the run has had so far, over all terms.
    captures: u32,
    capture: Option<(Capture, i64)>,
    /// Facts of the whole run, by host.
    nodes: BTreeMap<String, Value>,
}

#[derive(Clone, Copy)]
struct TermClock {
    term: Term,
    /// Its first entry's time by its own clock, and in the trace.
    origin: i64,
    start: i64,
}

struct Open {
    started: Started,
    start: i64,
    /// It was over by then, because its slot began another or its term ended.
    over_by: Option<i64>,
    capture: Option<u32>,
}

impl<W: Write> Tracer<'_, W> {
    fn see(&mut self, Entry { place, at, event }: Entry) -> io::Result<()> {
        let clock = match self.term.filter(|clock| clock.term == place.term) {
            Some(clock) => clock,
            None => {
                let start = if self.term.is_some() { self.now.saturating_add(GAP) } else { 0 };
                self.end_term()?;
                *self.term.insert(TermClock { term: place.term, origin: at, start })
            }
        };
        self.now = self.now.max(clock.start.saturating_add(at.saturating_sub(clock.origin)));
        match event {
            Event::Node { host, facts, .. } => {
                drop(self.nodes.insert(host, facts::of_node(&facts).collect()))
            }
            Event::Started(started) => {
                // One that was queued is told of late, and perhaps by a later term.
                let start = clock.start.saturating_add(at.saturating_sub(clock.origin));
                self.start(
                    started,
                    if started.attempt.0 == place.term {
                        start.clamp(clock.start, self.now)
                    } else {
                        self.now
                    },
                );
            }
            Event::Withdrawn { attempts, .. } => {
                attempts.iter().for_each(|attempt| _ = self.open.remove(attempt))
            }
            Event::Ended(ended) => self.end(*ended)?,
            Event::Capture(capture) => {
                self.end_capture()?;
                self.captures += 1;
                self.capture = Some((capture, self.now));
            }
            Event::CaptureEnded { .. } => self.end_capture()?,
            Event::CaptureRefused { request, reason } if self.wants(Some(self.captures)) => {
                let args = json!({"request": request, "reason": reason});
                self.out.instant(Track::CAPTURES, "capture-refused", "capture refused", self.now, args)?;
            }
            Event::Problem(problem) if self.only.is_none() => {
                let (name, args) = (problem.code.to_string(), json!({"message": problem.message}));
                self.out.instant(Track::TERMS, "problem", &name, self.now, args)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn wants(&self, capture: Option<u32>) -> bool {
        self.only.is_none() || self.only == capture
    }

    fn start(&mut self, started: Started, start: i64) {
        if self.ended.contains(&started.attempt) || self.open.contains_key(&started.attempt) {
            return;
        }
        // The earlier attempt's end may be reported later, once its outputs are hashed.
        let earlier = self.latest.insert(started.slot, started.attempt);
        if let Some(earlier) = earlier.and_then(|earlier| self.open.get_mut(&earlier)) {
            earlier.over_by = Some((start - 1).max(earlier.start));
        }
        let ours = |(capture, _): &(Capture, i64)| {
            (started.capture == Some(capture.capture)).then_some(self.captures)
        };
        let capture = self.capture.as_ref().and_then(ours);
        self.open.insert(started.attempt, Open { started, start, over_by: None, capture });
    }

    fn end(&mut self, ended: Ended) -> io::Result<()> {
        if !self.ended.insert(ended.attempt) {
            return Ok(());
        }
        let Ended { item, attempt, number, slot, ref result, .. } = ended;
        // Where damage has taken its start, it is shown at its end.
        let mut open = self.open.remove(&attempt).unwrap_or(Open {
            started: Started::queued(item, attempt, number, slot),
            start: self.now,
            over_by: None,
            capture: None,
        });
        if !self.wants(open.capture) {
            return Ok(());
        }
        open.start = open.start.max(self.retried_from.remove(&ended.id).unwrap_or(0));
        let now = self.now;
        let end = |start: i64| match result.log {
            Some(_) => start.saturating_add((result.wall_sec * 1e6).round() as i64),
            None => open.over_by.unwrap_or(now),
        };
        let (track, time) = (self.track(attempt, slot)?, self.occupy(&open, end));
        if ended.fate != Fate::Accepted {
            self.retried_from.insert(ended.id.clone(), time.end.saturating_add(1));
        }
        let marks = writer::Attempt { attempt, item: ended.id.as_str(), number, capture: open.capture };
        self.out.start_marker(track, &marks, time.start)?;
        spans::write(&mut self.out, track, attempt, ended.result.spans.as_slice(), &time)?;
        let ending =
            Ending { end: End::of(&ended), error: ended.result.error, timings_sec: ended.result.timings };
        self.out.end_marker(track, &marks, time.end, &ending)
    }

    /// An attempt whose end is not in the journal. One that is still running has no markers yet.
    fn unended(&mut self, attempt: AttemptId, open: &Open, running: bool) -> anyhow::Result<()> {
        if !self.wants(open.capture) {
            return Ok(());
        }
        let (track, end) = (self.track(attempt, open.started.slot)?, open.over_by.unwrap_or(self.now));
        let time = self.occupy(open, |_| end);
        let item = self.run.items.get(open.started.item).map(|item| item.id.to_string()).unwrap_or_default();
        let marks =
            writer::Attempt { attempt, item: &item, number: open.started.number, capture: open.capture };
        if running {
            return Ok(self.out.slice(track, "running", &item, time, &marks)?);
        }
        self.out.start_marker(track, &marks, time.start)?;
        let ending = Ending { end: End::Lost, error: None, timings_sec: Timings::new() };
        Ok(self.out.end_marker(track, &marks, time.end, &ending)?)
    }

    /// The attempt's stretch of its track, which follows all that is there.
    fn occupy(&mut self, open: &Open, end: impl FnOnce(i64) -> i64) -> Range<i64> {
        // A slot that is handed over keeps its log.
        let slot = self.run.ledger.slots.get(&(open.started.attempt.0, open.started.slot));
        let free_from = self.free_from.entry(slot.map(|state| &*state.slot.log)).or_default();
        let start = open.start.max(*free_from);
        let end = end(start).max(start.saturating_add(1));
        (*free_from, self.now) = (end.saturating_add(1), self.now.max(end));
        start..end
    }

    fn track(&mut self, attempt: AttemptId, slot: SlotId) -> io::Result<Track> {
        match self.run.ledger.slots.get(&(attempt.0, slot)) {
            Some(state) => self.out.worker(&state.slot.worker, &state.slot.devices),
            None => self.out.worker(&format!("slot {} of term {}", slot.0, attempt.0), &[]),
        }
    }

    fn end_capture(&mut self) -> io::Result<()> {
        let Some((capture, start)) = self.capture.take().filter(|_| self.wants(Some(self.captures))) else {
            return Ok(());
        };
        let scope = match capture.scope {
            CaptureScope::First(count) => format!("the first {}", words::count(count, "attempt")),
            CaptureScope::For(time) => format!("for {}", humantime::format_duration(time)),
        };
        let args = json!({"capture": self.captures, "scope": scope, "request": capture.request, "nodes": self.nodes});
        self.out.slice(
            Track::CAPTURES,
            "capture",
            &format!("capture {}", self.captures),
            start..self.now,
            args,
        )
    }

    fn end_term(&mut self) -> io::Result<()> {
        let Some(clock) = self.term.take() else { return Ok(()) };
        self.end_capture()?;
        self.latest.clear();
        for open in self.open.values_mut() {
            open.over_by.get_or_insert(self.now);
        }
        let Some(state) = self.run.ledger.terms.get(&clock.term).filter(|_| self.only.is_none()) else {
            return Ok(());
        };
        let (start, began) = (&state.start, words::moment(state.began_at));
        let args =
            json!({"kind": start.kind, "owner": start.owner.to_string(), "began": began, "stop": state.stop});
        self.out.slice(Track::TERMS, "term", &format!("term {}", clock.term), clock.start..self.now, args)
    }
}
