//! One slot: keeps a worker alive, runs attempts on it, and reports how each ended.

mod attempt;

use std::{sync::Arc, time::Duration};

use tokio::{sync::mpsc, task::JoinSet, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    FromAgent, Node, Order,
    worker::{Log, NoWorker, Worker},
};
use crate::{
    device::SlotPlan,
    model::{
        AttemptId,
        event::{Slot, Staging},
    },
    process::{Countdown, tree},
    rundir::{FileError, files},
    slurm,
    wire::worker::{CrewSetup, Farewell, Setup},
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
    /// The length of the log between attempts.
    logged: u64,
    /// A workload left it empty, so the next attempt can have it too.
    staging: Option<Staging>,
    /// The coordinator has been told that the slot is idle, and no attempt has come yet.
    offered: bool,
    hashing: JoinSet<()>,
    /// The first and the latest attempt of the present worker.
    attempts: Option<(AttemptId, AttemptId)>,
    has_stream: bool,
    /// The processes that outlasted the last worker's end.
    remains: Vec<u32>,
}

pub async fn run(
    node: Arc<Node>,
    slot: Slot,
    plan: SlotPlan,
    variables: Vec<(String, String)>,
    mut orders: mpsc::UnboundedReceiver<Box<Order>>,
    close: CancellationToken,
) {
    let (id, path) = (slot.slot, node.dir.log(&slot.log));
    let log = match Log::open(&path) {
        Ok(log) => log,
        Err(error) => return (node.send)(FromAgent::Stop(FileError::at(&path)(error).into())),
    };
    let hashing = JoinSet::new();
    let mut supervisor = Supervisor {
        node,
        slot,
        close,
        log,
        logged: 0,
        staging: None,
        offered: false,
        hashing,
        attempts: None,
        has_stream: false,
        remains: Vec::new(),
    };
    let retirement = supervisor.supervise(&plan, &variables, &mut orders).await;
    supervisor.await_hashing(0).await;
    if let Some(reason) = retirement {
        let node = supervisor.node;
        if let Err(error) = files::probe_room(node.dir.root()) {
            (node.send)(FromAgent::Stop(error.into()));
        }
        (node.send)(FromAgent::Retired { slot: id, reason });
    }
}

impl Supervisor {
    /// Gives the reason if the slot retires, and nothing if it was closed.
    async fn supervise(
        &mut self,
        plan: &SlotPlan,
        variables: &[(String, String)],
        orders: &mut mpsc::UnboundedReceiver<Box<Order>>,
    ) -> Option<String> {
        let (launch, slot) = (&self.node.launch, self.slot.slot);
        let uuids = Vec::from_iter(plan.devices.iter().filter_map(|device| device.uuid.clone()));
        let indices = match launch.job.program() {
            Some(_) if plan.ranks.is_empty() => {
                self.close.run_until_cancelled(self.node.numbering.indices(&uuids)).await?
            }
            _ => None,
        };
        let setup = Setup {
            indices,
            run_dir: self.node.dir.root().to_owned(),
            job: launch.job.clone(),
            program: launch.program.clone(),
            options: launch.options.clone(),
            devices: plan.devices.clone(),
            cpus: plan.cpus.clone(),
            sharers: plan.sharers,
            scratch: self.node.dir.scratch(launch.mark.term).join(slot.0.to_string()),
            temporary: None,
            grace: launch.settings.grace(),
            hash_inputs: launch.settings.hash_inputs,
            crew: (!plan.ranks.is_empty()).then(|| CrewSetup {
                launch: self.node.reference.path.clone(),
                sha256: self.node.reference.sha256,
                ranks: plan
                    .ranks
                    .iter()
                    .filter_map(|rank| Some((rank.devices.first()?.clone(), rank.cpus.clone())))
                    .collect(),
            }),
        };
        let (mut strikes, mut has_worked) = (0, false);
        loop {
            if let Some(reason) = self.close.clone().run_until_cancelled(self.await_remains()).await? {
                return Some(reason);
            }
            let reason = match Worker::start(&self.node, &setup, variables, &self.log, &self.close).await {
                Ok(worker) => {
                    self.logged = self.log.length();
                    (self.node.send)(FromAgent::Ready { slot, devices: worker.devices.clone() });
                    match self.employ(worker, orders).await {
                        Ok(()) => {
                            (strikes, has_worked) = (0, true);
                            continue;
                        }
                        Err(NoWorker::Closed) => return None,
                        Err(NoWorker::Died(reason) | NoWorker::Unfit(reason) | NoWorker::Refused(reason)) => {
                            reason
                        }
                    }
                }
                Err(NoWorker::Closed) => return None,
                // One that has worked before may only be waiting for its device to recover.
                Err(NoWorker::Unfit(reason)) if !has_worked => return Some(reason),
                Err(NoWorker::Refused(reason)) if !has_worked => {
                    (self.node.send)(FromAgent::Refused { slot, reason });
                    return None;
                }
                Err(NoWorker::Died(reason) | NoWorker::Unfit(reason) | NoWorker::Refused(reason)) => reason,
            };
            strikes += 1;
            if strikes == STRIKES {
                return Some(reason);
            }
            self.close.run_until_cancelled(sleep(Duration::from_millis(25 << strikes))).await?;
        }
    }

    /// Waits until what was killed has gone, and so freed its GPU. Gives a reason to retire if it does not.
    async fn await_remains(&mut self) -> Option<String> {
        let mut patience = Countdown::new(REMAINS);
        self.remains.retain(|&id| tree::is_stuck(id));
        if let Some(id) = self.remains.first() {
            let (slot, host) = (self.slot.slot.0, slurm::node_name());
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

    /// Runs attempts on `worker` while it lasts. An error means that it ended without having run any.
    async fn employ(
        &mut self,
        mut worker: Worker,
        orders: &mut mpsc::UnboundedReceiver<Box<Order>>,
    ) -> Result<(), NoWorker> {
        let mut has_run = false;
        loop {
            if !std::mem::replace(&mut self.offered, true) {
                (self.node.send)(FromAgent::Idle { slot: self.slot.slot, log: self.logged });
            }
            let order = tokio::select! {
                biased;
                () = self.close.cancelled() => None,
                _ = worker.next_report() => None,
                order = orders.recv() => order,
            };
            let Some(order) = order else {
                let death = worker.dismiss(&self.node).await;
                self.remains = death.remains;
                self.pass_on(death.farewell).await;
                let message = self.log.explain(death.message, self.logged);
                return match (self.close.is_cancelled(), has_run) {
                    (true, _) => Err(NoWorker::Closed),
                    (false, true) => Ok(()),
                    (false, false) => Err(NoWorker::Died(message)),
                };
            };
            (self.offered, has_run) = (false, true);
            match self.attempt(worker, *order).await {
                Some(survivor) => worker = survivor,
                None if self.close.is_cancelled() => return Err(NoWorker::Closed),
                None => return Ok(()),
            }
        }
    }

    /// Tells the coordinator how a worker ended, after the outcomes that this is about.
    async fn pass_on(&mut self, Farewell { doubt, is_orderly, warnings }: Farewell) {
        let (attempts, had_stream) = (self.attempts.take(), std::mem::take(&mut self.has_stream));
        warnings.into_iter().for_each(|warning| (self.node.send)(FromAgent::Warning(warning)));
        if let Some(problem) = doubt {
            self.await_hashing(0).await;
            (self.node.send)(FromAgent::Doubted { slot: self.slot.slot, attempts, problem });
        }
        if let Some((since, last)) = attempts.filter(|_| had_stream) {
            self.await_hashing(0).await;
            (self.node.send)(FromAgent::StreamEnded { since, last, is_orderly });
        }
    }

    /// Waits until at most so many attempts are being hashed, or the node is to kill.
    async fn await_hashing(&mut self, most: usize) {
        while self.hashing.try_join_next().is_some() {}
        while self.hashing.len() > most && !self.node.kill.is_cancelled() {
            self.node.kill.run_until_cancelled(self.hashing.join_next()).await;
        }
    }
}
