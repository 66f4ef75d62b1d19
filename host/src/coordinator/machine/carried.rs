//! What goes from one term to the next at a planned handover.

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{ItemIndex, SlotId, event::Slot},
    schedule::{Credit, Tenancy},
};

use super::outbox::Node;
use crate::protocol::{agent::NodeId, devices::SlotPlan};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Handover {
    /// The member that is asked to take the next term.
    pub heir: String,
    pub(super) nodes: Vec<Carried>,
    pub(super) next_slot: SlotId,
    /// As in the scheduler.
    pub(super) failed_before: u32,
    /// New items that wait for retired ones to end.
    pub(super) held: Vec<(ItemIndex, f64)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Carried {
    pub(super) id: NodeId,
    pub(super) node: Node,
    pub(super) slots: Vec<CarriedSlot>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct CarriedSlot {
    pub(super) slot: Slot,
    pub(super) plan: SlotPlan,
    pub(super) closed: Option<String>,
    pub(super) tenancy: Tenancy,
    pub(super) credit: Option<Credit>,
}
