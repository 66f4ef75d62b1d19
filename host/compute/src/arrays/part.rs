//! What a file holds, whatever its format.

use super::{Array, Cause};

/// An HDU, an NPZ member, or an NPY file's one array.
pub struct Part {
    /// `EXTNAME`, or the member's name without `.npy`. It may be empty.
    pub name: String,
    pub(super) header: Vec<String>,
    /// Whether the cards of the first part hold for this one too.
    pub(super) inherits: bool,
    pub(super) content: Content,
}

pub(super) enum Content {
    Array(Box<Array>),
    /// A header without data.
    Empty,
    /// Something else, in words that follow "it is": "a table".
    Other(String),
    /// What is wrong with it. The parts before a damaged one can still be read.
    Damaged(String),
}

impl Part {
    pub(super) fn new(name: impl Into<String>, content: Result<Content, Cause>) -> Self {
        let content = content.unwrap_or_else(|cause| Content::Damaged(cause.to_string()));
        Self { name: name.into(), header: Vec::new(), inherits: false, content }
    }

    pub fn is_empty(&self) -> bool {
        matches!(self.content, Content::Empty)
    }

    pub fn array(&self) -> Option<&Array> {
        match &self.content {
            Content::Array(array) => Some(array),
            _ => None,
        }
    }
}
