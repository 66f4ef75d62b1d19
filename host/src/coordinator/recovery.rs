//! The start of a term: finishes what the last one left half done, and reopens and updates what the user asked for.

use std::{collections::HashSet, path::Path};

use tallyho_core::{
    model::{
        Term,
        event::{Event, Staging, TermKind},
    },
    rundir::{RunDir, Staged},
};

use super::{
    Fatal, OwnedRun, TermPlan,
    machine::{ITEMS_A_LINE, Store, admission, endings},
    remains, version,
};
use crate::node::agent;

pub fn prepare(owned: &mut OwnedRun, plan: &TermPlan) -> Result<(), Fatal> {
    // Its workers are at work, and all that was accepted is published.
    if plan.succession.is_some() {
        return Ok(());
    }
    if plan.kind != TermKind::Audit && owned.term() > Term::FIRST {
        agent::clear_earlier_terms(owned.run.dir.mark(&owned.run.spec, owned.term()));
    }
    endings::end_orphans(owned, plan.kind)?;
    complete_renames(owned)?;
    if let Some(program) = plan.program.clone() {
        version::record(owned, program.fingerprint, program.written)?;
    }
    if !plan.keep_stale.is_empty() {
        owned.record(Event::KeptStale(plan.keep_stale.clone()))?;
    }
    if let Some((update, _)) = &plan.update {
        admission::admit(owned, update.clone())?;
    }
    if let Some(version) = plan.keep_source {
        owned.record(Event::KeptSource(version))?;
    }
    plan.problems.iter().try_for_each(|problem| owned.record(Event::Problem(problem.clone())))?;
    if let Some((items, reason)) = &plan.redo {
        for items in items.chunks(ITEMS_A_LINE) {
            owned.record(Event::Reopened { items: items.to_vec(), reason: reason.clone() })?;
        }
    }
    if plan.kind == TermKind::Resume {
        owned.sync()?;
        set_aside_superseded(owned)?;
        let run = &owned.run;
        for (&item, saved) in plan.afresh.iter().filter_map(|item| run.ledger.checkpoints.get_key_value(item))
        {
            run.dir.set_aside(&RunDir::state_of(&run.items.get(item)?.id, saved.folder), owned.term())?;
        }
    }
    owned.flush()
}

/// Publishes what was accepted but is still in staging, and clears out the rest.
pub fn complete_renames(owned: &mut OwnedRun) -> Result<(), Fatal> {
    let (run, term) = (&owned.run, owned.term());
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
    remains::clear(owned)
}

/// Only items with a current outcome have a folder in `outputs/`.
fn set_aside_superseded(owned: &OwnedRun) -> Result<(), Fatal> {
    let (run, term) = (&owned.run, owned.term());
    if run.ledger.results.is_none() {
        run.dir.set_aside(Path::new(RunDir::RESULTS), term)?;
    }
    if run.dir.join("outputs").exists() {
        // Damage may have taken every trace of an item's attempts.
        let damaged = run.ledger.damage().next().is_some();
        for (_, index, item) in run.ledger.places() {
            if item.current.is_none() && (item.attempts > 0 || damaged) {
                run.dir.set_aside(&RunDir::outputs_of(&run.items.get(index)?.id), term)?;
            }
        }
    }
    Ok(())
}
