//! A program's record: read from `{record}`, and made fit to be kept.

use std::{
    fs,
    io::{self, Read},
    path::Path,
};

use tallyho_core::{
    model::{ErrorKind, ItemError, Record, Secrets},
    rundir::{RunDir, files},
};

use crate::protocol::worker::{Report, Task};

/// Moves the record at `path` into `report`, if there is one.
pub fn take(path: &Path, report: &mut Report) -> Result<(), ItemError> {
    let bad = |error| ItemError::new(ErrorKind::BadRecord, format!("the record cannot be read: {error}"));
    let read = match read_bounded(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
        read => read,
    };
    remove(path).map_err(bad)?;
    (report.record, report.non_finite) = Record::parse(&read.map_err(bad)?)?;
    Ok(())
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let file = files::open_regular(path)?;
    let mut bytes = Vec::new();
    file.take(Record::LIMIT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|_| fs::remove_dir_all(path))
}

/// Masks secrets, and rewrites the paths into `{out}`, which is about to move.
///
/// A string that is such a path becomes relative to the item's folder, so that it survives a move of the run too.
pub fn finish(record: Record, task: &Task, dir: &RunDir, secrets: &Secrets) -> Record {
    if secrets.is_empty() && !record.as_str().contains(".work") {
        return record;
    }
    let (work, place) = (RunDir::work(task.attempt), RunDir::outputs_of(&task.item.id));
    record.map_strings(|text| {
        let moved = RunDir::redirect(text, task.attempt, &place);
        let whole = text.split_once(&*work.to_string_lossy()).filter(|(root, _)| {
            let real = |path: &Path| Path::new(".").join(path).canonicalize().ok();
            real(Path::new(root)).is_some_and(|root| Some(root) == real(dir.root()))
        });
        let relative = whole.and_then(|(root, _)| moved.strip_prefix(root)?.strip_prefix(place.to_str()?));
        secrets.mask(
            relative
                .map_or(&moved, |rest| rest.strip_prefix('/').filter(|rest| !rest.is_empty()).unwrap_or(".")),
        )
    })
}
