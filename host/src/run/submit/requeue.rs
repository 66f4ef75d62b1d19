//! Whether a job that has run out of time goes back into the queue.

use std::{collections::BTreeMap, fs::Metadata, time::SystemTime};

use anyhow::ensure;
use tallyho_core::{
    ledger::{Checkpoint, Run},
    model::{ItemIndex, StopReason, Term, text},
    rundir::{RunDir, files},
};

use crate::{launch::slurm::BatchJob, run::Parting};

/// How far a job has brought its run.
pub struct Headway {
    outcomes: u64,
    saved: BTreeMap<ItemIndex, (u64, Option<SystemTime>)>,
}

impl Headway {
    pub fn of(run: &Run, job: &BatchJob) -> Self {
        let name = job.to_string();
        let slots = run.ledger.slots.values().filter(|slot| slot.member == name);
        Self { outcomes: slots.map(|slot| u64::from(slot.outcomes)).sum(), saved: checkpoints(run) }
    }

    fn is_beyond(&self, before: &Self) -> bool {
        self.outcomes > before.outcomes
            || self.saved.iter().any(|(item, now)| before.saved.get(item) != Some(now))
    }
}

/// If work is left only for lack of time: the number of this requeue, or why there is none.
///
/// A job that somebody has cancelled or requeued is left to them.
pub fn if_out_of_time(
    job: &BatchJob,
    parting: &Parting,
    first_term: Term,
    before: &Headway,
    most: u32,
) -> Option<anyhow::Result<u32>> {
    let (run, reason) = (&parting.conclusion.run, parting.stop.as_ref()?.reason);
    let is_warned = reason == StopReason::TimeLimit;
    if !(is_warned || reason == StopReason::Signal)
        || job.is_cancelled(&run.dir)
        || run.ledger.is_over_since(first_term)
    {
        return None;
    }
    let standing = job.standing();
    (standing.is_evicted || (is_warned && standing.is_undisturbed())).then(|| {
        ensure!(
            standing.is_preempted || Headway::of(run, job).is_beyond(before),
            "it finished no item and saved no {{state}}, and may need a longer --time"
        );
        let restarts = BatchJob::restarts();
        ensure!(
            restarts < most,
            "it has been requeued {} (--max-requeues {most})",
            text::count(restarts, "time")
        );
        job.requeue()?;
        Ok(restarts + 1)
    })
}

/// The size and the latest change of each unfinished item's `{state}`.
fn checkpoints(run: &Run) -> BTreeMap<ItemIndex, (u64, Option<SystemTime>)> {
    let look = |(&item, saved): (&ItemIndex, &Checkpoint)| {
        let folder = run.dir.join(RunDir::state_of(&run.items.get(item).ok()?.id, saved.folder));
        let add = |(bytes, latest): (u64, Option<SystemTime>), (_, file): (_, Metadata)| {
            (bytes + file.len(), latest.max(file.modified().ok()))
        };
        Some((item, files::leaves(&folder).fold((0, None), add))).filter(|(_, (_, latest))| latest.is_some())
    };
    run.ledger.checkpoints.iter().filter_map(look).collect()
}
