//! Group commit: one sync acknowledges many outcomes, and only then are their files published.

use std::{
    future,
    path::PathBuf,
    thread,
    time::{Duration, Instant},
};

use tokio::task::{JoinHandle, spawn_blocking};

use super::{Book, Fatal, nodes::NodeId};
use crate::{
    model::{AttemptId, ItemIndex, Term, event::Staging},
    rundir::{FileError, RunDir, files},
};

/// The least time between the starts of two syncs while work goes on.
pub const PACE: Duration = Duration::from_millis(25);

/// An outcome on its way to a verdict.
#[derive(Clone, Copy, Debug)]
pub struct Accepted {
    pub item: ItemIndex,
    pub attempt: AttemptId,
    /// Where it ran.
    pub node: NodeId,
}

#[derive(Default)]
struct Batch {
    outcomes: Vec<Accepted>,
    renames: Vec<(Staging, PathBuf)>,
    /// The `{state}` of items that have succeeded.
    spent: Vec<PathBuf>,
}

pub struct Committer {
    patience: Duration,
    waiting: Batch,
    under_way: Option<JoinHandle<Result<Vec<Accepted>, Fatal>>>,
    last_began: Instant,
}

impl Committer {
    pub fn new(patience: Duration) -> Self {
        Self { patience, waiting: Batch::default(), under_way: None, last_began: Instant::now() }
    }

    pub fn add(&mut self, outcome: Accepted, rename: Option<(Staging, PathBuf)>, spent: Option<PathBuf>) {
        self.waiting.spent.extend(spent);
        self.waiting.outcomes.push(outcome);
        self.waiting.renames.extend(rename);
    }

    pub fn waiting(&self) -> usize {
        self.waiting.outcomes.len()
    }

    pub fn is_idle(&self) -> bool {
        self.under_way.is_none() && self.waiting() == 0
    }

    /// Begins the next commit if it is due. All that was added must have been flushed.
    pub fn advance(&mut self, book: &Book, hurry: bool) {
        if self.under_way.is_some() || self.waiting() == 0 || !(hurry || self.last_began.elapsed() >= PACE) {
            return;
        }
        let Batch { outcomes, renames, spent } = std::mem::take(&mut self.waiting);
        let (syncer, dir, term, patience) =
            (book.syncer().clone(), book.run.dir.clone(), book.term(), self.patience);
        self.last_began = Instant::now();
        self.under_way = Some(spawn_blocking(move || {
            syncer.sync()?;
            publish(&dir, &renames, term, Instant::now() + patience)?;
            spent.iter().for_each(|state| files::discard(&dir.join(state)));
            Ok(outcomes)
        }));
    }

    /// Waits for the commit that is under way, or for ever. It is safe to cancel.
    pub async fn committed(&mut self) -> Result<Vec<Accepted>, Fatal> {
        let Some(task) = &mut self.under_way else { return future::pending().await };
        let result = task.await;
        self.under_way = None;
        result.map_err(anyhow::Error::from)?
    }
}

/// A folder that is still invisible at the `deadline` is left for the checker to report.
fn publish(
    dir: &RunDir,
    renames: &[(Staging, PathBuf)],
    term: Term,
    deadline: Instant,
) -> Result<(), FileError> {
    for (staging, place) in renames {
        while !dir.publish(*staging, place, term)? && Instant::now() < deadline {
            thread::sleep(Duration::from_millis(100));
        }
    }
    Ok(())
}
