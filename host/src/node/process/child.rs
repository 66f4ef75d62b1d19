//! The parent's side of a child that is another copy of this binary.

use std::{
    io,
    os::{
        fd::OwnedFd,
        unix::{net::UnixStream, process::ExitStatusExt},
    },
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::Command;

use super::{role::Role, socket, tree};
use crate::{
    node::site,
    protocol::{Receiver, Sender},
};

/// A running child and the socket to it. Dropping it kills the child.
pub struct Child {
    pub sender: Sender<socket::WriteHalf>,
    pub receiver: Receiver<socket::ReadHalf>,
    process: tokio::process::Child,
    _supervised: tree::Supervised,
}

impl Child {
    /// Starts a child in a process group of its own, out of reach of the terminal's Ctrl-C.
    ///
    /// `configure` may set its environment, and its stdout (discarded) and stderr (inherited).
    pub fn spawn(role: Role, configure: impl FnOnce(&mut Command)) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        // This path names the running version even if the file has since been replaced.
        let mut command = Command::new("/proc/self/exe");
        command.arg0("tallyho").arg(role.argument()).process_group(0).kill_on_drop(true);
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null());
        configure(&mut command);
        if site::get().is_job {
            shield(&mut command);
        }
        let (process, supervised) = tree::spawn_supervised(&mut command, role)?;
        let (read, write) = socket::split(ours)?;
        Ok(Self {
            sender: Sender::new(write),
            receiver: Receiver::new(read),
            process,
            _supervised: supervised,
        })
    }

    pub fn id(&self) -> u32 {
        self.process.id().unwrap_or_default()
    }

    /// Kills the child and all that it started. A child that was already dying keeps its own status.
    pub async fn end(mut self) -> io::Result<ExitStatus> {
        if let Some(group) = self.process.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            // This fails only if nothing of the group is left.
            let _ = kill_process_group(group, Signal::KILL);
        }
        let status = self.process.wait().await;
        tree::end_strays();
        status
    }
}

/// Has this process and its descendants outlast the SIGUSR1 with which Slurm warns all processes of a step.
#[allow(unsafe_code)]
pub fn ignore_warnings() {
    // SAFETY: this installs no handler, so no code runs in a signal's context.
    unsafe { libc::signal(libc::SIGUSR1, libc::SIG_IGN) };
}

#[allow(unsafe_code)]
fn shield(command: &mut Command) {
    // SAFETY: `signal` is async-signal-safe, and nothing else is called between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            ignore_warnings();
            // With this one Slurm begins a grace time, in which the child is to finish its work.
            libc::signal(libc::SIGTERM, libc::SIG_IGN);
            Ok(())
        });
    }
}

/// "exited with status 3", or "was killed by SIGSEGV (signal 11)".
pub fn describe_exit(status: ExitStatus) -> String {
    let Some(number) = status.signal() else {
        return format!("exited with status {}", status.code().unwrap_or(-1));
    };
    let name = match number {
        libc::SIGHUP => "SIGHUP",
        libc::SIGINT => "SIGINT",
        libc::SIGQUIT => "SIGQUIT",
        libc::SIGILL => "SIGILL",
        libc::SIGTRAP => "SIGTRAP",
        libc::SIGABRT => "SIGABRT",
        libc::SIGBUS => "SIGBUS",
        libc::SIGFPE => "SIGFPE",
        libc::SIGKILL => "SIGKILL",
        libc::SIGUSR1 => "SIGUSR1",
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGUSR2 => "SIGUSR2",
        libc::SIGPIPE => "SIGPIPE",
        libc::SIGALRM => "SIGALRM",
        libc::SIGTERM => "SIGTERM",
        libc::SIGXCPU => "SIGXCPU",
        libc::SIGXFSZ => "SIGXFSZ",
        libc::SIGSYS => "SIGSYS",
        _ => return format!("was killed by signal {number}"),
    };
    let hint = if number == libc::SIGKILL {
        ", which is how the system ends a process when memory runs out"
    } else {
        ""
    };
    format!("was killed by {name} (signal {number}){hint}")
}
