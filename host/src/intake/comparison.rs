//! Compares what a source lists now with the items of a run, and makes an update of the difference.

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, BufReader, BufWriter, Read, Seek, SeekFrom, Write},
    ops::Range,
};

use serde::{Deserialize, de::IgnoredAny};
use tallyho_core::{
    ledger::{Run, drift::Recorded},
    model::{
        AttemptId, ChangeCounts, Checksum, Chunk, Digest, Hasher, Item, ItemId, ItemIndex, Job, Object,
        Settings, StoredSource, Update,
    },
    rundir::Stamps,
};
use tempfile::SpooledTempFile;

use super::{Intake, Request, entries::scan_latest, manifest, program, workload};

/// Reads a source for the job of `run`. Entries without ids get the numbers that they have there.
pub fn again(run: &Run, request: &Request) -> anyhow::Result<Intake> {
    let all_settings = run.ledger.terms.values().map(|term| &term.start.settings).chain([&run.spec.settings]);
    let need_fields = all_settings.flat_map(Settings::need_fields).map(String::from).collect();
    let request = &Request { need_fields, ..request.clone() };
    match &run.spec.job {
        Job::Program(program) => program::read(program.clone(), request, Some(run)),
        Job::Workload(workload) => workload::again(run, workload, request),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    /// It is new, but of an entry that the run has, which a plan now splits in another way.
    Replanned,
    /// Its fields differ, or it was made of another outcome.
    Edited,
    /// Its line is the same, but a file that it names is not.
    InputChanged,
    Removed,
}

pub struct Difference {
    pub id: ItemId,
    pub change: Change,
    /// Unless the run has never had this id.
    pub place: Option<ItemIndex>,
    /// Where its new line is, and a hash of that.
    line: Range<u64>,
    sum: Checksum,
}

pub struct Changes {
    /// In the order of the source, and then those that it no longer has.
    pub list: Vec<Difference>,
    pub origin: String,
    pub source: Option<StoredSource>,
    lines: SpooledTempFile,
}

/// The latest item with some id.
struct Former {
    place: ItemIndex,
    index: ItemIndex,
    sum: Checksum,
    entry: Option<ItemId>,
}

/// What is needed of every line.
#[derive(Deserialize)]
struct Head {
    id: ItemId,
    inputs: Option<IgnoredAny>,
    entry: Option<(ItemId, IgnoredAny)>,
}

/// What decides an item's work. A fault's words do not, as they name its line.
#[derive(Deserialize, PartialEq)]
struct Substance {
    item: Object,
    #[serde(default)]
    needs: Object,
    fault: Option<IgnoredAny>,
    from: Option<AttemptId>,
}

impl Changes {
    /// With `stamps`, the items' input files are compared too.
    pub fn between(
        run: &Run,
        Intake { items, origin, source, .. }: Intake,
        mut stamps: Option<Stamps>,
    ) -> anyhow::Result<Self> {
        let mut formers = HashMap::with_capacity(run.ledger.counts.total as usize);
        scan_latest(run, |place, index, line| {
            let Head { id, entry, .. } = serde_json::from_str(line)?;
            formers.insert(
                id,
                Former { place, index, sum: Checksum::of(line.as_bytes()), entry: entry.map(|(id, _)| id) },
            );
            Ok(())
        })?;
        let active = formers.values().filter(|former| run.ledger.is_active(former.index));
        let planned = HashSet::<ItemId>::from_iter(active.filter_map(|former| former.entry.clone()));

        let (mut list, mut reader, mut text, mut end) =
            (Vec::new(), BufReader::new(items.lines), String::new(), 0);
        while let length @ 1.. = reader.read_line(&mut text)? {
            let (Head { id, inputs, entry }, sum) =
                (serde_json::from_str(&text)?, Checksum::of(text.as_bytes()));
            let former = formers.remove(&id);
            let change = match former.as_ref().filter(|former| run.ledger.is_active(former.index)) {
                None if entry.is_some_and(|(entry, _)| planned.contains(&entry)) => Some(Change::Replanned),
                None => Some(Change::Added),
                Some(former)
                    if former.sum != sum
                        && run.items.read::<Substance>(former.index)? != serde_json::from_str(&text)? =>
                {
                    Some(Change::Edited)
                }
                Some(former) => match stamps.as_mut().filter(|_| inputs.is_some()) {
                    Some(stamps) => input_changed(run, former.index, stamps)?.then_some(Change::InputChanged),
                    None => None,
                },
            };
            let (line, place) = (end..end + length as u64, former.map(|former| former.place));
            end = line.end;
            list.extend(change.map(|change| Difference { id, change, place, line, sum }));
            text.clear();
        }

        let mut gone = Vec::from_iter(formers);
        gone.retain(|(_, former)| {
            run.ledger.is_active(former.index) && !items.standing.contains(&former.index)
        });
        gone.sort_by_key(|(_, former)| former.place);
        list.extend(gone.into_iter().map(|(id, Former { place, sum, .. })| Difference {
            id,
            change: Change::Removed,
            place: Some(place),
            line: 0..0,
            sum,
        }));
        Ok(Self { list, origin, source, lines: reader.into_inner() })
    }

    pub fn counts(&self) -> ChangeCounts {
        let mut counts = ChangeCounts::default();
        for difference in &self.list {
            match difference.change {
                Change::Added | Change::Replanned => counts.added += 1,
                Change::Edited | Change::InputChanged => counts.changed += 1,
                Change::Removed => counts.retired += 1,
            }
        }
        counts
    }

    /// A hash of the edits and removals, if there are any. It stays the same as rows are added.
    pub fn edits(&self) -> Option<Digest> {
        let edits = self.list.iter().filter(|it| matches!(it.change, Change::Edited | Change::Removed));
        let sums = Vec::from_iter(edits.flat_map(|it| it.sum.digits()));
        (!sums.is_empty()).then(|| Digest::of(&sums))
    }

    /// Leaves out the new entries. A number that comes as another goes may be an edited row, and stays.
    pub fn leave_out_additions(&mut self) {
        let is_number = |it: &Difference| {
            it.id.as_str().split('-').next().is_some_and(|start| start.parse::<u64>().is_ok())
        };
        let numbers_go = self.list.iter().any(|it| it.change == Change::Removed && is_number(it));
        let before = self.list.len();
        self.list.retain(|it| it.change != Change::Added || (numbers_go && is_number(it)));
        if let Some(source) = self.source.as_mut().filter(|_| self.list.len() < before) {
            source.version = None;
        }
    }

    /// The first few items that would run.
    pub fn first(&mut self, count: usize) -> anyhow::Result<Vec<Item>> {
        let coming = self.list.iter().filter(|it| it.change != Change::Removed).take(count);
        coming.map(|it| Ok(serde_json::from_slice(&read(&mut self.lines, &it.line)?)?)).collect()
    }

    /// With the lines of its chunk. None if the run would stay just as it is.
    pub fn update(&mut self, run: &Run) -> anyhow::Result<Option<(Update, SpooledTempFile)>> {
        let growth = &run.ledger.growth;
        if self.list.is_empty() && (&self.origin, &self.source) == (&growth.origin, &growth.source) {
            return Ok(None);
        }
        let (gone, mut coming): (Vec<_>, Vec<_>) =
            self.list.iter().partition(|it| it.change == Change::Removed);
        coming.sort_by_key(|it| it.place.is_none());
        let (mut chunk, mut hasher) = (BufWriter::new(manifest::spool()), Hasher::default());
        for difference in &coming {
            let line = read(&mut self.lines, &difference.line)?;
            hasher.update(&line);
            chunk.write_all(&line).map_err(manifest::spool_error)?;
        }
        let mut lines = chunk.into_inner().map_err(|error| manifest::spool_error(error.into_error()))?;
        lines.rewind()?;
        let update = Update {
            number: growth.updates + 1,
            chunk: Chunk {
                first: run.ledger.next_index(),
                count: coming.len() as u32,
                sha256: hasher.finish(),
            },
            places: coming.iter().filter_map(|it| it.place).collect(),
            retired: gone.iter().filter_map(|it| it.place).collect(),
            origin: self.origin.clone(),
            source: self.source.clone(),
        };
        Ok(Some((update, lines)))
    }
}

/// Since the item's outcome, or else since its checkpoint.
fn input_changed(run: &Run, index: ItemIndex, stamps: &mut Stamps) -> anyhow::Result<bool> {
    let saved = run.ledger.checkpoints.get(&index).map(|saved| &saved.last);
    let Some(last) = run.ledger.current(index).or(saved) else { return Ok(false) };
    Ok(Recorded::of(run, index, last)?.input_changed(stamps))
}

fn read(lines: &mut SpooledTempFile, at: &Range<u64>) -> std::io::Result<Vec<u8>> {
    let mut line = vec![0; (at.end - at.start) as usize];
    lines.seek(SeekFrom::Start(at.start))?;
    lines.read_exact(&mut line).map(|()| line)
}
