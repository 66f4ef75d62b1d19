//! `profile`: asks the live owner for a capture, and waits for its end.

use std::{
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    ledger::{Owner, Run},
    model::Refusal,
    rundir::{
        RunDir,
        control::{Ask, Ticket},
    },
};

use super::asking::{self, Answer};
use crate::view::{
    Life, State,
    capture::{Captured, Follower},
    jobs,
};

const POLL: Duration = Duration::from_millis(200);

pub struct Profile {
    pub dir: PathBuf,
    pub time: Duration,
}

impl Profile {
    pub fn run(&self) -> anyhow::Result<Captured> {
        let (run, life) = Life::look(|| Run::open(&self.dir))?;
        let Some(owner) = run.last_owner().filter(|_| life.state == State::Running) else {
            let message =
                format!("cannot profile {}, which is not running: {}", self.dir.display(), life.detail);
            return Err(Refusal::new(message)
                .hint("--profile-first N profiles a run or a resume from its start")
                .into());
        };
        let (dir, is_program) = (run.dir.clone(), run.workload().is_none());
        drop(run);
        let ticket = self.ask(&dir, &owner)?;
        tracing::info!(
            "profiling the attempts that start in the next {}",
            humantime::format_duration(self.time)
        );
        if is_program {
            tracing::warn!(
                "tallyho cannot see into a program, so the capture has its attempts but no calls or kernels"
            );
        }
        Ok(self.follow(&dir, &owner, &ticket)?)
    }

    /// Gives the ticket of a request that was granted.
    fn ask(&self, dir: &RunDir, owner: &Owner) -> Result<Ticket, Refusal> {
        match asking::ask(dir, owner, Ask::Profile(self.time))? {
            Answer::Granted(ticket) => Ok(ticket),
            Answer::Denied(why) => {
                Err(Refusal::new(format!("the request was refused: {why}"))
                    .hint("ask again when that has ended"))
            }
            Answer::Left => Err(Refusal::new("the run ended before it saw the request")),
        }
    }

    fn follow(&self, dir: &RunDir, owner: &Owner, ticket: &Ticket) -> Result<Captured, Refusal> {
        let (due, mut has_said) = (Instant::now() + self.time, false);
        while Instant::now() < due && !owner.has_left(dir) {
            thread::sleep(POLL.min(due - Instant::now()));
        }
        loop {
            let (began, mut follower) = (Instant::now(), Follower::of(&ticket.0));
            let run = Run::open_with(dir.clone(), None, |entry| follower.see(entry))?;
            let is_alive = || {
                run.last_owner().is_some_and(|now| now.term == owner.term) && Life::of(&run).state.has_owner()
            };
            if follower.has_ended || !is_alive() {
                let mut captured = follower.captured();
                captured.jobs = jobs::of(&run, Life::of(&run).state);
                return Ok(captured);
            }
            if due.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut has_said, true) {
                tracing::info!(
                    "waiting for whole attempts, as items take longer than that; Ctrl-C leaves the capture running"
                );
            }
            thread::sleep(
                POLL.max(began.elapsed() * 3).max((due.elapsed() / 10).min(Duration::from_secs(10))),
            );
        }
    }
}
