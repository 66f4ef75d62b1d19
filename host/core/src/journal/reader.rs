//! Reads the whole journal in order. Damage costs only the damaged lines, and is reported.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::Path,
};

use super::{
    Entry, Place, line,
    pieces::{self, Block, LINE_LIMIT, Piece},
    segment_path,
};
use crate::model::{
    Code, Format, Problem, Refusal, Term,
    event::{Damage, Event, Mark, Seal},
};

/// What a reading found beside the entries.
#[derive(Debug, Default)]
pub struct Reading {
    /// For each segment, the seal that it has or would now get.
    pub seals: Vec<Seal>,
    /// The length of each file that had no seal, to tell whether it has grown since.
    pub(super) unsealed: Vec<(Term, u64)>,
}

impl Reading {
    pub fn last_term(&self) -> Option<Term> {
        self.seals.last().map(|seal| seal.term)
    }

    /// Those for the next header. If it had all, a run that is updated daily would grow by the square of its age.
    pub fn last_seals(&self) -> Vec<Seal> {
        const REPEATS: usize = 4;
        self.seals[self.seals.len().saturating_sub(REPEATS)..].to_vec()
    }
}

/// Gives `visit` every intact entry and every damage in the terms before `before`, in order.
///
/// `witness` is a line that is known to have been written, so that the loss of a tail is noticed.
pub fn read(
    folder: &Path,
    before: Option<Term>,
    witness: Option<(Term, Mark)>,
    mut visit: impl FnMut(Result<Entry, Damage>),
) -> Result<Reading, Refusal> {
    let unreadable = |path: &Path, error| Refusal::new(format!("cannot read {}: {error}", path.display()));
    let mut terms = list(folder).map_err(|error| unreadable(folder, error))?;
    terms.retain(|&term| before.is_none_or(|before| term < before));
    let mut seals = BTreeMap::new();
    for &term in &terms {
        seals.extend(seals_in(&segment_path(folder, term))?.into_iter().map(|seal| (seal.term, seal)));
    }
    terms.extend(seals.keys().copied().chain(witness.map(|(term, _)| term)));

    let blocks = terms.into_iter().flat_map(|term| {
        let (path, limit) =
            (segment_path(folder, term), seals.get(&term).map_or(u64::MAX, |seal| seal.bytes));
        let blocks = pieces::blocks(term, File::open(&path).map(|file| file.take(limit)));
        blocks.map(move |block| block.map_err(|error| unreadable(&path, error)))
    });
    let (mut reading, mut current) = (Reading::default(), None);
    pieces::decode_all(blocks, |Block { term, lines, end }| {
        let mut segment = current.take().unwrap_or_else(|| Segment::new(term));
        lines.into_iter().for_each(|piece| segment.take(piece, &mut visit));
        let Some(length) = end else {
            current = Some(segment);
            return;
        };
        let seal = seals.get(&term).copied();
        let witnessed = witness.filter(|&(witnessed, _)| witnessed == term).map(|(_, mark)| mark);
        if let Some(expected) = seal.map(|seal| seal.last).or(witnessed) {
            segment.expect(expected, &mut visit);
        }
        if seal.is_none() {
            reading.unsealed.push((term, length));
        }
        reading.seals.push(seal.unwrap_or(Seal { term, bytes: segment.offset, last: segment.furthest }));
    })?;
    Ok(reading)
}

fn list(folder: &Path) -> io::Result<BTreeSet<Term>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(BTreeSet::new()),
        entries => entries?.collect::<io::Result<Vec<_>>>()?,
    };
    let term = |entry: &fs::DirEntry| {
        let term = Term(entry.file_name().to_str()?.strip_suffix(".jsonl")?.parse().ok()?);
        (segment_path(folder, term) == entry.path()).then_some(term)
    };
    Ok(entries.iter().filter_map(term).collect())
}

/// The seals in a segment's first line. A format from a later release is refused.
fn seals_in(path: &Path) -> Result<Vec<Seal>, Refusal> {
    let mut first = Vec::new();
    // The reading proper reports a file that cannot be read.
    let _ =
        File::open(path).and_then(|file| BufReader::new(file.take(LINE_LIMIT)).read_until(b'\n', &mut first));
    if let Some(format) = line::format_of(&first).filter(|format| Format::JOURNAL.is_older_than(format)) {
        Format::JOURNAL.check(&format, path)?;
    }
    match line::decode(first.trim_ascii_end()).map(|line| line.event) {
        Some(Event::Term(start)) => Ok(start.seals),
        _ => Ok(Vec::new()),
    }
}

/// The state of the reading of one segment.
struct Segment {
    term: Term,
    /// The end of the last whole line.
    offset: u64,
    /// The end of the last intact line.
    intact_to: u64,
    last: Mark,
    /// The intact line with the highest number, which is the last unless lines are out of order.
    furthest: Mark,
    /// The offset of the last damage.
    reported: Option<u64>,
}

impl Segment {
    fn new(term: Term) -> Self {
        let (offset, intact_to, last, furthest, reported) = Default::default();
        Self { term, offset, intact_to, last, furthest, reported }
    }

    fn take(&mut self, Piece { bytes, content, line }: Piece, visit: &mut impl FnMut(Result<Entry, Damage>)) {
        let place = Place { term: self.term, offset: self.offset, length: content };
        self.offset += bytes;
        let Some(line) = line else {
            return self.report(visit, |last| format!("what follows line {last} is unreadable"));
        };
        if line.previous != self.last.sum || line.mark.line != self.last.line.wrapping_add(1) {
            let next = line.mark.line;
            self.report(visit, |last| {
                format!("line {last} is followed by line {next}, which was not written after it")
            });
        }
        (self.last, self.intact_to) = (line.mark, self.offset);
        self.furthest = std::cmp::max_by_key(self.furthest, line.mark, |mark| mark.line);
        visit(Ok(Entry { place, at: line.at, event: line.event }));
    }

    fn expect(&mut self, expected: Mark, visit: &mut impl FnMut(Result<Entry, Damage>)) {
        if self.furthest.line <= expected.line && self.furthest != expected {
            self.report(visit, |last| format!("it ends after line {last}, but had {} lines", expected.line));
        }
    }

    /// All that lies between two intact lines is one damage.
    fn report(&mut self, visit: &mut impl FnMut(Result<Entry, Damage>), what: impl FnOnce(u64) -> String) {
        if self.reported.replace(self.intact_to) != Some(self.intact_to) {
            let file = segment_path(Path::new("journal"), self.term);
            let message = format!("{} at byte {}: {}", file.display(), self.intact_to, what(self.last.line));
            let settings = "; any change that this term made to validators or settings is lost with it";
            let lost = if self.intact_to == 0 && self.term > Term::FIRST { settings } else { "" };
            let problem = Problem::error(Code::JournalDamaged, message + lost);
            visit(Err(Damage { term: self.term, offset: self.intact_to, problem }));
        }
    }
}
