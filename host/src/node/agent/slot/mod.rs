//! One slot: keeps a worker alive, and has it run attempts.

mod attempts;
mod feeder;
mod orders;
mod pace;
mod shortage;

use std::{io, sync::Arc, time::Duration};

use feeder::{Feeder, WorkerEnd};
pub use orders::Instruction;
use orders::Orders;
use tallyho_core::{
    model::event::Slot,
    rundir::{FileError, files},
};
use tokio::{sync::mpsc, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Node,
    finish::Finisher,
    worker::{Log, NoWorker, Worker},
};
use crate::{
    node::{
        process::{Countdown, tree},
        site,
    },
    protocol::{
        agent::FromAgent,
        devices::SlotPlan,
        worker::{Farewell, Setup},
    },
};

/// How many workers in a row may die without having run anything.
const STRIKES: u32 = 5;
/// How long a killed process may take to leave the driver.
const REMAINS: Duration = Duration::from_mins(10);

struct Supervisor {
    node: Arc<Node>,
    slot: Slot,
    close: CancellationToken,
    log: Log,
    orders: Orders,
    finisher: Finisher,
    /// The processes that outlasted the last worker's end.
    remains: Vec<u32>,
}

/// Why no worker can be started.
struct Retirement {
    reason: String,
    is_refusal: bool,
}

impl From<String> for Retirement {
    fn from(reason: String) -> Self {
        Self { reason, is_refusal: false }
    }
}

pub async fn run(
    node: Arc<Node>,
    slot: Slot,
    plan: SlotPlan,
    variables: Vec<(String, String)>,
    instructions: mpsc::UnboundedReceiver<Instruction>,
    close: CancellationToken,
) {
    let (id, path) = (slot.slot, node.dir.log(&slot.log));
    let log = match Log::open(&path) {
        Ok(log) => log,
        Err(error) => return (node.send)(FromAgent::Stop(FileError::at(&path)(error).into())),
    };
    let finisher = Finisher::start(Arc::clone(&node), slot.clone(), close.clone());
    let orders = Orders::new(Arc::clone(&node.send), id, instructions);
    let mut supervisor = Supervisor { node, slot, close, log, orders, finisher, remains: Vec::new() };
    let retirement = supervisor.supervise(&plan, &variables).await;
    supervisor.orders.pause();
    supervisor.finisher.catch_up(0).await;
    let node = Arc::clone(&supervisor.node);
    if let Some(Retirement { reason, is_refusal }) = retirement {
        if let Err(error) = files::probe_room(node.dir.root()) {
            (node.send)(FromAgent::Stop(error.into()));
        }
        (node.send)(FromAgent::Retired { slot: id, reason, is_refusal });
    }
    match node
        .halt
        .run_until_cancelled(supervisor.await_remains())
        .await
        .filter(|_| !node.halt.is_cancelled())
    {
        Some(Some(reason)) => (node.send)(FromAgent::Retired { slot: id, reason, is_refusal: false }),
        Some(None) => (node.send)(FromAgent::Freed(id)),
        None => {}
    }
}

impl Supervisor {
    /// Gives nothing if the slot was closed.
    async fn supervise(&mut self, plan: &SlotPlan, variables: &[(String, String)]) -> Option<Retirement> {
        let setup = match self.close.run_until_cancelled(self.setup(plan)).await? {
            Ok(setup) => setup,
            Err(error) => return Some(format!("cannot start a worker: {error}").into()),
        };
        let (mut strikes, mut has_worked) = (0, false);
        loop {
            if let Some(reason) = self.close.clone().run_until_cancelled(self.await_remains()).await? {
                return Some(reason.into());
            }
            let reason = match Worker::start(&self.node, plan, &setup, variables, &self.log, &self.close)
                .await
            {
                Ok(worker) => match self.employ(worker).await {
                    _ if self.close.is_cancelled() => return None,
                    Ok(()) => {
                        (strikes, has_worked) = (0, true);
                        continue;
                    }
                    Err(reason) => reason,
                },
                Err(NoWorker::Closed) => return None,
                Err(NoWorker::OutOfMemory(reason)) => {
                    (self.node.send)(FromAgent::CrowdedOut(self.slot.slot));
                    reason
                }
                // One that has worked before may only be waiting for its device to recover.
                Err(NoWorker::Unfit(reason)) if !has_worked => return Some(reason.into()),
                Err(NoWorker::Refused(reason)) if !has_worked => {
                    return Some(Retirement { reason, is_refusal: true });
                }
                Err(NoWorker::Died(reason) | NoWorker::Unfit(reason) | NoWorker::Refused(reason)) => reason,
            };
            strikes += 1;
            if strikes == STRIKES {
                return Some(reason.into());
            }
            self.close.run_until_cancelled(sleep(Duration::from_millis(25 << strikes))).await?;
        }
    }

    async fn setup(&self, plan: &SlotPlan) -> io::Result<Setup> {
        let Node { launch, inventory, dir, numbering, ranks, .. } = &*self.node;
        let uuids = Vec::from_iter(plan.devices.iter().filter_map(|device| device.uuid.clone()));
        let has_own_program = launch.job.program().is_some() && plan.ranks.is_empty();
        Ok(Setup {
            indices: if has_own_program { numbering.indices(&uuids).await } else { None },
            run_dir: dir.root().to_owned(),
            job: launch.job.clone(),
            program: launch.program.clone(),
            options: launch.options.clone(),
            devices: plan.devices.clone(),
            cpus: plan.cpus.clone(),
            threads: plan.threads,
            share: plan.ranks.first().unwrap_or(plan).portion.share,
            memory: inventory.memory.size,
            scratch: dir.scratch(launch.mark.term).join(self.slot.slot.0.to_string()),
            temporary: None,
            grace: launch.settings.grace(),
            hash_inputs: launch.settings.hash_inputs,
            ranks: ranks.as_ref().map(|ranks| ranks.setup(plan)).transpose()?,
        })
    }

    /// Waits until what was killed has gone, and so freed its GPU. Gives a reason to retire if it does not.
    async fn await_remains(&mut self) -> Option<String> {
        let mut patience = Countdown::new(REMAINS);
        self.remains.retain(|&id| tree::is_stuck(id));
        if let Some(id) = self.remains.first() {
            let (slot, host) = (self.slot.slot.0, &site::get().host);
            tracing::warn!(
                "worker {slot} on {host} waits for process {id}, which was killed and has not gone"
            );
        }
        while let Some(&id) = self.remains.iter().find(|&&id| tree::is_stuck(id)) {
            let Some(step) = patience.step() else {
                let time = humantime::format_duration(REMAINS);
                return Some(format!(
                    "process {id} is still there {time} after it was killed, and may hold the GPU"
                ));
            };
            sleep(step).await;
        }
        None
    }

    /// Runs attempts on `worker` while it lasts. The error says how it ended without having run any.
    async fn employ(&mut self, worker: Worker) -> Result<(), String> {
        let (node, slot) = (&self.node, self.slot.slot);
        (node.send)(FromAgent::Ready { slot, devices: worker.devices.clone() });
        let feeder = Feeder::new(node, &self.log, &self.close, &mut self.orders, &self.finisher, worker);
        let WorkerEnd { death, attempts, has_stream, was_idle } = feeder.work().await;
        self.remains = death.remains;

        // How the worker ended is told after the outcomes that this is about.
        let Farewell { doubt, is_orderly, warnings } = death.farewell;
        warnings.into_iter().for_each(|warning| (node.send)(FromAgent::Warning(warning)));
        self.finisher.catch_up(0).await;
        if let Some(problem) = doubt {
            (node.send)(FromAgent::Doubted { slot, attempts, problem });
        }
        if let Some((since, last)) = attempts.filter(|_| has_stream) {
            (node.send)(FromAgent::StreamEnded { since, last, is_orderly });
        }
        if let Some(reached) = death.stopped_at.filter(|_| was_idle) {
            (node.send)(FromAgent::CrowdedOut(slot));
            return attempts
                .map(drop)
                .ok_or(format!("the idle worker ran {}", node.monitor.explain(Some(reached), false)));
        }
        attempts.map(drop).ok_or(death.message)
    }
}
