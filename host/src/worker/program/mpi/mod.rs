//! Runs each item as an MPI program.
//!
//! The worker starts a Slurm step whose tasks are small copies of tallyho, the ranks. Each starts the program as
//! its child, which inherits the task's PMIx slot. A step serves one item, or under `--mpi-slots inherit` all
//! items until one fails: after a process has left PMIx without finalizing, its step cannot be trusted.

mod flight;
mod output;
pub mod rank;
mod step;

use std::{fs::File, process::ExitStatus};

use flight::Trouble;
use step::Step;

use super::launcher::{self, Launcher};
use crate::{
    model::{Device, ErrorKind, ItemError, Mpi, MpiSlots, text},
    process::describe_exit,
    program::Attempt,
    rundir::LaunchRef,
    slurm::Contact,
    wire::{
        rank::Spawn,
        worker::{CrewSetup, Report},
    },
};

/// Where one rank runs. The device's host is Slurm's name for the node.
struct Place {
    device: Device,
    cpus: Vec<usize>,
}

/// All that it takes to start a step for a slot.
struct Roster {
    launch: LaunchRef,
    contact: Contact,
    places: Vec<Place>,
    slots: MpiSlots,
}

pub struct Crew {
    roster: Roster,
    step: Option<Step>,
}

impl Crew {
    /// Starts the first step, so that a slot on which none can start gets no items.
    pub fn start(mpi: Mpi, setup: &CrewSetup, launcher: &Launcher) -> anyhow::Result<Self> {
        let launch = LaunchRef { path: setup.launch.clone(), sha256: setup.sha256 };
        let places = setup.ranks.iter().cloned().map(|(device, cpus)| Place { device, cpus });
        let roster =
            Roster { contact: Contact::read(&launch)?, launch, places: places.collect(), slots: mpi.slots };
        Ok(Self { step: Some(Step::start(&roster, &launcher.log)?), roster })
    }

    /// Runs the program on every rank, and gives the error unless all exit with 0.
    pub fn run(
        &mut self,
        attempt: &Attempt,
        stdout: Option<File>,
        launcher: &Launcher,
        report: &mut Report,
    ) -> Result<(), ItemError> {
        let (roster, log) = (&self.roster, &launcher.log);
        let lost = |message: String| ItemError::new(ErrorKind::WorkerLost, message);
        let mut step = match self.step.take().and_then(Step::if_whole) {
            Some(step) => step,
            None => Step::start(roster, log).map_err(|error| lost(format!("{error:#}")))?,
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
        let flown = step.fly(attempt.id, roster.places.iter().map(spawn), launcher.signals);
        if flown == Err(Trouble::Stopped) {
            step.dismiss(launcher.grace);
        }
        let killed = std::mem::take(&mut step.killed);
        let reusable = flown.is_ok() && roster.slots == MpiSlots::Inherit && step.await_output();
        let ending = if reusable { Ok(None) } else { step.end() };
        let kept = step.output.restore();
        self.step = reusable.then_some(step);
        log.settle();
        let result = match (flown, ending) {
            (_, Err(ranks)) => Err(lost(format!("nothing was heard of the end of {}", roster.name(&ranks)))),
            (Err(trouble), Ok(srun)) => Err(roster.blame(trouble, srun, launcher)),
            (Ok(()), Ok(_)) => kept.map_err(|error| {
                ItemError::new(ErrorKind::BadOutput, format!("cannot write the output of --stdout: {error}"))
            }),
        };
        result.and(launcher.account_for(killed, report))
    }
}

impl Roster {
    /// "rank 2 on n2, rank 3 on n2".
    fn name(&self, ranks: &[usize]) -> String {
        let names = Vec::from_iter(
            ranks.iter().map(|&rank| format!("rank {rank} on {}", self.places[rank].device.host)),
        );
        text::clip(&names.join(", "), 500).into_owned()
    }

    fn blame(&self, trouble: Trouble, srun: Option<ExitStatus>, launcher: &Launcher) -> ItemError {
        let (program, words) = (&launcher.name, launcher.log.last_words());
        let (kind, message) = match trouble {
            Trouble::Ended(rank, status) => {
                return launcher.failure(status, &format!(" in {}", self.name(&[rank])));
            }
            Trouble::Stopped => return launcher::stopped(),
            Trouble::Failed(rank, why) => {
                (ErrorKind::Exit, format!("cannot start {program} in {}: {why}", self.name(&[rank])))
            }
            Trouble::TakenDown => {
                let srun =
                    srun.map(|status| format!(" (srun {})", describe_exit(status))).unwrap_or_default();
                (
                    ErrorKind::Signal,
                    format!("the step of {program} was killed, as it is by MPI_Abort{srun}{words}"),
                )
            }
            Trouble::Busy(rank) => {
                (ErrorKind::WorkerLost, format!("{} was still busy with another attempt", self.name(&[rank])))
            }
            Trouble::Absent(rank) => {
                (ErrorKind::WorkerLost, format!("{} has gone{words}", self.name(&[rank])))
            }
            Trouble::Silent(ranks) => (
                ErrorKind::WorkerLost,
                format!("the launch was cancelled, as {} did not answer", self.name(&ranks)),
            ),
        };
        ItemError::new(kind, message)
    }
}
