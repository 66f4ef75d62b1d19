//! Reads a run's journal once more, for views that need more than the ledger keeps.

use std::collections::{BTreeMap, HashMap};

use tallyho_core::{
    journal::{self, Entry},
    ledger::{Flight, Run},
    model::{
        AttemptId, SlotId, Term,
        event::{Ended, Event, Started},
    },
};

/// Shows `see` the entries that `run` was folded from, until it fails. It needs no second ledger.
///
/// An attempt that was queued gets a `Started` entry too, just before its end, and dated when it began.
pub fn replay(run: &Run, mut see: impl FnMut(Entry) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let last = run.reading.last_term().max(run.ledger.last_term().map(|(term, _)| term));
    let is_known =
        |entry: &Entry| run.ledger.terms.get(&entry.place.term).is_none_or(|term| entry.at <= term.last_at);
    let (mut result, mut queues, mut last_place) = (Ok(()), Queues::default(), None);
    journal::read(&run.dir.journal(), Some(last.map_or(Term::FIRST, Term::next)), None, |found| {
        if let (Ok(()), Some(entry)) = (&result, found.ok().filter(is_known)) {
            last_place = Some(entry.place);
            result = queues.start_of(&entry).into_iter().chain([entry]).try_for_each(&mut see);
        }
    })?;
    result?;
    let unended =
        run.ledger.flights.running().filter(|flight| queues.queued.contains_key(&flight.started.attempt));
    let start = |flight: &Flight| {
        Some(Entry { place: last_place?, at: flight.at, event: Event::Started(flight.started) })
    };
    unended.filter_map(start).try_for_each(see)
}

#[derive(Default)]
struct Queues {
    /// With the time at which each was queued.
    queued: BTreeMap<AttemptId, i64>,
    /// When each slot's latest attempt began or, if that is known, ended.
    busy_until: HashMap<(Term, SlotId), i64>,
}

impl Queues {
    fn start_of(&mut self, Entry { place, at, event }: &Entry) -> Option<Entry> {
        match event {
            Event::Started(started) => drop(self.busy_until.insert((started.attempt.0, started.slot), *at)),
            Event::Queued { first, items, .. } => {
                self.queued.extend(first.onwards().take(items.len()).map(|it| (it, *at)))
            }
            Event::Withdrawn { attempts, .. } => {
                attempts.iter().for_each(|attempt| _ = self.queued.remove(attempt))
            }
            Event::Ended(ended) => {
                let Ended { item, attempt, number, slot, ref result, .. } = **ended;
                let (queued, length) = (self.queued.remove(&attempt)?, (result.wall_sec * 1e6) as i64);
                let busy_until = self.busy_until.entry((attempt.0, slot)).or_default();
                // Its node's clock is believed as far as the journal allows.
                let earliest = queued.max(busy_until.saturating_add(1));
                let began = result.started_at.as_microsecond().min(at.saturating_sub(length)).max(earliest);
                *busy_until = began.saturating_add(length);
                let event = Event::Started(Started::queued(item, attempt, number, slot));
                return Some(Entry { place: *place, at: began, event });
            }
            _ => {}
        }
        None
    }
}
