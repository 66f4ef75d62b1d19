//! A planned item and its input files.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{Digest, Hasher, ItemId, Object};

/// One unit of work, as frozen in `items.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item {
    pub id: ItemId,
    /// Heavier items start first. Finite and not negative.
    pub weight: f64,
    /// What the workload or program is given, with input paths made absolute.
    #[serde(rename = "item")]
    pub fields: Object,
    /// The only files that guests may read for this item.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// Why it cannot run, under `--on-bad-input fail`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

/// A declared input: the field that names it, and its absolute path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    pub field: String,
    pub path: PathBuf,
}

/// The state of an input when an attempt began.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InputStamp {
    pub bytes: u64,
    /// Nanoseconds since 1970.
    pub modified: i64,
    /// Only with `--hash-inputs`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sha256: Option<Digest>,
}

impl InputStamp {
    pub fn take(path: &Path, hash: bool) -> io::Result<Self> {
        let metadata = fs::metadata(path)?;
        let modified = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
        if metadata.is_dir() {
            return Self::of_folder(path, modified, hash);
        }
        let sha256 =
            if hash && metadata.is_file() { Some(Digest::of_reader(fs::File::open(path)?)?.0) } else { None };
        Ok(Self { bytes: metadata.len(), modified, sha256 })
    }

    /// All its bytes, its latest change, and a hash of its names and contents. Links to folders are not followed.
    fn of_folder(path: &Path, mut modified: i64, hash: bool) -> io::Result<Self> {
        let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(fs::DirEntry::file_name);
        let (mut bytes, mut hasher) = (0u64, Hasher::default());
        for entry in entries {
            hasher.update(&Digest::of(entry.file_name().as_encoded_bytes()).0);
            let followed = entry.file_type()?.is_dir() || entry.path().is_file();
            // What cannot be read here, the program cannot read either.
            if let Some(Ok(inner)) = followed.then(|| Self::take(&entry.path(), hash)) {
                (bytes, modified) = (bytes.saturating_add(inner.bytes), modified.max(inner.modified));
                inner.sha256.into_iter().for_each(|content| hasher.update(&content.0));
            }
        }
        Ok(Self { bytes, modified, sha256: hash.then(|| hasher.finish()) })
    }

    /// By size and time alone.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.bytes, self.modified) == (other.bytes, other.modified)
    }

    /// How the file at `path` now differs, if it does. Where content was hashed, only content counts.
    pub fn difference(&self, path: &Path) -> io::Result<Option<String>> {
        let now = Self::take(path, self.sha256.is_some())?;
        Ok(if now.bytes != self.bytes {
            Some(format!("it had {} bytes and has {}", self.bytes, now.bytes))
        } else if self.sha256.is_some() {
            (now.sha256 != self.sha256).then(|| "its content differs".to_owned())
        } else {
            (now.modified != self.modified).then(|| "its modification time differs".to_owned())
        })
    }
}
