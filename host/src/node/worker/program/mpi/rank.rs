//! A task of an MPI step. It runs the launch descriptor's program when its worker says so, one attempt at a time.

use std::{
    env,
    io::{self, Write},
    os::unix::process::ExitStatusExt,
    path::PathBuf,
    process::{Command, ExitStatus},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, bail};
use rustix::process::{Pid, Signal, kill_process};
use tallyho_core::{
    model::{DeviceUuid, MpiSlots, Program},
    rundir::{LaunchRef, files},
};

use super::output;
use crate::{
    node::{
        device::Numbering,
        process::{mark, tree},
        program::{Attempt, Environment, Templates},
        site,
        worker::program::{descendants, signals, writers::Outputs},
    },
    protocol::rank::{Address, Enrolment, Killed, Note, RankChannel, RankMessage, Spawn},
};

enum RankEvent {
    /// None if the agent has gone.
    RankMessage(Option<RankMessage>),
    Exited(io::Result<ExitStatus>),
}

/// What the batch system says of a rank.
pub struct RankPlace {
    pub rank: u32,
    /// Of its step.
    pub size: u32,
    /// Of its node's agent.
    pub socket: String,
}

/// Behind those of the launch descriptor, its arguments are its worker's step and node, and all ranks' GPUs.
pub fn main(reference: &LaunchRef, RankPlace { rank, size, socket }: RankPlace) -> anyhow::Result<()> {
    signals::start_clean();
    tree::adopt_orphans()?;
    let (launch, dir) = reference.read()?;
    let program = launch.job.program().context("this run has no program")?;
    let program = dir.secrets(program)?.reveal(program);
    env::set_current_dir(&program.cwd).with_context(|| format!("cannot enter {}", program.cwd.display()))?;
    let worker =
        || Some(Address { step: env::args().nth(4)?.parse().ok()?, host: env::args().nth(5)?, rank: None });
    let (worker, host) =
        (worker().context("this rank was not told of its worker")?, site::get().host.clone());

    let (tell, events) = mpsc::channel();
    let enrolment = Enrolment {
        address: Address { host, step: worker.step, rank: Some(rank) },
        peers: vec![worker.clone()],
    };
    let post = tell.clone();
    let mut channel = RankChannel::open(&socket, &enrolment, move |message| {
        drop(post.send(RankEvent::RankMessage(message)))
    })
    .with_context(|| format!("rank {rank} cannot reach its node's agent"))?;
    let gpu = env::args().nth(6 + rank as usize).map(DeviceUuid);
    let index = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(Numbering::default().indices(gpu.as_slice()));
    channel.post(&worker, Note::Joined(size as usize));
    let temporary = mark::make_temporary_folder(launch.mark).context("cannot make a temporary folder")?;
    let rank = Rank { index, ..Rank::new(&program, launch.settings.grace(), temporary.clone(), tell) };
    let served = serve(rank, &events, &program, &worker, &mut channel);
    tree::end_strays();
    files::discard(&temporary);
    served
}

fn serve(
    mut rank: Rank,
    events: &mpsc::Receiver<RankEvent>,
    program: &Program,
    worker: &Address,
    channel: &mut RankChannel,
) -> anyhow::Result<()> {
    let outlives_items = program.mpi.is_some_and(|mpi| mpi.slots == MpiSlots::Inherit);
    loop {
        let answer = match events.recv()? {
            RankEvent::RankMessage(None) => bail!("this rank has lost its agent"),
            RankEvent::RankMessage(Some(RankMessage { note: Note::Gone, .. })) => return Ok(()),
            RankEvent::RankMessage(Some(RankMessage { note: Note::Dismiss, .. })) => {
                for killed in descendants::terminate(rank.grace).killed {
                    eprintln!("[tallyho: killed {killed}, which had not obeyed SIGTERM]");
                }
                return Ok(());
            }
            RankEvent::RankMessage(Some(message)) => rank.obey(message.note),
            RankEvent::Exited(status) => {
                let (Some((spawn, _)), status) = (rank.running.take(), status?) else { continue };
                let killed = rank.clear_up(&spawn, status);
                if !killed.names.is_empty() || killed.crashed.is_some() {
                    channel.post(worker, Note::Killed(spawn.attempt, Box::new(killed)));
                }
                if outlives_items {
                    let mark = output::mark(worker.step);
                    io::stdout().write_all(mark.as_bytes())?;
                    io::stderr().write_all(mark.as_bytes())?;
                }
                Some(Note::Ended(spawn.attempt, status.into_raw()))
            }
        };
        answer.into_iter().for_each(|note| channel.post(worker, note));
    }
}

struct Rank {
    templates: Templates,
    grace: Duration,
    temporary: PathBuf,
    /// Of its GPU, as this step counts them.
    index: Option<String>,
    running: Option<(Box<Spawn>, Option<Pid>)>,
    tell: mpsc::Sender<RankEvent>,
}

impl Rank {
    fn new(program: &Program, grace: Duration, temporary: PathBuf, tell: mpsc::Sender<RankEvent>) -> Self {
        Self { templates: Templates::new(program), grace, temporary, index: None, running: None, tell }
    }

    fn obey(&mut self, note: Note) -> Option<Note> {
        match (note, &self.running) {
            (Note::Spawn(spawn), Some(_)) => Some(Note::Busy(spawn.attempt)),
            (Note::Spawn(spawn), None) => Some(match self.spawn(&spawn) {
                Ok(()) => Note::Spawned(spawn.attempt),
                Err(error) => Note::Failed(spawn.attempt, error.to_string()),
            }),
            (Note::Cancel(attempt), Some((running, program))) if attempt == running.attempt => {
                // It fails if the program has just ended.
                let _ = kill_process((*program)?, Signal::KILL);
                None
            }
            _ => None,
        }
    }

    fn spawn(&mut self, spawn: &Spawn) -> io::Result<()> {
        let attempt = attempt(spawn);
        let words = self.templates.command(&attempt).map_err(io::Error::other)?;
        let (name, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        crate::node::worker::bind_to_cpus(&spawn.cpus);
        let (mut command, gpu) = (Command::new(name), spawn.gpu.as_ref());
        let place = Environment::for_rank(spawn.cpus.len(), &self.temporary, gpu, self.index.as_deref());
        command.args(arguments).envs(place.variables());
        let mut child = command.envs(Environment::for_attempt(&attempt)?.variables()).spawn()?;
        self.running = Some((Box::new(spawn.clone()), Pid::from_raw(child.id().cast_signed())));
        let tell = self.tell.clone();
        thread::Builder::new().spawn(move || tell.send(RankEvent::Exited(child.wait()))).map(drop)
    }

    /// Ends what the program left behind. After a failure nothing is waited for, as the other ranks have to be told.
    fn clear_up(&self, spawn: &Spawn, status: ExitStatus) -> Killed {
        let attempt = attempt(spawn);
        let declared =
            self.templates.outputs(&attempt).unwrap_or_default().into_iter().map(|output| output.path);
        let grace = if status.success() || signals::was_terminated() { self.grace } else { Duration::ZERO };
        let killed =
            descendants::end_leftovers(&Outputs::of(&attempt, declared), grace, signals::was_terminated);
        files::empty(&self.temporary);
        killed
    }
}

fn attempt(Spawn { attempt, item, number, out, state, record, .. }: &Spawn) -> Attempt<'_> {
    Attempt { id: *attempt, item, number: *number, out, state, record }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyho_core::model::{AttemptId, Term};

    fn spawn(serial: u32) -> Note {
        let item = serde_json::from_value(serde_json::json!({"id": "a", "weight": 1.0, "item": {}}));
        Note::Spawn(Box::new(Spawn {
            attempt: AttemptId(Term(1), serial),
            number: 1,
            item: item.unwrap(),
            out: "out".into(),
            record: "record".into(),
            state: "state".into(),
            gpu: None,
            cpus: vec![0],
        }))
    }

    #[test]
    fn a_busy_rank_refuses_a_launch_and_only_its_own_attempt_can_be_cancelled() {
        let (tell, events) = mpsc::channel();
        let program = Program { command: vec!["sleep".into(), "600".into()], ..Program::default() };
        let (mut rank, cancel) = (Rank::new(&program, Duration::ZERO, "tmp".into(), tell), |serial| {
            Note::Cancel(AttemptId(Term(1), serial))
        });

        assert!(rank.obey(cancel(1)).is_none(), "a cancel while idle");
        assert!(matches!(rank.obey(spawn(1)), Some(Note::Spawned(AttemptId(_, 1)))));
        assert!(matches!(rank.obey(spawn(2)), Some(Note::Busy(AttemptId(_, 2)))));
        rank.obey(cancel(2));
        assert!(events.recv_timeout(Duration::from_millis(100)).is_err());

        rank.obey(cancel(1));
        assert!(
            matches!(events.recv_timeout(Duration::from_mins(2)), Ok(RankEvent::Exited(Ok(status))) if status.signal() == Some(libc::SIGKILL))
        );
    }
}
