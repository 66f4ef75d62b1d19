//! Starts a program as `posix_spawn` does, but tied to the life of this process, and sooner.
//!
//! `std::process::Command` can ask for a signal at the parent's death only through `pre_exec`, which forces a
//! `fork` at twice the cost. Its other way copies the environment for each child and, before glibc 2.38, makes
//! 128 system calls to reset signal handlers that a worker does not have.
#![allow(unsafe_code)]

use std::{
    collections::BTreeMap,
    env,
    ffi::{CString, OsStr, OsString, c_char, c_int, c_void},
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, BorrowedFd},
        unix::ffi::OsStrExt,
    },
    path::Path,
    ptr,
};

use rustix::process::{Pid, WaitOptions, waitpid};

use crate::node::program::Environment;

pub struct Spawner {
    executable: CString,
    /// `NAME=value`, by name.
    environment: BTreeMap<OsString, CString>,
}

impl Spawner {
    /// Its children get this process's environment, with `added`.
    pub fn new(executable: &Path, added: &Environment) -> io::Result<Self> {
        let added = added.variables().map(|(name, value)| (name.into(), value.to_owned()));
        let entries =
            env::vars_os().chain(added).map(|(name, value)| Ok((name.clone(), entry(&name, &value)?)));
        let environment = entries.collect::<io::Result<_>>()?;
        Ok(Self { executable: CString::new(executable.as_os_str().as_bytes())?, environment })
    }

    /// Starts a child with the arguments `words`, its own name first, and gives its id.
    ///
    /// It leads a process group of its own, so a script's `kill 0` does not reach the worker. It is killed if the
    /// calling thread ends.
    pub fn spawn(
        &self,
        words: &[OsString],
        added: &Environment,
        stdout: BorrowedFd,
        stderr: BorrowedFd,
    ) -> io::Result<u32> {
        let words = words.iter().map(|word| CString::new(word.as_bytes())).collect::<Result<Vec<_>, _>>()?;
        let own = added
            .variables()
            .map(|(name, value)| entry(name.as_ref(), value))
            .collect::<io::Result<Vec<_>>>()?;
        let kept =
            self.environment.iter().filter(|(name, _)| added.variables().all(|(added, _)| *name != added));
        let (arguments, environment) = (pointers(&words), pointers(kept.map(|(_, entry)| entry).chain(&own)));
        let mut setup = ChildSetup {
            executable: self.executable.as_ptr(),
            arguments: arguments.as_ptr(),
            environment: environment.as_ptr(),
            stdout: stdout.as_raw_fd(),
            stderr: stderr.as_raw_fd(),
            error: None,
        };
        let mut stack = [MaybeUninit::<u128>::uninit(); 4096];
        let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
        // SAFETY: `CLONE_VFORK` suspends this thread until the child has left our memory, so `stack`, `setup` and all
        // that it points to outlive the child's use of them. The stack is aligned, and far more than the child needs.
        let id = unsafe {
            libc::clone(become_program, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut setup).cast())
        };
        let id = u32::try_from(id).map_err(|_| io::Error::last_os_error())?;
        match setup.error {
            None => Ok(id),
            Some(error) => {
                waitpid(Pid::from_raw(id.cast_signed()), WaitOptions::empty())?;
                Err(io::Error::from_raw_os_error(error))
            }
        }
    }
}

/// All that the child needs, made beforehand because it may not allocate.
struct ChildSetup {
    executable: *const c_char,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    stdout: c_int,
    stderr: c_int,
    /// Set by a child that could not become the program.
    error: Option<c_int>,
}

extern "C" fn become_program(setup: *mut c_void) -> c_int {
    // SAFETY: `setup` is the `ChildSetup` of a suspended `spawn`, whose strings and lists are terminated. The child shares
    // our memory, but makes only plain system calls, which change its own descriptors and signal dispositions. Of
    // the handlers that it inherits, Rust's are for a fault, which it does not cause, and ours is safe anywhere.
    unsafe {
        let setup = &mut *setup.cast::<ChildSetup>();
        // Rust ignores this signal, and a program's pipelines must not.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        let prepared = libc::setpgid(0, 0) == 0
            && libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong) == 0
            && libc::dup2(setup.stdout, libc::STDOUT_FILENO) >= 0
            && libc::dup2(setup.stderr, libc::STDERR_FILENO) >= 0;
        if prepared {
            libc::execve(setup.executable, setup.arguments, setup.environment);
        }
        setup.error = Some(*libc::__errno_location());
        libc::_exit(127)
    }
}

fn entry(name: &OsStr, value: &OsStr) -> io::Result<CString> {
    Ok(CString::new([name.as_bytes(), b"=", value.as_bytes()].concat())?)
}

fn pointers<'a>(strings: impl IntoIterator<Item = &'a CString>) -> Vec<*const c_char> {
    strings.into_iter().map(|string| string.as_ptr()).chain([ptr::null()]).collect()
}
