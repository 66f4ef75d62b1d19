//! Turns what a term was measured to use into advice: how long the rest will take, and which flags would fit.

use serde::Deserialize;
use tallyho_core::{
    ledger::{Run, TermState, Used},
    model::{DeviceChoice, Gpus, Memory, Settings, StopReason},
    schedule::how_many_fit,
};

use super::words;
use crate::{node::device, protocol::devices::Inventory};

/// GPUs that were busy for less of the time than this sat idle.
const IDLE: f64 = 0.5;
/// Beyond this, workers only take turns on a GPU.
const MOST_SHARERS: u32 = 8;

/// After a trial, all that it has taught. After any other term, only that GPUs sat idle.
pub fn lines(run: &Run) -> Vec<String> {
    let Some((_, term)) = run.ledger.last_term().filter(|(_, term)| term.used.attempts > 0) else {
        return Vec::new();
    };
    let facts = term.nodes.values().filter_map(|node| Inventory::deserialize(&node.facts).ok());
    let sizing = Sizing { run, term, used: term.used, nodes: facts.collect() };
    if term.stop.as_ref().is_some_and(|stop| stop.reason == StopReason::Limit) {
        let lines =
            [sizing.projection(), sizing.each(), sizing.idleness(), sizing.flags(), sizing.slurm_flags()];
        lines.into_iter().flatten().collect()
    } else {
        sizing.idleness().filter(|_| term.used.gpu_watched_sec >= 30.0).into_iter().collect()
    }
}

struct Sizing<'a> {
    run: &'a Run,
    term: &'a TermState,
    used: Used,
    nodes: Vec<Inventory>,
}

impl Sizing<'_> {
    fn settings(&self) -> &Settings {
        &self.term.start.settings
    }

    /// A short trial has fewer workers than a long run gets, and is mostly their start.
    fn projection(&self) -> Option<String> {
        // Each member has flags of its own.
        let is_shared = self.term.nodes.values().any(|node| node.member != self.term.start.member);
        let room = device::place_job(&self.nodes, &self.run.spec.job, self.settings()).ok();
        let room = room
            .filter(|_| !self.settings().has_mixed_needs() && !is_shared)
            .map(|placement| placement.slots.len() as u32);
        let pending = self.run.ledger.counts.pending();
        let workers = room.unwrap_or(self.term.most_slots).min(self.fitting_in_memory()).min(pending).max(1);
        let seconds =
            self.used.wall_sec / f64::from(self.used.attempts) * f64::from(pending.div_ceil(workers));
        let (items, workers) = (words::count(pending, "item"), words::count(workers, "worker"));
        Some(format!("at this pace, the other {items} would take {} on {workers}", words::time(seconds)))
    }

    fn each(&self) -> Option<String> {
        let parts = [
            self.cpus_busy().map(|cpus| format!("kept {cpus:.1} CPUs busy")),
            self.used.memory.map(|memory| format!("held at most {memory}")),
            self.used.gpu_memory.map(|memory| format!("and {memory} on its GPU")),
        ];
        let parts = Vec::from_iter(parts.into_iter().flatten());
        (!parts.is_empty()).then(|| format!("an item {}", parts.join(", ")))
    }

    fn idleness(&self) -> Option<String> {
        let busy = self.used.gpu_busy().filter(|&busy| busy < IDLE)?;
        let remedy = match self.sharers() {
            _ if self.used.gpu_memory.is_none() && busy == 0.0 => "; do the items use them at all?".into(),
            Some(sharers) if sharers > self.sharers_now() => {
                format!("; --workers-per-gpu {sharers} would fit")
            }
            _ => String::new(),
        };
        Some(format!("the GPUs sat idle {:.0}% of the time{remedy}", 100.0 * (1.0 - busy)))
    }

    fn flags(&self) -> Option<String> {
        let flags = [
            self.sharers().map(|sharers| format!("--workers-per-gpu {sharers}")),
            self.cpus().map(|cpus| format!("--cpus-per-item {cpus}")),
            self.memory().map(|memory| format!("--memory-per-item {}", rounded_up(memory, ["MiB", "GiB"]))),
        ];
        let flags = Vec::from_iter(flags.into_iter().flatten());
        (!flags.is_empty() && !self.settings().has_mixed_needs())
            .then(|| format!("flags that would fit: {}", flags.join(" ")))
    }

    /// For a node like the largest of the trial.
    fn slurm_flags(&self) -> Option<String> {
        let (node, cpus) =
            (self.nodes.iter().max_by_key(|node| (node.gpus.len(), node.cores))?, self.cpus()?);
        let gpus = self.settings().common_need().gpus.unwrap_or(Gpus::ONE);
        let workers = match self.is_on_gpus() {
            true => {
                node.gpus.len() as u32 / gpus.count().max(1) * self.sharers().unwrap_or(self.sharers_now())
            }
            false => (node.cores as u32 / cpus).min(how_many_fit(self.memory()?, node.memory.size)).max(1),
        };
        // tallyho and its checkers live there too.
        let memory = rounded_up(Memory(self.memory()?.0 * u64::from(workers) + (512 << 20)), ["M", "G"]);
        let flags = format!("--cpus-per-task {} --mem {memory}", cpus * workers);
        (!self.settings().has_mixed_needs())
            .then(|| format!("and for `submit`, with {} on a node: {flags}", words::count(workers, "worker")))
    }

    fn is_on_gpus(&self) -> bool {
        self.settings().device != DeviceChoice::Cpu
            && self.settings().common_need().gpus != Some(Gpus::NONE)
            && self.nodes.iter().any(|node| !node.gpus.is_empty())
    }

    fn cpus_busy(&self) -> Option<f64> {
        Some(self.used.cpu_sec? / self.used.wall_sec).filter(|cpus| cpus.is_finite())
    }

    fn cpus(&self) -> Option<u32> {
        Some(((self.cpus_busy()? - 0.2).ceil() as u32).clamp(1, 4096))
    }

    /// With a quarter more, for the items that the trial has not seen.
    fn memory(&self) -> Option<Memory> {
        self.used.memory.map(|Memory(bytes)| Memory(bytes.min(1 << 50) / 4 * 5))
    }

    fn fitting_in_memory(&self) -> u32 {
        let on = |node: &Inventory| how_many_fit(self.used.memory.unwrap_or_default(), node.memory.size);
        self.nodes.iter().map(on).fold(0, u32::saturating_add)
    }

    fn sharers_now(&self) -> u32 {
        let latest = self.run.ledger.slots.values().next_back();
        latest.map_or(1, |state| state.slot.portion.share.sharers())
    }

    /// How many workers would keep a GPU busy, as far as its memory, the node's and its CPUs allow.
    fn sharers(&self) -> Option<u32> {
        let (held, busy) = (self.used.gpu_memory?, self.used.gpu_busy()?);
        if self.settings().gpus_per_item.as_ref().is_some_and(|gpus| gpus.same() != Some(Gpus::ONE)) {
            return None;
        }
        let mut most =
            ((f64::from(self.sharers_now()) * 0.9 / busy.max(0.01)).ceil() as u32).min(MOST_SHARERS);
        for node in self.nodes.iter().filter(|node| !node.gpus.is_empty()) {
            let on_node =
                how_many_fit(self.memory()?, node.memory.size).min(node.cores as u32 / self.cpus()?);
            let on_gpu =
                node.gpus.iter().map(|found| how_many_fit(Memory(held.0 / 4 * 5), Memory(found.gpu.memory)));
            most = on_gpu.fold(most.min(on_node / node.gpus.len() as u32), u32::min);
        }
        Some(most.max(1))
    }
}

/// In whole mebibytes or gibibytes, under these names.
fn rounded_up(Memory(bytes): Memory, [small, large]: [&str; 2]) -> String {
    match bytes.div_ceil(1 << 20) {
        mebibytes @ ..4096 => format!("{}{small}", mebibytes.next_multiple_of(16)),
        mebibytes => format!("{}{large}", mebibytes.div_ceil(1024)),
    }
}
