//! Notices that a job's grace time has begun. Slurm then sends SIGTERM to its steps, and nothing to its script.

use std::{
    io,
    process::{ChildStdin, Stdio},
    sync::{Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Signal, getpid, kill_process};

use super::{BatchJob, Share, step};
use crate::node::process::tree;

/// For when a step has been sent SIGTERM. If the job is being preempted, this warns the process as SIGUSR1 does.
pub fn confirm() -> bool {
    // All the agents tell of it at once, and one question to Slurm will do.
    static ANSWER: Mutex<Option<(Instant, bool)>> = Mutex::new(None);
    let mut answer = ANSWER.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, is_preempted)) = answer.filter(|(at, _)| at.elapsed() < Duration::from_secs(2)) {
        return is_preempted;
    }
    let is_preempted = BatchJob::current().is_some_and(|job| job.standing().is_preempted);
    if is_preempted {
        tracing::info!("Slurm is preempting this job");
        let _ = kill_process(getpid(), Signal::USR1);
    }
    *answer = Some((Instant::now(), is_preempted));
    is_preempted
}

/// A step that is there only to get that signal, in a job that needs no other. It ends when this is dropped.
pub struct Sentinel {
    _stdin: Option<ChildStdin>,
}

impl Sentinel {
    pub fn post(share: &Share) -> Option<Self> {
        let started = Self::start(share);
        started
            .inspect_err(|error| tracing::warn!("this job will not hear of its preemption: srun: {error}"))
            .ok()
    }

    fn start(share: &Share) -> io::Result<Self> {
        let mut command = step::sentinel(share);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let (mut srun, spared) = tree::spawn_spared(&mut command)?;
        let stdin = srun.stdin.take();
        thread::Builder::new().name("sentinel".into()).spawn(move || {
            let was_dismissed = srun.wait().is_ok_and(|status| status.success());
            drop(spared);
            if !was_dismissed && !confirm() {
                tracing::debug!("the step that listens for preemption has ended");
            }
        })?;
        Ok(Self { _stdin: stdin })
    }
}
