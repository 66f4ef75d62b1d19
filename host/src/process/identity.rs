//! Tells whether a process that was recorded earlier still runs.

use std::{fmt, fs, io};

use super::table::{Process, State};
use crate::model::event::Identity;

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Liveness {
    Alive,
    Dead,
    /// It ran on another host, or where this process cannot see.
    Unknown,
}

impl Identity {
    pub fn current() -> Self {
        let pid = std::process::id();
        let started = Process::read(pid).map_or(0, |process| process.started);
        Self { host: host_name(), pid, space: pid_space().unwrap_or_default(), started }
    }

    pub fn liveness(&self) -> Liveness {
        if self.host != host_name() || pid_space().ok().as_ref() != Some(&self.space) {
            return Liveness::Unknown;
        }
        match Process::read(self.pid) {
            Ok(now) if now.started == self.started && now.state != State::Exited => Liveness::Alive,
            Ok(_) => Liveness::Dead,
            // `/proc` may hide other users' processes; the null signal does not.
            Err(_) => match rustix::process::Pid::from_raw(self.pid.cast_signed().max(0))
                .map(rustix::process::test_kill_process)
            {
                Some(Err(rustix::io::Errno::SRCH)) => Liveness::Dead,
                _ => Liveness::Unknown,
            },
        }
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} on {}", self.pid, self.host)
    }
}

fn pid_space() -> io::Result<String> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    Ok(format!("{} {}", boot.trim(), fs::read_link("/proc/self/ns/pid")?.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reused_pid_is_not_taken_for_its_earlier_owner() {
        let this = Identity::current();
        assert_eq!(this.liveness(), Liveness::Alive);
        assert_eq!(Identity { started: this.started + 1, ..this.clone() }.liveness(), Liveness::Dead);
        assert_eq!(Identity { host: "elsewhere".into(), ..this }.liveness(), Liveness::Unknown);
    }
}
