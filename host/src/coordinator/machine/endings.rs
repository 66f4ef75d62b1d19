//! Records how attempts, and the streams of resident programs, have ended.

use tallyho_core::{
    ledger::Flight,
    model::{
        AttemptId, Code, ErrorKind, ItemError, ItemId, ItemIndex, Problem, SlotId,
        event::{Attempted, Ended, Event, Fate, Started, TermKind},
    },
};

use super::{ITEMS_A_LINE, Store};
use crate::coordinator::Fatal;

/// The result of an attempt whose end nobody saw.
pub fn unseen(flight: &Flight, why: &str) -> Attempted {
    let message = if flight.is_queued {
        format!("{why}; this attempt was queued, and may not have begun")
    } else {
        why.into()
    };
    Attempted {
        started_at: jiff::Timestamp::from_microsecond(flight.at).unwrap_or_default(),
        error: Some(ItemError::new(ErrorKind::WorkerLost, message)),
        ..Attempted::default()
    }
}

/// Gives the error as it was recorded.
pub fn record(
    store: &mut dyn Store,
    &Started { item, attempt, number, slot, .. }: &Started,
    id: ItemId,
    fate: Fate,
    mut result: Attempted,
) -> Result<Option<ItemError>, Fatal> {
    if fate != Fate::Accepted || result.error.is_some() {
        store.keep_files(&id, attempt, &mut result)?;
    }
    let planned = store.ledger().slots.get(&(attempt.0, slot)).map(|state| &state.slot);
    if planned.is_some_and(|planned| planned.devices == result.devices) {
        result.devices.clear();
    }
    let (worker, error) =
        (planned.map(|planned| planned.worker.clone()).unwrap_or_default(), result.error.clone());
    store.record(Event::Ended(Box::new(Ended { item, id, attempt, number, slot, worker, fate, result })))?;
    Ok(error)
}

/// Ends what was in flight when an earlier term died. Only an attempt that had begun can have been the cause.
pub fn end_orphans(store: &mut dyn Store, kind: TermKind) -> Result<(), Fatal> {
    let was_handed_over =
        store.ledger().terms.range(..store.term()).next_back().is_some_and(|(_, it)| it.ended);
    for flight in Vec::from_iter(store.ledger().flights.all().copied()) {
        let state = store.ledger().item(flight.started.item).copied().unwrap_or_default();
        let is_guilty = flight.started.alone && state.current.is_none() && state.charges.is_on_last_try();
        let (fate, why) = if was_handed_over {
            (Fate::Interrupted, "nobody took it over from its term")
        } else if is_guilty && kind != TermKind::Audit {
            (Fate::Accepted, "the run died each time that this item was in flight, even when it ran alone")
        } else {
            (
                if flight.is_queued { Fate::Interrupted } else { Fate::Orphaned },
                "its term ended without a word",
            )
        };
        let id = store.item(flight.started.item)?.id;
        record(store, &flight.started, id, fate, unseen(&flight, why))?;
    }
    end_all_streams(store)
}

/// Lays a problem on the outcomes that a slot made from the `first` attempt to the `last`.
pub fn doubt(
    store: &mut dyn Store,
    slot: SlotId,
    (first, last): (AttemptId, AttemptId),
    problem: Problem,
) -> Result<(), Fatal> {
    let outcomes = store.ledger().outcomes();
    let doubted =
        outcomes.filter(|(_, it)| it.succeeded && it.slot == slot && (first..=last).contains(&it.attempt));
    let doubted = Vec::from_iter(doubted.map(|(item, current)| (item, current.attempt)));
    flag(store, &doubted, &problem)
}

pub fn flag(
    store: &mut dyn Store,
    outcomes: &[(ItemIndex, AttemptId)],
    problem: &Problem,
) -> Result<(), Fatal> {
    outcomes.chunks(ITEMS_A_LINE).try_for_each(|attempts| {
        store.record(Event::Flagged { attempts: attempts.to_vec(), problem: problem.clone() })
    })
}

/// Unless its end `is_orderly`, the stream's attempts up to `last` may have lost their results.
pub fn end_stream(
    store: &mut dyn Store,
    since: AttemptId,
    last: AttemptId,
    is_orderly: bool,
) -> Result<(), Fatal> {
    if let Some(stream) = store.ledger().streams.get(&since).filter(|_| !is_orderly) {
        let message = format!(
            "the program died later with {} open, so what this item wrote there may be lost",
            stream.file
        );
        let slot = stream.slot;
        doubt(store, slot, (since, last), Problem::error(Code::ResidentFailed, message))?;
    }
    store.record(Event::StreamEnded { since })
}

/// For when no worker is left, and nobody has seen these streams end.
pub fn end_all_streams(store: &mut dyn Store) -> Result<(), Fatal> {
    let (open, term) = (Vec::from_iter(store.ledger().streams.keys().copied()), store.term());
    open.into_iter().try_for_each(|since| end_stream(store, since, AttemptId(term, u32::MAX), false))
}
