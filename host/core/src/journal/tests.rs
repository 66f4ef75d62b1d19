use std::{fs, path::Path};

use proptest::{collection::vec, prelude::*, sample::Index};

use super::*;
use crate::model::{
    AttemptId, Checks, Digest, Settings, VERSION,
    event::{Identity, Mark, TermKind, TermStart},
};

const LINES: u32 = 12;

fn begin(folder: &Path) -> Writer {
    let reading = read(folder, None, None, drop).unwrap();
    let start = TermStart {
        kind: TermKind::Run,
        version: VERSION.into(),
        owner: Identity::current(),
        items: Digest::of(b""),
        job: Digest::of(b""),
        seals: reading.last_seals(),
        damage: Vec::new(),
        checks: Checks::default(),
        settings: Settings::default(),
        limit: None,
        member: String::new(),
        finalizes_partial: false,
    };
    Claim::new(folder, &reading).unwrap().begin(start).unwrap().0
}

fn append(writer: &mut Writer, number: u32) -> Place {
    let entry = writer.append(Event::Refused { attempt: AttemptId(writer.term(), number) }).unwrap();
    writer.flush().unwrap();
    entry.place
}

/// The numbers that [`append`] wrote, and how many damages there are.
fn numbers(folder: &Path, witness: Option<Mark>) -> Result<(Vec<u32>, usize), crate::model::Refusal> {
    let (mut numbers, mut damages) = (Vec::new(), 0);
    read(folder, None, witness.map(|mark| (Term::FIRST, mark)), |found| match found {
        Ok(Entry { event: Event::Refused { attempt }, .. }) => numbers.push(attempt.1),
        Ok(_) => {}
        Err(_) => damages += 1,
    })?;
    Ok((numbers, damages))
}

struct Sample {
    folder: tempfile::TempDir,
    places: Vec<Place>,
    last: Mark,
    bytes: Vec<u8>,
}

impl Sample {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = begin(folder.path());
        let places = (0..LINES).map(|number| append(&mut writer, number)).collect();
        let bytes = fs::read(segment_path(folder.path(), Term::FIRST)).unwrap();
        Self { places, last: writer.last(), bytes, folder }
    }

    fn read_as(&self, bytes: &[u8], witness: Option<Mark>) -> Option<(Vec<u32>, usize)> {
        fs::write(segment_path(self.folder.path(), Term::FIRST), bytes).unwrap();
        numbers(self.folder.path(), witness).ok()
    }

    /// The numbers of the lines that have no byte in `range`, not counting their line ends.
    fn outside(&self, range: std::ops::Range<usize>) -> Vec<u32> {
        let clear = |place: &Place| {
            place.offset as usize >= range.end || place.offset as usize + place.length as usize <= range.start
        };
        (0..LINES).zip(&self.places).filter(|(_, place)| clear(place)).map(|(number, _)| number).collect()
    }
}

proptest! {
    #![proptest_config(crate::seeded_cases(200))]

    #[test]
    fn a_cut_keeps_the_whole_lines_and_is_damage_only_against_a_witness(cut in any::<Index>()) {
        let sample = Sample::new();
        let cut = cut.index(sample.bytes.len());
        let whole = sample.outside(cut.saturating_sub(1)..usize::MAX);
        prop_assert_eq!(sample.read_as(&sample.bytes[..cut], None), Some((whole.clone(), 0)));
        prop_assert_eq!(sample.read_as(&sample.bytes[..cut], Some(sample.last)), Some((whole, 1)));
    }

    #[test]
    fn zeros_cost_only_the_lines_that_they_touch(start in any::<Index>(), length in 2..400usize) {
        let sample = Sample::new();
        let mut bytes = sample.bytes.clone();
        let start = start.index(bytes.len() - 1);
        let range = start..(start + length).min(bytes.len());
        bytes[range.clone()].fill(0);
        prop_assert_eq!(sample.read_as(&bytes, Some(sample.last)), Some((sample.outside(range), 1)));
    }

    #[test]
    fn a_flipped_bit_is_reported_and_never_read_as_another_event(at in any::<Index>(), bit in 0..8u8) {
        let sample = Sample::new();
        let mut bytes = sample.bytes.clone();
        *at.get_mut(&mut bytes) ^= 1 << bit;
        // A flip in the format's version is an error.
        if let Some((numbers, damage)) = sample.read_as(&bytes, Some(sample.last)) {
            prop_assert_eq!(damage, 1);
            prop_assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.iter().all(|&n| n < LINES));
            prop_assert!(numbers.len() + 2 >= LINES as usize);
        }
    }

    #[test]
    fn inserted_garbage_is_reported(at in any::<Index>(), garbage in vec(any::<u8>(), 8..200)) {
        let sample = Sample::new();
        let mut bytes = sample.bytes.clone();
        let at = at.index(bytes.len());
        bytes.splice(at..at, garbage);
        let (numbers, damage) = sample.read_as(&bytes, Some(sample.last)).unwrap();
        prop_assert_eq!(damage, 1);
        prop_assert!(numbers.is_sorted_by(|a, b| a < b) && numbers.len() + 1 >= LINES as usize);
    }
}

#[test]
fn a_removed_line_breaks_the_chain() {
    let sample = Sample::new();
    let mut bytes = sample.bytes.clone();
    bytes.drain(sample.places[3].offset as usize..sample.places[4].offset as usize);
    let (numbers, damage) = sample.read_as(&bytes, None).unwrap();
    assert_eq!((numbers.len(), damage), (LINES as usize - 1, 1));
}

#[test]
fn what_a_deposed_owner_appends_is_neither_acknowledged_nor_read() {
    let folder = tempfile::tempdir().unwrap();
    let mut zombie = begin(folder.path());
    append(&mut zombie, 1);
    zombie.syncer().sync().unwrap();
    let mut owner = begin(folder.path());
    append(&mut zombie, 2);
    append(&mut owner, 3);
    assert!(matches!(zombie.syncer().sync(), Err(SyncError::Deposed)));
    assert_eq!(numbers(folder.path(), None).unwrap(), (vec![1, 3], 0));
}

#[test]
fn only_one_of_two_claims_succeeds_and_it_notices_a_late_line() {
    let folder = tempfile::tempdir().unwrap();
    let mut former = begin(folder.path());
    let reading = read(folder.path(), None, None, drop).unwrap();
    let claim = Claim::new(folder.path(), &reading).unwrap();
    assert!(matches!(Claim::new(folder.path(), &reading), Err(ClaimError::Taken)));
    assert!(claim.confirms(folder.path(), &reading));
    append(&mut former, 1);
    assert!(!claim.confirms(folder.path(), &reading));
}

#[test]
fn a_lost_segment_is_damage() {
    let folder = tempfile::tempdir().unwrap();
    append(&mut begin(folder.path()), 1);
    append(&mut begin(folder.path()), 2);
    fs::remove_file(segment_path(folder.path(), Term::FIRST)).unwrap();
    assert_eq!(numbers(folder.path(), None).unwrap(), (vec![2], 1));
}
