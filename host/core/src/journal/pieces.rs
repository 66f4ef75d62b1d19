//! Cuts segments into pieces and decodes them, on a few threads, as that is most of the work of opening a run.

use std::{
    io::{self, BufRead, BufReader, Read},
    iter,
    sync::mpsc,
    thread,
};

use super::line::{self, Line};
use crate::model::Term;

/// No intact line is longer, so garbage without line ends cannot fill the memory.
pub const LINE_LIMIT: u64 = 128 << 20;
const BLOCK: u64 = 128 << 10;
/// The fold cannot keep up with more.
const MOST_THREADS: usize = 4;
const BLOCKS_A_THREAD: usize = 3;

/// The bytes up to and including a line end or a zero. Zeros may stand where a line end was, next to an intact line.
pub struct Piece {
    pub bytes: u64,
    /// How many of them come before that end.
    pub content: u32,
    pub line: Option<Line>,
}

/// Some whole lines of a segment.
pub struct Block<T> {
    pub term: Term,
    pub lines: T,
    /// If it is the last, how many bytes the segment had.
    pub end: Option<u64>,
}

impl Block<Vec<u8>> {
    fn decode(self) -> Block<Vec<Piece>> {
        Block { term: self.term, lines: decode(&self.lines), end: self.end }
    }
}

/// Those of a segment's `file`, which counts as empty if it is missing.
pub fn blocks(term: Term, file: io::Result<impl Read>) -> impl Iterator<Item = io::Result<Block<Vec<u8>>>> {
    let mut rest = Some(file.map(|file| Cutter { reader: BufReader::new(file), length: 0 }));
    iter::from_fn(move || {
        let cut = match rest.take()? {
            Ok(mut cutter) => cutter.next().inspect(|(_, end)| rest = end.is_none().then_some(Ok(cutter))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok((Vec::new(), Some(0))),
            Err(error) => Err(error),
        };
        Some(cut.map(|(lines, end)| Block { term, lines, end }))
    })
}

/// Gives `take` each block in order. The threads work across segments, since a run may have many short ones.
pub fn decode_all<E>(
    mut blocks: impl Iterator<Item = Result<Block<Vec<u8>>, E>>,
    mut take: impl FnMut(Block<Vec<Piece>>),
) -> Result<(), E> {
    thread::scope(|scope| {
        let lane = |_| {
            let ((give, given), (answer, answers)) = (mpsc::channel::<Block<Vec<u8>>>(), mpsc::channel());
            let work = move || given.iter().try_for_each(|block| answer.send(block.decode()).ok());
            thread::Builder::new().spawn_scoped(scope, work).ok().map(|_| (give, answers))
        };
        // A short journal is not worth any threads.
        let (mut lanes, mut bytes) = (Vec::new(), 0);
        while lanes.is_empty() {
            let Some(block) = blocks.next().transpose()? else { return Ok(()) };
            bytes += block.lines.len() as u64;
            take(block.decode());
            if bytes >= BLOCK {
                let count = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
                lanes.extend((0..count).map_while(lane));
            }
        }
        let (mut blocks, mut given, mut taken) = (blocks.fuse(), 0, 0);
        loop {
            // A lane fails only by a panic, which the scope passes on.
            if given - taken < lanes.len() * BLOCKS_A_THREAD
                && let Some(block) = blocks.next()
            {
                let _ = lanes[given % lanes.len()].0.send(block?);
                given += 1;
            } else if taken < given {
                lanes[taken % lanes.len()].1.recv().into_iter().for_each(&mut take);
                taken += 1;
            } else {
                return Ok(());
            }
        }
    })
}

struct Cutter<R> {
    reader: BufReader<R>,
    length: u64,
}

impl<R: Read> Cutter<R> {
    /// The `lines` and `end` of a block. A torn last line is left out, and is no damage: nothing in it was acknowledged.
    fn next(&mut self) -> io::Result<(Vec<u8>, Option<u64>)> {
        let mut block = Vec::with_capacity(BLOCK as usize + 1024);
        let start = self.reader.by_ref().take(BLOCK).read_to_end(&mut block)? as u64;
        let rest = self.reader.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut block)? as u64;
        self.length += start + rest;
        let whole = memchr::memrchr(b'\n', &block).map_or(0, |at| at + 1);
        let is_at_end = start < BLOCK || (whole < block.len() && rest < LINE_LIMIT);
        if is_at_end && !block[whole..].contains(&0) {
            block.truncate(whole);
        }
        Ok((block, is_at_end.then_some(self.length)))
    }
}

fn decode(mut block: &[u8]) -> Vec<Piece> {
    let mut pieces = Vec::with_capacity(block.len() / 256);
    while !block.is_empty() {
        let (piece, rest) = block.split_at(memchr::memchr2(b'\n', 0, block).map_or(block.len(), |at| at + 1));
        let content = piece.strip_suffix(b"\0").unwrap_or(piece).trim_ascii_end();
        let line = line::decode(content);
        // A run of zeros is one piece.
        match pieces.last_mut() {
            Some(Piece { bytes, line: None, .. }) if line.is_none() => *bytes += piece.len() as u64,
            _ => pieces.push(Piece { bytes: piece.len() as u64, content: content.len() as u32, line }),
        }
        block = rest;
    }
    pieces
}
