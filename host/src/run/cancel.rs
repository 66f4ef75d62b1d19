//! `cancel`: asks the live owner to stop, through the run folder, and takes back a batch job that has yet to work.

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
use crate::launch::slurm::{BatchJob, Phase, Submission};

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
        let job = Submission::of(&run.dir)?.and_then(|submission| submission.job);
        let job = job.filter(|job| is_live(job, &run));
        // First, so that the owner's end cannot lead to a requeue.
        job.iter()
            .try_for_each(|job| job.mark_cancelled(&run.dir))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
        let resume = run.dir.command(if job.is_some() { "submit resume" } else { "resume" });
        let resume = format!("to go on later: {resume}");
        Ok(match (run.living_owner(), &job) {
            (None, None) => {
                (Exit::Passed, format!("nothing to cancel: {} is not running", self.dir.display()))
            }
            (None, Some(job)) => (Exit::Passed, format!("{}\n{resume}", take_back(job))),
            (Some(owner), _) => {
                let asked = self.ask(&run, &owner, &resume)?;
                let queued = job.filter(|job| job.standing().phase == Phase::Queued);
                (asked.0, queued.map(|job| take_back(&job) + "\n").unwrap_or_default() + &asked.1)
            }
        })
    }

    fn ask(&self, run: &Run, owner: &Owner, resume: &str) -> Result<(Exit, String), Refusal> {
        let ask = Ask::Cancel(if self.drain { Urgency::Drain } else { Urgency::Halt });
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

fn take_back(job: &BatchJob) -> String {
    match job.cancel() {
        Ok(()) => format!("cancelled Slurm job {}", job.id),
        Err(error) => format!("Slurm job {} will end as soon as it starts ({error})", job.id),
    }
}
