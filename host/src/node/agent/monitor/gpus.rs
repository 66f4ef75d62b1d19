//! Puts NVML's readings down to an attempt, as far as they can be.
//!
//! NVML knows each process's memory, but only a whole GPU's load and energy. So those count only where the attempt had
//! its GPUs to itself throughout.

use std::time::{Duration, Instant};

use tallyho_compute::driver::nvml::Reading;
use tallyho_core::model::Memory;

/// NVML's figure for the load may be a mean over so long.
const PERIOD: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub struct GpuUse {
    /// The most that its processes held, over all its GPUs, and what those have.
    pub memory: Option<Memory>,
    pub capacity: Option<Memory>,
    had_company: bool,
    /// When, and the millijoules by then.
    first: Option<(Instant, Option<u64>)>,
    last: Option<(Instant, Option<u64>)>,
    busy_percents: u64,
    busy_readings: u64,
}

impl GpuUse {
    /// `readings` are of its GPUs. With `has_all`, no other slot has a share of any.
    pub(super) fn note(
        &mut self,
        at: Instant,
        readings: &[&Reading],
        has_all: bool,
        is_own: impl Fn(u32) -> bool,
    ) {
        let processes = || readings.iter().flat_map(|reading| reading.processes.iter().flatten());
        let held = processes().filter(|process| is_own(process.id)).filter_map(|process| process.memory);
        self.memory = self.memory.max(held.reduce(u64::saturating_add).map(Memory));
        self.capacity = readings.iter().map(|reading| reading.total_memory).sum::<Option<_>>().map(Memory);

        // In a container with its own process ids, NVML lists other ids or none.
        let is_unexplained = |reading: &&Reading| match &reading.processes {
            Some(processes) => !processes.iter().all(|process| is_own(process.id)),
            None => true,
        };
        self.had_company |= !has_all || readings.iter().any(is_unexplained);
        self.last = Some((at, readings.iter().map(|reading| reading.millijoules).sum()));
        self.first = self.first.or(self.last);
        for percent in readings.iter().filter_map(|reading| reading.busy_percent) {
            self.busy_percents += u64::from(percent);
            self.busy_readings += 1;
        }
    }

    /// The time between the first reading and the last, if they are the attempt's own and far enough apart.
    fn span(&self) -> Option<Duration> {
        let is_own = !self.had_company && (self.memory.is_some() || self.busy_percents == 0);
        Some(self.last?.0 - self.first?.0).filter(|&span| span >= PERIOD && is_own)
    }

    pub(super) fn busy(&self) -> Option<f64> {
        self.span()
            .and(self.busy_percents.checked_div(self.busy_readings))
            .map(|percent| percent as f64 / 100.0)
    }

    pub(super) fn watts(&self) -> Option<f64> {
        Some(self.last?.1?.checked_sub(self.first?.1?)? as f64 / 1e3 / self.span()?.as_secs_f64())
    }
}

#[cfg(test)]
mod tests {
    use tallyho_compute::driver::nvml::Process;

    use super::*;

    /// Of process 7, over so many readings half a second apart that list these processes.
    fn seen(readings: u32, listed: &[u32], has_all: bool) -> (Option<u64>, Option<f64>, Option<f64>) {
        let (mut seen, start) = (GpuUse::default(), Instant::now());
        for step in 0..readings {
            let reading = Reading {
                processes: Some(listed.iter().map(|&id| Process { id, memory: Some(id.into()) }).collect()),
                busy_percent: Some(40),
                millijoules: Some(u64::from(step) * 50_000),
                ..Reading::default()
            };
            seen.note(start + PERIOD / 2 * step, &[&reading], has_all, |id| id == 7);
        }
        (seen.memory.map(|memory| memory.0), seen.busy(), seen.watts())
    }

    #[test]
    fn load_and_energy_count_only_for_a_long_attempt_that_is_known_to_be_alone() {
        assert_eq!(seen(5, &[7], true), (Some(7), Some(0.4), Some(100.0)));
        assert_eq!(seen(2, &[7], true), (Some(7), None, None));
        assert_eq!(seen(5, &[7], false), (Some(7), None, None));
        assert_eq!(seen(5, &[7, 8], true), (Some(7), None, None));
        assert_eq!(seen(5, &[], true), (None, None, None));
    }
}
