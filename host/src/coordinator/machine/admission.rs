//! Takes an update into a run, and its items into the queue.

use std::collections::HashSet;

use anyhow::anyhow;
use tallyho_core::{
    ledger::Ledger,
    model::{ItemIndex, Update, event::Event},
    schedule::Scheduler,
};

use super::Store;
use crate::coordinator::Fatal;

pub const OVERTAKEN: &str = "another update has come first";

/// Whether no other update has come since this one was worked out.
pub fn fits(ledger: &Ledger, update: &Update) -> bool {
    update.number == ledger.growth.updates + 1 && update.chunk.first == ledger.next_index()
}

/// Journals the update for good. Its chunk must be stored, and all outcomes published.
pub fn admit(store: &mut dyn Store, update: Update) -> Result<(), Fatal> {
    if !fits(store.ledger(), &update) {
        return Err(anyhow!(OVERTAKEN).into());
    }
    store.record(Event::Updated(update.into()))?;
    store.sync()?;
    set_aside(store)
}

/// Moves the files of the retired items that no longer run. Their successors must not start before.
pub fn set_aside(store: &mut dyn Store) -> Result<(), Fatal> {
    let leaving = Vec::from_iter(store.ledger().leaving());
    if leaving.is_empty() {
        return Ok(());
    }
    store.sync()?;
    store.set_aside(&leaving)?;
    store.record(Event::SetAside {})
}

/// The updates of a term that is at work.
#[derive(Default)]
pub struct Admissions {
    /// No attempt starts while it waits for the outcomes so far to be published.
    pub waiting: Option<Update>,
    /// New items that could meet the files of a retired one which still runs.
    pub held: Vec<(ItemIndex, f64)>,
}

impl Admissions {
    /// With `shares_files`, items write to places that they name themselves, so any two may meet.
    pub fn take(
        &mut self,
        store: &mut dyn Store,
        scheduler: &mut Scheduler,
        update: Update,
        shares_files: bool,
    ) -> Result<(), Fatal> {
        let chunk = update.chunk;
        admit(store, update)?;
        scheduler.retain(|item| store.ledger().is_active(item));
        self.held.retain(|&(item, _)| store.ledger().is_active(item));
        if store.ledger().terms.get(&store.term()).is_some_and(|term| term.start.limit.is_some()) {
            return Ok(());
        }
        let running = retired_flights(store.ledger()).map(|item| Ok(store.item(item)?.id));
        let running = running.collect::<Result<HashSet<_>, Fatal>>()?;
        let (mut free, mut needs, settings) = (Vec::new(), Vec::new(), &store.ledger().settings);
        for index in chunk.indices() {
            let item = store.item(index)?;
            if settings.has_mixed_needs() {
                needs.push((index, settings.need_of(&item).unwrap_or_default()));
            }
            let could_meet = running.contains(&item.id) || (shares_files && !running.is_empty());
            if could_meet { &mut self.held } else { &mut free }.push((index, item.weight));
        }
        scheduler.declare(needs);
        scheduler.add(free);
        Ok(())
    }

    pub fn release(&mut self, ledger: &Ledger, scheduler: &mut Scheduler) {
        if !self.held.is_empty() && retired_flights(ledger).next().is_none() {
            scheduler.add(std::mem::take(&mut self.held));
        }
    }
}

fn retired_flights(ledger: &Ledger) -> impl Iterator<Item = ItemIndex> {
    ledger.flights.all().map(|flight| flight.started.item).filter(|&item| !ledger.is_active(item))
}
