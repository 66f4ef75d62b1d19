//! An owner shows that it lives by touching its segment. This needs no file locks, and no clocks that agree.

use std::{
    fs::File,
    io,
    path::Path,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant, SystemTime},
};

use super::segment_path;
use crate::model::Term;

const RENEWAL: Duration = Duration::from_millis(500);

/// Renews until it is dropped.
pub(super) struct Lease {
    _held: mpsc::Sender<()>,
}

impl Lease {
    pub fn hold(segment: Arc<File>) -> io::Result<Self> {
        let (held, dropped) = mpsc::channel();
        thread::Builder::new().name("lease".into()).stack_size(128 << 10).spawn(move || {
            while dropped.recv_timeout(RENEWAL) == Err(mpsc::RecvTimeoutError::Timeout) {
                // If this fails the lease may expire, and a takeover is safe at any time.
                let _ = segment.set_modified(SystemTime::now());
            }
        })?;
        Ok(Self { _held: held })
    }
}

/// When the owner of `term` last gave a sign of life, by its clock or the file server's.
pub fn renewed_at(folder: &Path, term: Term) -> Option<SystemTime> {
    // Opening the file makes NFS ask the server instead of its cache.
    File::open(segment_path(folder, term)).ok()?.metadata().ok()?.modified().ok()
}

/// Watches the lease of `term`. True if it goes unrenewed for `expiry`; false as soon as it is renewed.
pub fn await_expiry(folder: &Path, term: Term, expiry: Duration) -> bool {
    let Some(first) = renewed_at(folder, term) else { return true };
    let deadline = Instant::now() + expiry;
    while Instant::now() < deadline {
        thread::sleep(RENEWAL / 10);
        if renewed_at(folder, term) != Some(first) {
            return false;
        }
    }
    true
}
