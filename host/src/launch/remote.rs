//! An agent that `srun` started: it finds the coordinator, and does not work on without it.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, stream::FuturesUnordered};
use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::VERSION,
    rundir::{Launch, LaunchRef, RunDir, files},
    schedule::Ending,
};
use tokio::{
    net::TcpStream,
    signal::unix::{SignalKind, signal},
    sync::{mpsc, oneshot},
    task::{JoinHandle, spawn_blocking},
    time::{sleep, timeout},
};

use super::{ranks::RankSteps, rescue::rescue};
use crate::{
    launch::slurm::{self, Contact},
    node::{
        agent::{self, Arrival, Uplink},
        device,
    },
    protocol::{
        agent::{FromAgent, Loan, ToAgent},
        devices::Inventory,
        link::{GREETING_TIME, Key, Link, LinkError},
    },
};

/// How long the run folder may take to show the coordinator's files on this node.
const VISIBILITY: Duration = Duration::from_secs(10);
/// The head start that each of the coordinator's addresses has over the next.
const STAGGER: Duration = Duration::from_millis(250);

/// What an agent says over its link.
#[derive(Debug, Serialize, Deserialize)]
pub enum Remote {
    /// It comes first, and once.
    Join(Box<Inventory>),
    /// In its place, from a lent agent.
    Lend(Box<Loan>),
    Says(FromAgent),
    /// Slurm has told the agent's step that time is short.
    Warned,
    /// It has been sent SIGTERM, which may be the start of a grace time. If not, it is to be told to halt.
    Terminated,
    /// The last word, with the reason unless it was told to halt.
    Leaves(Option<String>),
}

pub fn main() -> anyhow::Result<()> {
    block_on(run())
}

pub(super) fn block_on(agent: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().thread_stack_size(512 << 10).build()?;
    let served = runtime.block_on(async {
        // A signal that is caught no longer ends the process, even if nobody waits for it.
        for number in [libc::SIGINT, libc::SIGUSR1, libc::SIGXFSZ] {
            drop(signal(SignalKind::from_raw(number))?);
        }
        agent.await
    });
    // A thread that is stuck on a dead mount must not keep the process alive.
    runtime.shutdown_background();
    served
}

async fn run() -> anyhow::Result<()> {
    let reference = LaunchRef::from_arguments()?;
    let (launch, dir, contact) = read_when_visible(&reference)?;
    ensure!(
        launch.version == VERSION,
        "this is tallyho {VERSION}, and the coordinator is {}",
        launch.version
    );
    let mut terminations = signal(SignalKind::terminate())?;
    let ((up, outbox), (orders, inbox)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let talking = talk(&contact, &reference, outbox, orders).await?;
    let working = async {
        let (up, mark) = (up, launch.mark);
        spawn_blocking(move || agent::clear_earlier_terms(mark)).await?;
        let arrival = Arrival::new(survey(&launch, &contact).await?).await;
        let _ = up.send(Remote::Join(Box::new(arrival.inventory.clone())));
        let steps =
            launch.job.mpi().map(|_| RankSteps { contact: contact.clone(), launch: reference.clone() });
        work(&reference, arrival, &up, inbox, steps).await
    };
    let (end, worked) = tokio::join!(talking, working);
    worked?;
    let Some(end) = end? else { return Ok(()) };
    let turn = contact.shares.iter().position(|share| share.node == slurm::node_name()).unwrap_or(0);
    tokio::select! {
        biased;
        _ = terminations.recv() => return Ok(()),
        rescued = spawn_blocking(move || rescue(&dir, launch.mark.term, turn as u32)) => rescued??,
    }
    Err(end).context("lost the coordinator")
}

/// Reaches the coordinator, and keeps the link on a thread of its own: this one may wait minutes for a file.
///
/// The link's end gives its cause, unless the agent was dismissed.
async fn talk(
    contact: &Contact,
    reference: &LaunchRef,
    outbox: mpsc::UnboundedReceiver<Remote>,
    orders: mpsc::UnboundedSender<ToAgent>,
) -> anyhow::Result<JoinHandle<Option<LinkError>>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (key, addresses, silence) = (contact.key(reference), contact.addresses.clone(), contact.silence);
    let (tell, dialled) = oneshot::channel();
    let talking = async move {
        let link = match dial(&addresses, &key).await {
            Ok(link) => link,
            Err(error) => return tell.send(Err(error)).ok().and(None),
        };
        let (_, mut is_dismissed) = (tell.send(Ok(())), false);
        let hear = |order| {
            is_dismissed |= matches!(order, ToAgent::Halt | ToAgent::Kill);
            let _ = orders.send(order);
        };
        let end = link.converse(silence, outbox, hear).await;
        // Others may already be doing its items again, and nobody would hear of a checkpoint.
        let _ = orders.send(if is_dismissed { ToAgent::Halt } else { ToAgent::Kill });
        (!is_dismissed).then_some(end)
    };
    let thread = spawn_blocking(move || runtime.block_on(talking));
    dialled.await?.map(|()| thread)
}

/// Serves until it is ordered to halt.
async fn work(
    reference: &LaunchRef,
    arrival: Arrival,
    up: &mpsc::UnboundedSender<Remote>,
    inbox: mpsc::UnboundedReceiver<ToAgent>,
    steps: Option<RankSteps>,
) -> anyhow::Result<()> {
    let ranks = steps.map(|steps| Box::new(steps) as _);
    let (mut terminations, mut warnings) =
        (signal(SignalKind::terminate())?, signal(SignalKind::user_defined1())?);
    let (warned, mut why) = (Arc::new(AtomicBool::new(false)), None);
    let mut serving =
        std::pin::pin!(agent::serve(reference, arrival, inbox, uplink(up, Arc::clone(&warned)), ranks));
    let served = loop {
        tokio::select! {
            biased;
            _ = terminations.recv() => {
                why = Some("its agent was sent SIGTERM".to_owned());
                warned.store(true, Ordering::Relaxed);
                let _ = up.send(Remote::Terminated);
            }
            _ = warnings.recv() => {
                warned.store(true, Ordering::Relaxed);
                let _ = up.send(Remote::Warned);
            }
            served = &mut serving => break served,
        }
    };
    let _ = up.send(Remote::Leaves(served.as_ref().err().map(|error| format!("{error:#}")).or(why)));
    served
}

/// Holds the link open no longer than `up` does. Once the step has been `warned`, so have the programs in it,
/// and one that fails may only have obeyed.
pub(super) fn uplink(up: &mpsc::UnboundedSender<Remote>, warned: Arc<AtomicBool>) -> Uplink {
    let up = up.downgrade();
    Arc::new(move |mut message| {
        if let FromAgent::Ended { ending: ending @ (Ending::Failed | Ending::Lost), .. } = &mut message
            && warned.load(Ordering::Relaxed)
        {
            *ending = Ending::Interrupted;
        }
        let _ = up.upgrade().map(|up| up.send(Remote::Says(message)));
    })
}

fn read_when_visible(reference: &LaunchRef) -> anyhow::Result<(Launch, RunDir, Contact)> {
    let read = || reference.read().and_then(|(launch, dir)| Ok((launch, dir, Contact::read(reference)?)));
    files::await_late(&reference.path, Instant::now() + VISIBILITY, || reference.path.exists());
    read()
        .context("this node does not see the coordinator's run folder, which must be on a shared file system")
}

/// This node under Slurm's name for it, with no more cores than the job has here: not every site confines jobs.
async fn survey(launch: &Launch, contact: &Contact) -> anyhow::Result<Inventory> {
    let mut node = device::discover(launch.settings.device, launch.settings.node_memory).await?;
    node.host = slurm::node_name();
    let share = contact.shares.iter().find(|share| share.node == node.host);
    node.cores = share.map_or(node.cores, |share| share.cpus.min(node.cores));
    Ok(node)
}

/// Takes the first of the coordinator's addresses at which it proves itself.
pub(super) async fn dial(addresses: &[SocketAddr], key: &Key) -> anyhow::Result<Link> {
    const ROUNDS: u32 = 3;
    let mut failures = String::new();
    for round in 0..ROUNDS {
        let try_address = async |(turn, address)| {
            sleep(STAGGER * (turn + 4 * round)).await;
            let connecting = timeout(GREETING_TIME, TcpStream::connect(address));
            let entering = async {
                Link::enter(connecting.await.map_err(|_| LinkError::Silent(GREETING_TIME))??, key).await
            };
            entering.await.map_err(|error| format!("; at {address}, {error}"))
        };
        let mut tries: FuturesUnordered<_> = (0..).zip(addresses.iter().copied()).map(try_address).collect();
        failures.clear();
        while let Some(tried) = tries.next().await {
            match tried {
                Ok(link) => return Ok(link),
                Err(failure) => failures += &failure,
            }
        }
    }
    bail!("cannot reach the coordinator{failures}; --interface chooses its network")
}
