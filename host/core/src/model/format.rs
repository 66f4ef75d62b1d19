//! The version mark of a stored file, such as `tallyho.summary/1`.

use std::{fmt, path::Path};

use serde::{Deserialize, de::DeserializeOwned};

use super::{Refusal, VERSION};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    kind: &'static str,
    version: u32,
}

impl Format {
    pub const RUN: Self = Self { kind: "run", version: 2 };
    pub const ITEMS: Self = Self { kind: "items", version: 1 };
    pub const JOURNAL: Self = Self { kind: "journal", version: 2 };
    pub const LAUNCH: Self = Self { kind: "launch", version: 1 };
    pub const REQUEST: Self = Self { kind: "request", version: 1 };
    pub const CONTACT: Self = Self { kind: "contact", version: 1 };
    pub const HANDOVER: Self = Self { kind: "handover", version: 1 };
    pub const SUBMISSION: Self = Self { kind: "submission", version: 1 };
    pub const SECRETS: Self = Self { kind: "secrets", version: 1 };
    pub const SUMMARY: Self = Self { kind: "summary", version: 1 };

    fn version_in(self, found: &str) -> Option<u32> {
        found.strip_prefix("tallyho.")?.strip_prefix(self.kind)?.strip_prefix('/')?.parse().ok()
    }

    /// Whether `found` marks this kind of file, in a version from a later release.
    pub fn is_older_than(self, found: &str) -> bool {
        self.version_in(found).is_some_and(|version| version > self.version)
    }

    /// Accepts `found` if it marks this kind of file, in a version that this release reads.
    pub fn check(self, found: &str, path: &Path) -> Result<(), Refusal> {
        let path = path.display();
        match self.version_in(found) {
            Some(version) if (1..=self.version).contains(&version) => Ok(()),
            Some(1..) => Err(Refusal::new(format!(
                "{path} has the format {found}, which is newer than the {self} that tallyho {VERSION} reads"
            ))
            .hint("upgrade tallyho")),
            _ => Err(Refusal::new(format!("{path} has the format {found:?}, not {self}"))),
        }
    }

    /// The fields of `body` as a JSON object, after a `format` of this.
    pub fn to_json(self, body: &impl serde::Serialize) -> serde_json::Result<Vec<u8>> {
        #[derive(serde::Serialize)]
        struct Marked<T> {
            format: Format,
            #[serde(flatten)]
            body: T,
        }
        let mut json = serde_json::to_vec_pretty(&Marked { format: self, body })?;
        json.push(b'\n');
        Ok(json)
    }

    /// Parses a JSON object, looking at its `format` before anything that a newer version might change.
    pub fn parse<T: DeserializeOwned>(self, json: &[u8], path: &Path) -> Result<T, Refusal> {
        #[derive(Deserialize)]
        struct Marked {
            format: String,
        }
        let damaged = |error| Refusal::new(format!("{} is damaged: {error}", path.display()));
        self.check(&serde_json::from_slice::<Marked>(json).map_err(damaged)?.format, path)?;
        serde_json::from_slice(json).map_err(damaged)
    }
}

impl serde::Serialize for Format {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "tallyho.{}/{}", self.kind, self.version)
    }
}
