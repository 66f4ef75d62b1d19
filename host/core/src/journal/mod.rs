//! The journal: every event of a run, in one append-only segment for each term.

mod lease;
mod line;
mod lookup;
mod pieces;
mod reader;
mod tail;
#[cfg(test)]
mod tests;
mod writer;

use std::path::{Path, PathBuf};

pub use lease::{await_expiry, renewed_at};
pub use lookup::Lookup;
pub use reader::{Reading, read};
pub use tail::Tail;
pub use writer::{Claim, ClaimError, SyncError, Syncer, Writer};

use crate::{
    model::{Term, event::Event},
    rundir::files,
};

/// One line of the journal.
#[derive(Clone, Debug)]
pub struct Entry {
    pub place: Place,
    /// Microseconds since 1970 by the clock of the term's coordinator. It never goes back within a term.
    pub at: i64,
    pub event: Event,
}

/// Where a line is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    pub term: Term,
    pub length: u32,
    pub offset: u64,
}

pub fn segment_path(folder: &Path, term: Term) -> PathBuf {
    folder.join(format!("{:04}.jsonl", term.0))
}

/// The last term that has been claimed, if that is `from` or a later one. It lists no folder, as NFS may do so late.
pub fn latest_term(folder: &Path, from: Term) -> Option<Term> {
    files::forget_absence(&segment_path(folder, from));
    let terms = std::iter::successors(Some(from), |term| Some(term.next()));
    terms.take_while(|&term| segment_path(folder, term).exists()).last()
}
