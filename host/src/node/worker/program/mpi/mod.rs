//! Runs each item as an MPI program.
//!
//! The worker starts a Slurm step whose tasks are small copies of tallyho, the ranks. Each starts the program as
//! its child, which inherits the task's PMIx slot. A step serves one item, or under `--mpi-slots inherit` all
//! items until one fails: after a process has left PMIx without finalizing, its step cannot be trusted.

mod flight;
mod output;
pub mod rank;
mod step;

use std::fs::File;

use flight::Trouble;
use step::{Place, Step, StepPlan};
use tallyho_core::model::{ErrorKind, ItemError, Mpi, MpiSlots};

use super::host::ProgramHost;
use crate::{
    node::program::Attempt,
    protocol::{
        rank::Spawn,
        worker::{RankSetup, Report},
    },
};

pub struct RankGroup {
    plan: StepPlan,
    step: Option<Step>,
}

impl RankGroup {
    /// Starts the first step, so that a slot on which none can start gets no items.
    pub fn start(mpi: Mpi, setup: &RankSetup, host: &ProgramHost) -> anyhow::Result<Self> {
        let places = setup.ranks.iter().cloned().map(|(device, cpus)| Place { device, cpus });
        let plan = StepPlan { setup: setup.clone(), places: places.collect(), slots: mpi.slots };
        Ok(Self { step: Some(Step::start(&plan, &host.log)?), plan })
    }

    /// Runs the program on every rank, and gives the error unless all exit with 0.
    pub fn run(
        &mut self,
        attempt: &Attempt,
        stdout: Option<File>,
        host: &ProgramHost,
        report: &mut Report,
    ) -> Result<(), ItemError> {
        let (plan, log) = (&self.plan, &host.log);
        let lost = |message: String| ItemError::new(ErrorKind::WorkerLost, message);
        let mut step = match self.step.take().and_then(Step::if_whole) {
            Some(step) => step,
            None => Step::start(plan, log).map_err(|error| lost(format!("{error:#}")))?,
        };
        let spawn = |place: &Place| Spawn {
            attempt: attempt.id,
            number: attempt.number,
            item: attempt.item.clone(),
            out: attempt.out.to_owned(),
            record: attempt.record.to_owned(),
            state: attempt.state.to_owned(),
            gpu: place.device.uuid.clone(),
            cpus: place.cpus.clone(),
        };
        step.output.divert(stdout);
        let flown = step.fly(attempt.id, plan.places.iter().map(spawn), host.signals);
        if flown == Err(Trouble::Stopped) {
            step.dismiss(host.grace);
        }
        let killed = std::mem::take(&mut step.killed);
        let reusable = flown.is_ok() && plan.slots == MpiSlots::Inherit && step.await_output();
        let ending = if reusable { Ok(None) } else { step.end() };
        let kept = step.output.restore();
        self.step = reusable.then_some(step);
        log.settle();
        let result = match (flown, ending) {
            (_, Err(ranks)) => Err(lost(format!("nothing was heard of the end of {}", plan.name(&ranks)))),
            (Err(trouble), Ok(srun)) => Err(plan.blame(trouble, srun, host)),
            (Ok(()), Ok(_)) => kept.map_err(|error| {
                ItemError::new(ErrorKind::BadOutput, format!("cannot write the output of --stdout: {error}"))
            }),
        };
        result.and(host.account_for(killed, report))
    }
}
