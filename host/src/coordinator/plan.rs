//! What a term is to do.

use tallyho_core::{
    ledger::Run,
    model::{Checks, Digest, ItemIndex, Problem, Settings, Snapshot, Update, event::TermKind},
};
use tempfile::SpooledTempFile;

/// What a term is to do.
pub struct TermPlan {
    pub kind: TermKind,
    pub checks: Checks,
    pub settings: Settings,
    /// Components and schemas that the run does not hold yet.
    pub components: Vec<Vec<u8>>,
    /// With the lines of its chunk.
    pub update: Option<(Update, SpooledTempFile)>,
    /// A version of the source whose edits the user passes over.
    pub keep_source: Option<Digest>,
    /// What is known beforehand to be wrong with the run as a whole.
    pub problems: Vec<Problem>,
    /// Run only the first so many pending items.
    pub limit: Option<u32>,
    /// Items to run again, and the flags that asked for it.
    pub redo: Option<(Vec<ItemIndex>, String)>,
    /// The program as it is now.
    pub program: Option<Snapshot>,
    /// Earlier versions of the program whose outcomes the user accepts.
    pub keep_stale: Vec<Digest>,
    /// Items whose `{state}` is stale, and is set aside.
    pub afresh: Vec<ItemIndex>,
    pub finalize: Finalize,
    pub profile_first: Option<u32>,
}

/// When the workload's finalizer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finalize {
    /// Once every item has succeeded and the audit is clean.
    Complete,
    /// Also on the good items alone.
    Partial,
    Never,
}

impl TermPlan {
    /// A term that changes nothing, and goes on where the last one ended.
    pub fn continuing(run: &Run, kind: TermKind) -> Self {
        Self::new(kind, run.ledger.checks.clone(), run.ledger.settings.clone())
    }

    pub fn new(kind: TermKind, checks: Checks, settings: Settings) -> Self {
        Self {
            kind,
            checks,
            settings,
            components: Vec::new(),
            update: None,
            keep_source: None,
            problems: Vec::new(),
            limit: None,
            redo: None,
            program: None,
            keep_stale: Vec::new(),
            afresh: Vec::new(),
            finalize: Finalize::Complete,
            profile_first: None,
        }
    }
}
