//! An agent that keeps to the protocol and does no work, with its link to the coordinator.

use std::collections::{BTreeMap, VecDeque};

use tallyho_core::{
    model::{
        AttemptId, Device, ErrorKind, ItemError, ItemIndex, LogRange, SlotId,
        event::{Attempted, Verdict},
    },
    schedule::{Credit, Ending},
};

use super::Scenario;
use crate::protocol::agent::{FromAgent, ToAgent};

#[derive(Default)]
pub struct Agent {
    /// On their way to it, and from it.
    pub orders: VecDeque<ToAgent>,
    pub reports: VecDeque<FromAgent>,
    pub workers: BTreeMap<SlotId, Worker>,
    /// The outcomes that wait to be committed, and those that wait for a checker.
    pub kept: BTreeMap<AttemptId, ItemIndex>,
    pub cases: Vec<(AttemptId, ItemIndex)>,
    pub has_halted: bool,
    /// It has told a coordinator that it has paused, and has not come to the next.
    pub is_paused: bool,
}

#[derive(Default)]
pub struct Worker {
    pub devices: Vec<Device>,
    /// The first is running.
    pub attempts: VecDeque<(AttemptId, ItemIndex)>,
    /// How many shared the present call at its start.
    pub call: u32,
    last_received: Option<AttemptId>,
    standing: Option<Credit>,
}

impl Agent {
    pub fn obey(&mut self, order: ToAgent, scenario: &Scenario) {
        match order {
            ToAgent::Pause => self.reports.push_back(FromAgent::Paused),
            _ if self.has_halted => {}
            ToAgent::Begin { .. } | ToAgent::Refuse(_) => {}
            ToAgent::Open(opened) => {
                let (slot, plan) = *opened;
                self.reports.push_back(FromAgent::Ready { slot: slot.slot, devices: plan.devices.clone() });
                self.workers.insert(slot.slot, Worker { devices: plan.devices, ..Worker::default() });
                self.ask(slot.slot, scenario);
            }
            ToAgent::Run { slot, tasks } => {
                if let Some(worker) = self.workers.get_mut(&slot) {
                    (worker.last_received, worker.standing) = (tasks.last().map(|task| task.attempt), None);
                    assert!(
                        scenario.batch == 1
                            || (worker.attempts.is_empty() && tasks.len() as u32 <= scenario.batch)
                    );
                    worker.call = if scenario.batch > 1 { tasks.len() as u32 } else { 1 };
                    worker.attempts.extend(tasks.iter().map(|task| (task.attempt, task.index)));
                }
            }
            ToAgent::Recall => self.slots().into_iter().for_each(|slot| self.withdraw(slot)),
            ToAgent::Close(slot) => {
                self.close(slot, scenario);
                self.reports.push_back(FromAgent::Freed(slot));
            }
            ToAgent::Probe(device) => {
                let fault = scenario.is_broken(&device).then(String::new);
                self.reports.push_back(FromAgent::Probed { device, fault });
            }
            ToAgent::Committed(outcomes) => {
                self.cases
                    .extend(outcomes.iter().map(|(attempt, _)| self.kept.remove_entry(attempt).unwrap()));
            }
            ToAgent::Forget(attempt) => drop(self.kept.remove(&attempt)),
            ToAgent::Judge(case) => self.cases.push((case.attempt, case.index)),
            ToAgent::Halt | ToAgent::Kill => {
                self.slots().into_iter().for_each(|slot| self.close(slot, scenario));
                (self.has_halted, self.cases) = (true, Vec::new());
            }
            ToAgent::Post(_) | ToAgent::Lost(_) => unreachable!("there are no ranks"),
        }
    }

    pub fn slots(&self) -> Vec<SlotId> {
        self.workers.keys().copied().collect()
    }

    pub fn ask(&mut self, slot: SlotId, &Scenario { depth, batch, .. }: &Scenario) {
        let depth = if batch > 1 { 0 } else { depth };
        let worker = self.workers.get_mut(&slot).unwrap();
        let room = depth.saturating_sub(worker.attempts.len().saturating_sub(1) as u32);
        let free_at = worker.attempts.is_empty().then_some(0);
        if (free_at.is_some() || room > 0) && worker.standing.is_none_or(|it| it.free_at != free_at) {
            let credit =
                *worker.standing.insert(Credit { after: worker.last_received, free_at, room, batch });
            self.reports.push_back(FromAgent::Wants { slot, credit });
        }
    }

    /// Ends the slot's running attempt, or all of its batch.
    pub fn end_call(&mut self, slot: SlotId, ending: Ending, scenario: &Scenario) {
        let Worker { attempts, call, .. } = &self.workers[&slot];
        match (*call, attempts.len()) {
            (size @ 2.., left) => (0..left).for_each(|_| self.end(slot, Ending::BatchFailed(size), scenario)),
            _ => self.end(slot, ending, scenario),
        }
    }

    /// Ends the slot's running attempt, if it has one.
    pub fn end(&mut self, slot: SlotId, ending: Ending, scenario: &Scenario) {
        let Some((attempt, item)) = self.workers.get_mut(&slot).unwrap().attempts.pop_front() else { return };
        if scenario.has_checks {
            self.kept.insert(attempt, item);
        }
        let error = (ending != Ending::Succeeded).then(|| ItemError::new(ErrorKind::Exit, ""));
        let result = Box::new(Attempted { error, log: Some(LogRange(0, 0)), ..Attempted::default() });
        self.reports.push_back(FromAgent::Ended { slot, attempt, ending, result });
    }

    /// Gives back the slot's attempts that have not begun.
    pub fn withdraw(&mut self, slot: SlotId) {
        let Worker { attempts, call, .. } = self.workers.get_mut(&slot).unwrap();
        let attempts =
            Vec::from_iter(attempts.drain(attempts.len().min(*call as usize)..).map(|(attempt, _)| attempt));
        self.reports.push_back(FromAgent::Withdrawn { slot, attempts });
    }

    pub fn judge(&mut self, case: usize) {
        let (attempt, item) = self.cases.swap_remove(case);
        self.reports.push_back(FromAgent::Judged(Verdict {
            item,
            attempt,
            problems: Vec::new(),
            also: Vec::new(),
        }));
    }

    pub fn close(&mut self, slot: SlotId, scenario: &Scenario) {
        if self.workers.contains_key(&slot) {
            self.withdraw(slot);
            self.end_call(slot, Ending::Interrupted, scenario);
            self.workers.remove(&slot);
        }
    }
}
