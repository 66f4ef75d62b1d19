//! Reads the journal as it grows, for display. It passes over damage, and heeds no seal.

use std::{
    fs::File,
    io::{self, Read, Seek, SeekFrom},
    path::PathBuf,
};

use super::{Entry, Place, pieces, segment_path};
use crate::model::Term;

pub struct Tail {
    folder: PathBuf,
    term: Term,
    offset: u64,
}

impl Tail {
    /// From the first line on.
    pub fn new(folder: PathBuf) -> Self {
        Self { folder, term: Term::FIRST, offset: 0 }
    }

    /// Shows `see` the entries that have come since the last call.
    pub fn read(&mut self, mut see: impl FnMut(Entry)) -> io::Result<()> {
        loop {
            let is_over = segment_path(&self.folder, self.term.next()).exists();
            let rest = File::open(segment_path(&self.folder, self.term)).and_then(|mut file| {
                let length = file.metadata()?.len();
                file.seek(SeekFrom::Start(self.offset))?;
                Ok(file.take(length.saturating_sub(self.offset)))
            });
            pieces::decode_all(pieces::blocks(self.term, rest), |block| {
                for piece in block.lines {
                    let place = Place { term: self.term, offset: self.offset, length: piece.content };
                    self.offset += piece.bytes;
                    if let Some(line) = piece.line {
                        see(Entry { place, at: line.at, event: line.event });
                    }
                }
            })?;
            if !is_over {
                return Ok(());
            }
            (self.term, self.offset) = (self.term.next(), 0);
        }
    }
}
