//! `items.jsonl`: checked against its hash once, and then read an item at a time.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::Context;
use memchr::memmem;
use serde::{Deserialize, de::IgnoredAny};

use super::{FrozenItems, RunDir};
use crate::model::{Format, FrozenItem, Hasher, ItemIndex, Refusal};

pub(super) const NAME: &str = "items.jsonl";

pub struct Items {
    path: PathBuf,
    file: File,
    /// Where each line starts, and where the last one ends.
    offsets: Vec<u64>,
}

impl Items {
    pub fn open(dir: &RunDir, frozen: &FrozenItems) -> Result<Self, Refusal> {
        let path = dir.given().join(NAME);
        let unreadable = |error| Refusal::new(format!("cannot read {}: {error}", path.display()));
        let file = File::open(dir.join(NAME)).map_err(unreadable)?;
        let mut reader = BufReader::with_capacity(1 << 18, &file);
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
        if hasher.finish() != frozen.sha256 || offsets.len() - 1 != frozen.count as usize {
            let path = path.display();
            return Err(Refusal::new(format!(
                "{path} has changed: its SHA-256 hash is not the one in run.json"
            ))
            .hint("restore the file from a copy of the run folder; other items need a new run"));
        }
        Ok(Self { path, file, offsets })
    }

    pub fn count(&self) -> u32 {
        (self.offsets.len() - 1) as u32
    }

    pub fn indices(&self) -> impl Iterator<Item = ItemIndex> + use<> {
        (0..self.count()).map(ItemIndex)
    }

    pub fn get(&self, index: ItemIndex) -> anyhow::Result<FrozenItem> {
        let read = || {
            let Some(&[start, end]) = self.offsets.get(index.get()..index.get() + 2) else {
                anyhow::bail!("there are only {}", self.count());
            };
            let mut line = vec![0; (end - start) as usize];
            self.file.read_exact_at(&mut line, start)?;
            Ok(serde_json::from_str(str::from_utf8(&line)?)?)
        };
        read().with_context(|| format!("cannot read item {} of {}", index.get() + 1, self.path.display()))
    }

    /// The weight of every item.
    pub fn weights(&self) -> anyhow::Result<Vec<f64>> {
        #[derive(Deserialize)]
        struct Weighed {
            weight: f64,
        }
        self.scan(|line| Ok(serde_json::from_str::<Weighed>(line)?.weight))
    }

    /// The items whose ids are `wanted`.
    pub fn find(&self, mut wanted: impl FnMut(&str) -> bool) -> anyhow::Result<Vec<ItemIndex>> {
        #[derive(Deserialize)]
        struct Named {
            id: String,
        }
        let found = self.scan(|line| Ok(wanted(&serde_json::from_str::<Named>(line)?.id)))?;
        Ok(self.indices().zip(found).filter_map(|(index, found)| found.then_some(index)).collect())
    }

    /// The same for one id, without parsing the others.
    pub fn find_one(&self, id: &str) -> anyhow::Result<Option<ItemIndex>> {
        let written = format!("\"id\":{}", serde_json::to_string(id)?);
        let finder = memmem::Finder::new(&written);
        let found = self.scan(|line| {
            Ok(finder.find(line.as_bytes()).is_some()
                && serde_json::from_str::<FrozenItem>(line)?.id.as_str() == id)
        })?;
        Ok(self.indices().zip(found).find_map(|(index, found)| found.then_some(index)))
    }

    /// Maps every item's line, which is much quicker than getting each.
    fn scan<T>(&self, mut map: impl FnMut(&str) -> serde_json::Result<T>) -> anyhow::Result<Vec<T>> {
        let mut scan = || {
            std::io::Seek::rewind(&mut &self.file)?;
            let (mut reader, mut line) = (BufReader::with_capacity(1 << 18, &self.file), String::new());
            let next = |_| {
                line.clear();
                reader.read_line(&mut line)?;
                Ok(map(&line)?)
            };
            self.indices().map(next).collect::<anyhow::Result<_>>()
        };
        scan().with_context(|| format!("cannot read {}", self.path.display()))
    }
}
