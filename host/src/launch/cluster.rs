//! Starts an agent on each node of an allocation, and carries their messages.
//!
//! It has a thread of its own, so heartbeats go on while the coordinator waits for a slow file system.

use std::{collections::BTreeSet, net::IpAddr, time::Duration};

use anyhow::Context;

use tallyho_core::{
    model::{Code, Problem, Refusal, Stop, StopReason, Urgency, text},
    rundir::{FileError, LaunchRef},
};
use tokio::{
    sync::mpsc,
    task::JoinSet,
    time::{self, Instant},
};

use super::{
    carrier::{Departure, GRACE, carry},
    listener::{self, Listener},
    steps::Steps,
};
use crate::{
    launch::slurm::{Allocation, Contact},
    protocol::{
        agent::{News, NodeId},
        link::Secret,
        worker::StepRefused,
    },
};

/// How long agents that were all in touch get to exit.
const FAREWELL: Duration = Duration::from_secs(5);
/// How many of the agents that never joined are quoted.
const QUOTED: usize = 4;

pub struct Cluster {
    allocation: Allocation,
    addresses: Vec<IpAddr>,
    silence: Duration,
}

impl Cluster {
    /// A node is lost once it has been silent for `silence`.
    pub fn new(allocation: Allocation, interface: Option<&str>, silence: Duration) -> Result<Self, Refusal> {
        which::which("srun").map_err(|_| {
            Refusal::new(format!("this is Slurm job {}, but srun is not on the PATH", allocation.job))
                .hint("to run on this machine alone, add --launcher local")
        })?;
        Ok(Self { addresses: listener::addresses(interface)?, allocation: allocation.confirm()?, silence })
    }

    pub fn has_gpus(&self) -> bool {
        self.allocation.shares.iter().any(|share| share.gpus > 0)
    }

    pub fn describe(&self) -> String {
        let shares = &self.allocation.shares;
        let (cpus, gpus) =
            shares.iter().fold((0, 0), |(cpus, gpus), share| (cpus + share.cpus, gpus + share.gpus));
        let (nodes, cpus, gpus) =
            (text::count(shares.len(), "node"), text::count(cpus, "CPU"), text::count(gpus, "GPU"));
        format!("Slurm job {}, with {nodes}, {cpus} and {gpus}", self.allocation.job)
    }

    /// Returns when every agent has left.
    pub(super) fn serve(self, launch: &LaunchRef, news: &mpsc::UnboundedSender<News>) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let served = runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(self.run(launch, news)));
        Contact::remove(launch);
        if let Err(error) = served {
            let reason = if error.is::<StepRefused>() { StopReason::Refused } else { StopReason::NoWorkers };
            let other = |error| Stop::new(reason, format!("{error:#}"));
            let _ = news.send(News::Stop(
                error.downcast::<FileError>().map_or_else(other, Stop::from),
                Urgency::Halt,
            ));
        }
    }

    async fn run(self, launch: &LaunchRef, news: &mpsc::UnboundedSender<News>) -> anyhow::Result<()> {
        tracing::info!("starting agents in {}", self.describe());
        let Self { allocation: Allocation { shares, .. }, addresses, silence } = self;
        let listener = Listener::open(&addresses, shares.len()).context("cannot listen for agents")?;
        let contact = Contact { addresses: listener.addresses()?, secret: Secret::new()?, silence, shares };
        contact.write(launch)?;
        let mut agents = Agents {
            steps: Steps::start(&contact.shares, launch).context("cannot start srun")?,
            links: JoinSet::new(),
            awaited: contact.shares.iter().map(|share| share.node.clone()).collect(),
            joined: 0,
            any_lost: false,
            news,
        };
        let gathered = agents.gather(listener, &contact, launch).await;
        agents.attend().await;
        let in_touch = agents.awaited.is_empty() && !agents.any_lost;
        agents.steps.end(if in_touch { FAREWELL } else { GRACE }).await;
        gathered
    }
}

struct Agents<'a> {
    steps: Steps,
    links: JoinSet<Option<Departure>>,
    /// The nodes that have not joined.
    awaited: BTreeSet<String>,
    joined: usize,
    any_lost: bool,
    news: &'a mpsc::UnboundedSender<News>,
}

impl Agents<'_> {
    /// Admits agents until all have joined or died, or none has come for too long. Then the ports close.
    async fn gather(
        &mut self,
        mut listener: Listener,
        contact: &Contact,
        launch: &LaunchRef,
    ) -> anyhow::Result<()> {
        let (key, expected) = (contact.key(launch), contact.shares.len());
        let ((announce, mut arrivals), mut next) = (mpsc::unbounded_channel(), NodeId(0));
        let mut deadline = Instant::now() + contact.joining();
        while self.joined < expected && !self.awaited.iter().all(|node| self.steps.has_ended(node)) {
            tokio::select! {
                biased;
                () = self.news.closed() => return Ok(()),
                Some(name) = arrivals.recv() => {
                    self.awaited.remove(&name);
                    self.joined += 1;
                    deadline = deadline.max(Instant::now() + contact.silence);
                }
                Some(()) = self.steps.listen() => {}
                () = time::sleep_until(deadline) => break,
                link = listener.admit(&key) => {
                    let announce = announce.clone();
                    let announce = move |name: &str| drop(announce.send(name.to_owned()));
                    self.links.spawn(carry(link, next, contact.silence, self.news.clone(), announce));
                    next.0 += 1;
                }
            }
        }
        if self.joined < expected {
            // `srun` may report a task's end before it has passed on the task's last lines.
            let _ = time::timeout(GRACE, async { while self.steps.listen().await.is_some() {} }).await;
            if let Some(refusal) = self.steps.refusal().filter(|_| self.joined == 0) {
                return Err(refusal.into());
            }
            let message = self.absentees(expected, contact.joining());
            anyhow::ensure!(self.joined > 0, message);
            let _ = self.news.send(News::Problem(Problem::warning(Code::NodeLost, message)));
        }
        let _ = self.news.send(News::AllJoined);
        Ok(())
    }

    fn absentees(&self, expected: usize, waited: Duration) -> String {
        let mut message = format!("{} of {} joined", self.joined, text::count(expected, "agent"));
        for node in self.awaited.iter().take(QUOTED) {
            let what = match self.steps.has_ended(node) {
                true => "ended at its start".to_owned(),
                false => format!("did not join within {}", humantime::format_duration(waited)),
            };
            message += &format!("\n  the agent on {node} {what}{}", self.steps.last_words(node));
        }
        let others = Vec::from_iter(self.awaited.iter().skip(QUOTED).map(String::as_str));
        if !others.is_empty() {
            message += &format!("\n  also missing: {}", text::clip(&others.join(", "), 500));
        }
        message
    }

    /// Tells of each agent that leaves, until none is left.
    async fn attend(&mut self) {
        loop {
            tokio::select! {
                biased;
                Some(()) = self.steps.listen() => {}
                ended = self.links.join_next() => {
                    let Some(ended) = ended else { return };
                    if let Ok(Some(Departure { node, name, why })) = ended {
                        self.any_lost |= why.is_some();
                        let why = why.map(|why| why + &self.steps.last_words(&name));
                        let _ = self.news.send(News::Left { node, why });
                    }
                }
            }
        }
    }
}
