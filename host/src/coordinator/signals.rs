//! Turns signals into stops.

use std::{fs, io};

use tallyho_core::model::{Stop, StopReason, Urgency};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::{
    launch::{Deadline, TimeLimit},
    node::process::tree,
};

/// From its making on, these signals wait to be asked for instead of ending the process.
pub struct Signals {
    interrupt: Signal,
    terminate: Signal,
    warning: Signal,
    hangup: Option<Signal>,
    suspension: Option<Signal>,
    /// Whether the workers are this process's children, so that Ctrl-Z can pause them.
    pub may_suspend: bool,
    interrupted: bool,
    /// The first reason that it has given, with the greatest urgency.
    pub last: Option<(Stop, Urgency)>,
    /// In a submitted job, where SIGUSR1 is Slurm's warning that time is short.
    deadline: Option<Deadline>,
}

impl Signals {
    pub fn catch(limit: Option<TimeLimit>) -> io::Result<Self> {
        // Once this is caught, a write beyond `ulimit -f` is an error like a full disk.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let unless_ignored =
            |number| (!is_ignored(number)).then(|| signal(SignalKind::from_raw(number))).transpose();
        Ok(Self {
            interrupt: signal(SignalKind::interrupt())?,
            terminate: signal(SignalKind::terminate())?,
            warning: signal(SignalKind::user_defined1())?,
            hangup: unless_ignored(libc::SIGHUP)?,
            suspension: unless_ignored(libc::SIGTSTP)?,
            may_suspend: true,
            interrupted: false,
            last: None,
            deadline: limit.map(Deadline::new),
        })
    }

    /// The next stop. Each Ctrl-C goes a step further than the run has gone `so_far`.
    pub async fn next(&mut self, so_far: Option<Urgency>) -> (Stop, Urgency) {
        let (stop, urgency) = self.hear(so_far.max(self.last.as_ref().map(|(_, urgency)| *urgency))).await;
        let (_, greatest) = self.last.get_or_insert((stop.clone(), urgency));
        *greatest = urgency.max(*greatest);
        (stop, urgency)
    }

    async fn hear(&mut self, so_far: Option<Urgency>) -> (Stop, Urgency) {
        let short_of_time =
            |urgency| (Stop::new(StopReason::TimeLimit, "the job's time is running out"), urgency);
        loop {
            let hangup = async { self.hangup.as_mut()?.recv().await };
            let suspension = async { self.suspension.as_mut()?.recv().await };
            let due = async { Some(self.deadline.as_mut()?.next().await) };
            let (name, urgency) = tokio::select! {
                biased;
                _ = self.terminate.recv() => ("SIGTERM", Urgency::Halt),
                Some(()) = hangup => ("SIGHUP", Urgency::Halt),
                _ = self.warning.recv() => {
                    let Some(deadline) = &mut self.deadline else {
                        return (stopped_by("SIGUSR1"), Urgency::Drain);
                    };
                    deadline.ask();
                    return short_of_time(Urgency::Drain);
                }
                Some(urgency) = due => return short_of_time(urgency),
                _ = self.interrupt.recv() => match (so_far, std::mem::replace(&mut self.interrupted, true)) {
                    (Some(Urgency::Halt | Urgency::Kill), _) => ("Ctrl-C", Urgency::Kill),
                    (_, true) => ("Ctrl-C", Urgency::Halt),
                    (_, false) => ("Ctrl-C", Urgency::Drain),
                },
                Some(()) = suspension => {
                    match self.may_suspend {
                        true => tree::suspend(),
                        false => tracing::warn!("Ctrl-Z cannot pause the nodes of a Slurm job or a shared run; Ctrl-C stops the run"),
                    }
                    continue;
                }
            };
            return (stopped_by(name), urgency);
        }
    }
}

fn stopped_by(signal: &str) -> Stop {
    Stop::new(StopReason::Signal, format!("stopped by {signal}"))
}

/// As SIGHUP is under `nohup`.
fn is_ignored(signal: i32) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & 1 << (signal - 1) != 0)
}
