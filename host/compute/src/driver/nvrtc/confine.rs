//! Runs the compiler on a thread that can open no file, as if there were none.
//!
//! This is a seccomp filter and not a Landlock rule, as the kernels of most clusters have no Landlock.

use std::{io, panic, thread};

use libc::c_long;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

/// The compiler recurses as deeply as its source nests.
const STACK_BYTES: usize = 64 << 20;

/// The calls that open a file.
const DENIED: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_open,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_creat,
    libc::SYS_openat,
    libc::SYS_openat2,
];

/// Runs `work` on a new thread. The filter binds that thread and those it starts, and ends with them.
pub fn without_files<T: Send>(work: impl FnOnce() -> T + Send) -> io::Result<T> {
    thread::scope(|scope| {
        let thread = thread::Builder::new().name("nvrtc".into()).stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, || deny_opening().map(|()| work()))?;
        thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))
    })
}

fn deny_opening() -> io::Result<()> {
    let apply = || -> Result<(), seccompiler::Error> {
        let rules = DENIED.iter().map(|&call| (call, Vec::new())).collect();
        let (otherwise, denial) = (SeccompAction::Allow, SeccompAction::Errno(libc::ENOENT as u32));
        let filter = SeccompFilter::new(rules, otherwise, denial, std::env::consts::ARCH.try_into()?)?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
    };
    apply().map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use super::*;

    #[test]
    fn only_the_confined_thread_loses_its_files() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let inside = without_files(|| File::open(file.path())).unwrap();
        assert_eq!(inside.unwrap_err().kind(), io::ErrorKind::NotFound);
        assert!(File::open(file.path()).is_ok());
    }
}
