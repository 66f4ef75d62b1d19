//! Keeps the journal's idea of the program up to date.

use std::collections::BTreeSet;

use super::{Book, Fatal};
use crate::{
    model::{
        Code, Fingerprint, Problem,
        event::{Event, TermKind},
    },
    program,
};

/// Journals what is new of the program's version, and of the files that it is known to write.
pub fn record(book: &mut Book, fingerprint: Fingerprint, written: BTreeSet<String>) -> Result<(), Fatal> {
    let new = Vec::from_iter(written.difference(&book.run.ledger.program.written).cloned());
    if !new.is_empty() {
        book.record(Event::Written(new))?;
    }
    if book.run.ledger.program.latest() != Some(&fingerprint) {
        book.record(Event::Program(fingerprint))?;
    }
    Ok(())
}

/// At the end of a term, journals an edit to the program, which makes the outcomes from before it stale.
pub fn look_again(book: &mut Book, kind: TermKind) -> Result<(), Fatal> {
    let Some(job) = book.run.spec.job.program().filter(|_| book.run.ledger.program.latest().is_some()) else {
        return Ok(());
    };
    let has_run = book.run.ledger.slots_of(book.term()).next().is_some();
    match program::review(job, book.run.program_past(), has_run) {
        Ok(now) => {
            for name in &now.rewritten {
                let message = format!(
                    "{name} was rewritten while items ran, so it is taken for a file that the program writes; \
                     if you edited it, the results are mixed, and --depends {name} would have noticed"
                );
                book.report(Problem::warning(Code::FileUnwatched, message))?;
            }
            record(book, now.fingerprint, now.written)
        }
        Err(refusal) if kind == TermKind::Audit => book.report(Problem::warning(
            Code::InputUnavailable,
            format!("the program was not checked: {refusal}"),
        )),
        Err(_) => Ok(()),
    }
}
