//! Bytes by offset, from a stretch of a file that may be compressed.

use std::{
    fs::File,
    io::{self, BufReader, Read},
    os::unix::fs::{FileExt, MetadataExt},
    sync::{Arc, Mutex},
};

use bzip2::bufread::MultiBzDecoder;
use flate2::bufread::{DeflateDecoder, MultiGzDecoder};

/// Compressed data can only be read from its start. Streams that stopped part-way wait here, so that items
/// which take successive rows of one archive inflate it once per process, and not once per item.
static PARKED: Mutex<Vec<Inflater>> = Mutex::new(Vec::new());
const PARKED_LIMIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Packing {
    Stored,
    Deflate,
    Gzip,
    Bzip2,
}

#[derive(Clone, Debug)]
pub struct Source {
    file: Arc<File>,
    identity: Identity,
    /// The stored length.
    length: u64,
    packing: Packing,
}

/// Tells this stretch of this version of a file from any other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Identity {
    inode: (u64, u64),
    changed: (i64, i64),
    start: u64,
}

impl Source {
    pub fn whole(file: File) -> io::Result<Self> {
        let stat = file.metadata()?;
        let changed = (stat.ctime(), stat.ctime_nsec());
        let identity = Identity { inode: (stat.dev(), stat.ino()), changed, start: 0 };
        Ok(Self { file: Arc::new(file), identity, length: stat.len(), packing: Packing::Stored })
    }

    /// Another stretch of the same file.
    pub fn stretch(&self, start: u64, length: u64, packing: Packing) -> Self {
        Self { file: self.file.clone(), identity: Identity { start, ..self.identity }, length, packing }
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    pub fn stored_length(&self) -> u64 {
        self.length
    }

    pub fn stream(&self, position: u64) -> Stream {
        Stream { source: self.clone(), position, inflater: None }
    }

    /// How many bytes there are, counting no further than `wanted`.
    pub fn available(&self, wanted: u64) -> io::Result<u64> {
        if self.packing == Packing::Stored {
            return Ok(self.length.min(wanted));
        }
        let mut stream = self.stream(wanted);
        Ok(stream.inflater()?.position)
    }

    fn inflater(&self, position: u64) -> Inflater {
        let parked = PARKED.lock().ok().and_then(|mut parked| {
            let usable =
                |(_, other): &(usize, &Inflater)| other.of == self.identity && other.position <= position;
            let (nearest, _) =
                parked.iter().enumerate().filter(usable).max_by_key(|(_, other)| other.position)?;
            Some(parked.remove(nearest))
        });
        parked.unwrap_or_else(|| {
            let stored = self.stretch(self.identity.start, self.length, Packing::Stored).stream(0);
            let stored = BufReader::with_capacity(1 << 16, stored);
            let decoder: Box<dyn Read + Send> = match self.packing {
                Packing::Gzip => Box::new(MultiGzDecoder::new(stored)),
                Packing::Bzip2 => Box::new(MultiBzDecoder::new(stored)),
                _ => Box::new(DeflateDecoder::new(stored)),
            };
            Inflater { of: self.identity, decoder, position: 0, spent: false }
        })
    }
}

struct Inflater {
    of: Identity,
    decoder: Box<dyn Read + Send>,
    position: u64,
    /// It has met the end or an error, so nobody else can use it.
    spent: bool,
}

impl Read for Inflater {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let read = self.decoder.read(buffer);
        self.spent |= !buffer.is_empty() && !matches!(read, Ok(1..));
        let count = read.map_err(|error| match error.kind() {
            _ if error.raw_os_error().is_some() => error,
            io::ErrorKind::UnexpectedEof => {
                io::Error::other("it is truncated: its compressed data stops short")
            }
            _ => io::Error::other(format!("its compressed data is damaged: {error}")),
        })?;
        self.position += count as u64;
        Ok(count)
    }
}

/// Reads a source's unpacked bytes from `position` on.
pub struct Stream {
    source: Source,
    pub position: u64,
    inflater: Option<Inflater>,
}

impl Stream {
    /// An inflater at `position`, or at the end if that comes first.
    fn inflater(&mut self) -> io::Result<&mut Inflater> {
        let position = self.position;
        self.inflater.take_if(|inflater| inflater.position > position);
        let inflater = self.inflater.get_or_insert_with(|| self.source.inflater(position));
        let gap = position - inflater.position;
        if gap > 0 {
            io::copy(&mut inflater.take(gap), &mut io::sink())?;
        }
        Ok(inflater)
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = if self.source.packing == Packing::Stored {
            let left = self.source.length.saturating_sub(self.position);
            let wanted = buffer.len().min(usize::try_from(left).unwrap_or(usize::MAX));
            if wanted == 0 {
                return Ok(0);
            }
            let offset = self.source.identity.start.saturating_add(self.position);
            self.source.file.read_at(&mut buffer[..wanted], offset)?
        } else {
            self.inflater()?.read(buffer)?
        };
        self.position += count as u64;
        Ok(count)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if let Some(inflater) = self.inflater.take().filter(|inflater| !inflater.spent)
            && let Ok(mut parked) = PARKED.lock()
        {
            if parked.len() == PARKED_LIMIT {
                parked.remove(0);
            }
            parked.push(inflater);
        }
    }
}
