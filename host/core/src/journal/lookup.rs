//! Reads single lines again by their place, so that memory need not hold them.

use std::{
    cell::RefCell,
    collections::{HashMap, hash_map},
    fs::File,
    os::unix::fs::FileExt,
    path::PathBuf,
};

use anyhow::Context;

use super::{Place, line, segment_path};
use crate::model::{Term, event::Event};

pub struct Lookup {
    folder: PathBuf,
    open: RefCell<HashMap<Term, File>>,
}

impl Lookup {
    /// A run may have had more terms than a process may have open files.
    const OPEN_LIMIT: usize = 64;

    pub fn new(folder: PathBuf) -> Self {
        Self { folder, open: RefCell::default() }
    }

    pub fn event(&self, place: Place) -> anyhow::Result<Event> {
        let path = || segment_path(&self.folder, place.term);
        let read = || {
            let mut open = self.open.borrow_mut();
            if open.len() > Self::OPEN_LIMIT {
                open.clear();
            }
            let file = match open.entry(place.term) {
                hash_map::Entry::Occupied(entry) => entry.into_mut(),
                hash_map::Entry::Vacant(entry) => entry.insert(File::open(path())?),
            };
            let mut bytes = vec![0; place.length as usize];
            file.read_exact_at(&mut bytes, place.offset)?;
            line::decode(&bytes).map(|line| line.event).context("it changed after it was read")
        };
        read()
            .with_context(|| format!("cannot read the line at byte {} of {}", place.offset, path().display()))
    }
}
