//! What the processes of one emulated machine tell each other of their use of its devices.
//!
//! Each context keeps a small file, `LABEL.PID`, in the folder `EMULATED_USAGE`. So devices fill up with the memory of
//! all processes, and NVML can list them.

use std::{
    env,
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::machine::Device;

/// One process's use of one device. Times are in nanoseconds.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub bytes: u64,
    busy: u64,
    /// Since 1970, or 0 if no kernel runs.
    busy_since: u64,
}

pub struct Account {
    file: Option<File>,
    used: Use,
}

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_nanos() as u64)
}

fn folder() -> Option<PathBuf> {
    env::var_os("EMULATED_USAGE").map(PathBuf::from)
}

impl Account {
    pub fn open(device: &Device) -> Self {
        let create = |folder: PathBuf| {
            fs::create_dir_all(&folder).ok()?;
            File::create(folder.join(format!("{}.{}", device.label, std::process::id()))).ok()
        };
        let account = Self { file: folder().and_then(create), used: Use::default() };
        account.store();
        account
    }

    pub fn hold(&mut self, bytes: usize) {
        self.used.bytes = bytes as u64;
        self.store();
    }

    pub fn run<T>(&mut self, kernel: impl FnOnce() -> T) -> T {
        self.used.busy_since = now();
        self.store();
        let result = kernel();
        self.used.busy += now().saturating_sub(std::mem::take(&mut self.used.busy_since));
        self.store();
        result
    }

    fn store(&self) {
        let Use { bytes, busy, busy_since } = self.used;
        let words = [bytes, busy, busy_since].map(u64::to_le_bytes);
        let _ = self.file.as_ref().map(|file| file.write_all_at(words.as_flattened(), 0));
    }
}

/// Each process that has ever had a context on `device`, and whether it still lives.
fn accounts(device: &Device) -> impl Iterator<Item = (u32, Use, bool)> {
    let entries = folder().into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.filter_map(|entry| {
        let id = entry.file_name().to_str()?.strip_prefix(&device.label)?.strip_prefix('.')?.parse().ok()?;
        let stored = fs::read(entry.path()).ok()?;
        let [bytes, busy, busy_since] =
            <[[u8; 8]; 3]>::try_from(stored.as_chunks().0).ok()?.map(u64::from_le_bytes);
        // One that has exited and is not yet reaped has no program any more.
        Some((id, Use { bytes, busy, busy_since }, Path::new(&format!("/proc/{id}/exe")).exists()))
    })
}

pub fn processes(device: &Device) -> impl Iterator<Item = (u32, Use)> {
    accounts(device).filter(|&(.., is_alive)| is_alive).map(|(id, used, _)| (id, used))
}

pub fn held_by_others(device: &Device) -> usize {
    processes(device).filter(|&(id, _)| id != std::process::id()).map(|(_, used)| used.bytes as usize).sum()
}

/// For how long kernels have run on it.
pub fn busy_time(device: &Device) -> u64 {
    let running = |used: Use| if used.busy_since > 0 { now().saturating_sub(used.busy_since) } else { 0 };
    accounts(device).map(|(_, used, is_alive)| used.busy + if is_alive { running(used) } else { 0 }).sum()
}
