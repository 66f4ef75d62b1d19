//! What is wrong with a manifest, and where.

use super::limits::DEPTH_LIMIT;

/// Something wrong with a file, or with one place in it.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub line: Option<u32>,
    pub message: String,
    pub hint: Option<String>,
}

impl Fault {
    pub fn at(line: u32, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into(), hint: None }
    }

    pub fn whole(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into(), hint: None }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    pub fn too_large(line: u32) -> Self {
        Self::at(line, "the entry is over the limit of 1 MiB")
            .hint("keep bulky data in files, and name those in the manifest")
    }

    pub fn too_deep(line: u32) -> Self {
        Self::at(line, format!("values are nested over the limit of {DEPTH_LIMIT} deep"))
    }
}
