//! Where a run's items come from, and how they change after its start.
//!
//! Indices are only ever added. The first one that an id has is its **place**, which decides where it is listed. An
//! item that changes gets a new index, and that takes the place over.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Digest, ItemIndex};

/// A source that can be read again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredSource {
    pub listing: Listing,
    /// Where it was typed.
    pub cwd: PathBuf,
    /// By `--on-bad-input fail`.
    pub admits_bad_items: bool,
    /// A hash of what it listed, if the run has taken all of that.
    pub version: Option<Digest>,
}

/// As it was typed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Listing {
    File(PathBuf),
    Glob(String),
    Range(String),
    Grid(Vec<String>),
    Run { dir: PathBuf, each: Option<String> },
}

/// A file of items in `updates/`. It names its first index, so that a lost line of the journal renumbers nothing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub first: ItemIndex,
    pub count: u32,
    pub sha256: Digest,
}

/// One line of the journal, so a run has all of it or none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Update {
    /// From 1. It was worked out against the one before.
    pub number: u32,
    pub chunk: Chunk,
    /// The places that the first items of the chunk take over. The others have new ids.
    pub places: Vec<ItemIndex>,
    /// The places whose items are gone.
    pub retired: Vec<ItemIndex>,
    /// The source from now on, for people to read and to be read again.
    pub origin: String,
    pub source: Option<StoredSource>,
}

impl Chunk {
    pub fn indices(self) -> impl Iterator<Item = ItemIndex> {
        (self.first.0..self.first.0.saturating_add(self.count)).map(ItemIndex)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct ChangeCounts {
    pub added: u32,
    pub changed: u32,
    pub retired: u32,
}
