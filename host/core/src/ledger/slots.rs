//! The audit of placement: how slots come and go, and whether anything was promised twice.

use super::{Ledger, SlotState};
use crate::{
    journal::Place,
    model::{Code, Device, SlotId, Term, event::Slot},
};

impl Ledger {
    pub(super) fn open_slot(&mut self, slot: Slot, place: Place, at: i64) {
        let key = (place.term, slot.slot);
        if self.slots.contains_key(&key) {
            return;
        }
        let elsewhere = |ours: &Device| {
            let mut others =
                self.slots_of(place.term).filter(|it| it.is_open()).flat_map(|other| &other.slot.devices);
            ours.uuid.is_some() && others.any(|other| other.uuid == ours.uuid && other.host != ours.host)
        };
        if let Some(device) = slot.devices.iter().find(|device| elsewhere(device)) {
            self.disagree(place, Code::DeviceDuplicate, format!("{device} was used under two host names"));
        }
        let (member, busy_sec, outcomes) = Default::default();
        let mut state =
            SlotState { slot, closed: None, freed_at: None, opened_at: at, member, busy_sec, outcomes };
        if let Some(term) = self.terms.get_mut(&place.term) {
            term.open_slots += 1;
            term.most_slots = term.most_slots.max(term.open_slots);
            let node = term.nodes.entry(state.node().to_owned()).or_default();
            state.member.clone_from(&node.member);
            if let Some(excess) = node.promise(&state.slot) {
                let message = format!("with worker {}, its node had promised {excess}", state.slot.worker);
                self.disagree(place, Code::Overcommitted, message);
            }
        }
        self.slots.insert(key, state);
    }

    pub(super) fn close_slot(&mut self, term: Term, slot: SlotId, reason: String) {
        if let Some(state) = self.slots.get_mut(&(term, slot)).filter(|state| state.is_open()) {
            state.closed = Some(reason);
            self.terms.entry(term).and_modify(|state| state.open_slots = state.open_slots.saturating_sub(1));
        }
    }

    pub(super) fn free_slot(&mut self, term: Term, slot: SlotId, at: i64) {
        let state = self.slots.get_mut(&(term, slot)).filter(|state| state.freed_at.is_none());
        let Some((state, term)) = state.zip(self.terms.get_mut(&term)) else { return };
        if state.is_open() {
            term.open_slots = term.open_slots.saturating_sub(1);
        }
        state.freed_at = Some(at);
        if let Some(node) = term.nodes.get_mut(state.node()) {
            node.take_back(&state.slot);
        }
    }
}
