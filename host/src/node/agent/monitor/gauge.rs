//! What the monitor has seen of one worker, and of the attempt that it is running.

use std::{
    collections::BTreeSet,
    mem,
    sync::{Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant},
};

use tallyho_compute::driver::nvml::Reading;
use tallyho_core::model::{DeviceUuid, Gpus, Memory, Portion, Usage};

use super::gpus::GpuUse;
use crate::protocol::devices::SlotPlan;

pub struct Gauge {
    pub(super) worker: u32,
    pub(super) gpus: Vec<DeviceUuid>,
    pub(super) portion: Portion,
    pub(super) runs_program: bool,
    born: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The worker may have been reaped, and its id be another's.
    is_closed: bool,
    /// How long it took to start, once it has.
    start: Option<Duration>,
    attempt_began: Option<Instant>,
    seen: Seen,
    /// What it held when the monitor killed it.
    stopped_at: Option<Memory>,
    /// Its processes at the last reading of the GPUs. NVML may list one that has just gone.
    processes: BTreeSet<u32>,
}

/// During one call.
#[derive(Clone, Default)]
pub struct Seen {
    pub memory: Option<Memory>,
    pub gpus: GpuUse,
}

impl Seen {
    /// Adds to what the worker has measured of one of so many attempts, which took `wall_sec`.
    pub fn add_to(&self, usage: Usage, wall_sec: f64) -> Usage {
        Usage {
            max_rss_bytes: usage.max_rss_bytes.max(self.memory.map(|memory| memory.0)),
            gpu_memory_bytes: self.gpus.memory.map(|memory| memory.0),
            gpu_busy: self.gpus.busy(),
            energy_joules: self.gpus.watts().map(|watts| (watts * wall_sec * 1e3).round() / 1e3),
            ..usage
        }
    }
}

impl Gauge {
    pub(super) fn new(worker: u32, plan: &SlotPlan, runs_program: bool) -> Self {
        let gpus = plan.devices.iter().filter_map(|device| device.uuid.clone()).collect();
        Self {
            worker,
            gpus,
            portion: plan.portion,
            runs_program,
            born: Instant::now(),
            state: Mutex::default(),
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Gives what was seen since the last turn. Now another call begins, or the worker is idle.
    pub fn turn(&self, is_busy: bool) -> Seen {
        let mut state = self.state();
        state.start.get_or_insert_with(|| self.born.elapsed());
        state.attempt_began = is_busy.then(Instant::now);
        mem::take(&mut state.seen)
    }

    /// To be called before the worker is reaped. Gives what it held if it was stopped for want of memory.
    pub fn close(&self) -> Option<Memory> {
        let mut state = self.state();
        state.is_closed = true;
        state.stopped_at
    }

    pub(super) fn is_closed(&self) -> bool {
        self.state().is_closed
    }

    /// The work that would be lost with the worker.
    pub(super) fn work(&self) -> Duration {
        let state = self.state();
        let attempt = state.attempt_began.map(|began| began.elapsed()).unwrap_or_default();
        state.start.unwrap_or_else(|| self.born.elapsed()) + attempt
    }

    /// Of a sample that was begun `at` this moment.
    pub(super) fn note(
        &self,
        at: Instant,
        memory: Option<Memory>,
        ids: impl Iterator<Item = u32>,
        readings: Option<&[Reading]>,
    ) {
        let state = &mut *self.state();
        if state.attempt_began.is_none_or(|began| began > at) {
            return;
        }
        state.seen.memory = state.seen.memory.max(memory);
        if let Some(readings) = readings.filter(|_| !self.gpus.is_empty()) {
            let earlier = mem::replace(&mut state.processes, ids.collect());
            let is_own = |id| earlier.contains(&id) || state.processes.contains(&id);
            let own = readings.iter().filter(|reading| self.gpus.iter().any(|uuid| uuid.0 == reading.uuid));
            let own = Vec::from_iter(own);
            let has_all = own.len() == self.gpus.len() && self.portion.share == Gpus::ONE;
            state.seen.gpus.note(at, &own, has_all, is_own);
        }
    }

    /// Calls `kill`, unless the worker may be gone.
    pub(super) fn stop(&self, reached: Memory, kill: impl FnOnce()) {
        let mut state = self.state();
        if !state.is_closed {
            state.stopped_at = Some(reached);
            kill();
        }
    }
}
