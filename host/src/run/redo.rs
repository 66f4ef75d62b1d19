//! Chooses the items that `resume --redo` reopens.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use tallyho_core::{
    ledger::{Flight, Run, drift::Recorded},
    model::{Digest, ItemIndex, Problem, Refusal},
    rundir::Stamps,
};

use crate::intake::manifest;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Redo {
    /// Items that failed, unless waived
    Failed,
    /// Items with a finding, a schema problem or damaged outputs, unless waived
    Flagged,
    /// Items whose input or program has changed
    Stale,
    /// Every item
    All,
}

/// The finished items of any of these `kinds`. `program` is the digest of the program as it is now.
pub fn select(run: &Run, kinds: &[Redo], program: Option<Digest>) -> anyhow::Result<Vec<ItemIndex>> {
    let (mut chosen, mut stamps) = (Vec::new(), Stamps::default());
    for (index, current) in run.ledger.outcomes() {
        let files = || Recorded::of(run, index, current);
        for kind in kinds {
            let is_of_kind = match kind {
                Redo::All => true,
                Redo::Failed | Redo::Flagged if run.is_waived(index)? => false,
                Redo::Failed => !current.succeeded,
                Redo::Flagged => {
                    run.ledger.judgement(index).is_some_and(|verdict| verdict.flags_item)
                        || run.ledger.flags(index).any(Problem::is_error)
                        || files()?.output_damaged()
                }
                Redo::Stale => {
                    run.ledger.stale_version(current, program).is_some()
                        || files()?.input_changed(&mut stamps)
                }
            };
            if is_of_kind {
                chosen.push(index);
                break;
            }
        }
    }
    Ok(chosen)
}

/// The unfinished items whose `{state}` is due to another version of the program, or to other inputs.
///
/// The version is given where it is the cause, unless the user has accepted it.
pub fn stale_checkpoints(
    run: &Run,
    program: Option<Digest>,
) -> anyhow::Result<Vec<(ItemIndex, Option<Digest>)>> {
    let (ledger, mut stale, mut stamps) = (&run.ledger, BTreeMap::new(), Stamps::default());
    let is_stale = |version: &Digest| Some(*version) != program && !ledger.is_kept(*version);
    // These ran when their term died.
    for Flight { started, .. } in ledger.flights.all() {
        if run.program_version().is_some_and(|version| is_stale(&version))
            && run.saved_state(started.item, started.attempt)?.is_some()
        {
            stale.insert(started.item, run.program_version());
        }
    }
    for (&item, saved) in &ledger.checkpoints {
        let version = ledger.stale_version(&saved.last, program).filter(is_stale);
        let has_changed =
            version.is_some() || Recorded::of(run, item, &saved.last)?.input_changed(&mut stamps);
        if has_changed && run.saved_state(item, saved.folder)?.is_some() {
            stale.insert(item, version);
        }
    }
    Ok(stale.into_iter().collect())
}

/// The items that the file of `--redo-ids` names.
pub fn find_ids(run: &Run, path: &Path) -> anyhow::Result<Vec<ItemIndex>> {
    let lines = manifest::read_lines(path)?;
    let mut unknown: BTreeSet<&str> = lines.iter().map(|(_, id)| id.as_str()).collect();
    let mut found = run.find(|id| unknown.remove(id))?;
    // Spaces around an id are stray, unless an item has them too.
    let mut trimmed: BTreeSet<&str> = unknown.iter().map(|id| id.trim()).collect();
    found.extend(run.find(|id| trimmed.remove(id))?);
    let mut faults =
        lines.iter().filter(|(_, id)| unknown.contains(id.as_str()) && trimmed.contains(id.trim()));
    let Some((line, id)) = faults.next() else { return Ok(found) };
    let more =
        Some(faults.count()).filter(|&more| more > 0).map(|more| format!(", nor those on {more} more lines"));
    let message =
        format!("{} line {line}: the run has no item {id:?}{}", path.display(), more.unwrap_or_default());
    Err(Refusal::new(message).hint("give one id a line, as `tallyho records` shows them").into())
}
