//! The items of a run, as the bytes of `items.jsonl`.

use std::{
    collections::{HashMap, HashSet, hash_map},
    io::{self, BufWriter, Seek, Write},
};

use serde::{Deserialize, Serialize};
use tallyho_core::model::{AttemptId, Checksum, Digest, Format, Hasher, Item, ItemId, ItemIndex};
use tempfile::SpooledTempFile;
use unicode_normalization::UnicodeNormalization;

use super::manifest;

/// How many items are kept at hand, for a preview.
pub const FIRST: usize = 5;

#[derive(Debug)]
pub struct Frozen {
    pub count: u32,
    pub sha256: Digest,
    pub first: Vec<Item>,
    /// The items that the run keeps although they are not among these: their inputs are gone, or the source cannot tell.
    pub standing: HashSet<ItemIndex>,
    /// To be read from its start.
    pub lines: SpooledTempFile,
}

impl Frozen {
    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.standing.is_empty()
    }
}

/// What a line says beside its item, so that an update can tell whether that has changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Lineage {
    /// The id and the key of the entry that a plan made it of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub entry: Option<(ItemId, Checksum)>,
    /// The outcome in another run that it was made of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<AttemptId>,
}

pub struct Freezer {
    format: String,
    lines: BufWriter<SpooledTempFile>,
    hasher: Hasher,
    count: u32,
    first: Vec<Item>,
    line: Vec<u8>,
}

impl Freezer {
    pub fn new() -> Self {
        let (format, lines) = (Format::ITEMS.to_string(), BufWriter::new(manifest::spool()));
        Self { format, lines, hasher: Hasher::default(), count: 0, first: Vec::new(), line: Vec::new() }
    }

    pub fn push(&mut self, item: &Item, lineage: &Lineage) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            format: &'a str,
            #[serde(flatten)]
            item: &'a Item,
            #[serde(flatten)]
            lineage: &'a Lineage,
        }
        self.line.clear();
        serde_json::to_writer(&mut self.line, &Line { format: &self.format, item, lineage })?;
        self.line.push(b'\n');
        self.count += 1;
        self.hasher.update(&self.line);
        if self.first.len() < FIRST {
            self.first.push(item.clone());
        }
        self.lines.write_all(&self.line).map_err(manifest::spool_error)
    }

    pub fn finish(self, standing: HashSet<ItemIndex>) -> io::Result<Frozen> {
        let mut lines = self.lines.into_inner().map_err(|error| manifest::spool_error(error.into_error()))?;
        lines.rewind()?;
        Ok(Frozen { count: self.count, sha256: self.hasher.finish(), first: self.first, standing, lines })
    }
}

/// Names that may each be used once. Only their hashes are kept, with the line that used each.
#[derive(Default)]
pub struct Claims(HashMap<[u8; 12], Claim>);

#[derive(Clone, Copy)]
struct Claim {
    line: u32,
    spelling: u32,
}

/// The line that came first, and whether it spelled the name in the same way.
pub struct Clash {
    pub line: u32,
    pub exact: bool,
}

impl Claims {
    /// Ids clash if a file system that ignores letter case, or how accents are stored, would confuse them.
    pub fn claim_id(&mut self, id: &ItemId, line: u32) -> Option<Clash> {
        let id = id.as_str();
        let folded = if id.is_ascii() { id.to_ascii_lowercase() } else { id.to_lowercase().nfc().collect() };
        self.claim(folded.as_bytes(), id.as_bytes(), line)
    }

    pub fn line_of(&self, name: &[u8]) -> Option<u32> {
        self.0.get(&key(name)).map(|claim| claim.line)
    }

    pub fn claim(&mut self, name: &[u8], spelling: &[u8], line: u32) -> Option<Clash> {
        let spelling = crc32fast::hash(spelling);
        match self.0.entry(key(name)) {
            hash_map::Entry::Occupied(first) => {
                Some(Clash { line: first.get().line, exact: first.get().spelling == spelling })
            }
            hash_map::Entry::Vacant(free) => {
                free.insert(Claim { line, spelling });
                None
            }
        }
    }
}

fn key(name: &[u8]) -> [u8; 12] {
    let digest = Digest::of(name);
    std::array::from_fn(|at| digest.0[at])
}
