//! What the updates so far have made of a run's items and its source.

use std::collections::HashMap;

use crate::{
    model::{Chunk, Digest, ItemIndex, StoredSource},
    rundir::FrozenItems,
};

pub struct Growth {
    /// The number of the latest update.
    pub updates: u32,
    /// None is empty.
    pub chunks: Vec<Chunk>,
    pub origin: String,
    pub source: Option<StoredSource>,
    /// A later version of the source, whose edits the user has passed over.
    pub kept_source: Option<Digest>,
    /// The retired items whose files have yet to be set aside.
    pub(super) leaving: Vec<ItemIndex>,
    /// By their places, the items that have taken over from earlier ones.
    pub(super) successors: HashMap<ItemIndex, ItemIndex>,
}

impl Growth {
    pub(super) fn new(items: &FrozenItems) -> Self {
        let (updates, chunks, kept_source, leaving, successors) = Default::default();
        Self {
            updates,
            chunks,
            origin: items.origin.clone(),
            source: items.source.clone(),
            kept_source,
            leaving,
            successors,
        }
    }
}
