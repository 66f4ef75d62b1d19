//! Tells whether a process that was recorded earlier still runs.

use std::{fmt, fs, io};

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
        let started = start_of(pid).ok().flatten().unwrap_or(0);
        Self { host: host_name(), pid, space: pid_space().unwrap_or_default(), started }
    }

    pub fn liveness(&self) -> Liveness {
        if self.host != host_name() || pid_space().ok().as_ref() != Some(&self.space) {
            return Liveness::Unknown;
        }
        match start_of(self.pid) {
            Ok(started) if started == Some(self.started) => Liveness::Alive,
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

/// In clock ticks since the boot. None for a process that has exited.
fn start_of(pid: u32) -> io::Result<Option<u64>> {
    let stat = fs::read(format!("/proc/{pid}/stat"))?;
    // The third field follows a name in brackets, which may itself hold spaces and brackets.
    let stat = String::from_utf8_lossy(stat.rsplit(|&byte| byte == b')').next().unwrap_or_default());
    let fields = Vec::from_iter(stat.split_whitespace());
    let started =
        fields.get(22 - 3).and_then(|ticks| ticks.parse().ok()).ok_or(io::ErrorKind::InvalidData)?;
    Ok(Some(started).filter(|_| !matches!(fields[0], "Z" | "X")))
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
