//! `cancel`: asks the live owner to stop, through the run folder, and takes back the batch jobs that have yet to work.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    ledger::{Owner, Run},
    model::{Refusal, Urgency},
    rundir::control::{self, Ask, Request},
};

use super::Exit;
use crate::launch::slurm::{BatchJob, ClientError, Phase, Submission};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Cancel {
    pub dir: PathBuf,
    /// Let the running items finish.
    pub drain: bool,
}

impl Cancel {
    /// With what to tell the user.
    pub fn run(&self) -> anyhow::Result<(Exit, String)> {
        let run = Run::open(&self.dir)?;

        let jobs = Vec::from_iter(
            Submission::all(&run.dir).into_iter().filter_map(|it| it.job).filter(|job| is_live(job, &run)),
        );
        // First, so that the owner's end can lead neither to a requeue nor to a takeover.
        let term = run.reading.last_term().filter(|_| run.heir().is_some() || run.last_owner().is_some());
        jobs.iter()
            .try_for_each(|job| job.mark_cancelled(&run.dir))
            .and_then(|()| term.map_or(Ok(()), |term| control::cancel(&run.dir, term, self.urgency())))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
        let resume = run.dir.command(if jobs.is_empty() { "resume" } else { "submit resume" });
        let resume = format!("to go on later: {resume}");
        Ok(match run.living_owner() {
            None if run.heir().is_some() => (
                Exit::Passed,
                format!("the run is being handed over, and its next owner will stop it\n{resume}"),
            ),
            None if jobs.is_empty() => {
                (Exit::Passed, format!("nothing to cancel: {} is not running", self.dir.display()))
            }
            None => (
                Exit::Passed,
                String::from_iter(jobs.iter().map(|job| take_back(job, BatchJob::cancel))) + &resume,
            ),
            Some(owner) => {
                let (exit, said) = self.ask(&run, &owner, &resume)?;
                let queued =
                    jobs.iter().filter(|job| job.standings().iter().any(|it| it.phase == Phase::Queued));
                (exit, String::from_iter(queued.map(|job| take_back(job, BatchJob::cancel_queued))) + &said)
            }
        })
    }

    fn urgency(&self) -> Urgency {
        if self.drain { Urgency::Drain } else { Urgency::Halt }
    }

    fn ask(&self, run: &Run, owner: &Owner, resume: &str) -> Result<(Exit, String), Refusal> {
        let ask = Ask::Cancel(self.urgency());
        control::send(&run.dir, &Request { term: owner.term, ask }).map_err(|error| {
            Refusal::new(error.to_string())
                .hint(format!("send SIGTERM to {owner} instead, which does the same"))
        })?;
        if self.drain {
            return Ok((
                Exit::Passed,
                format!("asked {owner} to finish its running items and stop\n{resume}"),
            ));
        }
        let deadline = Instant::now() + PATIENCE + run.ledger.settings.grace();
        while !owner.has_left(&run.dir) {
            if Instant::now() > deadline {
                return Ok((
                    Exit::Failed,
                    format!("{owner} has not stopped yet; it will once it sees the request"),
                ));
            }
            thread::sleep(Duration::from_millis(20));
        }
        Ok((Exit::Passed, format!("cancelled\n{resume}")))
    }
}

/// Whether the job may still work on the run. Where Slurm cannot be asked, the folder tells what it can.
fn is_live(job: &BatchJob, run: &Run) -> bool {
    let exit = job.latest_start(&run.dir).and_then(|start| start.exit);
    match job.standing().phase {
        Phase::Queued => true,
        Phase::Running => exit.is_none_or(|exit| exit == Exit::Incomplete as u8),
        Phase::Unknown => {
            !job.is_cancelled(&run.dir) && exit.is_none_or(|exit| exit == Exit::Incomplete as u8)
        }
        Phase::Ended => false,
    }
}

/// Gives a line.
fn take_back(job: &BatchJob, cancel: fn(&BatchJob) -> Result<(), ClientError>) -> String {
    match cancel(job) {
        Ok(()) => format!("cancelled Slurm job {job}\n"),
        Err(error) => format!("Slurm job {job} will end as soon as it starts ({error})\n"),
    }
}
