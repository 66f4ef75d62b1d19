//! The run folder's disk: syncs it, and notices when it has run full. A program may not, and then exits with 0 beside
//! a cut file.

use std::{
    fs::File,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use rustix::fs::FsWord;
use tallyho_core::rundir::{FileError, files};
use tokio::{task::spawn_blocking, time::sleep};

/// How often the free space is looked at, and at most how often it is put to the test while there seems to be some.
const INTERVAL: Duration = Duration::from_millis(100);

pub struct Disk {
    run_dir: PathBuf,
    last_probe: Mutex<Option<Instant>>,
    /// A write error is told once to each descriptor, and may be any slot's. So after one, this is not used again.
    for_syncs: Mutex<Option<File>>,
}

impl Disk {
    pub fn new(run_dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            run_dir: run_dir.to_owned(),
            last_probe: Mutex::default(),
            for_syncs: Mutex::new(File::open(run_dir).ok()),
        })
    }

    /// Returns once the run folder's disk is full.
    pub async fn exhausted(self: Arc<Self>) -> FileError {
        loop {
            sleep(INTERVAL).await;
            let disk = Arc::clone(&self);
            if let Ok(Err(error)) = spawn_blocking(move || check_if_low(&disk.run_dir)).await {
                return error;
            }
        }
    }

    /// Syncs all of its file system in one call, and gives that device's number.
    ///
    /// Only a local one is asked. FUSE would not pass the call on, and a shared one holds other jobs' writes.
    pub fn sync_all(&self) -> Option<u64> {
        const LOCAL: [FsWord; 5] = [
            libc::EXT4_SUPER_MAGIC,
            libc::XFS_SUPER_MAGIC,
            libc::BTRFS_SUPER_MAGIC,
            libc::TMPFS_MAGIC,
            libc::OVERLAYFS_SUPER_MAGIC,
        ];
        let mut kept = self.for_syncs.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = kept.take()?;
        rustix::fs::fstatfs(&folder).ok().filter(|disk| LOCAL.contains(&disk.f_type))?;
        rustix::fs::syncfs(&folder).ok()?;
        Some(kept.insert(folder).metadata().ok()?.dev())
    }

    /// For attempts that succeeded with files, of which the `declared` ones lie elsewhere.
    pub fn confirm(&self, declared: &[PathBuf]) -> Result<(), FileError> {
        folders(declared).try_for_each(check_if_low)?;
        let mut last_probe = self.last_probe.lock().unwrap_or_else(PoisonError::into_inner);
        if last_probe.is_some_and(|last| last.elapsed() < INTERVAL) {
            return check_if_low(&self.run_dir);
        }
        // Only a write tells of a quota.
        self.probe(declared)?;
        *last_probe = Some(Instant::now());
        Ok(())
    }

    /// It speaks for every attempt that ended before it.
    pub fn probe(&self, declared: &[PathBuf]) -> Result<(), FileError> {
        files::probe_room(&self.run_dir)?;
        folders(declared).try_for_each(probe_for_fullness)
    }
}

fn folders(files: &[PathBuf]) -> impl Iterator<Item = &Path> {
    files.chunk_by(|a, b| a.parent() == b.parent()).filter_map(|same| same.first()?.parent()).take(8)
}

/// The count may be wrong for this user or on this file system, so a write decides.
fn check_if_low(folder: &Path) -> Result<(), FileError> {
    let is_low = rustix::fs::statvfs(folder).is_ok_and(|disk| {
        let lacks_bytes = disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < 1 << 20;
        lacks_bytes || (disk.f_files > 0 && disk.f_favail < 16)
    });
    if is_low { probe_for_fullness(folder) } else { Ok(()) }
}

fn probe_for_fullness(folder: &Path) -> Result<(), FileError> {
    files::probe_room(folder).or_else(|error| if error.is_full() { Err(error) } else { Ok(()) })
}
