//! What a program is made of, and which versions of it a run has seen.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Digest, Hasher};

/// The parts of a program, by name. Where a file lies does not count, so nodes with different `PATH`s agree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint(pub BTreeMap<String, Part>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "StoredPart")]
pub struct Part {
    pub role: Role,
    pub sha256: Digest,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// A file in a fingerprint of release 0.1.0, which looked for fewer parts.
    Unsorted,
    Code,
    /// By `--depends`.
    Declared,
    Configuration,
    /// Another file that the program is given. It may turn out to write it.
    Data,
    Variable,
    /// A Python environment, or a package in it.
    Package,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum StoredPart {
    Unsorted(Digest),
    Sorted { role: Role, sha256: Digest, bytes: u64 },
}

impl From<StoredPart> for Part {
    fn from(stored: StoredPart) -> Self {
        match stored {
            StoredPart::Unsorted(sha256) => Self { role: Role::Unsorted, sha256, bytes: 0 },
            StoredPart::Sorted { role, sha256, bytes } => Self { role, sha256, bytes },
        }
    }
}

impl Role {
    pub fn is_file(self) -> bool {
        !matches!(self, Self::Variable | Self::Package)
    }
}

impl Fingerprint {
    pub fn digest(&self) -> Digest {
        let mut hasher = Hasher::default();
        for (name, part) in &self.0 {
            hasher.update(name.as_bytes());
            hasher.update(&[0]);
            hasher.update(&part.sha256.0);
        }
        hasher.finish()
    }

    /// One phrase for each thing that makes `newer` another version, such as "fit.py has changed".
    ///
    /// A file that the program has `written` does not, nor does a package or a file of data that merely comes.
    pub fn differences(&self, newer: &Self, written: &BTreeSet<String>) -> Vec<String> {
        let altered = self.0.iter().filter_map(|(name, part)| match (newer.0.get(name), part.role) {
            _ if written.contains(name) => None,
            (None, Role::Data) => None,
            (None, Role::Variable) => Some(format!("{name} is no longer set")),
            (None, _) => Some(format!("{name} is gone")),
            (Some(now), _) => (now.sha256 != part.sha256).then(|| format!("{name} has changed")),
        });
        let is_complete = self.0.values().all(|part| part.role != Role::Unsorted);
        let added = newer.0.iter().filter(|(name, _)| is_complete && !self.0.contains_key(*name));
        let added = added.filter_map(|(name, part)| match part.role {
            Role::Code | Role::Declared => Some(format!("{name} is new")),
            Role::Variable => Some(format!("{name} is now set")),
            _ => None,
        });
        altered.chain(added).collect()
    }
}

/// A program as it is now.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Snapshot {
    pub fingerprint: Fingerprint,
    /// Of the files that workers keep an eye on.
    pub paths: BTreeMap<String, PathBuf>,
    /// The files that it is known to write.
    pub written: BTreeSet<String>,
    /// Those that have only just been found so, and did not merely grow.
    pub rewritten: Vec<String>,
}

/// All that a run knows of its program.
#[derive(Clone, Debug, Default)]
pub struct Versions {
    /// The latest last.
    seen: Vec<Fingerprint>,
    /// The digest of the latest, and how each earlier one differs from it.
    present: Option<Digest>,
    edits: Vec<(Digest, String)>,
    pub written: BTreeSet<String>,
}

impl Versions {
    pub fn push(&mut self, now: Fingerprint) {
        const SHOWN: usize = 8;
        self.seen.retain(|then| *then != now);
        let describe = |then: &Fingerprint| {
            let edits = then.differences(&now, &self.written);
            let more = (edits.len() > SHOWN).then(|| format!("and {} more", edits.len() - SHOWN));
            (
                then.digest(),
                edits.into_iter().take(SHOWN).chain(more).map(|edit| format!("; {edit}")).collect(),
            )
        };
        (self.edits, self.present) = (self.seen.iter().map(describe).collect(), Some(now.digest()));
        self.seen.push(now);
    }

    pub fn latest(&self) -> Option<&Fingerprint> {
        self.seen.last()
    }

    pub fn digest(&self) -> Option<Digest> {
        self.present
    }

    /// The version that `now` still is, if the run has seen it.
    pub fn matching(&self, now: &Fingerprint) -> Option<&Fingerprint> {
        self.seen.iter().rfind(|then| then.differences(now, &self.written).is_empty())
    }

    /// How the latest differs from `version`, as the ending of a message.
    ///
    /// Only a worker saw a version between two edits, for which the last edit stands.
    pub fn edits_since(&self, version: Digest) -> &str {
        let known = self.edits.iter().find(|(digest, _)| *digest == version);
        known.or(self.edits.last()).map_or("", |(_, edits)| edits)
    }
}

/// What tells an edit to the program from the program's own writing.
#[derive(Default)]
pub struct Past {
    pub versions: Versions,
    /// Until when items may have run without anybody's looking at the program afterwards.
    pub ran_until: Option<SystemTime>,
}
