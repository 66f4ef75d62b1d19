//! Watches what the node's workers use, and stops one before memory runs out.
//!
//! It has a thread of its own, since the agent's may wait minutes for a file.

mod gauge;
mod gpus;
mod guard;
mod load;
mod sample;

use std::{
    io,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError, Weak,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

pub use gauge::{Gauge, Seen};
use guard::Guard;
use load::Loads;
use sample::Sample;
use tallyho_compute::driver::nvml::Reading;
use tallyho_core::model::Memory;

use crate::{
    node::{device, memory::Limits},
    protocol::{
        agent::FromAgent,
        devices::{Inventory, MemoryBudget, SlotPlan},
    },
};

/// It looks more often as memory gets short: soon enough for programs that take so many bytes a second.
const GROWTH: f64 = 8e9;
const PAUSES: [Duration; 2] = [Duration::from_millis(5), Duration::from_millis(100)];
/// And never so often that looking takes more than one part in so many of a core.
const PAUSE_IN_LOOKS: u32 = 20;

/// Its thread ends when it is dropped.
pub struct Monitor {
    shared: Arc<Shared>,
    readings: mpsc::Sender<Vec<Reading>>,
}

struct Shared {
    host: String,
    budget: MemoryBudget,
    limits: Limits,
    gauges: Mutex<Vec<Weak<Gauge>>>,
    /// How often the kernel has killed for memory, and when that was seen to rise.
    kills: Mutex<(u64, Option<Instant>)>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Monitor {
    pub fn start(node: &Inventory, send: impl Fn(FromAgent) + Send + 'static) -> io::Result<Self> {
        let (limits, host, (readings, inbox)) = (Limits::find(), node.host.clone(), mpsc::channel());
        let kills = Mutex::new((limits.kills(), None));
        let shared = Arc::new(Shared { host, budget: node.memory, limits, gauges: Mutex::default(), kills });
        let watched = Arc::clone(&shared);
        thread::Builder::new()
            .name("monitor".into())
            .stack_size(256 << 10)
            .spawn(move || watched.run(&inbox, send))?;
        Ok(Self { shared, readings })
    }

    /// Reads the node's GPUs for as long as the future is kept, or until NVML fails.
    pub fn watch_gpus(&self, node: &Inventory) -> impl Future<Output = ()> + use<> {
        let readings = self.readings.clone();
        device::watch(node.gpus.iter().map(|found| found.gpu.uuid.clone()).collect(), move |all| {
            drop(readings.send(all))
        })
    }

    /// Watches a worker until the gauge is [closed](Gauge::close). The worker of a program is not itself its item's.
    pub fn add(&self, worker: u32, plan: &SlotPlan, runs_program: bool) -> Arc<Gauge> {
        let gauge = Arc::new(Gauge::new(worker, plan, runs_program));
        lock(&self.shared.gauges).push(Arc::downgrade(&gauge));
        gauge
    }

    pub fn kernel_has_killed_since(&self, moment: Instant) -> bool {
        self.shared.last_kill().is_some_and(|seen| seen >= moment)
    }

    /// Says what a process had `reached` when memory ran out, and what there was.
    pub fn explain(&self, reached: Option<Memory>, by_kernel: bool) -> String {
        let Shared { host, budget, limits, .. } = &*self.shared;
        let reached = reached.map(|reached| format!(" at {reached}")).unwrap_or_default();
        match by_kernel {
            true => format!(
                "out of memory: the kernel killed it{reached}, and {host} has {}",
                limits.budget(None)
            ),
            false => format!("out of memory: it was stopped{reached}, and {host} has {budget}"),
        }
    }
}

impl Shared {
    fn last_kill(&self) -> Option<Instant> {
        let mut kills = lock(&self.kills);
        let count = self.limits.kills();
        if count > kills.0 {
            *kills = (count, Some(Instant::now()));
        }
        kills.1
    }

    fn run(&self, inbox: &mpsc::Receiver<Vec<Reading>>, send: impl Fn(FromAgent)) {
        let (guard, mut loads) = (Guard::new(self.budget, &self.limits), Loads::new(&self.host));
        let (mut pause, mut next_division) = (PAUSES[0], Instant::now());
        loop {
            let readings = match inbox.recv_timeout(pause) {
                Ok(readings) => Some(readings),
                Err(RecvTimeoutError::Timeout) => None,
                Err(RecvTimeoutError::Disconnected) => return,
            };
            let began = Instant::now();
            let mut samples = self.sample();
            let mut headroom = guard.headroom(&samples);
            pause = began.elapsed() * PAUSE_IN_LOOKS;
            if headroom == 0 || began >= next_division {
                samples.iter_mut().for_each(Sample::divide_shared_pages);
                (headroom, next_division) =
                    (guard.headroom(&samples), began + began.elapsed() * PAUSE_IN_LOOKS);
                pause = pause.max(began.elapsed() * 2);
            }
            for sample in &samples {
                sample.gauge.note(began, sample.resident(), sample.ids(), readings.as_deref());
            }
            if headroom == 0 {
                guard::stop_cheapest(&samples);
            }
            self.last_kill();
            loads.note(&samples, readings.as_deref()).map(FromAgent::Load).into_iter().for_each(&send);
            pause = pause.max(Duration::from_secs_f64(headroom as f64 / GROWTH).clamp(PAUSES[0], PAUSES[1]));
        }
    }

    fn sample(&self) -> Vec<Sample> {
        let mut gauges = lock(&self.gauges);
        gauges.retain(|gauge| gauge.strong_count() > 0);
        let open = Vec::from_iter(gauges.iter().filter_map(Weak::upgrade));
        drop(gauges);
        open.into_iter().filter_map(Sample::of).collect()
    }
}
