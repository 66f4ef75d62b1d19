//! The start of a term: finishes what the last one left half done, and reopens what the user asked for.

use std::{collections::HashSet, path::Path};

use super::{
    Book, Fatal, Plan,
    book::{Evidence, ITEMS_A_LINE},
    remains, version,
};
use crate::{
    agent,
    model::{
        ErrorKind, ItemError, Term,
        event::{Event, Fate, Staging, TermKind},
    },
    rundir::{RunDir, Staged},
};

pub fn prepare(book: &mut Book, plan: &Plan) -> Result<(), Fatal> {
    if plan.kind != TermKind::Audit && book.term() > Term::FIRST {
        agent::clear_earlier_terms(book.run.dir.mark(&book.run.spec, book.term()));
    }
    end_orphans(book, plan.kind)?;
    book.end_all_streams()?;
    complete_renames(book)?;
    if let Some(program) = plan.program.clone() {
        version::record(book, program.fingerprint, program.written)?;
    }
    if !plan.keep_stale.is_empty() {
        book.record(Event::KeptStale(plan.keep_stale.clone()))?;
    }
    if let Some((items, reason)) = &plan.redo {
        for items in items.chunks(ITEMS_A_LINE) {
            book.record(Event::Reopened { items: items.to_vec(), reason: reason.clone() })?;
        }
    }
    if plan.kind == TermKind::Resume {
        book.sync()?;
        set_aside_superseded(book)?;
        let run = &book.run;
        for (&item, saved) in plan.afresh.iter().filter_map(|item| run.ledger.checkpoints.get_key_value(item))
        {
            run.dir.set_aside(&RunDir::state_of(&run.items.get(item)?.id, saved.folder), book.term())?;
        }
    }
    book.flush()
}

/// Ends the attempts that were in flight when an earlier term died.
fn end_orphans(book: &mut Book, kind: TermKind) -> Result<(), Fatal> {
    for (attempt, (started, _)) in book.run.ledger.running.clone() {
        let state = book.run.ledger.item(started.item).copied().unwrap_or_default();
        let guilty = started.alone && state.current.is_none() && state.charges.is_on_last_try();
        let (fate, message) = if guilty && kind != TermKind::Audit {
            (Fate::Accepted, "the run died each time that this item was in flight, even when it ran alone")
        } else {
            (Fate::Orphaned, "its term ended without a word")
        };
        book.end_attempt(attempt, fate, Evidence::Unseen(ItemError::new(ErrorKind::WorkerLost, message)))?;
    }
    Ok(())
}

/// Publishes what was accepted but is still in staging, and clears out the rest.
pub fn complete_renames(book: &mut Book) -> Result<(), Fatal> {
    let (run, term) = (&book.run, book.term());
    let left: HashSet<Staged> = run.dir.staged().into_iter().map(|(staged, _)| staged).collect();
    let is_left = |staging: &Staging| left.contains(&Staged::Waiting(*staging));
    for (index, current) in run.ledger.outcomes() {
        if let Some(staging) = current.staging.filter(is_left) {
            run.dir.publish(staging, &RunDir::outputs_of(&run.items.get(index)?.id), term)?;
        }
    }
    if let Some(staging) = run.ledger.results.as_ref().and_then(|results| results.staging).filter(is_left) {
        run.dir.publish(staging, Path::new(RunDir::RESULTS), term)?;
    }
    remains::clear(book)
}

/// Only items with a current outcome have a folder in `outputs/`.
fn set_aside_superseded(book: &Book) -> Result<(), Fatal> {
    let (run, term) = (&book.run, book.term());
    if run.ledger.results.is_none() {
        run.dir.set_aside(Path::new(RunDir::RESULTS), term)?;
    }
    if run.dir.join("outputs").exists() {
        // Damage may have taken every trace of an item's attempts.
        let damaged = run.ledger.damage().next().is_some();
        for (index, item) in run.ledger.items() {
            if item.current.is_none() && (item.attempts > 0 || damaged) {
                run.dir.set_aside(&RunDir::outputs_of(&run.items.get(index)?.id), term)?;
            }
        }
    }
    Ok(())
}
