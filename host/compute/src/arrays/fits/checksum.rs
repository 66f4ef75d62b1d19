//! Holds an HDU against its `DATASUM` and `CHECKSUM` cards.
//!
//! Both are ones' complement sums of 32-bit words: the first of the data, and the second such that header and
//! data add up to −0. Tools that edit a header, or cut an image out of a larger one, often leave them as they were.

use std::{
    io::{self, Read},
    ops::Range,
    sync::OnceLock,
};

use super::header::Header;
use crate::arrays::{Cause, source::Source};

/// Ones' complement sums are remainders of this, so that −0 is 0.
const MODULUS: u64 = u32::MAX as u64;
/// One damaged byte moves a sum by at most this many powers of two. Other data does so once in a thousand times.
const FEW_BITS: u32 = 5;

pub struct Checksums {
    /// "HDU 2".
    label: String,
    source: Source,
    header: Range<u64>,
    data: Range<u64>,
    datasum: Option<u64>,
    has_checksum: bool,
    verdict: OnceLock<Verdict>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verdict {
    Sound,
    /// The data is as it was summed.
    HeaderEdited,
    /// The sums are of another state of the HDU, and say nothing of this one.
    Stale,
    Damaged,
}

impl Checksums {
    /// None for an HDU with neither card. `header` is where its header lies, and `data` follows that.
    pub(super) fn new(
        index: usize,
        source: &Source,
        cards: &Header,
        header: Range<u64>,
        end: u64,
    ) -> Option<Self> {
        let datasum = cards.text("DATASUM").and_then(|text| text.trim().parse::<u32>().ok());
        let has_checksum = cards.text("CHECKSUM").is_some_and(|text| text.len() == 16);
        (datasum.is_some() || has_checksum).then(|| Self {
            label: format!("HDU {index}"),
            source: source.clone(),
            data: header.end..end,
            header,
            datasum: datasum.map(|sum| u64::from(sum) % MODULUS),
            has_checksum,
            verdict: OnceLock::new(),
        })
    }

    /// Reads the whole HDU, the first time.
    pub(in crate::arrays) fn verify(&self) -> Result<(), Cause> {
        let verdict = match self.verdict.get() {
            Some(verdict) => *verdict,
            None => {
                let header = self.has_checksum.then(|| self.sum(&self.header)).transpose()?;
                let verdict = judge(header, self.sum(&self.data)?, self.datasum);
                *self.verdict.get_or_init(|| verdict)
            }
        };
        if verdict == Verdict::Damaged {
            return Err(Cause::Content(format!(
                "it is damaged: the data of {} does not match its DATASUM checksum; fetch the file again, \
                 or remove that card if the pixels were changed on purpose",
                self.label
            )));
        }
        Ok(())
    }

    /// What [`Self::verify`] has found that is no proof of damage.
    pub fn doubt(&self) -> Option<String> {
        let label = &self.label;
        match self.verdict.get()? {
            Verdict::HeaderEdited => Some(format!(
                "the header of {label} no longer matches its CHECKSUM; its data matches its DATASUM"
            )),
            Verdict::Stale => Some(format!(
                "{label} was edited or cut after its checksums were made, so its data is not verified"
            )),
            Verdict::Sound | Verdict::Damaged => None,
        }
    }

    fn sum(&self, range: &Range<u64>) -> io::Result<u64> {
        const BLOCK: u64 = 1 << 16;
        let mut stream = self.source.stream(range.start).take(range.end - range.start);
        let (mut sum, mut block) = (0, Vec::with_capacity(BLOCK as usize));
        while stream.by_ref().take(BLOCK).read_to_end(&mut block)? > 0 {
            block.resize(block.len().next_multiple_of(4), 0);
            let words = block.as_chunks().0.iter().map(|&word| u64::from(u32::from_be_bytes(word)));
            sum = (sum + words.sum::<u64>()) % MODULUS;
            block.clear();
        }
        Ok(sum)
    }
}

/// `header` is the header's sum if it has a `CHECKSUM`, and `declared` its `DATASUM`.
fn judge(header: Option<u64>, data: u64, declared: Option<u64>) -> Verdict {
    let header_edited = |data: u64| header.is_some_and(|header| !(header + data).is_multiple_of(MODULUS));
    match declared {
        None if header_edited(data) => Verdict::Stale,
        None => Verdict::Sound,
        Some(declared) if declared == data && header_edited(data) => Verdict::HeaderEdited,
        Some(declared) if declared == data => Verdict::Sound,
        // Damage leaves the header as it was, or changes few bits. A cut-out has a new header and a new sum.
        Some(declared) if header_edited(declared) && powers_apart(declared, data) > FEW_BITS => {
            Verdict::Stale
        }
        Some(_) => Verdict::Damaged,
    }
}

/// How many powers of two must be added or taken away to get from one sum to the other.
fn powers_apart(a: u64, b: u64) -> u32 {
    let fewest = |gap: u64| (gap ^ (3 * gap)).count_ones();
    fewest(a.abs_diff(b)).min(fewest(MODULUS - a.abs_diff(b)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_damaged_byte_is_damage_even_under_an_edited_header() {
        for declared in [0, 7, 0x8000_0000, 3_169_546_341, MODULUS - 1] {
            for change in (0..4).flat_map(|byte| (1..256).map(move |by: u64| by << (8 * byte))) {
                for data in [declared + change, declared + MODULUS - change] {
                    assert_eq!(judge(Some(12_345), data % MODULUS, Some(declared)), Verdict::Damaged);
                }
            }
        }
    }

    #[test]
    fn other_data_is_damage_unless_the_header_was_rewritten_too() {
        let (declared, other) = (3_169_546_341, 836_895_290);
        assert_eq!(judge(Some(MODULUS - declared), other, Some(declared)), Verdict::Damaged);
        assert_eq!(judge(None, other, Some(declared)), Verdict::Damaged);
        assert_eq!(judge(Some(12_345), other, Some(declared)), Verdict::Stale);
        assert_eq!(judge(Some(12_345), declared, Some(declared)), Verdict::HeaderEdited);
        assert_eq!(judge(Some(MODULUS - declared), declared, Some(declared)), Verdict::Sound);
    }
}
