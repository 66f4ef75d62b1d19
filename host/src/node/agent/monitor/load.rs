//! Sums the monitor's samples up for the journal: every second at first, and more rarely as a term goes on.

use std::{
    collections::BTreeMap,
    mem,
    time::{Duration, Instant},
};

use tallyho_compute::driver::nvml::Reading;
use tallyho_core::model::{DeviceUuid, GpuLoad, Load, Memory};

use super::sample::Sample;

const GAPS: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(30)];

pub struct Loads {
    host: String,
    began: Instant,
    since: Instant,
    memory: Memory,
    gpus: BTreeMap<DeviceUuid, Sums>,
}

#[derive(Default)]
struct Sums {
    busy_percents: u32,
    busy_readings: u32,
    memory: Option<Memory>,
}

impl Loads {
    pub fn new(host: &str) -> Self {
        let now = Instant::now();
        Self { host: host.to_owned(), began: now, since: now, memory: Memory(0), gpus: BTreeMap::new() }
    }

    /// Gives a load when one is due.
    pub fn note(&mut self, samples: &[Sample], readings: Option<&[Reading]>) -> Option<Load> {
        if samples.iter().all(Sample::is_exact) {
            self.memory = self.memory.max(Memory(samples.iter().map(Sample::held).sum()));
        }
        for reading in readings.into_iter().flatten() {
            let mut in_use = samples.iter().flat_map(|sample| &sample.gauge.gpus);
            let Some(uuid) = in_use.find(|uuid| uuid.0 == reading.uuid) else { continue };
            let sums = self.gpus.entry(uuid.clone()).or_default();
            sums.busy_percents += reading.busy_percent.unwrap_or(0);
            sums.busy_readings += u32::from(reading.busy_percent.is_some());
            sums.memory = sums.memory.max(reading.used_memory.map(Memory));
        }
        if self.since.elapsed() < (self.began.elapsed() / 100).clamp(GAPS[0], GAPS[1]) || self.memory.0 == 0 {
            return None;
        }
        let gpu = |(uuid, sums): (_, Sums)| GpuLoad {
            uuid,
            busy_percent: sums.busy_percents.checked_div(sums.busy_readings),
            memory: sums.memory,
        };
        Some(Load {
            host: self.host.clone(),
            seconds: mem::replace(&mut self.since, Instant::now()).elapsed().as_millis() as f64 / 1e3,
            memory: mem::take(&mut self.memory),
            gpus: mem::take(&mut self.gpus).into_iter().map(gpu).collect(),
        })
    }
}
