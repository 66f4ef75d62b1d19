//! Names and numbers that identify items, attempts, terms and slots.

use std::{borrow::Cow, fmt};

use serde::{Deserialize, Serialize};

use super::Digest;

/// An item's position among all that a run has ever had, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemIndex(pub u32);

impl ItemIndex {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

/// The user's name for an item: any text that is not empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ItemId(String);

impl ItemId {
    pub fn new(text: impl Into<String>) -> Option<Self> {
        Some(Self(text.into())).filter(|id| !id.0.is_empty())
    }

    /// That of an item which was given none.
    pub fn numbered(number: u64) -> Self {
        Self(number.to_string())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The name of the item's folder under `outputs/`: always one harmless path component.
    ///
    /// Plain names cannot start with `_`, so a made-up name never meets a plain one.
    pub fn folder_name(&self) -> Cow<'_, str> {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
        let id = &self.0;
        if id.len() <= 128 && id.starts_with(|c: char| c.is_ascii_alphanumeric()) && id.chars().all(plain) {
            return id.into();
        }
        let readable: String =
            id.chars().take(48).map(|c| if c.is_ascii_alphanumeric() { c } else { '-' }).collect();
        format!("_{}-{:.16}", readable.trim_matches('-'), Digest::of(id.as_bytes())).into()
    }
}

impl fmt::Display for ItemId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// One period of ownership of a run, from 1. It is also the number of its journal segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Term(pub u32);

impl Term {
    pub const FIRST: Self = Self(1);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Marks the processes and temporary folders of a term, so that a later term can end what a crash left of them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TermMark {
    /// Differs between runs, and between a run and its copy.
    pub run: u64,
    pub term: Term,
}

impl TermMark {
    /// Whether `mark`, as it is displayed, is of an earlier term of the same run.
    pub fn follows(self, mark: &str) -> bool {
        let parse = || {
            let (run, term) = mark.split_once('.')?;
            Some((u64::from_str_radix(run, 16).ok()?, Term(term.parse().ok()?)))
        };
        parse().is_some_and(|(run, term)| run == self.run && term < self.term)
    }
}

impl fmt::Display for TermMark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:x}.{}", self.run, self.term)
    }
}

/// Identifies one attempt in the whole life of a run: its term, and a serial number within that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub Term, pub u32);

impl AttemptId {
    /// This one and those after it.
    pub fn onwards(self) -> impl Iterator<Item = Self> {
        (self.1..=u32::MAX).map(move |serial| Self(self.0, serial))
    }
}

impl fmt::Display for AttemptId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.0, self.1)
    }
}

impl std::str::FromStr for AttemptId {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (term, serial) = text.split_once('.').ok_or(())?;
        Ok(Self(Term(term.parse().map_err(drop)?), serial.parse().map_err(drop)?))
    }
}

/// A place for one worker, numbered from 0 across all the nodes of a term.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotId(pub u32);

impl SlotId {
    pub fn get(self) -> usize {
        self.0 as usize
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn folder(id: &str) -> String {
        ItemId::new(id).unwrap().folder_name().into_owned()
    }

    #[test]
    fn a_plain_id_is_its_own_folder_name() {
        assert_eq!(folder("night-2.b_17"), "night-2.b_17");
    }

    #[test]
    fn other_ids_get_distinct_single_components() {
        let ids = ["../../x", "..", "a b", "a/b", "_a", "-rf", "é", &"x".repeat(129)];
        let names: std::collections::BTreeSet<_> = ids.iter().map(|id| folder(id)).collect();
        assert_eq!(names.len(), ids.len());
        for name in names {
            assert!(name.starts_with('_') && name.len() < 128 && !name.contains(['/', '.']), "{name}");
        }
    }
}
