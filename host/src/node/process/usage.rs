//! What the kernel has counted of processes' memory and time.
#![allow(unsafe_code)]

use std::{
    fs, io,
    mem::MaybeUninit,
    os::unix::process::ExitStatusExt,
    process::ExitStatus,
    sync::atomic::{AtomicU64, Ordering},
    time::Duration,
};

use crate::node::memory::figure;

/// The most that any child has held, among those that were reaped since this was taken.
static REAPED_PEAK: AtomicU64 = AtomicU64::new(0);

/// Collects a child that has ended, if there is one. It is an error if no child is left.
pub fn reap() -> io::Result<Option<(u32, ExitStatus)>> {
    let (mut status, mut usage) = (0, MaybeUninit::<libc::rusage>::zeroed());
    // SAFETY: both pointers are to live values, and all zeros are a valid `rusage`.
    let (id, usage) =
        unsafe { (libc::wait4(-1, &mut status, libc::WNOHANG, usage.as_mut_ptr()), usage.assume_init()) };
    let id = u32::try_from(id).map_err(|_| io::Error::last_os_error())?;
    REAPED_PEAK.fetch_max(usage.ru_maxrss.unsigned_abs() << 10, Ordering::Relaxed);
    Ok((id > 0).then(|| (id, ExitStatus::from_raw(status))))
}

pub fn take_reaped_peak() -> Option<u64> {
    Some(REAPED_PEAK.swap(0, Ordering::Relaxed)).filter(|&bytes| bytes > 0)
}

/// Of all the children that were ever reaped, and theirs.
pub fn reaped_time() -> Duration {
    let mut usage = MaybeUninit::<libc::rusage>::zeroed();
    // SAFETY: the pointer is to a live value, and all zeros are a valid `rusage`.
    let usage = unsafe {
        libc::getrusage(libc::RUSAGE_CHILDREN, usage.as_mut_ptr());
        usage.assume_init()
    };
    let time = |time: libc::timeval| Duration::new(time.tv_sec.unsigned_abs(), time.tv_usec as u32 * 1000);
    time(usage.ru_utime) + time(usage.ru_stime)
}

/// Counts the CPU time of all the threads of a process.
pub struct Clock(libc::clockid_t);

impl Clock {
    pub fn of(id: u32) -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the pointer is to a live integer.
        (unsafe { libc::clock_getcpuclockid(id.cast_signed(), &mut clock) } == 0).then_some(Self(clock))
    }

    /// None once the process has been reaped.
    pub fn read(&self) -> Option<Duration> {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the pointer is to a live value, and a clock that is no more is refused.
        let is_read = unsafe { libc::clock_gettime(self.0, &mut time) } == 0;
        is_read.then(|| Duration::new(time.tv_sec.unsigned_abs(), time.tv_nsec as u32))
    }
}

/// What a process has in memory, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footprint {
    pub private: u64,
    pub shared: u64,
    /// The kernel can drop these pages to make room.
    pub of_files: u64,
    /// Of all three together.
    pub peak: u64,
}

impl Footprint {
    pub fn of(id: u32) -> Option<Self> {
        let status = fs::read(format!("/proc/{id}/status")).ok()?;
        let status = String::from_utf8_lossy(&status);
        let bytes = |name| Some(figure(&status, name)? << 10);
        let (private, shared, of_files) = (bytes("RssAnon:")?, bytes("RssShmem:")?, bytes("RssFile:")?);
        Some(Self { private, shared, of_files, peak: bytes("VmHWM:")? })
    }

    pub fn resident(self) -> u64 {
        self.private + self.shared + self.of_files
    }
}

/// Its private and shared bytes, with each page divided among the processes that have it. This walks all its pages.
pub fn fair_share(id: u32) -> Option<u64> {
    let sums = fs::read_to_string(format!("/proc/{id}/smaps_rollup")).ok()?;
    // Before Linux 5.3 the share of files is not given apart.
    Some(figure(&sums, "Pss:")?.saturating_sub(figure(&sums, "Pss_File:").unwrap_or(0)) << 10)
}

/// Has its peak counted afresh, from what it holds now.
pub fn reset_peak(id: u32) -> io::Result<()> {
    fs::write(format!("/proc/{id}/clear_refs"), "5")
}
