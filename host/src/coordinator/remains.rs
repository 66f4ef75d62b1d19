//! Keeps the files that no accepted outcome lists. Only scratch files and empty folders are ever deleted.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{
        AttemptId, Code, Problem, Term,
        event::{Event, Staging},
    },
    rundir::{FileError, RunDir, Staged, files, moving},
};

use super::{Fatal, OwnedRun, machine::Store};

/// Empties `staging/` and `state/` of what terms up to this one have left. All that was accepted must be published.
pub fn clear(owned: &mut OwnedRun) -> Result<(), Fatal> {
    let (dir, term) = (owned.run.dir.clone(), owned.term());
    let mut late = HashMap::new();
    for (staged, path) in dir.staged() {
        match staged {
            Staged::Scratch(of)
            | Staged::Work(AttemptId(of, _))
            | Staged::Waiting(Staging(AttemptId(of, _)))
                if of > term => {}
            Staged::Work(attempt) if has_files(&path) => drop(late.insert(attempt, path)),
            Staged::Waiting(_) if owned.run.workload().is_none() => set_aside(&dir, &path, term)?,
            _ => files::discard(&path),
        }
    }
    flag_late_writes(owned, &late)?;
    late.values().try_for_each(|path| set_aside(&dir, path, term))?;
    clear_states(owned)?;
    // Unless something is left in them.
    let _ = ["staging", "state"].map(|folder| fs::remove_dir(dir.join(folder)));
    Ok(())
}

/// A succeeded attempt left its work folder empty, so what is there now is missing from its outputs.
fn flag_late_writes(owned: &mut OwnedRun, late: &HashMap<AttemptId, PathBuf>) -> Result<(), Fatal> {
    if late.is_empty() {
        return Ok(());
    }
    let outcomes = owned
        .run
        .ledger
        .outcomes()
        .filter(|(_, current)| current.succeeded && late.contains_key(&current.attempt));
    for (item, attempt) in Vec::from_iter(outcomes.map(|(item, current)| (item, current.attempt))) {
        let (dir, place) = (owned.run.dir.clone(), RunDir::failed_of(&owned.run.items.get(item)?.id));
        let message = format!(
            "the program wrote into the item's folder after it had replied; those files are kept in {}/",
            place.display()
        );
        owned.record(Event::Flagged {
            attempts: vec![(item, attempt)],
            problem: Problem::error(Code::LateWrite, message),
        })?;
        owned.sync()?;
        dir.gather(attempt)?;
        dir.publish(Staging(attempt), &place, owned.term())?;
    }
    Ok(())
}

fn clear_states(owned: &OwnedRun) -> Result<(), FileError> {
    let (dir, term) = (&owned.run.dir, owned.term());
    let needed = HashSet::<_>::from_iter(owned.run.ledger.checkpoints.values().map(|saved| saved.folder));
    for entry in fs::read_dir(dir.join("state")).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        match name.rsplit_once('-').and_then(|(_, attempt)| attempt.parse::<AttemptId>().ok()) {
            Some(attempt) if attempt.0 <= term && !needed.contains(&attempt) => {
                set_aside(dir, &entry.path(), term)?
            }
            None if moving::is_partial(&name) => files::discard(&entry.path()),
            _ => {}
        }
    }
    Ok(())
}

fn set_aside(dir: &RunDir, path: &Path, term: Term) -> Result<(), FileError> {
    match path.strip_prefix(dir.root()) {
        Ok(place) if has_files(path) => return dir.set_aside(place, term),
        _ => files::discard(path),
    }
    Ok(())
}

/// A folder that cannot be read may have some.
fn has_files(path: &Path) -> bool {
    walkdir::WalkDir::new(path)
        .into_iter()
        .any(|entry| entry.map_or(path.exists(), |entry| !entry.file_type().is_dir()))
}
