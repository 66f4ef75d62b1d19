//! What a term is to do.

use tallyho_core::{
    ledger::Run,
    model::{Checks, Digest, ItemIndex, Problem, Settings, Snapshot, Term, Update, event::TermKind},
};
use tempfile::SpooledTempFile;

use super::{Membership, Succession};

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
    pub membership: Membership,
    /// What the last term has handed over.
    pub succession: Option<Succession>,
    /// For a member of a shared run: a cancellation in this term or a later one is meant for it.
    pub shared_since: Option<Term>,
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

    /// The same, which also does what is left of all that the last one was asked for.
    pub fn going_on(run: &Run) -> Self {
        let mut plan = Self::continuing(run, TermKind::Resume);
        if let Some(last) = run.ledger.terms.values().rfind(|term| term.start.kind != TermKind::Audit) {
            plan.limit = last.start.limit.map(|limit| limit.saturating_sub(last.accepted));
            plan.finalize = if last.start.finalizes_partial { Finalize::Partial } else { Finalize::Complete };
        }
        plan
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
            membership: Membership::default(),
            succession: None,
            shared_since: None,
        }
    }
}
