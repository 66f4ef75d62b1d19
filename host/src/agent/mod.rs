//! The agent: supervises the workers and checkers of one node, and hashes what they wrote.

pub mod collect;
mod finish;
mod mentions;
mod message;
mod ports;
mod post;
mod remote;
mod rescue;
mod room;
mod slot;
mod worker;

use std::{collections::HashMap, sync::Arc};

pub use message::{FromAgent, Order, ToAgent};
use post::PostOffice;
pub use remote::{Remote, main};
use room::Room;
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    checker::{Judged, Pool, PoolSetup},
    device,
    model::{Secrets, event::Verdict, text},
    process::{Countdown, TermMark, tree},
    rundir::{Launch, LaunchRef, RunDir, files},
    slurm::{self, Contact},
};

/// Sends a message to the coordinator. It never blocks, and never fails: a lost link closes the orders.
pub type Uplink = Arc<dyn Fn(FromAgent) + Send + Sync>;

/// What all the slots of a node share.
struct Node {
    reference: LaunchRef,
    launch: Launch,
    dir: RunDir,
    secrets: Secrets,
    room: Arc<Room>,
    numbering: device::Numbering,
    send: Uplink,
    /// Once it is cancelled, nothing is waited for.
    kill: CancellationToken,
}

/// Ends what the run's earlier terms left on this machine, as when a worker was killed along with its agent.
pub fn clear_earlier_terms(mark: TermMark) {
    let killed = mark.kill_earlier_processes();
    if !killed.is_empty() {
        let names = Vec::from_iter(killed.iter().map(ToString::to_string)).join(", ");
        tracing::warn!("killed what an earlier term had left running: {}", text::clip(&names, 1000));
    }
    mark.earlier_folders().for_each(|folder| files::discard(&folder));
}

/// Obeys `orders` until they say to halt or are closed. On return, every process that it started has ended.
pub async fn serve(
    reference: &LaunchRef,
    mut orders: mpsc::UnboundedReceiver<ToAgent>,
    send: Uplink,
) -> anyhow::Result<()> {
    let (launch, dir) = reference.read()?;
    let (office, mut listening) = (PostOffice::new(Arc::clone(&send)), JoinSet::new());
    // A term on one machine, such as an audit, has no contact and no ranks.
    if let Some(contact) = launch.job.mpi().and_then(|_| Contact::read(reference).ok()) {
        listening.spawn(office.open(&contact.socket_name(&slurm::node_name()))?);
    }
    tree::adopt_orphans()?;
    let Some(ToAgent::Open { slots, checkers }) = orders.recv().await else { return Ok(()) };
    // A program that needs them and lacks them is its workers' to report.
    let secrets = launch.job.program().and_then(|program| dir.secrets(program).ok()).unwrap_or_default();
    let (room, kill) = (Room::new(dir.root()), CancellationToken::new());
    let (reference, numbering) = (reference.clone(), device::Numbering::default());
    let node = Arc::new(Node { reference, launch, dir, secrets, room, numbering, send, kill });

    let (halt, mut workers, mut probes) = (CancellationToken::new(), JoinSet::new(), JoinSet::new());
    let (mut handles, mut ports) = (HashMap::new(), ports::variables());
    let has_programs = node.launch.job.program().is_some() && !slots.is_empty();
    if has_programs {
        let (node, halt) = (Arc::clone(&node), halt.clone());
        // No attempt that is in flight then can be accepted.
        probes.spawn(async move {
            let error = Arc::clone(&node.room).exhausted().await;
            (node.send)(FromAgent::Stop(error.into()));
            halt.cancel();
        });
    }
    let slots_here = slots.len();
    for (slot, plan) in slots {
        let ((starts, inbox), close) = (mpsc::unbounded_channel(), halt.child_token());
        handles.insert(slot.slot, (starts, close.clone()));
        let mut variables = device::worker_environment(&plan);
        let gpus = plan.devices.iter().filter(|device| device.uuid.is_some()).count();
        variables.extend(slurm::environment::share(slots_here, plan.cpus.len(), gpus));
        let port = has_programs.then(|| ports.next()).flatten().unwrap_or_default();
        variables.extend(port.into_iter().map(|(name, port)| (name.to_owned(), port)));
        workers.spawn(slot::run(Arc::clone(&node), slot, plan, variables, inbox, close));
    }
    let (verdicts, mut judged) = mpsc::unbounded_channel();
    let Launch { checks, options, patience, .. } = node.launch.clone();
    let setup = PoolSetup { run_dir: node.dir.root().to_owned(), checks, options, patience };
    let pool = Pool::start(setup, checkers, verdicts);

    loop {
        let order = tokio::select! {
            biased;
            order = orders.recv() => order,
            Some(judged) = judged.recv() => {
                (node.send)(match judged {
                    Judged::Verdict { index, attempt, problems } => {
                        FromAgent::Judged(Verdict { item: index, attempt, problems })
                    }
                    Judged::Malformed(problem) => FromAgent::Malformed(problem),
                });
                continue;
            }
        };
        match order {
            None | Some(ToAgent::Halt) => break,
            Some(ToAgent::Kill) => break node.kill.cancel(),
            Some(ToAgent::Open { .. }) => {}
            // A slot that has retired says so, which ends its attempts.
            Some(ToAgent::Start { slot, order }) => {
                drop(handles.get(&slot).map(|(starts, _)| starts.send(order)))
            }
            Some(ToAgent::Close(slot)) => {
                handles.get(&slot).into_iter().for_each(|(_, close)| close.cancel())
            }
            Some(ToAgent::Judge(case)) => pool.submit(*case),
            Some(ToAgent::Post(letter)) => office.deliver(*letter),
            Some(ToAgent::Lost(host)) => office.mourn(&host),
            Some(ToAgent::Probe(device)) => {
                let send = Arc::clone(&node.send);
                probes.spawn(async move {
                    let fault = device::probe(&device).await.err();
                    send(FromAgent::Probed { device, fault });
                });
            }
        }
    }
    halt.cancel();
    let ranks = async {
        tokio::select! {
            () = office.vacated() => {}
            () = node.kill.cancelled() => {}
            () = Countdown::new(node.launch.settings.grace() + worker::SLACK).run_out() => {}
        }
    };
    let last_orders = async {
        while let Some(order) = orders.recv().await {
            match order {
                ToAgent::Kill => node.kill.cancel(),
                ToAgent::Post(letter) => office.deliver(*letter),
                ToAgent::Lost(host) => office.mourn(&host),
                _ => {}
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        _ = async { tokio::join!(workers.join_all(), ranks, probes.shutdown(), pool.shutdown()) } => {}
        () = last_orders => {}
    }
    listening.shutdown().await;
    tree::end_strays();
    Ok(())
}
