//! Sees to it that every outcome gets a verdict.
//!
//! A new outcome is judged by the agent that made it and still has it. Any other is read back, and goes to any node.

use std::collections::{BTreeMap, VecDeque};

use tallyho_core::model::{
    AttemptId, ItemIndex, Recheck,
    event::{Event, Verdict},
};

use super::{ITEMS_A_LINE, Store, commits::Accepted, outbox::Outbox};
use crate::{
    coordinator::Fatal,
    protocol::agent::{NodeId, ToAgent},
};

/// No item starts while so many outcomes, or so many bytes of them, wait in one place.
const BACKLOG: (usize, usize) = (10_000, 32 << 20);
/// The same for reading older outcomes back.
const WINDOW: (usize, usize) = (512, 8 << 20);

/// The outcomes that one node is to judge, with their bytes.
#[derive(Default)]
struct Load {
    cases: BTreeMap<AttemptId, (ItemIndex, usize)>,
    bytes: usize,
}

impl Load {
    fn add(&mut self, item: ItemIndex, attempt: AttemptId, bytes: usize) {
        self.cases.insert(attempt, (item, bytes));
        self.bytes += bytes;
    }

    fn size(&self) -> (usize, usize) {
        (self.cases.len(), self.bytes)
    }
}

fn reaches((count, bytes): (usize, usize), (most, most_bytes): (usize, usize)) -> bool {
    count >= most || bytes >= most_bytes
}

#[derive(Default)]
pub struct Judging {
    loads: BTreeMap<NodeId, Load>,
    older: VecDeque<(ItemIndex, AttemptId)>,
    /// Outcomes in which nothing was found. They share a line of the journal.
    cleared: Vec<(ItemIndex, AttemptId)>,
}

impl Judging {
    pub fn open(&mut self, node: NodeId) {
        self.loads.entry(node).or_default();
    }

    pub fn has_cases(&self, node: NodeId) -> bool {
        self.loads.get(&node).is_some_and(|load| !load.cases.is_empty())
    }

    /// What the node had not judged goes to the others.
    pub fn close(&mut self, node: NodeId) {
        let cases = self.loads.remove(&node).unwrap_or_default().cases;
        self.older.extend(cases.into_iter().map(|(attempt, (item, _))| (item, attempt)));
    }

    pub fn add_committed(&mut self, store: &dyn Store, outbox: &mut Outbox, outcomes: Vec<Accepted>) {
        if store.ledger().checks.is_empty() {
            return self.cleared.extend(outcomes.iter().map(|outcome| (outcome.item, outcome.attempt)));
        }
        let mut messages = BTreeMap::<_, Vec<_>>::new();
        for Accepted { item, attempt, error, holder, bytes } in outcomes {
            match holder.and_then(|node| Some((node, self.loads.get_mut(&node)?))) {
                Some((node, load)) => {
                    load.add(item, attempt, bytes);
                    messages.entry(node).or_default().push((attempt, error));
                }
                None => self.older.push_back((item, attempt)),
            }
        }
        for (node, outcomes) in messages {
            // Each may have a long error.
            for some in outcomes.chunks(1000) {
                outbox.send(node, ToAgent::Committed(some.to_vec()));
            }
        }
    }

    pub fn add_older(&mut self, outcomes: impl IntoIterator<Item = (ItemIndex, AttemptId)>) {
        self.older.extend(outcomes);
    }

    pub fn has_older(&self) -> bool {
        !self.older.is_empty()
    }

    pub fn forget_older(&mut self) {
        self.older.clear();
    }

    /// Whether work must wait, with so much `uncommitted` besides.
    pub fn is_behind(&self, uncommitted: (usize, usize)) -> bool {
        self.loads.values().map(Load::size).chain([uncommitted]).any(|size| reaches(size, BACKLOG))
    }

    /// Whether all has been judged that can be.
    pub fn is_idle(&self) -> bool {
        self.loads.values().all(|load| load.cases.is_empty() && self.older.is_empty())
    }

    /// A verdict that was not asked of that node does not count.
    pub fn judged(&mut self, store: &mut dyn Store, node: NodeId, verdict: Verdict) -> Result<(), Fatal> {
        let Some(load) = self.loads.get_mut(&node) else { return Ok(()) };
        let Some((item, bytes)) = load.cases.remove(&verdict.attempt) else { return Ok(()) };
        load.bytes -= bytes;
        if !verdict.problems.is_empty() {
            return store.record(Event::Verdict(verdict));
        }
        self.cleared.push((item, verdict.attempt));
        Ok(())
    }

    pub fn record_cleared(&mut self, store: &mut dyn Store) -> Result<(), Fatal> {
        for outcomes in std::mem::take(&mut self.cleared).chunks(ITEMS_A_LINE) {
            if let &[(item, attempt), ref also @ ..] = outcomes {
                store.record(Event::Verdict(Verdict {
                    item,
                    attempt,
                    problems: Vec::new(),
                    also: also.into(),
                }))?;
            }
        }
        Ok(())
    }

    /// Shares the older outcomes out, as far as the nodes have room.
    pub fn feed(
        &mut self,
        store: &mut dyn Store,
        outbox: &mut Outbox,
        recheck: Recheck,
    ) -> Result<(), Fatal> {
        let share = self.older.len().div_ceil(self.loads.len().max(1));
        for (&node, load) in &mut self.loads {
            let mut older = std::iter::from_fn(|| self.older.pop_front()).take(share);
            while !reaches(load.size(), WINDOW)
                && let Some((item, attempt)) = older.next()
            {
                // It may have been reopened since it was queued.
                let current = store.ledger().current(item).filter(|current| current.attempt == attempt);
                let Some(line) = current.map(|current| current.place.length as usize) else { continue };
                if !load.cases.contains_key(&attempt)
                    && let Some(case) = store.case(item, recheck)?
                {
                    load.add(item, attempt, line + case.outcome.item.as_str().len());
                    outbox.send(node, ToAgent::Judge(Box::new(case)));
                }
            }
        }
        Ok(())
    }
}
