//! Array files: FITS, NPY and NPZ in and out, and PNG previews out.
//!
//! A file is recognised by its content and is a list of parts: HDUs, NPZ members, or an NPY file's one
//! array. Opening it reads headers only. Values are decoded straight into the caller's memory.

mod array;
mod element;
mod file;
mod fits;
mod numpy;
mod part;
mod plain;
mod preview;
mod recent;
mod source;
mod statistics;
#[cfg(test)]
mod tests;
mod write;

use std::{io, path::PathBuf};

pub use array::{Array, Window};
pub use element::{Element, Sample, to_half};
pub use file::{ArrayFile, Selector};
pub use preview::write_png;
pub use recent::RecentFiles;
pub use statistics::Statistics;
pub use write::{Format, NewArray, Values, Writer, append_rows};

/// A file cannot be read as asked. This is always the input's fault.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct ReadError {
    path: PathBuf,
    cause: Cause,
}

/// What is wrong with a file, without saying which file.
#[derive(Debug, thiserror::Error)]
enum Cause {
    #[error("{0}")]
    Content(String),
    #[error("it is truncated: {0}")]
    Truncated(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    /// The format cannot hold what the caller gave.
    #[error("{0}")]
    Invalid(String),
    /// The disk refused, which is not the caller's fault.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// "300 × 440", slowest axis first.
fn describe(shape: &[u64]) -> String {
    if shape.is_empty() {
        return "a single value".to_owned();
    }
    shape.iter().map(u64::to_string).collect::<Vec<_>>().join(" × ")
}

/// The number of elements in an array of this shape, unless that overflows.
fn count(shape: &[u64]) -> Option<u64> {
    shape.iter().try_fold(1_u64, |product, &length| product.checked_mul(length))
}
