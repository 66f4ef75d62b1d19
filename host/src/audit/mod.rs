//! Checks over a whole run, and the choice of what to redo. Single outcomes are judged by the checkers.

pub mod drift;
mod redo;
mod shadow;

pub use redo::{Redo, select, stale_checkpoints};
pub use shadow::Shadow;

use crate::{
    ledger::Run,
    model::{Checks, Refusal},
    rundir::read_component,
};

/// Refuses a run whose stored components no longer have their hashes, before any of them can run.
///
/// `coming` are the components that the new term brings, which need not be stored yet.
pub fn verify_components(run: &Run, checks: &Checks, coming: &[Vec<u8>]) -> Result<(), Refusal> {
    let coming: Vec<_> = coming.iter().map(|bytes| crate::model::Digest::of(bytes)).collect();
    let components = run.workload().map(|workload| &workload.component).into_iter().chain(&checks.validators);
    let needed = components.map(|component| component.sha256).chain(checks.record_schema);
    needed
        .filter(|sha256| !coming.contains(sha256))
        .try_for_each(|sha256| read_component(run.dir.root(), sha256).map(drop))
}
