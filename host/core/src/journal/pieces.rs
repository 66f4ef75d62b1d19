//! Cuts a segment into pieces and decodes them, on a few threads, as that is most of the work of opening a run.

use std::{
    io::{self, BufRead, BufReader, Read},
    sync::mpsc,
    thread,
};

use super::line::{self, Line};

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

/// Gives `take` each piece in order, and then tells how many bytes there were.
pub fn read(file: impl Read, mut take: impl FnMut(Piece)) -> io::Result<u64> {
    let mut blocks = Blocks { reader: BufReader::new(file), length: 0, is_at_end: false };
    decode(&blocks.next()?).into_iter().for_each(&mut take);
    if blocks.is_at_end {
        return Ok(blocks.length);
    }
    thread::scope(|scope| {
        let mut lanes = Vec::new();
        for _ in 0..thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS) {
            let ((give, given), (answer, answers)) = (mpsc::channel::<Vec<u8>>(), mpsc::channel());
            let work = move || given.iter().try_for_each(|block| answer.send(decode(&block)).ok());
            thread::Builder::new().spawn_scoped(scope, work)?;
            lanes.push((give, answers));
        }
        let (mut given, mut taken) = (0, 0);
        while !blocks.is_at_end || taken < given {
            // A lane fails only by a panic, which the scope passes on.
            if !blocks.is_at_end && given - taken < lanes.len() * BLOCKS_A_THREAD {
                let _ = lanes[given % lanes.len()].0.send(blocks.next()?);
                given += 1;
            } else {
                lanes[taken % lanes.len()].1.recv().into_iter().flatten().for_each(&mut take);
                taken += 1;
            }
        }
        Ok(blocks.length)
    })
}

struct Blocks<R> {
    reader: BufReader<R>,
    length: u64,
    is_at_end: bool,
}

impl<R: Read> Blocks<R> {
    /// Some whole lines. A torn last line is left out, and is no damage: nothing in it was acknowledged.
    fn next(&mut self) -> io::Result<Vec<u8>> {
        let mut block = Vec::with_capacity(BLOCK as usize + 1024);
        let start = self.reader.by_ref().take(BLOCK).read_to_end(&mut block)? as u64;
        let rest = self.reader.by_ref().take(LINE_LIMIT).read_until(b'\n', &mut block)? as u64;
        self.length += start + rest;
        let whole = memchr::memrchr(b'\n', &block).map_or(0, |at| at + 1);
        self.is_at_end = start < BLOCK || (whole < block.len() && rest < LINE_LIMIT);
        if self.is_at_end && !block[whole..].contains(&0) {
            block.truncate(whole);
        }
        Ok(block)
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
