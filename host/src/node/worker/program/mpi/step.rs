//! One `srun` and its ranks, from the worker's side.

use std::{
    collections::BTreeSet,
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc,
    time::{Duration, Instant},
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tallyho_core::model::{AttemptId, Device, ErrorKind, ItemError, MpiSlots, text};

use super::{
    flight::{Flight, Trouble},
    output::{Output, StepEvent},
};
use crate::{
    node::{
        process::{describe_exit, tree},
        site,
        worker::program::{
            host::{self, ProgramHost},
            log::Log,
            signals::Signals,
        },
    },
    protocol::{
        rank::{Address, Enrolment, Killed, Note, RankChannel, RankMessage, Spawn},
        worker::{RankSetup, StepRefused},
    },
};

/// Where one rank runs. The device's host is Slurm's name for the node.
pub struct Place {
    pub device: Device,
    pub cpus: Vec<usize>,
}

/// All that it takes to start a step for a slot.
pub struct StepPlan {
    pub setup: RankSetup,
    pub places: Vec<Place>,
    pub slots: MpiSlots,
}

impl StepPlan {
    /// "rank 2 on n2, rank 3 on n2".
    pub fn name(&self, ranks: &[usize]) -> String {
        let names = Vec::from_iter(
            ranks.iter().map(|&rank| format!("rank {rank} on {}", self.places[rank].device.host)),
        );
        text::clip(&names.join(", "), 500).into_owned()
    }

    pub fn blame(&self, trouble: Trouble, srun: Option<ExitStatus>, host: &ProgramHost) -> ItemError {
        let (program, words) = (&host.name, host.log.last_words());
        let (kind, message) = match trouble {
            Trouble::Ended(rank, status) => {
                return host.failure(status, &format!(" in {}", self.name(&[rank])));
            }
            Trouble::Stopped => return host::stopped(),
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

/// How long ranks get to exit by themselves, and `srun` after them.
const FAREWELL: Duration = Duration::from_secs(3);
/// How often a running attempt looks for a request to stop.
const GLANCE: Duration = Duration::from_millis(100);
/// Open MPI 4 cannot initialise twice in one PMIx slot with the default, a store in shared memory.
const STORE: (&str, &str) = ("PMIX_MCA_gds", "hash");

pub struct Step {
    pub output: Output,
    /// What the ranks have ended of all that their programs left behind.
    pub killed: Killed,
    srun: Child,
    channel: RankChannel,
    events: mpsc::Receiver<StepEvent>,
    ranks: Vec<Address>,
    /// The ranks that are not known to have gone.
    present: BTreeSet<usize>,
    open_streams: usize,
    marks: usize,
    silence: Duration,
}

impl Step {
    /// Returns when every rank has joined, and at once if some cannot.
    pub fn start(plan: &StepPlan, log: &Log) -> anyhow::Result<Self> {
        let mut step = Self::spawn(plan, log)?;
        let (expected, deadline) = (step.ranks.len(), Instant::now() + plan.setup.joining);
        let (mut awaited, mut size) = (step.present.clone(), expected);
        while !awaited.is_empty() && size == expected && step.is_whole() {
            match step.next(Some(deadline)) {
                Some(Some((rank, Note::Joined(tasks)))) => (size, _) = (tasks, awaited.remove(&rank)),
                Some(_) => {}
                None => break,
            }
        }
        if awaited.is_empty() && size == expected && step.is_whole() {
            return Ok(step);
        }
        let _ = step.end();
        log.settle();
        let refusals = Vec::from_iter(plan.setup.refusals.iter().map(String::as_str));
        if let Some(line) = log.line_with(&refusals).filter(|_| awaited.len() == expected) {
            return Err(StepRefused(line).into());
        }
        let short = match (size == expected, awaited.len()) {
            (false, _) => format!("it has {size} ranks, and {expected} were expected"),
            (true, 0) => "it ended at once".into(),
            (true, missing) => {
                let names = plan.name(&Vec::from_iter(awaited));
                format!("{} of {expected} ranks joined, without {names}", expected - missing)
            }
        };
        bail!("an MPI step did not start: {short}{}", log.last_words())
    }

    fn spawn(plan: &StepPlan, log: &Log) -> anyhow::Result<Self> {
        let (id, host, setup) = (fastrand::u64(..), site::get().host.clone(), &plan.setup);
        let hosts = Vec::from_iter(plan.places.iter().map(|place| &place.device.host));
        let address =
            |(rank, host): (u32, &&String)| Address { host: (*host).clone(), step: id, rank: Some(rank) };
        let ranks = Vec::from_iter((0..).zip(&hosts).map(address));
        let (tell, events) = mpsc::channel();
        let enrolment =
            Enrolment { address: Address { host: host.clone(), step: id, rank: None }, peers: ranks.clone() };
        // Without its agent, this process is ended anyway.
        let post = tell.clone();
        let take = move |message: Option<RankMessage>| {
            drop(message.map(|message| post.send(StepEvent::RankMessage(message))))
        };
        let channel = RankChannel::open(&setup.socket, &enrolment, take).context("cannot reach the agent")?;

        let (mut command, output) = (command(setup)?, Output::default());
        command.args([id.to_string(), host]);
        command.args(plan.places.iter().filter_map(|place| Some(&place.device.uuid.as_ref()?.0)));
        if plan.slots == MpiSlots::Inherit && std::env::var_os(STORE.0).is_none() {
            command.env(STORE.0, STORE.1);
        }
        command.stdout(output.clone().pipe(id, log.pipe().try_clone_to_owned()?.into(), tell.clone())?);
        command.stderr(Output::default().pipe(id, log.pipe().try_clone_to_owned()?.into(), tell)?);
        let (srun, present) = (command.spawn().context("cannot start srun")?, (0..ranks.len()).collect());
        Ok(Self {
            output,
            killed: Killed::default(),
            srun,
            channel,
            events,
            ranks,
            present,
            open_streams: 2,
            marks: 0,
            silence: setup.silence,
        })
    }

    /// Takes in one event, and gives a rank's note if it was one. `None` means that the `deadline` has passed.
    fn next(&mut self, deadline: Option<Instant>) -> Option<Option<(usize, Note)>> {
        let time =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        match self.events.recv_timeout(time).ok()? {
            StepEvent::RankMessage(RankMessage { from, note, .. }) => {
                let rank =
                    from.rank.map(|rank| rank as usize).filter(|&rank| self.ranks.get(rank) == Some(&from));
                if let (Some(rank), Note::Gone) = (rank, &note) {
                    self.present.remove(&rank);
                }
                return Some(rank.map(|rank| (rank, note)));
            }
            StepEvent::Marked => self.marks += 1,
            StepEvent::StreamEnded => self.open_streams -= 1,
        }
        Some(None)
    }

    /// Takes in events until `done` holds, for at most `time`.
    fn wait(&mut self, time: Duration, done: impl Fn(&Self) -> bool) -> bool {
        let deadline = Instant::now() + time;
        while !done(self) && self.next(Some(deadline)).is_some() {}
        done(self)
    }

    fn is_whole(&self) -> bool {
        self.present.len() == self.ranks.len() && self.open_streams > 0
    }

    /// Itself, unless it has come to harm since its last item.
    pub fn if_whole(mut self) -> Option<Self> {
        if self.wait(Duration::ZERO, |step| !step.is_whole()) {
            let _ = self.end();
            return None;
        }
        Some(self)
    }

    fn tell_all(&mut self, note: &Note) {
        self.ranks.iter().for_each(|rank| self.channel.post(rank, note.clone()));
    }

    /// Runs an attempt on every rank, and cancels it on all at the first trouble that is not a stop.
    pub fn fly(
        &mut self,
        attempt: AttemptId,
        spawns: impl Iterator<Item = Spawn>,
        signals: &Signals,
    ) -> Result<(), Trouble> {
        self.marks = 0;
        for (rank, spawn) in self.ranks.iter().zip(spawns) {
            self.channel.post(rank, Note::Spawn(Box::new(spawn)));
        }
        let flown = self.follow(attempt, signals);
        if flown.is_err() && signals.is_stopping() {
            return Err(Trouble::Stopped);
        }
        flown.inspect_err(|_| self.tell_all(&Note::Cancel(attempt)))
    }

    fn follow(&mut self, attempt: AttemptId, signals: &Signals) -> Result<(), Trouble> {
        let (mut flight, began) = (Flight::new(attempt, self.ranks.len()), Instant::now());
        while !flight.has_succeeded() {
            match self.next(Some(Instant::now() + GLANCE)) {
                _ if signals.is_stopping() => return Err(Trouble::Stopped),
                Some(Some((rank, Note::Killed(of, killed)))) if of == attempt => {
                    self.killed
                        .names
                        .extend(killed.names.iter().map(|name| format!("{name} in rank {rank}")));
                    self.killed.writer = self.killed.writer.take().or(killed.writer);
                    self.killed.crashed = self.killed.crashed.take().or(killed.crashed);
                }
                Some(Some((rank, note))) => flight.hear(rank, note)?,
                Some(None) if self.open_streams == 0 => return Err(Trouble::TakenDown),
                None if began.elapsed() > self.silence && !flight.unacknowledged().is_empty() => {
                    return Err(Trouble::Silent(flight.unacknowledged()));
                }
                Some(None) | None => {}
            }
        }
        Ok(())
    }

    /// Has the ranks stop their programs, and waits for as long as they may take.
    pub fn dismiss(&mut self, grace: Duration) {
        self.tell_all(&Note::Dismiss);
        self.wait(grace, |step| step.present.is_empty());
    }

    /// Waits for the last of an attempt's output, and tells whether the step can take another.
    pub fn await_output(&mut self) -> bool {
        self.wait(self.silence, |step| step.marks >= 2 * step.ranks.len() || !step.is_whole())
            && self.is_whole()
    }

    /// Ends the step and gives the status of `srun`, or else the ranks whose agents have not seen them go.
    ///
    /// If their node is lost, the coordinator ends this worker before that, and does not blame the item.
    pub fn end(&mut self) -> Result<Option<ExitStatus>, Vec<usize>> {
        let has_exited = |step: &Self| step.open_streams == 0;
        self.tell_all(&Note::Dismiss);
        // Once the ranks have gone, it may still be passing on their output.
        let in_order =
            self.wait(FAREWELL, |step| step.present.is_empty()) && self.wait(self.silence, has_exited);
        if !in_order {
            let _ = Pid::from_raw(self.srun.id().cast_signed()).map(|srun| kill_process(srun, Signal::TERM));
            self.wait(2 * self.silence, |step| step.present.is_empty());
            if !self.wait(FAREWELL, has_exited) {
                let _ = self.srun.kill();
            }
        }
        let status = self.srun.wait().ok().filter(|_| in_order);
        tree::end_strays();
        if self.present.is_empty() { Ok(status) } else { Err(self.present.iter().copied().collect()) }
    }
}

fn command(setup: &RankSetup) -> anyhow::Result<Command> {
    let (program, arguments) =
        setup.command.split_first().context("there is no command that starts ranks")?;
    let mut command = Command::new(program);
    command.args(arguments).process_group(0).stdin(Stdio::null());
    for (name, value) in &setup.variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    Ok(command)
}
