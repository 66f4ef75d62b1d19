//! The components and schemas of a run, stored by hash.

use std::{
    fs,
    path::{Path, PathBuf},
};

use crate::model::{Digest, Refusal};

pub fn component_path(run_dir: &Path, sha256: Digest) -> PathBuf {
    run_dir.join("components").join(sha256.to_string())
}

/// The bytes of a stored component or schema, if they still have that hash.
pub fn read_component(run_dir: &Path, sha256: Digest) -> Result<Vec<u8>, Refusal> {
    let path = component_path(run_dir, sha256);
    let refuse = |cause: String| {
        Refusal::new(format!("{} {cause}", path.display()))
            .hint("restore the file from a copy of the run folder")
    };
    let bytes = fs::read(&path).map_err(|error| refuse(format!("cannot be read: {error}")))?;
    if Digest::of(&bytes) != sha256 {
        return Err(refuse("has changed: its SHA-256 hash is no longer the recorded one".into()));
    }
    Ok(bytes)
}
