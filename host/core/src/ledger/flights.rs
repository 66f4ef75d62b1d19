//! The attempts that have been given out and have not ended.

use std::collections::{BTreeMap, VecDeque};

use crate::model::{AttemptId, ItemIndex, SlotId, event::Started};

#[derive(Clone, Copy, Debug)]
pub struct Flight {
    pub started: Started,
    /// When it began, by the clock of its term.
    pub at: i64,
    /// An attempt that is ahead of it on its slot has not ended, so it is taken not to have begun.
    pub is_queued: bool,
}

#[derive(Default)]
pub struct Flights {
    /// A term that is handed attempts keeps their slots. Any other ends them before it opens its own.
    lanes: BTreeMap<SlotId, Lane>,
    count: usize,
}

/// One slot's attempts, in their order.
#[derive(Default)]
struct Lane {
    flights: VecDeque<Flight>,
    /// Where the output of the last one that ended does.
    log: u64,
}

impl Flights {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn has_item(&self, item: ItemIndex) -> bool {
        self.all().any(|flight| flight.started.item == item)
    }

    pub fn all(&self) -> impl Iterator<Item = &Flight> {
        self.lanes.values().flat_map(|lane| &lane.flights)
    }

    /// Those that have begun.
    pub fn running(&self) -> impl Iterator<Item = &Flight> {
        self.all().filter(|flight| !flight.is_queued)
    }

    pub fn of_slot(&self, slot: SlotId) -> impl Iterator<Item = &Flight> {
        self.lanes.get(&slot).into_iter().flat_map(|lane| &lane.flights)
    }

    /// The attempt `first`, and those that are still in flight of the batch that it began.
    pub fn call(&self, first: &Started) -> impl Iterator<Item = &Started> {
        let AttemptId(term, serial) = first.attempt;
        let serials = serial..=serial.saturating_add(first.batch_mates.unwrap_or(0));
        self.of_slot(first.slot)
            .map(|flight| &flight.started)
            .filter(move |it| it.attempt.0 == term && serials.contains(&it.attempt.1))
    }

    pub fn get(&self, slot: SlotId, attempt: AttemptId) -> Option<&Flight> {
        self.of_slot(slot).find(|flight| flight.started.attempt == attempt)
    }

    /// A damaged journal may repeat an attempt, which counts once.
    pub(super) fn add(&mut self, flight: Flight) {
        let Started { attempt, slot, .. } = flight.started;
        let lane = self.lanes.entry(slot).or_default();
        if lane.flights.back().is_none_or(|last| last.started.attempt < attempt) {
            if !flight.is_queued {
                lane.log = flight.started.log;
            }
            lane.flights.push_back(flight);
            lane.begin_first(flight.at);
            self.count += 1;
        }
    }

    /// It ended `at` this time, and its output at the offset `log`.
    pub(super) fn remove(
        &mut self,
        slot: SlotId,
        attempt: AttemptId,
        at: i64,
        log: Option<u64>,
    ) -> Option<Flight> {
        let lane = self.lanes.get_mut(&slot)?;
        let place = lane.flights.iter().position(|flight| flight.started.attempt == attempt)?;
        let flight = lane.flights.remove(place);
        lane.log = log.unwrap_or(lane.log);
        lane.begin_first(at);
        self.count -= 1;
        flight
    }
}

impl Lane {
    fn begin_first(&mut self, at: i64) {
        if let Some(first) = self.flights.front_mut().filter(|first| first.is_queued) {
            (first.is_queued, first.at, first.started.log) = (false, at, self.log);
        }
    }
}
