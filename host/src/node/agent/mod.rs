//! The agent: supervises the workers and checkers of one node, and hashes what they wrote.

pub mod collect;
mod disk;
mod finish;
mod mentions;
mod ports;
mod router;
mod shared;
mod slot;
mod worker;

use std::{collections::HashMap, sync::Arc};

use disk::Disk;
use router::RankRouter;
use shared::Node;
pub use shared::RankLauncher;
pub use shared::Uplink;
use slot::Instruction;
use tallyho_core::{
    model::{
        TermMark,
        event::{Slot, Verdict},
        text,
    },
    rundir::{Launch, LaunchRef, files},
};
use tokio::{sync::mpsc, task::JoinSet};
use tokio_util::sync::CancellationToken;

use crate::{
    node::{
        checker::{Judged, Pool},
        device,
        process::{Countdown, mark, tree},
        site,
    },
    protocol::{
        agent::{FromAgent, ToAgent},
        checker::PoolSetup,
        devices::SlotPlan,
    },
};

/// Ends what the run's earlier terms left on this machine, as when a worker was killed along with its agent.
pub fn clear_earlier_terms(mark: TermMark) {
    let killed = mark::kill_earlier_processes(mark);
    if !killed.is_empty() {
        let names = Vec::from_iter(killed.iter().map(ToString::to_string)).join(", ");
        tracing::warn!("killed what an earlier term had left running: {}", text::clip(&names, 1000));
    }
    mark::earlier_folders(mark).for_each(|folder| files::discard(&folder));
}

/// Obeys `orders` until they say to halt or are closed. On return, every process that it started has ended.
pub async fn serve(
    reference: &LaunchRef,
    mut orders: mpsc::UnboundedReceiver<ToAgent>,
    send: Uplink,
    ranks: Option<Box<dyn RankLauncher>>,
) -> anyhow::Result<()> {
    let (launch, dir) = reference.read()?;
    let (router, mut listening) = (RankRouter::new(Arc::clone(&send)), JoinSet::new());
    if let Some(ranks) = &ranks {
        listening.spawn(router.open(&ranks.socket())?);
    }
    tree::adopt_orphans()?;
    let Some(ToAgent::Open { slots, checkers }) = orders.recv().await else { return Ok(()) };
    // A program that needs them and lacks them is its workers' to report.
    let secrets = launch.job.program().and_then(|program| dir.secrets(program).ok()).unwrap_or_default();
    let (disk, kill) = (Disk::new(dir.root()), CancellationToken::new());
    let (uncommitted, numbering) = Default::default();
    let node = Arc::new(Node { ranks, uncommitted, launch, dir, secrets, disk, numbering, send, kill });

    let (halt, mut workers, mut probes) = (CancellationToken::new(), JoinSet::new(), JoinSet::new());
    let (mut handles, mut ports) = (HashMap::new(), ports::variables());
    let has_programs = node.launch.job.program().is_some() && !slots.is_empty();
    if has_programs {
        let (node, halt) = (Arc::clone(&node), halt.clone());
        // No attempt that is in flight then can be accepted.
        probes.spawn(async move {
            let error = Arc::clone(&node.disk).exhausted().await;
            (node.send)(FromAgent::Stop(error.into()));
            halt.cancel();
        });
    }
    let mut open = |slots: Vec<(Slot, SlotPlan)>, handles: &mut HashMap<_, _>| {
        let slots_here = handles.len() + slots.len();
        for (slot, plan) in slots {
            let ((instructions, inbox), close) = (mpsc::unbounded_channel(), halt.child_token());
            handles.insert(slot.slot, (instructions, close.clone()));
            let mut variables = device::worker_environment(&plan);
            let gpus = plan.devices.iter().filter(|device| device.uuid.is_some()).count();
            variables.extend((site::get().share)(slots_here, plan.cpus.len(), gpus));
            let port = has_programs.then(|| ports.next()).flatten().unwrap_or_default();
            variables.extend(port.into_iter().map(|(name, port)| (name.to_owned(), port)));
            workers.spawn(slot::run(Arc::clone(&node), slot, plan, variables, inbox, close));
        }
    };
    open(slots, &mut handles);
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
                        FromAgent::Judged(Verdict { item: index, attempt, problems, also: Vec::new() })
                    }
                    Judged::Malformed(problem) => FromAgent::Malformed(problem),
                });
                continue;
            }
        };
        match order {
            None | Some(ToAgent::Halt) => break,
            Some(ToAgent::Kill) => break node.kill.cancel(),
            Some(ToAgent::Open { slots, .. }) => open(slots, &mut handles),
            // A slot that has retired says so, which ends its attempts.
            Some(ToAgent::Run { slot, tasks }) => {
                if let Some((instructions, _)) = handles.get(&slot) {
                    let _ = instructions.send(Instruction::Run(tasks));
                }
            }
            Some(ToAgent::Recall) => {
                for (instructions, _) in handles.values() {
                    let _ = instructions.send(Instruction::Recall);
                }
            }
            Some(ToAgent::Close(slot)) => {
                if let Some((_, close)) = handles.get(&slot) {
                    close.cancel();
                }
            }
            Some(ToAgent::Committed(outcomes)) => {
                for (attempt, error) in outcomes {
                    if let Some(mut case) = node.uncommitted().remove(&attempt) {
                        case.outcome.error = error;
                        pool.submit(case);
                    }
                }
            }
            Some(ToAgent::Forget(attempt)) => drop(node.uncommitted().remove(&attempt)),
            Some(ToAgent::Judge(case)) => pool.submit(*case),
            Some(ToAgent::Post(letter)) => router.deliver(*letter),
            Some(ToAgent::Lost(host)) => router.node_lost(&host),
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
            () = router.vacated() => {}
            () = node.kill.cancelled() => {}
            () = Countdown::new(node.launch.settings.grace() + worker::SLACK).run_out() => {}
        }
    };
    let last_orders = async {
        while let Some(order) = orders.recv().await {
            match order {
                ToAgent::Kill => node.kill.cancel(),
                ToAgent::Post(letter) => router.deliver(*letter),
                ToAgent::Lost(host) => router.node_lost(&host),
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
