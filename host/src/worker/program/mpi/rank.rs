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

use super::output;
use crate::{
    device::Numbering,
    model::{DeviceUuid, MpiSlots, Program},
    process::tree,
    program::{Attempt, Environment, Templates},
    rundir::{LaunchRef, files},
    slurm::{self, Contact},
    wire::rank::{Address, Enrolment, Killed, Letter, Mailbox, Note, Spawn},
    worker::program::{descendants, signals, writers::Outputs},
};

enum Event {
    /// None if the agent has gone.
    Letter(Option<Letter>),
    Exited(io::Result<ExitStatus>),
}

/// Its arguments are the launch descriptor's path and hash, and its worker's step and node.
pub fn main() -> anyhow::Result<()> {
    signals::start_clean();
    tree::adopt_orphans()?;
    let reference = LaunchRef::from_arguments()?;
    let (launch, dir) = reference.read()?;
    let program = launch.job.program().context("this run has no program")?;
    let program = dir.secrets(program)?.reveal(program);
    env::set_current_dir(&program.cwd).with_context(|| format!("cannot enter {}", program.cwd.display()))?;
    let number = |name| env::var(name).ok()?.parse::<u32>().ok();
    let (rank, size) =
        number("SLURM_PROCID").zip(number("SLURM_NTASKS")).context("srun did not start this rank")?;
    let worker =
        || Some(Address { step: env::args().nth(4)?.parse().ok()?, host: env::args().nth(5)?, rank: None });
    let (worker, host) = (worker().context("this rank was not told of its worker")?, slurm::node_name());

    let ((tell, events), socket) = (mpsc::channel(), Contact::read(&reference)?.socket_name(&host));
    let enrolment = Enrolment {
        address: Address { host, step: worker.step, rank: Some(rank) },
        peers: vec![worker.clone()],
    };
    let post = tell.clone();
    let mut mailbox =
        Mailbox::open(&socket, &enrolment, move |letter| drop(post.send(Event::Letter(letter))))
            .with_context(|| format!("rank {rank} cannot reach its node's agent"))?;
    let gpu = env::args().nth(6 + rank as usize).map(DeviceUuid);
    let index = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?
        .block_on(Numbering::default().indices(gpu.as_slice()));
    mailbox.post(&worker, Note::Joined(size as usize));
    let temporary = launch.mark.make_temporary_folder().context("cannot make a temporary folder")?;
    let rank = Rank { index, ..Rank::new(&program, launch.settings.grace(), temporary.clone(), tell) };
    let served = serve(rank, &events, &program, &worker, &mut mailbox);
    tree::end_strays();
    files::discard(&temporary);
    served
}

fn serve(
    mut rank: Rank,
    events: &mpsc::Receiver<Event>,
    program: &Program,
    worker: &Address,
    mailbox: &mut Mailbox,
) -> anyhow::Result<()> {
    let outlives_items = program.mpi.is_some_and(|mpi| mpi.slots == MpiSlots::Inherit);
    loop {
        let answer = match events.recv()? {
            Event::Letter(None) => bail!("this rank has lost its agent"),
            Event::Letter(Some(Letter { note: Note::Gone, .. })) => return Ok(()),
            Event::Letter(Some(Letter { note: Note::Dismiss, .. })) => {
                for killed in descendants::terminate(rank.grace).killed {
                    eprintln!("[tallyho: killed {killed}, which had not obeyed SIGTERM]");
                }
                return Ok(());
            }
            Event::Letter(Some(letter)) => rank.obey(letter.note),
            Event::Exited(status) => {
                let (Some((spawn, _)), status) = (rank.running.take(), status?) else { continue };
                let killed = rank.clear_up(&spawn, status);
                if !killed.names.is_empty() || killed.crashed.is_some() {
                    mailbox.post(worker, Note::Killed(spawn.attempt, Box::new(killed)));
                }
                if outlives_items {
                    let mark = output::mark(worker.step);
                    io::stdout().write_all(mark.as_bytes())?;
                    io::stderr().write_all(mark.as_bytes())?;
                }
                Some(Note::Ended(spawn.attempt, status.into_raw()))
            }
        };
        answer.into_iter().for_each(|note| mailbox.post(worker, note));
    }
}

struct Rank {
    templates: Templates,
    grace: Duration,
    temporary: PathBuf,
    /// Of its GPU, as this step counts them.
    index: Option<String>,
    running: Option<(Box<Spawn>, Option<Pid>)>,
    tell: mpsc::Sender<Event>,
}

impl Rank {
    fn new(program: &Program, grace: Duration, temporary: PathBuf, tell: mpsc::Sender<Event>) -> Self {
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
        crate::worker::bind_to_cpus(&spawn.cpus);
        let (mut command, gpu) = (Command::new(name), spawn.gpu.as_ref());
        let place = Environment::for_rank(spawn.cpus.len(), &self.temporary, gpu, self.index.as_deref());
        command.args(arguments).envs(place.variables());
        let mut child = command.envs(Environment::for_attempt(&attempt).variables()).spawn()?;
        self.running = Some((Box::new(spawn.clone()), Pid::from_raw(child.id().cast_signed())));
        let tell = self.tell.clone();
        thread::Builder::new().spawn(move || tell.send(Event::Exited(child.wait()))).map(drop)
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
    use crate::model::{AttemptId, Term};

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
            matches!(events.recv_timeout(Duration::from_mins(2)), Ok(Event::Exited(Ok(status))) if status.signal() == Some(libc::SIGKILL))
        );
    }
}
