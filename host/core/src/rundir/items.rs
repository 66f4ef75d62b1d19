//! `items.jsonl` and the chunks in `updates/`: each is checked against its hash once, and then read an item at a time.

use std::{
    cell::RefCell,
    collections::{HashMap, hash_map},
    fs::File,
    io::{self, BufRead, BufReader, Read},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::Context;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{FileError, FrozenItems, RunDir, files};
use crate::model::{Chunk, Format, FrozenItem, Hasher, ItemIndex, Refusal};

pub(super) const NAME: &str = "items.jsonl";
/// A run may have had more updates than a process may have open files.
const OPEN_LIMIT: usize = 64;
const BUFFER: usize = 64 << 10;

/// All that a run has ever had. The ledger tells which it still has.
pub struct Items {
    dir: RunDir,
    /// In the order of their indices.
    parts: Vec<Part>,
    open: RefCell<HashMap<usize, File>>,
}

struct Part {
    /// Within the run folder.
    name: PathBuf,
    first: ItemIndex,
    /// Where each line starts, and where the last one ends.
    offsets: Vec<u64>,
}

impl RunDir {
    pub const UPDATES: &str = "updates";

    /// It counts once the journal has its update.
    pub fn store_chunk(&self, chunk: Chunk, mut lines: impl Read) -> Result<(), FileError> {
        if chunk.count == 0 {
            return Ok(());
        }
        files::replace_with(&self.join(name_of(chunk)), |file| io::copy(&mut lines, file).map(drop))?;
        files::sync_folder(self.root()).map_err(FileError::at(self.root()))
    }
}

fn name_of(chunk: Chunk) -> PathBuf {
    format!("{}/{}.jsonl", RunDir::UPDATES, chunk.sha256).into()
}

impl Items {
    pub fn open(dir: &RunDir, &FrozenItems { count, sha256, .. }: &FrozenItems) -> Result<Self, Refusal> {
        let mut items = Self { dir: dir.clone(), parts: Vec::new(), open: RefCell::default() };
        items.add_file(NAME.into(), Chunk { first: ItemIndex(0), count, sha256 }, "run.json")?;
        Ok(items)
    }

    /// Adds those of a run's `chunks` that are not here yet.
    pub fn catch_up(&mut self, chunks: &[Chunk]) -> Result<(), Refusal> {
        let new = chunks.get(self.parts.len() - 1..).unwrap_or_default();
        new.iter().try_for_each(|&chunk| self.add_file(name_of(chunk), chunk, "the journal"))
    }

    /// Refuses a chunk that is not in the folder as it says.
    pub fn check(&self, chunk: Chunk) -> Result<(), Refusal> {
        if chunk.count == 0 {
            return Ok(());
        }
        files::forget_absence(&self.dir.join(name_of(chunk)));
        self.index(name_of(chunk), chunk, "the request").map(drop)
    }

    fn add_file(&mut self, name: PathBuf, chunk: Chunk, witness: &str) -> Result<(), Refusal> {
        self.index(name, chunk, witness).map(|part| self.parts.push(part))
    }

    /// `witness` is where the chunk's hash is from.
    fn index(&self, name: PathBuf, chunk: Chunk, witness: &str) -> Result<Part, Refusal> {
        let path = self.dir.given().join(&name);
        let unreadable = |error| Refusal::new(format!("cannot read {}: {error}", path.display()));
        let mut reader =
            BufReader::with_capacity(BUFFER, File::open(self.dir.join(&name)).map_err(unreadable)?);
        let (mut hasher, mut first, mut offsets) = (Hasher::default(), Vec::new(), vec![0]);
        let mut length = reader.read_until(b'\n', &mut first).map_err(unreadable)? as u64;
        if length > 0 {
            Format::ITEMS.parse::<IgnoredAny>(&first, &path)?;
            hasher.update(&first);
            offsets.push(length);
        }
        while let block @ [_, ..] = reader.fill_buf().map_err(unreadable)? {
            hasher.update(block);
            offsets.extend(memchr::memchr_iter(b'\n', block).map(|at| length + at as u64 + 1));
            let read = block.len();
            length += read as u64;
            reader.consume(read);
        }
        if hasher.finish() != chunk.sha256 || offsets.len() - 1 != chunk.count as usize {
            let path = path.display();
            return Err(Refusal::new(format!(
                "{path} has changed: its SHA-256 hash is not the one in {witness}"
            ))
            .hint(
                "restore the file from a copy of the run folder; --update is the way to change the items",
            ));
        }
        Ok(Part { name, first: chunk.first, offsets })
    }

    pub fn get(&self, index: ItemIndex) -> anyhow::Result<FrozenItem> {
        self.read(index)
    }

    /// Any view of an item's line.
    pub fn read<T: DeserializeOwned>(&self, index: ItemIndex) -> anyhow::Result<T> {
        let number = self.parts.partition_point(|part| part.first <= index) - 1;
        let part = &self.parts[number];
        let at = index.get() - part.first.get();
        let read = || {
            let Some(&[start, end]) = part.offsets.get(at..at + 2) else {
                anyhow::bail!("there are only {}", part.offsets.len() - 1);
            };
            let mut open = self.open.borrow_mut();
            if open.len() > OPEN_LIMIT {
                open.clear();
            }
            let file = match open.entry(number) {
                hash_map::Entry::Occupied(entry) => entry.into_mut(),
                hash_map::Entry::Vacant(entry) => entry.insert(File::open(self.dir.join(&part.name))?),
            };
            let mut line = vec![0; (end - start) as usize];
            file.read_exact_at(&mut line, start)?;
            Ok(serde_json::from_str(str::from_utf8(&line)?)?)
        };
        read().with_context(|| {
            format!("cannot read item {} of {}", at + 1, self.dir.given().join(&part.name).display())
        })
    }

    /// Shows `see` every line, which is much quicker than getting each.
    pub fn scan(&self, mut see: impl FnMut(ItemIndex, &str) -> serde_json::Result<()>) -> anyhow::Result<()> {
        let mut line = String::new();
        for part in &self.parts {
            let mut scan = || {
                let mut reader = BufReader::with_capacity(BUFFER, File::open(self.dir.join(&part.name))?);
                for index in (part.first.0..).take(part.offsets.len() - 1) {
                    line.clear();
                    reader.read_line(&mut line)?;
                    see(ItemIndex(index), &line)?;
                }
                anyhow::Ok(())
            };
            scan().with_context(|| format!("cannot read {}", self.dir.given().join(&part.name).display()))?;
        }
        Ok(())
    }
}
