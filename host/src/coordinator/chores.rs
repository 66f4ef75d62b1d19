//! The machine's effects that wait for the disk. Each runs on another thread, and ends in an input.

use std::{
    ops::Range,
    time::{Duration, Instant},
};

use tallyho_core::{
    ledger::drift::Recorded,
    model::{ItemIndex, StopReason},
    rundir::{Stamps, files},
};
use tokio::task::JoinSet;

use super::{
    Fatal, OwnedRun,
    machine::{Input, Publication, Store, Swept},
};

/// How many outcomes are read back at a time.
const SWEEP_STEP: usize = 512;

#[derive(Default)]
pub struct Chores(JoinSet<Result<Progress, Fatal>>);

pub enum Progress {
    Done(Input),
    Sweeping(Sweep),
}

/// Finds the outcomes whose inputs or outputs no longer look as they were recorded.
pub struct Sweep {
    rest: Range<u32>,
    stamps: Stamps,
    found: Swept,
}

impl Chores {
    /// All that the publication is about must have been flushed. A folder that is still invisible after all
    /// `patience` is left for the checker to report.
    pub fn commit(
        &mut self,
        owned: &OwnedRun,
        Publication { renames, spent }: Publication,
        patience: Duration,
    ) {
        let (syncer, dir, term) = (owned.syncer().clone(), owned.run.dir.clone(), owned.term());
        self.0.spawn_blocking(move || {
            syncer.sync()?;
            let deadline = Instant::now() + patience;
            for (staging, place) in renames {
                let mut published = Ok(false);
                files::await_late(&dir.staging(staging), deadline, || {
                    published = dir.publish(staging, &place, term);
                    !matches!(published, Ok(false))
                });
                published?;
            }
            spent.iter().for_each(|state| files::discard(&dir.join(state)));
            Ok(Progress::Done(Input::Committed))
        });
    }

    pub fn begin_sweep(&mut self, owned: &OwnedRun) -> Result<(), Fatal> {
        self.sweep(
            owned,
            Sweep {
                rest: 0..owned.run.ledger.next_index().0,
                stamps: Stamps::default(),
                found: Swept::default(),
            },
        )
    }

    pub fn sweep(&mut self, owned: &OwnedRun, mut sweep: Sweep) -> Result<(), Fatal> {
        let (run, term, mut step) = (&owned.run, owned.term(), Vec::new());
        let outcomes =
            sweep.rest.by_ref().map(ItemIndex).filter_map(|item| Some((item, run.ledger.current(item)?)));
        for (item, current) in outcomes.filter(|(_, current)| current.has_files).take(SWEEP_STEP) {
            let was_swept = run.ledger.terms.get(&current.attempt.0).is_some_and(|term| {
                term.ended && term.stop.as_ref().is_none_or(|stop| stop.reason == StopReason::Limit)
            });
            step.push((item, current.attempt, was_swept, Recorded::of(run, item, current)?));
        }
        self.0.spawn_blocking(move || {
            for (item, attempt, was_swept, files) in step {
                let is_unseen = attempt.0 < term && files.has_hashed_inputs();
                if is_unseen || files.input_touched(&mut sweep.stamps) || files.output_damaged() {
                    sweep.found.changed.push((item, attempt));
                }
                if !was_swept && files.assumed_in_vain(&mut sweep.stamps) {
                    sweep.found.unsure.push((item, attempt));
                }
            }
            Ok(if sweep.rest.is_empty() {
                Progress::Done(Input::Swept(sweep.found))
            } else {
                Progress::Sweeping(sweep)
            })
        });
        Ok(())
    }

    /// Nothing, if none is under way. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Result<Progress, Fatal>> {
        Some(self.0.join_next().await?.unwrap_or_else(|error| Err(Fatal::Other(error.into()))))
    }
}
