//! Compares an output with what was recorded of it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use super::{RunDir, files};
use crate::model::{Artifact, Code, Digest, Problem};

/// How closely a file is looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    Size,
    Content,
}

/// The problem, if it is missing or has changed.
pub fn compare(run_dir: &Path, artifact: &Artifact, depth: Depth) -> Option<Problem> {
    let path = artifact.path.display();
    Some(match difference(run_dir, artifact, depth) {
        Ok(how) => Problem::error(Code::ArtifactChanged, format!("{path} has changed: {}", how?)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Problem::error(Code::ArtifactMissing, format!("{path} is missing"))
        }
        Err(error) => Problem::error(Code::ArtifactMissing, format!("{path} cannot be read: {error}")),
    })
}

/// Whether it is absent or short, as a shared file system may show it at first.
pub fn is_on_its_way(run_dir: &Path, artifact: &Artifact) -> bool {
    match target(run_dir, artifact).and_then(fs::symlink_metadata) {
        Ok(found) => found.is_file() && found.len() < artifact.bytes,
        Err(error) => matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::StaleNetworkFileHandle),
    }
}

fn difference(run_dir: &Path, artifact: &Artifact, depth: Depth) -> io::Result<Option<String>> {
    let place = run_dir.join(&artifact.path);
    if fs::read_link(&place).ok() != artifact.link {
        fs::symlink_metadata(place)?;
        let was = artifact
            .link
            .as_ref()
            .map_or("a regular file".into(), |to| format!("a link to {}", to.display()));
        return Ok(Some(format!("it is no longer {was}")));
    }
    let target = target(run_dir, artifact)?;
    let found = fs::symlink_metadata(&target)?;
    Ok(if artifact.link.is_some() && found.is_dir() && artifact.bytes == 0 {
        None
    } else if !found.is_file() {
        Some("it is no longer a regular file".to_owned())
    } else {
        // The hash tells this change from the next, which a waiver of this one must not cover.
        let hash = || Digest::of_reader(files::open_regular(&target)?).map(|(sha256, _)| sha256);
        let hash = (depth == Depth::Content).then(hash).transpose()?.filter(|hash| *hash != artifact.sha256);
        let now = hash.map(|hash| format!(" (now {hash:.12})")).unwrap_or_default();
        match found.len() {
            bytes if bytes != artifact.bytes => {
                Some(format!("it had {} bytes and has {bytes}{now}", artifact.bytes))
            }
            _ => hash.map(|_| format!("its SHA-256 hash is not the recorded one{now}")),
        }
    })
}

fn target(run_dir: &Path, Artifact { path, link, .. }: &Artifact) -> io::Result<PathBuf> {
    // An `--output` is followed only if it was accepted as that very link.
    if path.is_absolute() && link.is_some() && fs::read_link(path).ok() == *link {
        return path.canonicalize();
    }
    RunDir::locate(run_dir, path)
}
