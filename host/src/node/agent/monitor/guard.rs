//! Tells when memory is about to run out, and which worker is to go.

use std::time::Duration;

use super::sample::Sample;
use crate::{
    node::{
        memory::Limits,
        process::{
            Countdown,
            table::{Process, State},
        },
    },
    protocol::devices::{MemoryBudget, MemorySource},
};

const WIDEST_MARGIN: u64 = 2 << 30;

pub struct Guard<'a> {
    budget: MemoryBudget,
    limits: &'a Limits,
}

impl<'a> Guard<'a> {
    pub fn new(budget: MemoryBudget, limits: &'a Limits) -> Self {
        Self { budget, limits }
    }

    /// How much more the workers may take before one is stopped. One that is alone may go nearer to the edge.
    pub fn headroom(&self, samples: &[Sample]) -> u64 {
        let (size, held) = (self.budget.size.0, samples.iter().map(Sample::held).sum::<u64>());
        let wide = (size / 20).min(WIDEST_MARGIN);
        let of_figure = size.saturating_sub(held + if samples.len() > 1 { wide } else { 0 });
        let margin = if samples.len() > 1 { wide } else { wide / 4 };
        // Where others have filled the machine, stopping workers that hold next to nothing would not help.
        let of_machine = || self.limits.room().saturating_sub(margin).max(wide.saturating_sub(held));
        match self.budget.source {
            MemorySource::Flag => of_figure,
            MemorySource::Slurm => of_figure.min(of_machine()),
            MemorySource::Cgroup | MemorySource::Free => of_machine(),
        }
    }
}

/// Stops the worker that loses the least work for the memory that it frees, and waits until that is free.
///
/// Those that have taken more than they declared go first.
pub fn stop_cheapest(samples: &[Sample]) {
    let mean = samples.iter().map(Sample::held).sum::<u64>() / samples.len().max(1) as u64;
    let cost = |sample: &&Sample| {
        let keeps_its_word = sample.held() <= sample.gauge.portion.memory.0;
        (keeps_its_word, (sample.gauge.work().as_nanos() << 32) / u128::from(sample.held().max(1)))
    };
    let Some(cheapest) = samples.iter().filter(|sample| sample.held() >= mean / 2).min_by_key(cost) else {
        return;
    };
    cheapest.kill();
    let mut patience = Countdown::new(Duration::from_secs(2));
    let is_there = |id| Process::read(id).is_ok_and(|it| it.state != State::Exited);
    while cheapest.ids().any(is_there) && patience.nap() {}
}
