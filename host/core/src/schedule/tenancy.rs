//! What one term's scheduler tells the next of a slot that is handed over.

use serde::{Deserialize, Serialize};

use super::{Credit, GpuId, Opening, Scheduler, Seat, charges};
use crate::{
    ledger::Ledger,
    model::{AttemptId, Need, SlotId},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenancy {
    need: Need,
    /// With whether it has been told to close. None on a node that gets no more work.
    seat: Option<(Seat, bool)>,
    last_granted: Option<AttemptId>,
}

impl Scheduler {
    /// With what the slot has asked for and not been granted.
    pub fn tenancy(&self, id: SlotId) -> (Tenancy, Option<Credit>) {
        let slot = &self.slots[id.get()];
        let seat = self.packing.as_ref().and_then(|packing| packing.seat_of(id));
        (
            Tenancy { need: self.classes.get(slot.class).need, seat, last_granted: slot.last_granted },
            slot.credit,
        )
    }

    /// Adds a slot of the last term. Its `node` has this `number` in the allocator.
    pub fn adopt(&mut self, id: SlotId, (node, number): (u32, usize), gpus: Vec<GpuId>, tenancy: Tenancy) {
        let Tenancy { need, seat, last_granted } = tenancy;
        let (class, is_leaving) = (self.classes.with_need(need), seat.as_ref().is_some_and(|(_, it)| *it));
        let opening = seat.map(|(seat, _)| Opening { class, seat: Seat { node: number, ..seat }, crowd: 0 });
        self.add_slot(id, node, gpus, opening);
        self.slots[id.get()].last_granted = last_granted;
        if let Some(packing) = self.packing.as_mut().filter(|_| is_leaving) {
            packing.mark_leaving(id);
        }
    }

    /// Lets nothing join the suspects that the last term has left in flight.
    pub fn respect_suspects(&mut self, ledger: &Ledger) {
        let mut in_flight = ledger.flights.all().map(|flight| charges(ledger, flight.started.item));
        if let Some(suspect) = in_flight.find(|charges| charges.is_suspect()) {
            self.queue.note_running_suspects(suspect.unclean_ends);
        }
    }
}
