//! A planned item and its input files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Digest, ItemId, Object, RawObject};

/// One unit of work, as frozen in `items.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Item<Fields = Object> {
    pub id: ItemId,
    /// Heavier items start first. Finite and not negative.
    pub weight: f64,
    /// What the workload or program is given, with input paths made absolute.
    #[serde(rename = "item")]
    pub fields: Fields,
    /// The fields that hold its needs, where it is a workload's, which may not know them.
    #[serde(default, skip_serializing_if = "Object::is_empty")]
    pub needs: Object,
    /// The only files that guests may read for this item.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Input>,
    /// Why it cannot run, under `--on-bad-input fail`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<String>,
}

impl<Fields> Item<Fields> {
    /// Whether `file` is one of its inputs, or lies in one, by whatever links.
    pub fn reads(&self, file: &Path) -> bool {
        let Ok(file) = file.canonicalize() else { return false };
        self.inputs.iter().any(|input| input.path.canonicalize().is_ok_and(|input| file.starts_with(input)))
    }
}

/// An item on its way, whose fields nobody has needed to parse.
pub type FrozenItem = Item<RawObject>;

impl FrozenItem {
    pub fn parsed(&self) -> Item {
        let Self { id, weight, fields, needs, inputs, fault } = self;
        Item {
            id: id.clone(),
            weight: *weight,
            fields: fields.to_object(),
            needs: needs.clone(),
            inputs: inputs.clone(),
            fault: fault.clone(),
        }
    }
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
    /// It is that of a folder as an earlier attempt found it, and so may miss a change deep inside.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_assumed: bool,
}

impl InputStamp {
    /// By size and time alone.
    pub fn looks_like(&self, other: &Self) -> bool {
        (self.bytes, self.modified) == (other.bytes, other.modified)
    }

    /// How the input differs `now`, if it does. Where content was hashed, only content counts.
    pub fn difference(&self, now: &Self) -> Option<String> {
        if now.bytes != self.bytes {
            Some(format!("it had {} bytes and has {}", self.bytes, now.bytes))
        } else if self.sha256.is_some() {
            (now.sha256 != self.sha256).then(|| "its content differs".to_owned())
        } else {
            (now.modified != self.modified).then(|| "its modification time differs".to_owned())
        }
    }
}
