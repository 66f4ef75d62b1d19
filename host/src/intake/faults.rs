//! Gathers faults, and words the refusal that lists them.

use std::collections::BTreeMap;

use tallyho_core::model::{Refusal, text};

use crate::intake::manifest::Fault;

const SHOWN: usize = 20;
/// Even "every fault" has to fit in memory.
const SHOWN_AT_MOST: usize = 100_000;

pub struct Faults {
    /// The first ones, by line and then by when they were found.
    listed: BTreeMap<(u32, u64), Listed>,
    count: u64,
    limit: usize,
}

struct Listed {
    text: String,
    hint: Option<String>,
}

impl Faults {
    pub fn new(every: bool) -> Self {
        Self { listed: BTreeMap::new(), count: 0, limit: if every { SHOWN_AT_MOST } else { SHOWN } }
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// Adds a fault of the manifest, at `place`.
    pub fn add(&mut self, place: &str, fault: Fault) {
        self.count += 1;
        let text = one_line(&format!("{place}: {}", fault.message));
        self.listed.insert((fault.line.unwrap_or(0), self.count), Listed { text, hint: fault.hint });
        if self.listed.len() > self.limit {
            self.listed.pop_last();
        }
    }

    /// Adds a fault of something else, which is listed before those of the manifest.
    pub fn add_first(&mut self, place: &str, fault: Fault) {
        let place = fault.line.map_or(place.to_owned(), |line| format!("{place} line {line}"));
        self.add(&place, Fault { line: None, ..fault });
    }

    pub fn check(&self) -> Result<(), Refusal> {
        let mut hints = Vec::new();
        for hint in self.listed.values().filter_map(|listed| listed.hint.as_deref()).map(one_line) {
            if hints.len() < 4 && !hints.contains(&hint) {
                hints.push(hint);
            }
        }
        let lines: Vec<&str> = self.listed.values().map(|listed| listed.text.as_str()).collect();
        let message = match (&lines[..], self.count - lines.len() as u64) {
            ([], _) => return Ok(()),
            ([only], _) => (*only).to_owned(),
            (_, 0) => format!("{} faults\n  {}", self.count, lines.join("\n  ")),
            (_, more) => {
                let rest = if self.limit == SHOWN { "; --dry-run lists them all" } else { "" };
                format!("{} faults\n  {}\n  and {more} more{rest}", self.count, lines.join("\n  "))
            }
        };
        Err(Refusal { message, hint: (!hints.is_empty()).then(|| hints.join("\n  hint: ")) })
    }
}

/// Other people's text, made harmless and kept from passing for a further fault.
pub fn one_line(text: &str) -> String {
    text::printable(&text::clip(text, 1000)).replace('\n', "\\n")
}
