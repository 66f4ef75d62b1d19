//! Joins the scheduler to the journal and the agents: opens and closes slots, and starts and ends attempts.

use std::collections::BTreeSet;

use tallyho_core::{
    ledger::Flight,
    model::{
        AttemptId, Code, Device, ItemIndex, Memory, Problem, SlotId,
        event::{Attempted, Event, Fate, Slot, Started},
        text,
    },
    rundir::RunDir,
    schedule::{Closure, Density, Ending, GpuId, Grant, Opening, Scheduler, Shortage, Start, Tenancy},
};

use super::{
    ITEMS_A_LINE, Store,
    commits::{Accepted, Commits},
    endings,
    outbox::Outbox,
    seats::Seats,
};
use crate::{
    coordinator::Fatal,
    protocol::{
        agent::{NodeId, ToAgent},
        devices::SlotPlan,
        frame,
        worker::{FrozenTask, Handover, History, Task},
    },
};

/// A grant ends once its items have so much, as it must fit one message.
const GRANT_BYTES: usize = frame::LIMIT / 4;

pub struct Dispatcher {
    pub scheduler: Scheduler,
    pub outbox: Outbox,
    pub commits: Commits,
    pub seats: Seats,
}

impl Dispatcher {
    pub fn new(scheduler: Scheduler) -> Self {
        let (outbox, commits, seats) = Default::default();
        Self { scheduler, outbox, commits, seats }
    }

    /// Journals a slot, and has its worker started. Only a slot of MPI has no `opening`.
    pub fn open(
        &mut self,
        store: &mut dyn Store,
        plan: SlotPlan,
        opening: Option<Opening>,
    ) -> Result<(), Fatal> {
        let node = self.seats.nodes[plan.node];
        let (id, number, name) =
            (self.seats.next_slot(), self.seats.free_number(node), &self.outbox.nodes[&node].name);
        let slot = Slot {
            slot: id,
            worker: format!("{name}/{number}"),
            devices: plan.devices.clone(),
            log: format!("{:04}-{}-{}.log", store.term().0, name.replace(['/', '#'], "-"), id.0),
            portion: plan.portion,
        };
        let gpus = self.seat(store, node, &slot, &plan)?;
        self.scheduler.add_slot(id, node.0, gpus, opening);
        self.outbox.send(node, ToAgent::Open(Box::new((slot, plan))));
        Ok(())
    }

    /// Journals a slot that the last term has handed over, with its worker.
    pub fn adopt(
        &mut self,
        store: &mut dyn Store,
        node: NodeId,
        (slot, plan): (Slot, SlotPlan),
        closed: Option<String>,
        tenancy: Tenancy,
    ) -> Result<(), Fatal> {
        let (gpus, number) = (self.seat(store, node, &slot, &plan)?, self.seats.number_of(node).unwrap_or(0));
        self.scheduler.adopt(slot.slot, (node.0, number), gpus, tenancy);
        closed.map_or(Ok(()), |reason| self.close_released(store, slot.slot, reason))
    }

    /// Gives the slot's GPUs.
    fn seat(
        &mut self,
        store: &mut dyn Store,
        node: NodeId,
        slot: &Slot,
        plan: &SlotPlan,
    ) -> Result<Vec<GpuId>, Fatal> {
        let host = &self.outbox.nodes[&node].inventory.host;
        let home = |device: &Device| (device.host != *host).then(|| self.outbox.find(&device.host)).flatten();
        let homes = plan.devices.iter().map(|device| home(device).unwrap_or(node)).collect();
        let number = slot.worker.rsplit('/').next().and_then(|number| number.parse().ok()).unwrap_or(0);
        store.record(Event::Slot(slot.clone()))?;
        Ok(self.seats.add(slot.slot, (node, number), plan, homes))
    }

    /// Slots may be opened on these nodes from now on.
    pub fn offer_nodes(&mut self, nodes: &[NodeId], density: Density) {
        let offers = nodes.iter().map(|node| self.outbox.nodes[node].inventory.offer(density));
        self.scheduler.packing.get_or_insert_default().allocator_mut().add_nodes(offers, density);
        self.seats.nodes.extend(nodes);
    }

    /// No slot is opened there any more, and those that it has get no more work.
    pub fn withhold_node(&mut self, node: NodeId) {
        if let Some((packing, number)) = self.scheduler.packing.as_mut().zip(self.seats.number_of(node)) {
            packing.remove_node(number);
        }
    }

    fn send_to(&mut self, slot: SlotId, message: ToAgent) {
        if let Some(node) = self.seats.node_of(slot) {
            self.outbox.send(node, message);
        }
    }

    /// Its agent ends its attempts, so that none is given out again while it still runs.
    pub fn release(&mut self, slot: SlotId) {
        self.send_to(slot, ToAgent::Close(slot));
    }

    /// What the slot was promised is free for others.
    pub fn freed(&mut self, store: &mut dyn Store, slot: SlotId) -> Result<(), Fatal> {
        self.withdraw_all(store, slot)?;
        if !self.seats.remove(slot) {
            return Ok(());
        }
        if let Some(packing) = &mut self.scheduler.packing {
            packing.remove(slot);
        }
        store.record(Event::SlotFreed { slot })
    }

    pub fn crowded_out(&mut self, store: &mut dyn Store, slot: SlotId) -> Result<(), Fatal> {
        if !self.scheduler.crowded_out(slot) {
            return Ok(());
        }
        self.release(slot);
        let message = "the workers did not all fit into memory, so fewer were kept";
        store.report_once(Problem::warning(Code::MemoryShort, message))
    }

    fn withdraw_all(&mut self, store: &mut dyn Store, slot: SlotId) -> Result<(), Fatal> {
        let unsent = store.ledger().flights.of_slot(slot).map(|flight| flight.started.attempt);
        let unsent = Vec::from_iter(unsent);
        self.withdraw(store, slot, &unsent)
    }

    /// Journals and sends the attempts of a grant. The `capture` profiles the one that starts at once.
    pub fn give(
        &mut self,
        store: &mut dyn Store,
        mut grant: Grant,
        capture: Option<u32>,
    ) -> Result<(), Fatal> {
        let (mut tasks, mut bytes) = (Vec::new(), 0);
        let items = grant.start.iter().map(|start| start.item).chain(grant.queued.iter().copied());
        for (item, attempt) in items.zip(grant.first.onwards()) {
            let task = task(store, item, attempt, capture.is_some())?;
            bytes += task.item.fields.as_str().len();
            tasks.push(task);
            if bytes >= GRANT_BYTES {
                break;
            }
        }
        let queued = tasks.len() - usize::from(grant.start.is_some());
        self.scheduler.shorten(store.ledger(), &mut grant, queued);
        let Grant { slot, first, start, queued } = grant;
        if let (Some(Start { item, alone, log, is_batch }), Some(task)) = (start, tasks.first()) {
            let (number, resumes) = (task.number, task.history.state != Handover::None);
            store.record(Event::Started(Started {
                item,
                attempt: first,
                number,
                slot,
                log,
                alone,
                resumes,
                capture,
                batch_mates: Some(queued.len() as u32).filter(|&mates| is_batch && mates > 0),
            }))?;
        }
        if let Some(task) = tasks.get(tasks.len() - queued.len()) {
            store.record(Event::Queued { slot, first: task.attempt, items: queued })?;
        }
        self.send_to(slot, ToAgent::Run { slot, tasks });
        Ok(())
    }

    pub fn withdraw(
        &mut self,
        store: &mut dyn Store,
        slot: SlotId,
        attempts: &[AttemptId],
    ) -> Result<(), Fatal> {
        let flights = attempts.iter().filter_map(|&attempt| store.ledger().flights.get(slot, attempt));
        let (items, attempts): (Vec<_>, Vec<_>) =
            flights.map(|it| (it.started.item, it.started.attempt)).unzip();
        if !attempts.is_empty() {
            store.record(Event::Withdrawn { slot, attempts })?;
        }
        items.into_iter().rev().for_each(|item| self.scheduler.put_back(store.ledger(), item));
        Ok(())
    }

    /// Takes what `node` reports of an attempt, unless that has already ended.
    pub fn reported(
        &mut self,
        store: &mut dyn Store,
        node: NodeId,
        (slot, attempt): (SlotId, AttemptId),
        ending: Ending,
        result: Attempted,
    ) -> Result<(), Fatal> {
        let Some(&Flight { started, .. }) = store.ledger().flights.get(slot, attempt) else {
            // If this only repeats a result that was accepted, the node has that still to judge.
            if self.commits.held_by(node).all(|held| held != attempt) {
                self.outbox.send(node, ToAgent::Forget(attempt));
            }
            return store.record(Event::Refused { attempt });
        };
        let ending = if store.ledger().is_open(store.term(), slot) { ending } else { Ending::Interrupted };
        self.end(store, &started, ending, result, Some(node))
    }

    fn end(
        &mut self,
        store: &mut dyn Store,
        started: &Started,
        ending: Ending,
        result: Attempted,
        holder: Option<NodeId>,
    ) -> Result<(), Fatal> {
        let (Started { item, attempt, slot, .. }, ending) =
            (*started, self.scheduler.settle(started.slot, ending));
        let fate = self.scheduler.fate(store.ledger(), started, ending);
        match ending {
            Ending::Succeeded => self.scheduler.note_peak(slot, result.usage.max_rss_bytes.map(Memory)),
            Ending::OutOfMemory(Shortage { is_of_gpu, .. }) => {
                let (what, flag) = if is_of_gpu {
                    ("GPU memory", "--gpus-per-item")
                } else {
                    ("memory", "--memory-per-item")
                };
                let message = format!(
                    "items ran out of {what}, and were given more room at no charge; {flag} would spare them the first try"
                );
                store.report_once(Problem::warning(Code::MemoryShort, message))?;
            }
            _ => {}
        }
        let (frozen, state) = (store.item(item)?, result.state);
        let error = endings::record(store, started, frozen.id.clone(), fate, result)?;
        if let (Ending::BatchFailed(size), Some(error)) = (ending, &error)
            && !store
                .ledger()
                .problems
                .iter()
                .any(|(term, it)| *term == store.term() && it.code == Code::BatchSplit)
        {
            let cause = error.message.lines().next().unwrap_or_default();
            let message = format!("batches have failed and were split; the first had {size} items: {cause}");
            store.report(Problem::warning(Code::BatchSplit, message))?;
        }
        if let Some(current) = store.ledger().current(item).filter(|_| fate == Fate::Accepted) {
            let (publication, id) = (&mut self.commits.publication, &frozen.id);
            publication.renames.extend(current.staging.map(|staging| (staging, RunDir::outputs_of(id))));
            publication
                .spent
                .extend(state.filter(|_| current.succeeded).map(|folder| RunDir::state_of(id, folder)));
            let bytes = current.place.length as usize + frozen.fields.as_str().len();
            self.commits.add(Accepted { item, attempt, error, holder, bytes });
        } else if let Some(node) = holder {
            self.outbox.send(node, ToAgent::Forget(attempt));
        }

        let consequences = self.scheduler.ended(store.ledger(), started, ending, fate);
        if let Some(closure) = consequences.closure {
            let (worker, failures) = (worker(store, slot), closure.failures.len());
            let reason = format!(
                "worker {worker} failed {failures} attempts in a row, of items that other workers finish, and gets no more work"
            );
            store.report(Problem::warning(Code::WorkerUnfit, &reason))?;
            self.close_and_refund(store, closure, &reason)?;
        }
        self.probe(consequences.probes);
        Ok(())
    }

    /// A worker says which devices it really has. It gets no work unless they are the planned ones.
    pub fn ready(&mut self, store: &mut dyn Store, slot: SlotId, devices: &[Device]) -> Result<(), Fatal> {
        let planned = store.ledger().slots.get(&(store.term(), slot)).map(|state| &state.slot.devices);
        let Some(planned) = planned.filter(|planned| !Device::same(planned, devices)) else { return Ok(()) };
        let list = |devices: &[Device]| Vec::from_iter(devices.iter().map(Device::to_string)).join(", ");
        let message = format!("a worker that was to have {} has {}", list(planned), list(devices));
        store.report(Problem::error(Code::DeviceMismatch, &message))?;
        self.close(store, slot, &message)
    }

    pub fn retired(&mut self, store: &mut dyn Store, slot: SlotId, reason: &str) -> Result<(), Fatal> {
        // Workers tend to be unfit for one reason, which is said once.
        store.report_once(Problem::warning(Code::WorkerUnfit, reason))?;
        self.withdraw_all(store, slot)?;
        self.close(store, slot, reason)?;
        let doubted = self.scheduler.probe_gpus(slot);
        self.probe(doubted);
        Ok(())
    }

    /// A GPU whose node has left is taken for healthy, as nobody is left to probe it.
    pub fn probe(&mut self, gpus: Vec<GpuId>) {
        for gpu in gpus {
            let (node, device) = self.seats.gpu(gpu);
            if !self.outbox.send(*node, ToAgent::Probe(device.clone())) {
                self.scheduler.probed(gpu, true);
            }
        }
    }

    pub fn probed(
        &mut self,
        store: &mut dyn Store,
        node: NodeId,
        device: &Device,
        fault: Option<String>,
    ) -> Result<(), Fatal> {
        let closure =
            self.seats.gpu_id(node, device).and_then(|gpu| self.scheduler.probed(gpu, fault.is_none()));
        let Some((closure, fault)) = closure.zip(fault) else { return Ok(()) };
        let mut gpus = self.outbox.nodes[&node].inventory.gpus.iter();
        let gpu = gpus.position(|found| device.uuid.as_ref().is_some_and(|uuid| uuid.0 == found.gpu.uuid));
        if let (Some(packing), Some(node), Some(gpu)) =
            (&mut self.scheduler.packing, self.seats.number_of(node), gpu)
        {
            packing.allocator_mut().lose_gpu(node, gpu);
        }
        let message = format!("{device} failed its probe and gets no more work: {fault}");
        store.report(Problem::warning(Code::DeviceQuarantined, message))?;
        self.close_and_refund(store, closure, &format!("{device} was quarantined"))
    }

    /// The slots that reach to a node are gone, and their attempts end thus.
    pub fn node_left(
        &mut self,
        store: &mut dyn Store,
        node: NodeId,
        why: &str,
        ending: Ending,
    ) -> Result<(), Fatal> {
        self.withhold_node(node);
        for slot in self.seats.reaching(node) {
            let ending =
                if store.ledger().is_open(store.term(), slot) { ending } else { Ending::Interrupted };
            if ending == Ending::Lost {
                self.close(store, slot, why)?;
            }
            self.end_flights(store, slot, why, ending)?;
        }
        for gpu in self.seats.gpus_of(node) {
            self.scheduler.probed(gpu, true);
        }
        Ok(())
    }

    /// For a slot that has proved useless.
    fn close(&mut self, store: &mut dyn Store, slot: SlotId, reason: &str) -> Result<(), Fatal> {
        if !store.ledger().is_open(store.term(), slot) {
            return Ok(());
        }
        self.release(slot);
        self.close_released(store, slot, reason.to_owned())
    }

    fn close_released(&mut self, store: &mut dyn Store, slot: SlotId, reason: String) -> Result<(), Fatal> {
        if let Some(packing) = &mut self.scheduler.packing {
            packing.lose(slot);
        }
        store.record(Event::SlotClosed { slot, reason })
    }

    /// What was queued costs nothing.
    fn end_flights(
        &mut self,
        store: &mut dyn Store,
        slot: SlotId,
        why: &str,
        ending: Ending,
    ) -> Result<(), Fatal> {
        for flight in Vec::from_iter(store.ledger().flights.of_slot(slot).copied()) {
            let ending = if flight.is_queued { Ending::Interrupted } else { ending };
            self.end(store, &flight.started, ending, endings::unseen(&flight, why), None)?;
        }
        Ok(())
    }

    fn close_and_refund(
        &mut self,
        store: &mut dyn Store,
        closure: Closure,
        reason: &str,
    ) -> Result<(), Fatal> {
        let (mut refunded, mut reopened) = (Vec::new(), BTreeSet::new());
        for failure in closure.failures {
            match store.ledger().current(failure.item) {
                None => refunded.push((failure.item, failure.fate)),
                Some(current) if !current.succeeded => drop(reopened.insert(failure.item)),
                Some(_) => {}
            }
        }
        for charges in refunded.chunks(ITEMS_A_LINE) {
            store.record(Event::Refunded(charges.into()))?;
        }
        if !reopened.is_empty() {
            tracing::info!("reopened {}, uncharged", text::count(reopened.len(), "item"));
        }
        for items in Vec::from_iter(reopened).chunks(ITEMS_A_LINE) {
            store.record(Event::Reopened { items: items.into(), reason: reason.to_owned() })?;
            items.iter().rev().for_each(|&item| self.scheduler.put_back(store.ledger(), item));
        }
        closure.slots.into_iter().try_for_each(|slot| self.close(store, slot, reason))
    }

    /// Without retries, nothing can show that a slot is broken. But the user may guess.
    pub fn warn_of_lone_failures(&self, store: &mut dyn Store) -> Result<(), Fatal> {
        for (slot, failures) in self.scheduler.lone_failures() {
            if store.ledger().is_open(store.term(), slot) && store.ledger().counts.failed > 0 {
                let (worker, resume) = (worker(store, slot), store.command("resume"));
                let message = format!(
                    "worker {worker} failed all its {failures} attempts, while others succeeded; \
                     `{resume} --redo failed --retries 1` tries failures elsewhere"
                );
                store.report(Problem::warning(Code::WorkerUnfit, message))?;
            }
        }
        Ok(())
    }
}

fn worker(store: &dyn Store, slot: SlotId) -> String {
    store.ledger().slots.get(&(store.term(), slot)).map(|state| state.slot.worker.clone()).unwrap_or_default()
}

fn task(store: &dyn Store, index: ItemIndex, attempt: AttemptId, profile: bool) -> Result<FrozenTask, Fatal> {
    let (item, earlier) = (store.item(index)?, store.ledger().item(index).copied().unwrap_or_default());
    let state = match store.ledger().checkpoints.get(&index) {
        Some(saved) if !store.has_files(&RunDir::state_of(&item.id, saved.folder)) => Handover::None,
        Some(saved) if saved.is_contested => Handover::Copy(saved.folder),
        Some(saved) => Handover::InPlace(saved.folder),
        None => Handover::None,
    };
    let (number, history) = (earlier.attempts + 1, History { state, is_redo: earlier.is_redo });
    Ok(Task { index, attempt, number, item, history, profile })
}
