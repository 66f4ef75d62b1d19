//! The coordinator's own place among the members of a run.

use std::time::Duration;

use tallyho_core::model::{Stop, StopReason, Urgency};

use crate::launch::member_name;

#[derive(Clone, Debug)]
pub struct Membership {
    pub name: String,
    /// It may leave a run that others go on with. A command that somebody is watching does not.
    pub may_leave: bool,
    /// Else all nodes are lent, its own too.
    pub launches_nodes: bool,
}

impl Default for Membership {
    fn default() -> Self {
        Self { name: member_name(None), may_leave: false, launches_nodes: true }
    }
}

impl Membership {
    /// Whether this stop is of its own making or its nodes', and says nothing against others going on.
    pub fn is_alone_in(&self, stop: &Stop) -> bool {
        match stop.reason {
            StopReason::TimeLimit | StopReason::HandedOver | StopReason::NoWorkers | StopReason::Refused => {
                true
            }
            StopReason::Signal => self.may_leave,
            _ => false,
        }
    }
}

pub struct Leaving {
    pub stop: Stop,
    pub urgency: Urgency,
    /// When it became so urgent.
    pub since: Duration,
}
