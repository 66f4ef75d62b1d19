//! Keeps the files that no accepted outcome lists. Only scratch files and empty folders are ever deleted.

use std::{
    collections::{HashMap, HashSet},
    fs,
    path::{Path, PathBuf},
};

use super::{Book, Fatal};
use crate::{
    model::{
        AttemptId, Code, ItemId, Problem, Term,
        event::{Attempted, Event, Staging},
    },
    rundir::{FileError, RunDir, Staged, files, moving},
};

/// Moves the files of an attempt that is not accepted to `failed/ID`, and says so in its `result`.
pub fn keep(
    dir: &RunDir,
    id: &ItemId,
    attempt: AttemptId,
    term: Term,
    result: &mut Attempted,
) -> Result<(), FileError> {
    let was_seen = result.log.is_some();
    if !was_seen {
        dir.gather(attempt)?;
    }
    if files::has_entries(&dir.join(RunDir::state_of(id, attempt))) {
        result.state = Some(attempt);
    }
    let staging = result.staging.take().or((!was_seen).then_some(Staging(attempt)));
    let Some(staging) = staging.filter(|&staging| files::has_entries(&dir.staging(staging))) else {
        return Ok(());
    };
    let place = RunDir::failed_of(id);
    if dir.has_secrets() {
        files::make_private(&dir.staging(staging));
    }
    dir.publish(staging, &place, term)?;
    if let Some(error) = &mut result.error {
        let message = RunDir::redirect(&error.message, attempt, &place);
        error.message = format!("{message}\nnote: its files are kept in {}/", place.display());
    }
    Ok(())
}

/// Empties `staging/` and `state/` of what terms up to this one have left. All that was accepted must be published.
pub fn clear(book: &mut Book) -> Result<(), Fatal> {
    let (dir, term) = (book.run.dir.clone(), book.term());
    let mut late = HashMap::new();
    for (staged, path) in dir.staged() {
        match staged {
            Staged::Scratch(of)
            | Staged::Work(AttemptId(of, _))
            | Staged::Waiting(Staging(AttemptId(of, _)))
                if of > term => {}
            Staged::Work(attempt) if has_files(&path) => drop(late.insert(attempt, path)),
            Staged::Waiting(_) if book.run.workload().is_none() => set_aside(&dir, &path, term)?,
            _ => files::discard(&path),
        }
    }
    flag_late_writes(book, &late)?;
    late.values().try_for_each(|path| set_aside(&dir, path, term))?;
    clear_states(book)?;
    // Unless something is left in them.
    let _ = ["staging", "state"].map(|folder| fs::remove_dir(dir.join(folder)));
    Ok(())
}

/// A succeeded attempt left its work folder empty, so what is there now is missing from its outputs.
fn flag_late_writes(book: &mut Book, late: &HashMap<AttemptId, PathBuf>) -> Result<(), Fatal> {
    if late.is_empty() {
        return Ok(());
    }
    let outcomes = book
        .run
        .ledger
        .outcomes()
        .filter(|(_, current)| current.succeeded && late.contains_key(&current.attempt));
    for (item, attempt) in Vec::from_iter(outcomes.map(|(item, current)| (item, current.attempt))) {
        let (dir, place) = (book.run.dir.clone(), RunDir::failed_of(&book.run.items.get(item)?.id));
        let message = format!(
            "the program wrote into the item's folder after it had replied; those files are kept in {}/",
            place.display()
        );
        book.record(Event::Flagged {
            attempts: vec![(item, attempt)],
            problem: Problem::error(Code::LateWrite, message),
        })?;
        book.sync()?;
        dir.gather(attempt)?;
        dir.publish(Staging(attempt), &place, book.term())?;
    }
    Ok(())
}

fn clear_states(book: &Book) -> Result<(), FileError> {
    let (dir, term) = (&book.run.dir, book.term());
    let needed = HashSet::<_>::from_iter(book.run.ledger.checkpoints.values().map(|saved| saved.folder));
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
