//! Keeps the last few files open, so that a guest's many calls on one file read its headers once.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{ArrayFile, ReadError};

const KEPT: usize = 8;

#[derive(Default)]
pub struct RecentFiles(Vec<(Version, Arc<ArrayFile>)>);

#[derive(PartialEq)]
struct Version {
    path: PathBuf,
    inode: u64,
    length: u64,
    changed: (i64, i64),
}

impl RecentFiles {
    /// Opens the file afresh if it has changed.
    pub fn open(&mut self, path: &Path) -> Result<Arc<ArrayFile>, ReadError> {
        let stat =
            fs::metadata(path).map_err(|error| ReadError { path: path.to_owned(), cause: error.into() })?;
        let changed = (stat.ctime(), stat.ctime_nsec());
        let version = Version { path: path.to_owned(), inode: stat.ino(), length: stat.len(), changed };
        let file = match self.0.iter().position(|(kept, _)| *kept == version) {
            Some(index) => self.0.remove(index).1,
            None => Arc::new(ArrayFile::open(path)?),
        };
        self.0.truncate(KEPT - 1);
        self.0.insert(0, (version, file.clone()));
        Ok(file)
    }
}
