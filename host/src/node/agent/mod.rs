//! The agent: supervises the workers and checkers of one node, and hashes what they wrote.

pub mod collect;
mod disk;
mod finish;
mod mentions;
mod monitor;
pub mod ports;
mod router;
mod shared;
mod slot;
mod slots;
mod worker;

use std::{sync::Arc, time::Duration};

use disk::Disk;
use monitor::Monitor;
use router::RankRouter;
use shared::Node;
pub use shared::RankLauncher;
pub use shared::Uplink;
use slot::Instruction;
use slots::Slots;
use tallyho_core::{
    model::{TermMark, event::Verdict, text},
    rundir::{Launch, LaunchRef, files},
};
use tokio::{sync::mpsc, task::JoinSet};

use crate::{
    node::{
        checker::{Judged, Pool},
        device::{self, neighbours},
        process::{Countdown, mark, tree},
    },
    protocol::{
        agent::{FromAgent, ToAgent},
        checker::PoolSetup,
        devices::Inventory,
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

/// A node that is about to join. Other runs on this machine wait for it to claim its first slots.
pub struct Arrival {
    pub inventory: Inventory,
    turn: Option<neighbours::Claim>,
    patience: Duration,
}

impl Arrival {
    pub async fn new(mut inventory: Inventory) -> Self {
        let turn = neighbours::take_turn().await;
        neighbours::look(&mut inventory);
        Self { inventory, turn, patience: Duration::ZERO }
    }

    /// It waits so long for a file that another node wrote, even if the term began on one machine.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }
}

/// Obeys `orders` until they say to halt or are closed. On return, every process that it started has ended.
pub async fn serve(
    reference: &LaunchRef,
    Arrival { inventory, mut turn, patience }: Arrival,
    mut orders: mpsc::UnboundedReceiver<ToAgent>,
    send: Uplink,
    ranks: Option<Box<dyn RankLauncher>>,
) -> anyhow::Result<()> {
    let (mut launch, dir) = reference.read()?;
    launch.patience = launch.patience.max(patience);
    let (router, mut listening) = (RankRouter::new(Arc::clone(&send)), JoinSet::new());
    if let Some(ranks) = &ranks {
        listening.spawn(router.open(&ranks.socket())?);
    }
    tree::adopt_orphans()?;
    let Some(ToAgent::Begin { checkers }) = orders.recv().await else { return Ok(()) };
    // A program that needs them and lacks them is its workers' to report.
    let secrets = launch.job.program().and_then(|program| dir.secrets(program).ok()).unwrap_or_default();
    let uplink = Arc::clone(&send);
    let (disk, monitor) =
        (Disk::new(dir.root()), Monitor::start(&inventory, move |message| uplink(message))?);
    let (uncommitted, numbering, halt, kill) = Default::default();
    let node = Arc::new(Node {
        ranks,
        uncommitted,
        launch,
        inventory,
        monitor,
        dir,
        secrets,
        disk,
        numbering,
        send,
        halt,
        kill,
    });
    let (mut slots, mut probes) = (Slots::new(Arc::clone(&node)), JoinSet::new());
    let (verdicts, mut judged) = mpsc::unbounded_channel();
    let Launch { checks, options, patience, .. } = node.launch.clone();
    let setup = PoolSetup { run_dir: node.dir.root().to_owned(), checks, options, patience };
    let pool = Pool::start(setup, checkers, verdicts);

    loop {
        // The first slots come together with the beginning.
        turn.take_if(|_| orders.is_empty());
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
            Some(ToAgent::Begin { .. } | ToAgent::Pause | ToAgent::Refuse(_)) => {}
            Some(ToAgent::Open(slot)) => slots.open(slot.0, slot.1),
            Some(ToAgent::Run { slot, tasks }) => slots.instruct(slot, Instruction::Run(tasks)),
            Some(ToAgent::Recall) => slots.recall(),
            Some(ToAgent::Close(slot)) => slots.close(slot),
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
    node.halt.cancel();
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
        _ = async { tokio::join!(slots.end(), ranks, probes.shutdown(), pool.shutdown()) } => {}
        () = last_orders => {}
    }
    listening.shutdown().await;
    tree::end_strays();
    Ok(())
}
