//! Whether anybody is working on a run, or will be. It is told from any node, and without waiting for a lease to expire.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use tallyho_core::{
    journal,
    ledger::{Owner, Run},
    model::Term,
    rundir::Liveness,
};

use super::words;
use crate::launch::slurm::{Phase, Submission};

/// An owner renews its lease four times within this.
const WATCHED: Duration = Duration::from_secs(2);
/// A lease this old by our own clock is not explained by clocks that disagree.
const LONG_GONE: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    /// Slurm holds a job for it that has not begun its work.
    Queued,
    Running,
    /// Its owner gives no sign of life, but may have some left.
    Silent,
    /// Its owner ended without a word.
    Dead,
    /// Its last term ended in good order, with work left.
    Stopped,
    Finished,
}

impl State {
    /// Attempts that have not ended may still be running.
    pub fn has_owner(self) -> bool {
        matches!(self, Self::Running | Self::Silent)
    }

    /// More may happen without anybody asking for it.
    pub fn is_live(self) -> bool {
        self == Self::Queued || self.has_owner()
    }
}

/// A state, and the same for people with the particulars.
#[derive(Clone, Debug)]
pub struct Life {
    pub state: State,
    pub detail: String,
}

impl Life {
    /// Opens a run by `open`, and tells its state.
    pub fn look<E>(mut open: impl FnMut() -> Result<Run, E>) -> Result<(Run, Self), E> {
        let mut run = open()?;
        let mut life = Self::of(&run);
        // A term may have ended or begun since the journal was read.
        if life.state != State::Running && has_grown(&run) {
            run = open()?;
            life = Self::of(&run);
        }
        Ok((run, life))
    }

    pub fn of(run: &Run) -> Self {
        let (shared, alone): (Vec<_>, Vec<_>) =
            Submission::all(&run.dir).into_iter().partition(Submission::is_shared);
        let life = alone.iter().fold(Self::of_journal(run), |life, submission| life.under(run, submission));
        shared.iter().fold(life, |life, submission| life.among(run, submission))
    }

    /// Without asking Slurm.
    pub fn of_journal(run: &Run) -> Self {
        if let Some(owner) = run.last_owner() {
            return of_owner(run, &owner);
        }
        match run.heir() {
            Some(heir) => {
                Self { state: State::Running, detail: format!("it is being handed over to {heir}") }
            }
            None => Self::vacant(run),
        }
    }

    /// Adds what is known of jobs that take the run over when nobody has it.
    fn among(self, run: &Run, submission: &Submission) -> Self {
        let is_wanted = self.state != State::Running && !run.ledger.is_over_since(submission.first_term);
        let Some(job) = submission.job.as_ref().filter(|job| is_wanted && !job.is_cancelled(&run.dir)) else {
            return self;
        };
        let standing = job.standing();
        let state = match standing.phase {
            Phase::Queued | Phase::Running if !self.state.has_owner() => State::Queued,
            _ => self.state,
        };
        Self { state, detail: format!("{}; {standing}", self.detail) }
    }

    /// Adds what is known of the run's latest Slurm job. Slurm is asked only where the journal leaves a doubt.
    fn under(self, run: &Run, submission: &Submission) -> Self {
        let Some(job) = &submission.job else { return self };
        let (start, last) = (job.latest_start(&run.dir), run.ledger.last_term());
        let is_jobs =
            start.as_ref().zip(last).is_some_and(|(start, (_, term))| start.owner == term.start.owner);
        let is_due = last.is_none_or(|(term, _)| term < submission.first_term);
        match self.state {
            State::Running | State::Finished if is_jobs => {
                return Self { detail: format!("{}, in Slurm job {}", self.detail, job.id), ..self };
            }
            State::Running => return self,
            _ => {}
        }
        let (standing, has_exited) =
            (job.standing(), start.as_ref().is_some_and(|start| start.exit.is_some()));
        let will_work = match standing.phase {
            _ if job.is_cancelled(&run.dir) => false,
            Phase::Queued => true,
            // Between two terms, it is about to begin the next or to be requeued.
            Phase::Running => !(is_jobs && (has_exited || self.state != State::Stopped)),
            Phase::Unknown => is_due && !has_exited,
            Phase::Ended => false,
        };
        let state = match (self.state, standing.phase) {
            (_, Phase::Running) if will_work => {
                return Self {
                    state: State::Queued,
                    detail: format!("{standing}, but has no term just now"),
                };
            }
            _ if will_work => return Self { state: State::Queued, detail: standing.to_string() },
            _ if !is_jobs && !is_due => return self,
            (State::Silent, Phase::Ended) if is_jobs => State::Dead,
            (state, _) => state,
        };
        let mut parts = vec![self.detail, standing.to_string()];
        parts.extend(
            start.and_then(|start| start.not_requeued).map(|why| format!("it did not requeue itself: {why}")),
        );
        parts.extend(submission.log(&run.dir).map(|log| format!("its log is {}", log.display())));
        Self { state, detail: parts.join("; ") }
    }

    /// Of a run that is known to have no owner.
    pub fn vacant(run: &Run) -> Self {
        let Some((_, term)) = run.ledger.last_term() else {
            return Self { state: State::Stopped, detail: "no term has begun".into() };
        };
        let whole =
            term.stop.is_none() && run.ledger.counts.pending() == 0 && run.ledger.counts.unjudged() == 0;
        let detail = format!("its last term ended at {}", words::moment(term.last_at));
        Self { state: if whole { State::Finished } else { State::Stopped }, detail }
    }
}

fn has_grown(run: &Run) -> bool {
    let is_longer = |term, bytes| {
        let file = std::fs::File::open(journal::segment_path(&run.dir.journal(), term));
        file.and_then(|file| file.metadata()).is_ok_and(|file| file.len() > bytes)
    };
    let last = run.reading.seals.last();
    last.is_some_and(|seal| is_longer(seal.term, seal.bytes))
        || is_longer(last.map_or(Term::FIRST, |seal| seal.term.next()), 0)
}

fn of_owner(run: &Run, owner: &Owner) -> Life {
    let folder = run.dir.journal();
    let renewed = journal::renewed_at(&folder, owner.term);
    let age = renewed.and_then(|time| SystemTime::now().duration_since(time).ok()).unwrap_or_default();
    let silence = words::clock(age.max(WATCHED).as_secs_f64());
    let (state, detail) = match owner.liveness() {
        Liveness::Dead => (State::Dead, format!("its owner, {owner}, has died")),
        Liveness::Alive if age < WATCHED => (State::Running, owner.to_string()),
        _ if !journal::await_expiry(&folder, owner.term, WATCHED) => (State::Running, owner.to_string()),
        Liveness::Alive => (
            State::Silent,
            format!("its owner, {owner}, is suspended or stuck: no sign of life for {silence}"),
        ),
        Liveness::Unknown if age > LONG_GONE => (
            State::Dead,
            format!("its owner, {owner}, has died or is cut off: no sign of life for {silence}"),
        ),
        Liveness::Unknown => {
            (State::Silent, format!("its owner, {owner}, may have died: no sign of life for {silence}"))
        }
    };
    Life { state, detail }
}
