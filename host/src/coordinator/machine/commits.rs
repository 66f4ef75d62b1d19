//! Group commit: one sync acknowledges many outcomes, and only then are their files published and judged.

use std::{mem, time::Duration};

use tallyho_core::model::{AttemptId, ItemError, ItemIndex};

use super::outbox::{Effect, Outbox, Publication};
use crate::protocol::agent::NodeId;

/// The least time between the starts of two syncs while work goes on.
pub const PACE: Duration = Duration::from_millis(25);

/// An outcome on its way to a verdict.
#[derive(Debug)]
pub struct Accepted {
    pub item: ItemIndex,
    pub attempt: AttemptId,
    pub error: Option<ItemError>,
    /// The node whose agent has it, unless nobody saw it end.
    pub holder: Option<NodeId>,
    /// With its item.
    pub bytes: usize,
}

#[derive(Default)]
pub struct Commits {
    waiting: Vec<Accepted>,
    waiting_bytes: usize,
    /// What is to be done for those once they are synced.
    pub publication: Publication,
    /// Empty unless a commit is under way.
    under_way: Vec<Accepted>,
    last_began: Option<Duration>,
}

impl Commits {
    pub fn add(&mut self, outcome: Accepted) {
        self.waiting_bytes += outcome.bytes;
        self.waiting.push(outcome);
    }

    /// The number of outcomes that wait for a sync to begin, and their bytes.
    pub fn backlog(&self) -> (usize, usize) {
        (self.waiting.len(), self.waiting_bytes)
    }

    /// The outcomes that the node keeps until they are committed.
    pub fn held_by(&self, node: NodeId) -> impl Iterator<Item = AttemptId> {
        let all = self.waiting.iter().chain(&self.under_way);
        all.filter(move |outcome| outcome.holder == Some(node)).map(|outcome| outcome.attempt)
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.under_way.is_empty()
    }

    /// Begins the next commit if it is due.
    pub fn advance(&mut self, outbox: &mut Outbox, now: Duration, hurry: bool) {
        let is_due = hurry || self.last_began.is_none_or(|began| now >= began + PACE);
        if is_due && self.under_way.is_empty() && !self.waiting.is_empty() {
            (self.under_way, self.waiting_bytes, self.last_began) =
                (mem::take(&mut self.waiting), 0, Some(now));
            outbox.effects.push(Effect::Commit(mem::take(&mut self.publication)));
        }
    }

    pub fn committed(&mut self) -> Vec<Accepted> {
        mem::take(&mut self.under_way)
    }
}
