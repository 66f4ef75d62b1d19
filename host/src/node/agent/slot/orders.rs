//! A slot's dealings with the coordinator: it asks for attempts, receives them, and gives some back.

use tallyho_core::{
    model::{AttemptId, SlotId},
    schedule::Credit,
};
use tokio::sync::mpsc;

use crate::{
    node::agent::Uplink,
    protocol::{agent::FromAgent, worker::FrozenTask},
};

pub enum Instruction {
    Run(Vec<FrozenTask>),
    Recall,
}

pub struct Orders {
    pub slot: SlotId,
    send: Uplink,
    instructions: mpsc::UnboundedReceiver<Instruction>,
    last_received: Option<AttemptId>,
    /// What has been asked for and not granted.
    standing: Option<Credit>,
}

impl Orders {
    pub fn new(send: Uplink, slot: SlotId, instructions: mpsc::UnboundedReceiver<Instruction>) -> Self {
        Self { slot, send, instructions, last_received: None, standing: None }
    }

    /// Asks for attempts, unless it already has and its worker is as free as it was.
    pub fn ask(&mut self, free_at: Option<u64>, room: u32, batch: u32) {
        if self.standing.is_none_or(|standing| standing.free_at != free_at) {
            let credit = *self.standing.insert(Credit { after: self.last_received, free_at, room, batch });
            (self.send)(FromAgent::Wants { slot: self.slot, credit });
        }
    }

    /// It is safe to cancel.
    pub async fn next(&mut self) -> Option<Instruction> {
        let instruction = self.instructions.recv().await?;
        self.note(&instruction);
        Some(instruction)
    }

    fn note(&mut self, instruction: &Instruction) {
        if let Instruction::Run(tasks) = instruction {
            (self.last_received, self.standing) = (tasks.last().map(|task| task.attempt), None);
        }
    }

    pub fn withdraw(&self, tasks: impl IntoIterator<Item = FrozenTask>) {
        let attempts = Vec::from_iter(tasks.into_iter().map(|task| task.attempt));
        if !attempts.is_empty() {
            (self.send)(FromAgent::Withdrawn { slot: self.slot, attempts });
        }
    }

    /// For when there is no worker: gives back what has come, and takes back what was asked for.
    pub fn pause(&mut self) {
        while let Ok(instruction) = self.instructions.try_recv() {
            self.note(&instruction);
            if let Instruction::Run(tasks) = instruction {
                self.withdraw(tasks);
            }
        }
        if let Some(standing) = self.standing.take() {
            (self.send)(FromAgent::Wants {
                slot: self.slot,
                credit: Credit { free_at: None, room: 0, ..standing },
            });
        }
    }
}
