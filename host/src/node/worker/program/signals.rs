//! The signals of a process that starts programs, and its one way to wait.
//!
//! It catches what it must outlive instead of ignoring it, since a handler does not pass on to a program.
#![allow(unsafe_code)]

use std::{
    ffi::c_int,
    fs::File,
    io,
    mem::MaybeUninit,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::net::UnixStream,
    },
    ptr,
    sync::atomic::{AtomicBool, AtomicI32, Ordering},
    time::Duration,
};

use rustix::{
    event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd, poll},
    io::Errno,
};

use crate::node::{process, site};

/// The descriptors of the one [`Signals`], for the handler.
static AGENT: AtomicI32 = AtomicI32::new(-1);
static CHILD_ENDED: AtomicI32 = AtomicI32::new(-1);
static WAS_TERMINATED: AtomicBool = AtomicBool::new(false);

/// Drops the terminal, and every ignored or blocked signal, so that programs inherit none of them.
///
/// Only SIGPIPE stays ignored, until a program is started, and in a Slurm job SIGUSR1.
pub fn start_clean() {
    if let Ok(terminal) = File::open("/dev/tty") {
        // SAFETY: the descriptor is open, and this request takes no argument.
        unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCNOTTY) };
    }
    let mut none = MaybeUninit::<libc::sigset_t>::uninit();
    // SAFETY: the set is filled before it is read, `handle` is async-signal-safe, and a number that is no signal's
    // is refused. Rust's own handlers, for a fault, stay as they are.
    unsafe {
        libc::sigemptyset(none.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, none.as_ptr(), ptr::null_mut());
        for number in 1..=libc::SIGRTMAX() {
            let action = match number {
                libc::SIGPIPE => continue,
                libc::SIGTERM | libc::SIGHUP | libc::SIGCHLD | libc::SIGXFSZ => handle as *const () as usize,
                _ => libc::SIG_DFL,
            };
            let earlier = libc::signal(number, action);
            if ![libc::SIG_DFL, libc::SIG_IGN, libc::SIG_ERR].contains(&earlier) {
                libc::signal(number, earlier);
            }
        }
        // glibc keeps this one for cancelling threads and will not touch it, yet its `posix_spawn` leaves it ignored.
        libc::syscall(libc::SYS_rt_sigaction, 32, [0u64; 4].as_ptr(), ptr::null::<u8>(), 8);
    }
    if site::get().is_job {
        process::ignore_warnings();
    }
}

extern "C" fn handle(number: c_int) {
    // SAFETY: these are plain system calls, which fail harmlessly on -1, and `errno` is put back.
    unsafe {
        let errno = *libc::__errno_location();
        if number == libc::SIGTERM {
            // It goes to every process at once, and then means what the agent's own request will.
            WAS_TERMINATED.store(true, Ordering::Relaxed);
            libc::shutdown(AGENT.load(Ordering::Relaxed), libc::SHUT_RD);
        }
        libc::eventfd_write(CHILD_ENDED.load(Ordering::Relaxed), 1);
        *libc::__errno_location() = errno;
    }
}

/// Whether this process has been sent SIGTERM, and so perhaps its program too.
pub fn was_terminated() -> bool {
    WAS_TERMINATED.load(Ordering::Relaxed)
}

/// For when the program is known not to have heard it.
pub fn forget_termination() {
    WAS_TERMINATED.store(false, Ordering::Relaxed);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wake {
    Ready,
    /// The worker is to end its program, and then itself.
    Stop,
    /// A child may have ended, or the time is up.
    Other,
}

/// It lasts as long as its process.
pub struct Signals {
    agent: UnixStream,
    child_ended: OwnedFd,
}

impl Signals {
    pub fn catch(agent: &UnixStream) -> io::Result<&'static Self> {
        let child_ended = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let this = Box::leak(Box::new(Self { agent: agent.try_clone()?, child_ended }));
        // In a Slurm job, SIGTERM may begin a grace time of minutes. The agent will say when that is up.
        if !site::get().is_job {
            AGENT.store(this.agent.as_raw_fd(), Ordering::Relaxed);
        }
        CHILD_ENDED.store(this.child_ended.as_raw_fd(), Ordering::Relaxed);
        start_clean();
        Ok(this)
    }

    pub fn is_stopping(&self) -> bool {
        poll(&mut [PollFd::new(&self.agent, PollFlags::RDHUP)], Some(&Timespec::default())) == Ok(1)
    }

    /// Waits until `pipe` is ready, which comes first, or for anything else to happen.
    pub fn wait(&self, pipe: Option<PollFd>, time: Option<Duration>) -> io::Result<Wake> {
        let stop = PollFd::new(&self.agent, PollFlags::RDHUP);
        let has_pipe = pipe.is_some();
        let mut events = [PollFd::new(&self.child_ended, PollFlags::IN), stop.clone(), pipe.unwrap_or(stop)];
        match poll(&mut events, time.and_then(|time| Timespec::try_from(time).ok()).as_ref()) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        Ok(match events.map(|event| !event.revents().is_empty()) {
            [_, _, true] if has_pipe => Wake::Ready,
            [_, true, _] => Wake::Stop,
            _ => {
                // Empty, if nothing has ended.
                let _ = rustix::io::read(&self.child_ended, &mut [0; 8]);
                Wake::Other
            }
        })
    }
}
