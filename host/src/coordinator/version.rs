//! Keeps the journal's idea of the program up to date.

use std::collections::BTreeSet;

use tallyho_core::model::{
    Code, Fingerprint, Problem,
    event::{Event, TermKind},
};

use super::{Fatal, OwnedRun, machine::Store};
use crate::node::program;

/// Journals what is new of the program's version, and of the files that it is known to write.
pub fn record(
    owned: &mut OwnedRun,
    fingerprint: Fingerprint,
    written: BTreeSet<String>,
) -> Result<(), Fatal> {
    let new = Vec::from_iter(written.difference(&owned.run.ledger.program.written).cloned());
    if !new.is_empty() {
        owned.record(Event::Written(new))?;
    }
    if owned.run.ledger.program.latest() != Some(&fingerprint) {
        owned.record(Event::Program(fingerprint))?;
    }
    Ok(())
}

/// At the end of a term, journals an edit to the program, which makes the outcomes from before it stale.
pub fn look_again(owned: &mut OwnedRun, kind: TermKind) -> Result<(), Fatal> {
    let Some(job) = owned.run.spec.job.program().filter(|_| owned.run.ledger.program.latest().is_some())
    else {
        return Ok(());
    };
    let has_run = owned.run.ledger.slots_of(owned.term()).next().is_some();
    match program::review(job, owned.run.program_past(), has_run) {
        Ok(now) => {
            for name in &now.rewritten {
                let message = format!(
                    "{name} was rewritten while items ran, so it is taken for a file that the program writes; \
                     if you edited it, the results are mixed, and --depends {name} would have noticed"
                );
                owned.report(Problem::warning(Code::FileUnwatched, message))?;
            }
            record(owned, now.fingerprint, now.written)
        }
        Err(refusal) if kind == TermKind::Audit => owned.report(Problem::warning(
            Code::InputUnavailable,
            format!("the program was not checked: {refusal}"),
        )),
        Err(_) => Ok(()),
    }
}
