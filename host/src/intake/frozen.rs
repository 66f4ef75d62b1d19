//! The items of a run, as the bytes of `items.jsonl`.

use std::{
    collections::{HashMap, hash_map},
    io::{self, BufRead},
};

use serde::Serialize;
use unicode_normalization::UnicodeNormalization;

use crate::{
    manifest::Spool,
    model::{Digest, Format, Hasher, Item, ItemId},
};

#[derive(Debug)]
pub struct Frozen {
    pub count: u32,
    pub sha256: Digest,
    spool: Spool,
}

impl Frozen {
    pub fn reader(&self) -> impl BufRead + '_ {
        self.spool.reader()
    }

    pub fn items(&self) -> impl Iterator<Item = io::Result<Item>> + '_ {
        self.spool.reader().lines().map(|line| Ok(serde_json::from_str(&line?)?))
    }
}

pub struct Freezer {
    format: String,
    spool: Spool,
    hasher: Hasher,
    count: u32,
    line: Vec<u8>,
}

impl Freezer {
    pub fn new() -> Self {
        let format = Format::ITEMS.to_string();
        Self { format, spool: Spool::default(), hasher: Hasher::default(), count: 0, line: Vec::new() }
    }

    pub fn push(&mut self, item: &Item) -> io::Result<()> {
        #[derive(Serialize)]
        struct Line<'a> {
            format: &'a str,
            #[serde(flatten)]
            item: &'a Item,
        }
        self.line.clear();
        serde_json::to_writer(&mut self.line, &Line { format: &self.format, item })?;
        self.line.push(b'\n');
        self.count += 1;
        self.hasher.update(&self.line);
        self.spool.append(&self.line)
    }

    pub fn finish(self) -> Frozen {
        Frozen { count: self.count, sha256: self.hasher.finish(), spool: self.spool }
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
