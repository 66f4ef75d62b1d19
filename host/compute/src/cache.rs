//! Keeps compiled components and kernels between runs. Whatever goes wrong here costs a compilation, no more.
//!
//! An entry is a file named for its key, holding the code and a CRC-32. The key must cover all that the code
//! depends on, so that unlike machines can share the folder.

use std::{
    env,
    fs::{self, DirBuilder, File, Metadata},
    io::{self, Read, Write},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::process::{Resource, geteuid, getrlimit};
use sha2::{Digest, Sha256};

const SUFFIX: &str = ".tallyho-code";
/// An entry that nothing has read for this long is removed when another is added.
const UNUSED: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Copy)]
pub struct Key([u8; 32]);

impl Key {
    /// Of a text that names all that the code depends on, but for the version of tallyho.
    pub fn of(description: &str) -> Self {
        Self(Sha256::new_with_prefix(env!("CARGO_PKG_VERSION")).chain_update(description).finalize().into())
    }
}

pub struct Cache {
    folder: PathBuf,
}

impl Cache {
    /// Finds the folder, which need not exist yet.
    pub fn locate() -> Result<Self, String> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let folder = set("TALLYHO_CACHE")
            .or_else(|| Some(set("XDG_CACHE_HOME")?.join("tallyho")))
            .or_else(|| Some(set("HOME")?.join(".cache/tallyho")));
        Ok(Self { folder: folder.ok_or("HOME is not set")? })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// A folder inside it, for what must be files of their own. It is made, and nobody but this user can write to it.
    pub fn subfolder(&self, name: &str) -> Result<PathBuf, String> {
        let folder = std::path::absolute(self.folder.join(name)).map_err(|error| self.trouble(&error))?;
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        match made.and_then(|()| fs::metadata(&folder)) {
            Ok(found) if is_ours_alone(&found) => Ok(folder),
            Ok(_) => Err(format!("others can write to {}", folder.display())),
            Err(error) => Err(self.trouble(&error)),
        }
    }

    /// Says why entries cannot be added, if they cannot.
    pub fn probe(&self) -> Result<(), String> {
        self.new_entry().map(drop).map_err(|error| self.trouble(&error))
    }

    /// What was written under `key`, if it is whole and nobody but this user can have written it.
    pub fn read(&self, key: Key) -> Option<Vec<u8>> {
        // Opening anything but a regular file could block.
        fs::symlink_metadata(self.entry(key)).ok().filter(Metadata::is_file)?;
        let mut file = File::open(self.entry(key)).ok()?;
        file.metadata().ok().filter(is_ours_alone)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let crc = bytes.split_off(bytes.len().checked_sub(4)?);
        (crc == checksum(key, &bytes)).then_some(bytes)
    }

    /// Adds or replaces an entry in one step, so any number of processes may do so at once.
    pub fn write(&self, key: Key, code: &[u8]) -> Result<(), String> {
        let write = || {
            // Writing past `ulimit -f` would kill the process.
            if getrlimit(Resource::Fsize).current.is_some_and(|limit| code.len() as u64 + 4 > limit) {
                return Err(io::Error::from(io::ErrorKind::FileTooLarge));
            }
            let mut entry = self.new_entry()?;
            entry.write_all(code)?;
            entry.write_all(&checksum(key, code))?;
            entry.persist(self.entry(key))?;
            Ok(())
        };
        self.remove_unused();
        write().map_err(|error| self.trouble(&error))
    }

    fn entry(&self, key: Key) -> PathBuf {
        self.folder.join(hex::encode(key.0) + SUFFIX)
    }

    fn new_entry(&self) -> io::Result<tempfile::NamedTempFile> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)
    }

    fn trouble(&self, error: &io::Error) -> String {
        format!("cannot write to {}: {}", self.folder.display(), error.kind())
    }

    fn remove_unused(&self) {
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            let age = || entry.metadata().ok()?.accessed().ok()?.elapsed().ok();
            if entry.file_name().to_string_lossy().ends_with(SUFFIX) && age().is_some_and(|age| age > UNUSED)
            {
                // Another process may have been quicker.
                let _ = fs::remove_file(entry.path());
            }
        }
    }
}

fn is_ours_alone(found: &Metadata) -> bool {
    found.uid() == geteuid().as_raw() && found.mode() & 0o022 == 0
}

fn checksum(key: Key, code: &[u8]) -> [u8; 4] {
    let mut crc = crc32fast::Hasher::new();
    crc.update(&key.0);
    crc.update(code);
    crc.finalize().to_le_bytes()
}
