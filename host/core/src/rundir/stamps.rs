//! Takes the stamps of inputs, and does not walk or hash one again for each item that names it.
//!
//! A stamp is reused while the path itself looks the same, for twenty times as long as it took. So a change deep
//! in a large folder may be seen late. Such a stamp is marked, and the sweep at the end of its term settles it.

use std::{
    collections::HashMap,
    fs::{self, File, Metadata},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::model::{Digest, Hasher, InputStamp};

const REUSE: u32 = 20;
/// What takes less is always looked at anew.
const WORTH_KEEPING: Duration = Duration::from_millis(1);
const MOST_KNOWN: usize = 4096;

/// A new one sees every change that was made before it.
#[derive(Default)]
pub struct Stamps {
    /// By the path, and by whether it was hashed.
    known: HashMap<(PathBuf, bool), Known>,
}

struct Known {
    stamp: InputStamp,
    /// The inode and the time of its last change.
    version: (u64, i64, i64),
    until: Instant,
}

impl Stamps {
    pub fn take(&mut self, path: &Path, hash: bool) -> io::Result<InputStamp> {
        let metadata = fs::metadata(path)?;
        if !hash && !metadata.is_dir() {
            return stamp(path, &metadata, hash);
        }
        let (key, began) = ((path.to_owned(), hash), Instant::now());
        let version = (metadata.ino(), metadata.ctime(), metadata.ctime_nsec());
        if let Some(known) =
            self.known.get(&key).filter(|known| known.version == version && began < known.until)
        {
            return Ok(InputStamp { is_assumed: metadata.is_dir(), ..known.stamp.clone() });
        }
        let stamp = stamp(path, &metadata, hash)?;
        if self.known.len() >= MOST_KNOWN {
            self.known.clear();
        }
        let time = began.elapsed();
        let until = if time < WORTH_KEEPING { began } else { began + time * REUSE };
        self.known.insert(key, Known { stamp: stamp.clone(), version, until });
        Ok(stamp)
    }

    /// How the input at `path` differs from what it was `then`, if it does.
    pub fn difference(&mut self, path: &Path, then: &InputStamp) -> io::Result<Option<String>> {
        Ok(then.difference(&self.take(path, then.sha256.is_some())?))
    }

    /// By size and time alone. An input that is gone has not been touched.
    pub fn is_touched(&mut self, path: &Path, then: &InputStamp) -> bool {
        self.take(path, false).is_ok_and(|now| !now.looks_like(then))
    }
}

fn stamp(path: &Path, metadata: &Metadata, hash: bool) -> io::Result<InputStamp> {
    let modified = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    if metadata.is_dir() {
        return stamp_folder(path, modified, hash);
    }
    let sha256 =
        if hash && metadata.is_file() { Some(Digest::of_reader(File::open(path)?)?.0) } else { None };
    Ok(InputStamp { bytes: metadata.len(), modified, sha256, is_assumed: false })
}

/// All its bytes, its latest change, and a hash of its names and contents. Links to folders are not followed.
fn stamp_folder(path: &Path, mut modified: i64, hash: bool) -> io::Result<InputStamp> {
    let mut entries = fs::read_dir(path)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_cached_key(fs::DirEntry::file_name);
    let (mut bytes, mut hasher) = (0u64, Hasher::default());
    for entry in entries {
        hasher.update(&Digest::of(entry.file_name().as_encoded_bytes()).0);
        let (path, is_folder) = (entry.path(), entry.file_type()?.is_dir());
        let followed = fs::metadata(&path).ok().filter(|metadata| is_folder || metadata.is_file());
        // What cannot be read here, the program cannot read either.
        if let Some(Ok(inner)) = followed.map(|metadata| stamp(&path, &metadata, hash)) {
            (bytes, modified) = (bytes.saturating_add(inner.bytes), modified.max(inner.modified));
            if let Some(content) = inner.sha256 {
                hasher.update(&content.0);
            }
        }
    }
    Ok(InputStamp { bytes, modified, sha256: hash.then(|| hasher.finish()), is_assumed: false })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_is_reused_until_it_expires_or_the_path_itself_changes() {
        let (folder, mut stamps) = (tempfile::tempdir().unwrap(), Stamps::default());
        fs::create_dir(folder.path().join("deep")).unwrap();
        let mut bytes_after = |name: &str, is_fresh: bool| {
            let until = Instant::now() + Duration::from_hours(is_fresh.into());
            stamps.known.values_mut().for_each(|known| known.until = until);
            fs::write(folder.path().join(name), "x").unwrap();
            stamps.take(folder.path(), false).unwrap().bytes
        };
        assert_eq!(bytes_after("deep/a", true), 1);
        assert_eq!(bytes_after("deep/b", true), 1);
        assert_eq!(bytes_after("deep/c", false), 3);
        // The clock of a file system may tick only every few milliseconds.
        std::thread::sleep(Duration::from_millis(20));
        assert_eq!(bytes_after("d", true), 4);
    }
}
