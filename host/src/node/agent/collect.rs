//! Hashes and syncs the files that an attempt wrote. It follows no link out of their folder.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use tallyho_core::{
    model::{Artifact, Digest},
    rundir::{FileError, files},
};

/// Each is listed in the outcome, which has to fit in a message.
const MOST_FILES: usize = 100_000;

#[derive(Debug)]
pub enum Error {
    /// The files' own fault.
    BadOutput(String),
    /// The disk had no room for them after all.
    Refused(FileError),
}

#[derive(Default)]
pub struct Collected {
    pub artifacts: Vec<Artifact>,
    unsynced: Vec<Unsynced>,
}

/// A file or a folder.
struct Unsynced {
    path: PathBuf,
    /// As the user will know it.
    name: PathBuf,
    device: u64,
}

/// The files in `staging`, under the names that they will have in `place`, and then the `declared` ones.
pub fn artifacts(staging: Option<&Path>, place: &Path, declared: &[PathBuf]) -> Result<Collected, Error> {
    let mut collected = Collected::default();
    if let Some(staging) = staging {
        collected.walk(staging, place)?;
        collected.artifacts.sort_by(|a, b| a.path.cmp(&b.path));
    }
    for path in declared {
        let added = match folder_linked_within(path, declared) {
            Some(folder) => collected.add_link(path, path, &folder),
            None => collected.add_file(path, path),
        };
        added.map_err(|error| failure(path, path, error))?;
    }
    Ok(collected)
}

impl Collected {
    /// Makes them durable, but for those on a device that has been `synced` as a whole since they were collected.
    pub fn sync(&self, synced: Option<u64>) -> Result<(), Error> {
        for Unsynced { path, name, .. } in self.unsynced.iter().filter(|file| Some(file.device) != synced) {
            let result = match path.is_dir() {
                true => files::sync_folder(path),
                false => files::open_regular(path).and_then(|file| file.sync_all()),
            };
            result.map_err(|error| failure(path, name, error))?;
        }
        Ok(())
    }

    fn walk(&mut self, staging: &Path, place: &Path) -> Result<(), Error> {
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
                    self.unsynced.push(Unsynced {
                        path: path.clone(),
                        name: name.clone(),
                        device: metadata.dev(),
                    });
                    return Ok(());
                }
                if metadata.is_symlink() {
                    return self.add_link(&path, &name, staging);
                }
                if metadata.is_file() && metadata.nlink() > 1 {
                    unshare(&path)?;
                }
                self.add_file(&path, &name)
            };
            visit().map_err(|error| failure(&path, &name, error))?;
            if self.artifacts.len() + waiting.len() > MOST_FILES {
                return Err(Error::BadOutput(format!(
                    "there are over {MOST_FILES} output files; archive them"
                )));
            }
        }
        Ok(())
    }

    fn add_file(&mut self, path: &Path, name: &Path) -> io::Result<()> {
        let file = files::open_regular(path)?;
        let (sha256, bytes) = Digest::of_reader(&file)?;
        self.unsynced.push(Unsynced {
            path: path.to_owned(),
            name: name.to_owned(),
            device: file.metadata()?.dev(),
        });
        self.artifacts.push(Artifact { path: name.to_owned(), bytes, sha256, link: None });
        Ok(())
    }

    /// A link is an output if it leads to another, wherever their folder is moved.
    fn add_link(&mut self, path: &Path, name: &Path, folder: &Path) -> io::Result<()> {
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
        let (sha256, bytes) = if target.is_dir() {
            (Digest::of(b""), 0)
        } else {
            Digest::of_reader(files::open_regular(&target)?)?
        };
        self.artifacts.push(Artifact { path: name.to_owned(), bytes, sha256, link: Some(text) });
        Ok(())
    }
}

/// If `path` is a link to what is `declared` too: the lowest folder that holds the way there.
fn folder_linked_within(path: &Path, declared: &[PathBuf]) -> Option<PathBuf> {
    let folders = path.ancestors().skip(1).filter(|_| path.is_symlink());
    let (folder, target) =
        folders.into_iter().find_map(|it| Some((it, files::follow_within(it, path).ok()?)))?;
    declared.iter().any(|file| file != path && file.starts_with(&target)).then(|| folder.to_owned())
}

/// Replaces a hard link by a copy, so that no write through its other name can change an accepted output.
fn unshare(path: &Path) -> io::Result<()> {
    let copy = tempfile::NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    fs::copy(path, &copy)?;
    copy.persist(path).map(drop).map_err(Into::into)
}

fn failure(path: &Path, name: &Path, error: io::Error) -> Error {
    if files::is_full(&error) {
        return Error::Refused(FileError::at(path)(error));
    }
    Error::BadOutput(format!("the output {} cannot be accepted: {error}", name.display()))
}
