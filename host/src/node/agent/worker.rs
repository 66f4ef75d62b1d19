//! The agent's side of one worker process, and its log.

use std::{
    fs::{self, File},
    future, io,
    os::unix::{fs::FileExt, process::ExitStatusExt},
    path::{Path, PathBuf},
    sync::Arc,
    task::Poll,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use tallyho_compute::driver::nvtx;
use tallyho_core::{
    model::{Code, Device, Memory, Problem},
    rundir::files,
};
use tokio_util::sync::CancellationToken;

use super::{Node, monitor::Gauge};
use crate::{
    node::{
        process::{Child, Countdown, Role, describe_exit, mark, tree},
        site,
    },
    protocol::{
        WireError,
        devices::SlotPlan,
        worker::{Farewell, FrozenTask, Greeting, Reply, Setup, ToWorker},
    },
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
    /// How many items it takes in one call.
    pub batch: u32,
    /// None under `--mpi`, whose ranks are not the worker's descendants.
    pub gauge: Option<Arc<Gauge>>,
    temporary: Option<PathBuf>,
    farewell: Option<Farewell>,
}

pub enum NoWorker {
    /// It said why it cannot work, which is likely to stay so.
    Unfit(String),
    Refused(String),
    Died(String),
    /// It was killed because the node's memory ran out.
    OutOfMemory(String),
    Closed,
}

/// How a worker ended.
pub struct Death {
    pub message: String,
    pub by_signal: bool,
    /// What it held, if the monitor killed it.
    pub stopped_at: Option<Memory>,
    pub farewell: Farewell,
    /// Its descendants that have been killed, and are still there.
    pub remains: Vec<u32>,
}

impl Worker {
    pub async fn start(
        node: &Node,
        plan: &SlotPlan,
        setup: &Setup,
        variables: &[(String, String)],
        log: &Log,
        close: &CancellationToken,
    ) -> Result<Self, NoWorker> {
        let (from, began) = (log.length(), Instant::now());
        let mut worker = Self::spawn(node, plan, variables, log)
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
                Ok(Some(Greeting::Ready { devices, batch })) => return Ok(Self { devices, batch, ..worker }),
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
        let by_kernel = death.stopped_at.is_none() && node.monitor.kernel_has_killed_since(began);
        if (by_kernel || death.stopped_at.is_some()) && !close.is_cancelled() {
            let why = node.monitor.explain(death.stopped_at, by_kernel);
            return Err(NoWorker::OutOfMemory(format!("at its start, the worker ran {why}")));
        }
        Err(failure
            .unwrap_or_else(|| NoWorker::Died(log.explain(format!("at its start, {}", death.message), from))))
    }

    fn spawn(node: &Node, plan: &SlotPlan, variables: &[(String, String)], log: &Log) -> io::Result<Self> {
        let (stdout, stderr, mark) = (log.0.try_clone()?, log.0.try_clone()?, node.launch.mark);
        let child = Child::spawn(Role::Worker, |command| {
            for name in &site::get().hidden {
                command.env_remove(name);
            }
            command.stdout(stdout).stderr(stderr).envs(variables.iter().cloned());
            command.env(mark::VARIABLE, mark.to_string());
        })?;
        let temporary = node.launch.job.program().map(|_| mark::make_temporary_folder(mark)).transpose()?;
        let gauge = plan.ranks.is_empty().then(|| node.monitor.add(child.id(), plan, temporary.is_some()));
        Ok(Self { child, devices: Vec::new(), batch: 1, gauge, temporary, farewell: None })
    }

    /// Adds to what [`flush`](Self::flush) writes.
    pub fn queue(&mut self, message: &ToWorker<&[FrozenTask]>) -> Result<(), WireError> {
        self.child.sender.queue(message)
    }

    /// Writes what the socket takes now, and tells whether that was all.
    pub fn flush(&mut self) -> bool {
        // After an error the worker is gone, which its replies will show.
        self.child.sender.flush().now_or_never();
        self.child.sender.is_flushed()
    }

    /// What it has said by now. `None` means that it has ended.
    pub fn try_reply(&mut self) -> Poll<Option<Reply>> {
        self.child.receiver.try_receive().unwrap_or(Poll::Ready(None)).map(|reply| self.note(reply))
    }

    /// Waits for the same, and meanwhile goes on writing. It is safe to cancel.
    pub async fn reply(&mut self) -> Option<Reply> {
        let Child { sender, receiver, .. } = &mut self.child;
        let writing = async {
            let _ = sender.flush().await;
            future::pending().await
        };
        let reply = tokio::select! {
            biased;
            reply = receiver.receive() => reply.ok().flatten(),
            never = writing => never,
        };
        self.note(reply)
    }

    /// Its replies wake nobody until one is waited for again.
    pub fn look_away(&mut self) {
        self.child.receiver.stream().unwatch();
    }

    fn note(&mut self, reply: Option<Reply>) -> Option<Reply> {
        let Some(Reply::Farewell(farewell)) = reply else { return reply };
        self.farewell = Some(farewell);
        None
    }

    /// If so, it has reported all that it began.
    pub fn has_said_farewell(&self) -> bool {
        self.farewell.is_some()
    }

    /// Has a program that is at work stopped in good order, and gives its reply if one comes.
    pub async fn interrupt(&mut self, node: &Node) -> Option<Reply> {
        node.launch.job.program()?;
        self.child.sender.close().await;
        within(node, 1, self.reply()).await?
    }

    /// Ends a worker that has no attempt, after its resident program has had the time to exit by itself.
    pub async fn dismiss(mut self, node: &Node) -> Death {
        if is_resident(node) && self.farewell.is_none() {
            self.child.sender.close().await;
            // The program may take its grace time, and what it leaves behind two more.
            if within(node, 3, async { while self.reply().await.is_some() {} }).await.is_none() {
                let message = "the resident program was killed before it had exited";
                let doubt = Some(Problem::error(Code::ResidentFailed, message));
                self.farewell = Some(Farewell { doubt, is_orderly: true, warnings: Vec::new() });
            }
        } else if nvtx::is_watched() {
            self.child.sender.close().await;
            within(node, 1, async { while self.reply().await.is_some() {} }).await;
        }
        self.kill().await
    }

    /// Ends the worker and all that it started.
    pub async fn kill(self) -> Death {
        let (others, stopped_at) = (tree::stuck(), self.gauge.and_then(|gauge| gauge.close()));
        let (message, by_signal) = match self.child.end().await {
            Ok(_) if self.farewell.is_some() => ("the worker was sent SIGTERM".to_owned(), true),
            Ok(status) => (format!("the worker {}", describe_exit(status)), status.signal().is_some()),
            Err(error) => (format!("the worker was lost: {error}"), false),
        };
        self.temporary.inspect(|folder| files::discard(folder));
        let remains = tree::stuck().difference(&others).copied().collect();
        Death { message, by_signal, stopped_at, farewell: self.farewell.unwrap_or_default(), remains }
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
