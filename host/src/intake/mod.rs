//! Turns a manifest into frozen items: typed, checked and planned, before any folder is made.
//!
//! Entries stream through in small batches, so memory holds only a hash for each id.

pub mod bundled;
mod collector;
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

use std::path::PathBuf;

pub use frozen::{FIRST, Frozen};
pub use options::{Options, parse_setting};
pub use program::for_program;
pub use shape::Shape;
use tallyho_core::model::{Job, Object};
pub use workload::{for_workload, read_component};

use crate::intake::manifest::Source;

/// Where the items come from, and what to do about bad ones.
#[derive(Clone, Debug)]
pub struct Request {
    pub source: Source,
    pub on_bad_input: OnBadInput,
    /// List every fault, not just the first 20. For `--dry-run`.
    pub every_fault: bool,
}

impl Request {
    pub fn manifest(path: impl Into<PathBuf>) -> Self {
        Self { source: Source::File(path.into()), on_bad_input: OnBadInput::Refuse, every_fault: false }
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
    /// The name and text of each CUDA source that has yet to prove that it compiles. Bundled ones have.
    pub kernels: Vec<(String, String)>,
    pub items: Frozen,
    /// Where the items came from, in the user's words.
    pub origin: String,
    /// Warnings to print.
    pub notes: Vec<String>,
}
