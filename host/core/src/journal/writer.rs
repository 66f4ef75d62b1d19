//! Takes ownership of a run by creating its next segment, and appends to that.
//!
//! A claim creates the segment and then measures the one before. An owner syncs and then looks for a
//! successor. So whatever an owner has acknowledged lies within the length that its successor accepts.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use super::{Entry, Place, Reading, lease::Lease, line, segment_path};
use crate::{
    model::{
        Term,
        event::{Event, Mark, TermStart},
    },
    rundir::{FileError, files},
};

#[derive(Debug, thiserror::Error)]
pub enum ClaimError {
    #[error("another process has just taken the run")]
    Taken,
    #[error(transparent)]
    File(#[from] FileError),
}

/// A segment that has been created but has no first line yet.
pub struct Claim(Writer);

impl Claim {
    /// Claims the term after those of `reading`.
    pub fn new(folder: &Path, reading: &Reading) -> Result<Self, ClaimError> {
        let term = reading.last_term().map_or(Term::FIRST, Term::next);
        let path = segment_path(folder, term);
        fs::create_dir_all(folder).map_err(FileError::at(folder))?;
        let file = match File::create_new(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Err(ClaimError::Taken),
            file => Arc::new(file.map_err(FileError::at(&path))?),
        };
        Ok(Self(Writer {
            _lease: Lease::hold(Arc::clone(&file)).map_err(FileError::at(&path))?,
            syncer: Syncer { file, path, successor: segment_path(folder, term.next()) },
            term,
            buffer: Vec::new(),
            written: 0,
            last: Mark::default(),
            began: (jiff::Timestamp::now().as_microsecond(), Instant::now()),
        }))
    }

    pub fn term(&self) -> Term {
        self.0.term
    }

    /// Whether nothing was appended between `reading` and the claim. If it was, the journal must be read again.
    pub fn confirms(&self, folder: &Path, reading: &Reading) -> bool {
        let length = |term| File::open(segment_path(folder, term)).and_then(|file| file.metadata());
        reading.unsealed.iter().all(|&(term, read)| length(term).map_or(0, |metadata| metadata.len()) == read)
    }

    /// Writes the first line. If the disk refuses, the claim is given up.
    pub fn begin(self, start: TermStart) -> Result<(Writer, Entry), FileError> {
        let mut writer = self.0;
        let path = writer.syncer.path.clone();
        // A killed owner's last lines are accepted here, so they must be as durable as this one.
        if let (Some(folder), Some(seal)) = (path.parent(), start.seals.last()) {
            let _ = File::open(segment_path(folder, seal.term)).and_then(|file| file.sync_data());
        }
        let mut begin = || {
            let entry = writer.append(Event::Term(Box::new(start.clone())))?;
            writer.flush()?;
            path.parent().map_or(Ok(()), files::sync_folder).map_err(FileError::at(&path))?;
            Ok(entry)
        };
        let entry = begin().inspect_err(|_: &FileError| files::discard(&path))?;
        Ok((writer, entry))
    }
}

/// After any error it must be dropped: a line that follows a failed write could not be trusted.
pub struct Writer {
    term: Term,
    syncer: Syncer,
    buffer: Vec<u8>,
    written: u64,
    last: Mark,
    began: (i64, Instant),
    _lease: Lease,
}

impl Writer {
    pub fn term(&self) -> Term {
        self.term
    }

    pub fn last(&self) -> Mark {
        self.last
    }

    /// Adds a line to those that the next [`flush`](Self::flush) writes.
    pub fn append(&mut self, event: Event) -> Result<Entry, FileError> {
        let (start, at) = (self.buffer.len(), self.began.0 + self.began.1.elapsed().as_micros() as i64);
        self.last = line::encode(self.last, at, &event, &mut self.buffer)
            .map_err(FileError::at(&self.syncer.path))?;
        let length = (self.buffer.len() - start - 1) as u32;
        Ok(Entry { place: Place { term: self.term, offset: self.written + start as u64, length }, at, event })
    }

    /// Hands the lines to the system, where they survive the death of this process but not of the machine.
    pub fn flush(&mut self) -> Result<(), FileError> {
        (&*self.syncer.file).write_all(&self.buffer).map_err(FileError::at(&self.syncer.path))?;
        self.written += self.buffer.len() as u64;
        self.buffer.clear();
        Ok(())
    }

    pub fn syncer(&self) -> &Syncer {
        &self.syncer
    }
}

#[derive(Debug, thiserror::Error)]
pub enum SyncError {
    #[error("another process has taken the run over")]
    Deposed,
    #[error(transparent)]
    File(#[from] FileError),
}

/// Makes flushed lines durable, on any thread, while more are appended.
#[derive(Clone)]
pub struct Syncer {
    file: Arc<File>,
    path: PathBuf,
    successor: PathBuf,
}

impl Syncer {
    /// On success, all that was flushed before the call is part of the run for good.
    pub fn sync(&self) -> Result<(), SyncError> {
        self.file.sync_data().map_err(FileError::at(&self.path))?;
        if self.is_deposed() { Err(SyncError::Deposed) } else { Ok(()) }
    }

    pub fn is_deposed(&self) -> bool {
        files::forget_absence(&self.successor);
        self.successor.exists()
    }
}
