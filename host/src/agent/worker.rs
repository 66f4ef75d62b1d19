//! The agent's side of one worker process, and its log.

use std::{
    fs::{self, File},
    io,
    os::unix::{fs::FileExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    time::Duration,
};

use tokio_util::sync::CancellationToken;

use super::Node;
use crate::{
    model::{Code, Device, Problem},
    process::{Child, Countdown, Role, TermMark, describe_exit, tree},
    rundir::files,
    slurm,
    wire::worker::{Farewell, Greeting, Reply, Report, Setup, Task},
};

/// What a worker gets beyond its program's grace time, before it is killed itself.
pub const SLACK: Duration = Duration::from_secs(5);
/// For loading a workload and compiling its kernels. A resident program's handshake has its own.
const START_LIMIT: Duration = Duration::from_secs(600);

/// A slot's log: the stdout and stderr of each of its workers in turn.
pub struct Log(File);

impl Log {
    pub fn open(path: &Path) -> io::Result<Self> {
        path.parent().map_or(Ok(()), fs::create_dir_all)?;
        File::options().read(true).append(true).create(true).open(path).map(Self)
    }

    pub fn length(&self) -> u64 {
        self.0.metadata().map_or(0, |metadata| metadata.len())
    }

    /// `message`, followed by the last lines that were written since the offset `from`.
    pub fn explain(&self, message: String, from: u64) -> String {
        const LINES: usize = 12;
        let end = self.length();
        let start = end.saturating_sub(2000).max(from).min(end);
        let mut bytes = vec![0; (end - start) as usize];
        let read = self.0.read_at(&mut bytes, start).unwrap_or(0);
        let text = String::from_utf8_lossy(&bytes[..read]);
        let lines: Vec<&str> = text.trim().lines().collect();
        match lines[lines.len().saturating_sub(LINES)..] {
            [] => message,
            ref last => format!("{message}; its log ends:\n{}", last.join("\n")),
        }
    }
}

pub struct Worker {
    child: Child,
    /// As it found them.
    pub devices: Vec<Device>,
    temporary: Option<PathBuf>,
    farewell: Option<Farewell>,
}

pub enum NoWorker {
    /// It said why it cannot work, which is likely to stay so.
    Unfit(String),
    Refused(String),
    Died(String),
    Closed,
}

/// How a worker ended.
pub struct Death {
    pub message: String,
    pub by_signal: bool,
    pub farewell: Farewell,
    /// Its descendants that have been killed, and are still there.
    pub remains: Vec<u32>,
}

impl Worker {
    pub async fn start(
        node: &Node,
        setup: &Setup,
        variables: &[(String, String)],
        log: &Log,
        close: &CancellationToken,
    ) -> Result<Self, NoWorker> {
        let from = log.length();
        let mut worker = Self::spawn(node, variables, log)
            .map_err(|error| NoWorker::Died(format!("cannot start a worker: {error}")))?;
        let setup = Setup { temporary: worker.temporary.clone(), ..setup.clone() };
        let greeting = async {
            worker.child.sender.send(&setup).await?;
            worker.child.receiver.receive().await
        };
        let failure = tokio::select! {
            biased;
            () = close.cancelled() => Some(NoWorker::Closed),
            greeting = greeting => match greeting {
                Ok(Some(Greeting::Ready(devices))) => return Ok(Self { devices, ..worker }),
                Ok(Some(Greeting::Unfit(reason))) => Some(NoWorker::Unfit(reason)),
                Ok(Some(Greeting::Refused(reason))) => Some(NoWorker::Refused(reason)),
                Ok(None) | Err(_) => None,
            },
            () = Countdown::new(START_LIMIT).run_out(), if !is_resident(node) => {
                let limit = humantime::format_duration(START_LIMIT);
                Some(NoWorker::Unfit(log.explain(format!("the worker was not ready after {limit}"), from)))
            }
        };
        if matches!(failure, Some(NoWorker::Closed)) && is_resident(node) {
            worker.child.sender.close().await;
            within(node, 1, worker.child.receiver.receive::<Greeting>()).await;
        }
        let death = worker.kill().await;
        Err(failure
            .unwrap_or_else(|| NoWorker::Died(log.explain(format!("at its start, {}", death.message), from))))
    }

    fn spawn(node: &Node, variables: &[(String, String)], log: &Log) -> io::Result<Self> {
        let (stdout, stderr, mark) = (log.0.try_clone()?, log.0.try_clone()?, node.launch.mark);
        let child = Child::spawn(Role::Worker, |command| {
            command.stdout(stdout).stderr(stderr).envs(variables.iter().cloned());
            command.env(TermMark::VARIABLE, mark.to_string());
            slurm::environment::hide_task(command.as_std_mut());
        })?;
        let temporary = node.launch.job.program().map(|_| mark.make_temporary_folder()).transpose()?;
        Ok(Self { child, devices: Vec::new(), temporary, farewell: None })
    }

    /// Nothing, if the worker has ended instead.
    pub async fn run(&mut self, task: &Task) -> Option<Box<Report>> {
        self.child.sender.send(task).await.ok()?;
        self.next_report().await
    }

    /// Likewise. It is safe to cancel.
    pub async fn next_report(&mut self) -> Option<Box<Report>> {
        match self.child.receiver.receive().await.ok()?? {
            Reply::Report(report) => return Some(report),
            Reply::Farewell(farewell) => self.farewell = Some(farewell),
        }
        None
    }

    /// Has a program that is at work stopped in good order, and gives the report if one comes.
    pub async fn interrupt(&mut self, node: &Node) -> Option<Box<Report>> {
        node.launch.job.program()?;
        self.child.sender.close().await;
        within(node, 1, self.next_report()).await?
    }

    /// Ends a worker that has no attempt, after its resident program has had the time to exit by itself.
    pub async fn dismiss(mut self, node: &Node) -> Death {
        if is_resident(node) && self.farewell.is_none() {
            self.child.sender.close().await;
            // The program may take its grace time, and what it leaves behind two more.
            if within(node, 3, self.next_report()).await.is_none() {
                let message = "the resident program was killed before it had exited";
                let doubt = Some(Problem::error(Code::ResidentFailed, message));
                self.farewell = Some(Farewell { doubt, is_orderly: true, warnings: Vec::new() });
            }
        }
        self.kill().await
    }

    /// Ends the worker and all that it started.
    pub async fn kill(self) -> Death {
        let others = tree::stuck();
        let (message, by_signal) = match self.child.end().await {
            Ok(_) if self.farewell.is_some() => ("the worker was sent SIGTERM".to_owned(), true),
            Ok(status) => (format!("the worker {}", describe_exit(status)), status.signal().is_some()),
            Err(error) => (format!("the worker was lost: {error}"), false),
        };
        self.temporary.inspect(|folder| files::discard(folder));
        let remains = tree::stuck().difference(&others).copied().collect();
        Death { message, by_signal, farewell: self.farewell.unwrap_or_default(), remains }
    }
}

fn is_resident(node: &Node) -> bool {
    node.launch.job.program().is_some_and(|program| program.resident)
}

/// Waits for `event`, for so many grace times or until the node is to kill.
async fn within<T>(node: &Node, graces: u32, event: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        biased;
        happened = event => Some(happened),
        () = node.kill.cancelled() => None,
        () = Countdown::new(node.launch.settings.grace() * graces + SLACK).run_out() => None,
    }
}
