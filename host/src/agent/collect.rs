//! Syncs and hashes the files that an attempt wrote. It follows no link out of their folder, and opens nothing that
//! could block.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};

use crate::{
    model::{Artifact, Digest},
    rundir::{FileError, files},
};

/// Each is listed in the outcome, which has to fit in a message.
const MOST_FILES: usize = 100_000;

pub enum Error {
    /// The files' own fault.
    BadOutput(String),
    /// The disk had no room for them after all.
    Refused(FileError),
}

/// The files in `staging`, under the names that they will have in `place`, and then the `declared` ones.
pub fn artifacts(staging: Option<&Path>, place: &Path, declared: &[PathBuf]) -> Result<Vec<Artifact>, Error> {
    let mut artifacts = Vec::new();
    if let Some(staging) = staging {
        walk(staging, place, &mut artifacts)?;
        artifacts.sort_by(|a, b| a.path.cmp(&b.path));
        staging
            .parent()
            .map_or(Ok(()), files::sync_folder)
            .map_err(|error| failure(staging, place, error))?;
    }
    for path in declared {
        let artifact = match folder_linked_within(path, declared) {
            Some(folder) => link(path, path, &folder),
            None => hash(path, path),
        };
        artifacts.push(artifact.map_err(|error| failure(path, path, error))?);
    }
    Ok(artifacts)
}

/// If `path` is a link to what is `declared` too: the lowest folder that holds the way there.
fn folder_linked_within(path: &Path, declared: &[PathBuf]) -> Option<PathBuf> {
    let folders = path.ancestors().skip(1).filter(|_| path.is_symlink());
    let (folder, target) =
        folders.into_iter().find_map(|it| Some((it, files::follow_within(it, path).ok()?)))?;
    declared.iter().any(|file| file != path && file.starts_with(&target)).then(|| folder.to_owned())
}

fn walk(staging: &Path, place: &Path, artifacts: &mut Vec<Artifact>) -> Result<(), Error> {
    let mut waiting = vec![(staging.to_owned(), place.to_owned())];
    while let Some((path, name)) = waiting.pop() {
        let mut visit = || {
            name.to_str().ok_or_else(|| io::Error::other("its name is not UTF-8"))?;
            let metadata = fs::symlink_metadata(&path)?;
            if metadata.is_dir() {
                for entry in fs::read_dir(&path)? {
                    let entry = entry?;
                    waiting.push((entry.path(), name.join(entry.file_name())));
                }
                return files::sync_folder(&path);
            }
            if metadata.is_symlink() {
                artifacts.push(link(&path, &name, staging)?);
                return Ok(());
            }
            if metadata.is_file() && metadata.nlink() > 1 {
                unshare(&path)?;
            }
            artifacts.push(hash(&path, &name)?);
            Ok(())
        };
        visit().map_err(|error| failure(&path, &name, error))?;
        if artifacts.len() + waiting.len() > MOST_FILES {
            return Err(Error::BadOutput(format!("there are over {MOST_FILES} output files; archive them")));
        }
    }
    Ok(())
}

/// A link is an output if it leads to another, wherever their folder is moved.
fn link(path: &Path, name: &Path, folder: &Path) -> io::Result<Artifact> {
    let (text, target) = (fs::read_link(path)?, files::follow_within(folder, path));
    let target = target.map_err(|error| {
        let cause = if error.kind() == io::ErrorKind::NotFound {
            "nothing is there".into()
        } else {
            error.to_string()
        };
        io::Error::other(format!("it is a symbolic link to {}, and {cause}", text.display()))
    })?;
    text.to_str().ok_or_else(|| io::Error::other("it is a link to a name that is not UTF-8"))?;
    let content = match target.is_dir() {
        true => Artifact { path: name.to_owned(), bytes: 0, sha256: Digest::of(b""), link: None },
        false => hash(&target, name)?,
    };
    Ok(Artifact { link: Some(text), ..content })
}

/// Replaces a hard link by a copy, so that no write through its other name can change an accepted output.
fn unshare(path: &Path) -> io::Result<()> {
    let copy = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs::copy(path, &copy)?;
    copy.persist(path).map(drop).map_err(Into::into)
}

fn hash(path: &Path, name: &Path) -> io::Result<Artifact> {
    let kind = fs::symlink_metadata(path)?.file_type();
    let kinds = [
        (kind.is_symlink(), "a symbolic link"),
        (kind.is_fifo(), "a FIFO"),
        (kind.is_socket(), "a socket"),
        (kind.is_dir(), "a folder"),
        (!kind.is_file(), "a device"),
    ];
    if let Some((_, what)) = kinds.iter().find(|(is, _)| *is) {
        return Err(io::Error::other(format!("it is {what}, and only regular files can be outputs")));
    }
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(path, flags, Mode::empty())?);
    let (sha256, bytes) = Digest::of_reader(&file)?;
    file.sync_all()?;
    Ok(Artifact { path: name.to_owned(), bytes, sha256, link: None })
}

fn failure(path: &Path, name: &Path, error: io::Error) -> Error {
    if files::is_full(&error) {
        return Error::Refused(FileError::at(path)(error));
    }
    Error::BadOutput(format!("the output {} cannot be accepted: {error}", name.display()))
}
