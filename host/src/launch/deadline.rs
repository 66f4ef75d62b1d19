//! When a submitted job's items must stop, so that it can end by itself and not by Slurm's hand.

use std::{future, time::Duration};

use tallyho_core::model::Urgency;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep_until},
};

use crate::launch::slurm::BatchJob;

/// Slurm counts in seconds, so two answers that differ by less than this tell of the same end.
const SAME: Duration = Duration::from_secs(3);

#[derive(Clone, Debug)]
pub struct TimeLimit {
    pub job: BatchJob,
    /// As Slurm last told it.
    pub left: Option<Duration>,
    /// What is kept back from the items for ending the term and requeueing.
    pub margin: Duration,
    pub grace: Duration,
}

pub struct Deadline {
    limit: TimeLimit,
    end: Option<Instant>,
    /// The steps that are still to come, the last one first.
    due: Vec<(Instant, Step)>,
    question: Option<JoinHandle<Option<Duration>>>,
    /// Until when a stop waits for the answer. In a job that was suspended, all steps are overdue at once.
    patience: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Step {
    /// The limit may have been raised.
    Ask,
    Stop(Urgency),
}

impl Deadline {
    pub fn new(limit: TimeLimit) -> Self {
        let mut this = Self { limit, end: None, due: Vec::new(), question: None, patience: None };
        this.limit.left.into_iter().for_each(|left| this.plan(left));
        this
    }

    /// Asks Slurm whether the end has moved, as it does at preemption.
    pub fn ask(&mut self) {
        let TimeLimit { job, margin, grace, .. } = self.limit.clone();
        // A job without a limit has years. Of an unknown grace time, no more is taken than the items need to save.
        let (unlimited, unknown) = (Duration::from_hours(10 * 365 * 24), margin + 2 * grace);
        self.patience = Some(Instant::now() + 2 * SAME);
        self.question = Some(spawn_blocking(move || {
            let standing = job.standing();
            let guess = if standing.is_preempted { unknown } else { unlimited };
            standing.time_left.or(standing.is_undisturbed().then_some(guess))
        }));
    }

    fn plan(&mut self, left: Duration) {
        let end = Instant::now() + left;
        if self.end.is_some_and(|known| known.max(end) - known.min(end) < SAME) {
            return;
        }
        // Where time is short, the items get some of it to finish, and some to save.
        let working = left - self.limit.margin.min(left / 4);
        let (kill, saving) = (Instant::now() + working, self.limit.grace.min(working / 2));
        let ask = kill - (saving + 2 * SAME).min(working);
        self.due = vec![
            (kill, Step::Stop(Urgency::Kill)),
            (kill - saving, Step::Stop(Urgency::Halt)),
            (ask, Step::Ask),
        ];
        self.end = Some(end);
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Urgency {
        loop {
            let due = async {
                let Some(&(at, step)) = self.due.last() else { return future::pending().await };
                sleep_until(self.patience.map_or(at, |until| until.max(at))).await;
                step
            };
            tokio::select! {
                biased;
                Some(answer) = async { Some(self.question.as_mut()?.await) } => {
                    (self.question, self.patience) = (None, None);
                    answer.into_iter().flatten().for_each(|left| self.plan(left));
                }
                step = due => {
                    self.due.pop();
                    match step {
                        Step::Ask => self.ask(),
                        Step::Stop(urgency) => return urgency,
                    }
                }
            }
        }
    }
}
