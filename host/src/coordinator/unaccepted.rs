//! Keeps the files of an attempt that is not published.

use tallyho_core::{
    model::{
        AttemptId, ItemId, Term,
        event::{Attempted, Staging},
    },
    rundir::{FileError, RunDir, files},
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
