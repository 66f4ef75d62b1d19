//! Turns a manifest into frozen items: typed, checked and planned, before any folder is made.
//!
//! Entries stream through in small batches, so memory holds only a hash for each id.

pub mod bundled;
mod collector;
mod comparison;
mod component;
mod entries;
mod faults;
mod frozen;
mod inputs;
pub mod manifest;
mod options;
mod outputs;
mod program;
mod shape;
pub mod typing;
mod workload;

use std::{collections::BTreeSet, path::PathBuf};

pub use comparison::{Change, Changes, again};
pub use component::{Pinned, read_component};
pub use frozen::{FIRST, Frozen};
pub use options::{Options, parse_setting};
pub use program::{for_program, with_input_of};
pub use shape::Shape;
use tallyho_compute::driver::nvrtc::Sources;
use tallyho_core::{
    ledger::Run,
    model::{Job, Object, Refusal, StoredSource},
};
pub use workload::{for_workload, kernels_for, options_for};

use crate::intake::manifest::Source;

/// Where the items come from, and what to do about bad ones.
#[derive(Clone, Debug)]
pub struct Request {
    pub source: Source,
    /// Where that was typed; empty for the current folder.
    pub cwd: PathBuf,
    pub on_bad_input: OnBadInput,
    /// List every fault, not just the first 20. For `--dry-run`.
    pub every_fault: bool,
    /// The source is not read yet, as a job that has yet to run will make it.
    pub is_deferred: bool,
    /// The fields that hold needs. A workload does not have to know them.
    pub need_fields: BTreeSet<String>,
}

impl Request {
    pub fn new(source: Source) -> Self {
        Self {
            source,
            cwd: PathBuf::new(),
            on_bad_input: OnBadInput::Refuse,
            every_fault: false,
            is_deferred: false,
            need_fields: BTreeSet::new(),
        }
    }

    /// For the source that a run remembers, if it does.
    pub fn of(run: &Run) -> Result<Option<Self>, Refusal> {
        let Some(StoredSource { listing, cwd, admits_bad_items, .. }) = run.ledger.growth.source.clone()
        else {
            return Ok(None);
        };
        let source = Source::try_from(listing)
            .map_err(|cause| Refusal::new(format!("the run's stored source is damaged: {cause}")))?;
        let is_here = std::env::current_dir().is_ok_and(|current| current == cwd);
        let on_bad_input = if admits_bad_items { OnBadInput::Fail } else { OnBadInput::Refuse };
        Ok(Some(Self { cwd: if is_here { PathBuf::new() } else { cwd }, on_bad_input, ..Self::new(source) }))
    }

    /// What a run is to remember of it. To be called before the source is read, which may change meanwhile.
    fn stored(&self) -> Option<StoredSource> {
        let cwd = if self.cwd.is_absolute() { self.cwd.clone() } else { std::env::current_dir().ok()? };
        Some(StoredSource {
            listing: self.source.listing(&self.cwd)?,
            cwd: Some(cwd).filter(|cwd| cwd.to_str().is_some())?,
            admits_bad_items: self.on_bad_input == OnBadInput::Fail,
            version: if self.is_deferred { None } else { self.source.version(&self.cwd) },
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum OnBadInput {
    /// List the faults and start nothing
    #[default]
    Refuse,
    /// Fail that item alone and run the others
    Fail,
}

/// All that a new run is made from.
#[derive(Debug)]
pub struct Intake {
    pub job: Job,
    pub options: Object,
    /// The workload's bytes.
    pub component: Option<Vec<u8>>,
    /// The CUDA sources that have yet to prove that they compile. Bundled ones have.
    pub kernels: Sources,
    pub items: Frozen,
    /// Where the items came from, in the user's words.
    pub origin: String,
    pub source: Option<StoredSource>,
    /// Warnings to print.
    pub notes: Vec<String>,
}
