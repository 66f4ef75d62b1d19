//! Steps the scheduler, and turns its commands into events and messages.

use super::{Desk, Dispatcher};
use crate::{
    agent::{Order, ToAgent},
    coordinator::{Fatal, book::Evidence, commit::Accepted, nodes::NodeId},
    model::{
        AttemptId, Device, ItemIndex, SlotId,
        event::{Event, Fate, Started},
        text,
    },
    rundir::RunDir,
    schedule::{Command, DeviceId, Ending, Input},
    wire::worker::{Handover, History},
};

impl Dispatcher {
    /// `evidence` is for the attempts that `input` ends.
    pub(super) fn step(
        &mut self,
        desk: &mut Desk,
        input: Input,
        mut evidence: Option<Evidence>,
    ) -> Result<(), Fatal> {
        let (mut commands, mut quarantined, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
        self.scheduler.step(input, &mut commands);
        for command in commands {
            match command {
                Command::Start { attempt, item, slot, alone } => {
                    self.start(desk, attempt, item, slot, alone)?
                }
                Command::Settle { attempt, fate } => {
                    let reported = evidence.take_if(|evidence| matches!(evidence, Evidence::Reported(_)));
                    if let Some(evidence) = reported.or_else(|| evidence.clone()) {
                        self.settle(desk, attempt, fate, evidence)?;
                    }
                }
                Command::Refuse(attempt) => desk.book.record(Event::Refused { attempt })?,
                Command::Probe(id) => match self.gpu(id).filter(|(node, _)| desk.nodes.has(*node)) {
                    Some((node, device)) => desk.nodes.post(*node, ToAgent::Probe(device.clone())),
                    None => unreachable.push(id),
                },
                Command::Quarantine { device, slots, reopened } => {
                    let name = self.gpu(device).map(|(_, device)| device.to_string()).unwrap_or_default();
                    let reason = format!("{name} was quarantined");
                    quarantined.extend(slots.into_iter().map(|slot| (slot, reason.clone())));
                    if !reopened.is_empty() {
                        tracing::info!("reopened {}, uncharged", text::count(reopened.len(), "item"));
                        desk.book.record(Event::Reopened { items: reopened, reason })?;
                    }
                }
            }
        }
        // A GPU whose only attempt was lost with its node is in doubt, and nobody is left to probe it.
        for device in unreachable {
            self.step(desk, Input::Probed { device, healthy: true }, None)?;
        }
        quarantined
            .into_iter()
            .try_for_each(|(slot, reason)| self.close(desk, slot, reason, Ending::Interrupted))
    }

    fn gpu(&self, device: DeviceId) -> Option<&(NodeId, Device)> {
        let DeviceId::Gpu(number) = device else { return None };
        self.gpus.get(number as usize)
    }

    fn start(
        &self,
        desk: &mut Desk,
        attempt: AttemptId,
        item: ItemIndex,
        slot: SlotId,
        alone: bool,
    ) -> Result<(), Fatal> {
        let (run, seat) = (&desk.book.run, &self.seats[slot.get()]);
        let earlier = run.ledger.item(item).copied().unwrap_or_default();
        let state = match run.ledger.checkpoints.get(&item) {
            Some(saved) if run.saved_state(item, saved.folder)?.is_none() => Handover::None,
            Some(saved) if saved.is_contested => Handover::Copy(saved.folder),
            Some(saved) => Handover::InPlace(saved.folder),
            None => Handover::None,
        };
        let (number, history) = (earlier.attempts + 1, History { state, is_redo: earlier.is_redo });
        let capture = desk.captures.admit();
        let order = Box::new(Order {
            attempt,
            number,
            item: run.items.get(item)?,
            history,
            profile: capture.is_some(),
        });
        desk.nodes.post(seat.node, ToAgent::Start { slot, order });
        desk.book.record(Event::Started(Started {
            item,
            attempt,
            number,
            slot,
            log: seat.log,
            alone,
            resumes: state != Handover::None,
            capture,
        }))
    }

    fn settle(
        &self,
        desk: &mut Desk,
        attempt: AttemptId,
        fate: Fate,
        evidence: Evidence,
    ) -> Result<(), Fatal> {
        let Some(&(Started { item, slot, .. }, _)) = desk.book.run.ledger.running.get(&attempt) else {
            return Ok(());
        };
        let spent = match &evidence {
            Evidence::Reported(result) if result.error.is_none() => result.state,
            _ => None,
        };
        desk.book.end_attempt(attempt, fate, evidence)?;
        if fate == Fate::Accepted {
            let run = &desk.book.run;
            let rename = match run.ledger.current(item).and_then(|current| current.staging) {
                Some(staging) => Some((staging, RunDir::outputs_of(&run.items.get(item)?.id))),
                None => None,
            };
            let spent = spent.map(|folder| run.saved_state(item, folder)).transpose()?.flatten();
            desk.committer.add(Accepted { item, attempt, node: self.seats[slot.get()].node }, rename, spent);
        }
        Ok(())
    }
}
