//! Tells a broken GPU from broken items: a run of failures only raises the question, and a probe answers it.

use std::collections::BTreeMap;

use super::{Failure, GpuId};

const FAILURES_BEFORE_PROBE: usize = 3;

#[derive(Default)]
pub struct Health {
    gpus: BTreeMap<GpuId, Gpu>,
    probes: usize,
}

#[derive(Default)]
struct Gpu {
    /// The failures since its last success or passed probe.
    streak: Vec<Failure>,
    /// The probes that it has passed since its last success. Each doubles the streak that earns another,
    /// so that a batch in which every item fails is not held up by probes.
    acquittals: u32,
    /// It has finished an item or passed a probe.
    has_worked: bool,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    InUse,
    Probing,
    Quarantined,
}

impl Health {
    pub fn is_probing(&self, device: GpuId) -> bool {
        self.probes > 0 && self.state(device) == State::Probing
    }

    pub fn is_probing_any(&self) -> bool {
        self.probes > 0
    }

    fn state(&self, device: GpuId) -> State {
        self.gpus.get(&device).map(|gpu| gpu.state).unwrap_or_default()
    }

    pub fn succeeded(&mut self, devices: &[GpuId]) {
        for &device in devices {
            let gpu = self.gpus.entry(device).or_default();
            if gpu.state == State::InUse {
                *gpu = Gpu { has_worked: true, ..Gpu::default() };
            }
        }
    }

    /// Gives the devices to probe.
    pub fn failed(&mut self, devices: &[GpuId], failure: Failure) -> Vec<GpuId> {
        devices.iter().for_each(|&device| self.gpus.entry(device).or_default().streak.push(failure));
        self.begin_probes(|_, gpu| gpu.streak.len() >= FAILURES_BEFORE_PROBE << gpu.acquittals.min(8))
    }

    /// Gives those of `devices` to probe.
    pub fn probe_gpus(&mut self, devices: &[GpuId]) -> Vec<GpuId> {
        for &device in devices {
            self.gpus.entry(device).or_default();
        }
        self.begin_probes(|device, _| devices.contains(&device))
    }

    /// When work runs out, gives the GPUs to probe because they have only ever failed.
    pub fn last_doubts(&mut self) -> Vec<GpuId> {
        self.begin_probes(|_, gpu| !gpu.has_worked && !gpu.streak.is_empty())
    }

    fn begin_probes(&mut self, is_doubtful: impl Fn(GpuId, &Gpu) -> bool) -> Vec<GpuId> {
        let doubtful = self
            .gpus
            .iter_mut()
            .filter(|(device, gpu)| gpu.state == State::InUse && is_doubtful(**device, gpu));
        let begin = |(&device, gpu): (&GpuId, &mut Gpu)| {
            gpu.state = State::Probing;
            self.probes += 1;
            device
        };
        doubtful.map(begin).collect()
    }

    /// If the device is now quarantined, gives the failures that are to be put down to it.
    pub fn probed(&mut self, device: GpuId, healthy: bool) -> Option<Vec<Failure>> {
        let gpu = self.gpus.get_mut(&device).filter(|gpu| gpu.state == State::Probing)?;
        self.probes -= 1;
        let streak = std::mem::take(&mut gpu.streak);
        if healthy {
            *gpu = Gpu { acquittals: gpu.acquittals + 1, has_worked: true, ..Gpu::default() };
            return None;
        }
        gpu.state = State::Quarantined;
        Some(streak)
    }
}
