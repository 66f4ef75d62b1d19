//! The run and the machines that a simulation is about.

use fastrand::Rng;
use tallyho_compute::driver::{Gpu, Version};
use tallyho_core::{
    model::{
        Checks, Cpus, Device, Digest, Gpus, ItemIndex, Job, Memory, Need, Object, Program, Settings, SlotId,
    },
    rundir::{FrozenItems, Spec},
    schedule::{Ending, Shortage},
};

use crate::protocol::devices::{Inventory, MemoryBudget, NodeGpu};

/// Of each node.
pub const MEMORY: Memory = Memory(1000);

#[derive(Clone)]
pub struct Scenario {
    pub weights: Vec<f64>,
    /// Items take these in turn. Without any, none declares a need.
    pub needs: Vec<Need>,
    pub nodes: u32,
    /// On each node. Each has a core, and perhaps a GPU.
    pub slots: usize,
    pub has_gpus: bool,
    /// How many attempts may wait on a slot.
    pub depth: u32,
    /// How many items share a call.
    pub batch: u32,
    pub has_checks: bool,
    pub retries: u32,
    pub max_failures: Option<u32>,
    /// The GPU that fails its probe, and all that it is given.
    pub broken_gpu: Option<&'static str>,
    /// The item that takes the whole run down with it.
    pub poison: Option<ItemIndex>,
    /// Every item fails at its first attempt.
    pub needs_two_attempts: bool,
    /// How the others end.
    pub ending: fn(SlotId, ItemIndex, &mut Rng) -> Ending,
}

impl Scenario {
    /// So many items that all succeed, on one node.
    pub fn new(items: usize, slots: usize) -> Self {
        Self {
            weights: vec![1.0; items],
            needs: Vec::new(),
            nodes: 1,
            slots,
            has_gpus: false,
            depth: 0,
            batch: 1,
            has_checks: true,
            retries: 0,
            max_failures: None,
            broken_gpu: None,
            poison: None,
            needs_two_attempts: false,
            ending: |_, _, _| Ending::Succeeded,
        }
    }

    pub fn random(random: &mut Rng) -> Self {
        let (items, has_gpus, classes) =
            (random.u32(1..40), random.bool(), random.usize(..8).saturating_sub(3));
        let need = |_| Need {
            gpus: random
                .choice([0.0, 0.25, 0.5, 1.0])
                .filter(|_| has_gpus)
                .and_then(|gpus| Gpus::try_from(gpus).ok()),
            cpus: random.bool().then(|| Cpus(random.u32(1..3))),
            memory: random.bool().then(|| Memory(random.u64(1..=MEMORY.0))),
        };
        Self {
            needs: (0..classes).map(need).collect(),
            weights: (0..items).map(|_| random.f64()).collect(),
            nodes: random.u32(1..4),
            slots: random.usize(2..4),
            has_gpus,
            depth: random.u32(0..4),
            batch: if random.u8(..3) == 0 { random.u32(2..9) } else { 1 },
            has_checks: random.u8(..4) > 0,
            retries: random.u32(0..3),
            max_failures: (random.u8(..8) == 0).then(|| random.u32(1..4)),
            broken_gpu: random.bool().then_some("GPU-0-1"),
            poison: (random.u8(..8) == 0).then(|| ItemIndex(random.u32(..items))),
            needs_two_attempts: false,
            ending: match random.u8(..4) {
                3 => |_, item, random| {
                    let (is_of_gpu, reached) = (random.bool(), Memory(random.u64(..MEMORY.0)));
                    let shortage = Shortage { is_of_gpu, reached, is_fresh: random.bool(), call: 1 };
                    if item.0 % 11 == 0 || random.u8(..5) == 0 {
                        Ending::OutOfMemory(shortage)
                    } else {
                        Ending::Succeeded
                    }
                },
                0 => |slot, _, _| if slot.0 == 1 { Ending::Failed } else { Ending::Succeeded },
                1 => |_, item, _| if item.0 % 7 == 0 { Ending::Unrunnable } else { Ending::Succeeded },
                _ => |_, _, random| if random.u8(..4) == 0 { Ending::Failed } else { Ending::Succeeded },
            },
        }
    }

    pub fn need_of(&self, item: ItemIndex) -> Option<Need> {
        self.needs.get(item.get().checked_rem(self.needs.len())?).copied()
    }

    pub fn is_broken(&self, device: &Device) -> bool {
        device.uuid.as_ref().is_some_and(|uuid| Some(&*uuid.0) == self.broken_gpu)
    }

    pub fn spec(&self) -> Spec {
        let (count, sha256) = (self.weights.len() as u32, Digest::of(b""));
        Spec {
            version: String::new(),
            created_at: jiff::Timestamp::default(),
            job: Job::Program(Program::default()),
            options: Object::new(),
            items: FrozenItems { origin: String::new(), count, sha256, source: None },
            checks: Checks { record_schema: self.has_checks.then_some(sha256), ..Checks::default() },
            settings: Settings {
                retries: self.retries,
                max_failures: self.max_failures,
                ..Settings::default()
            },
        }
    }

    pub fn inventory(&self, node: u32) -> Inventory {
        let gpu = |number| Gpu {
            uuid: format!("GPU-{node}-{number}"),
            name: "Card".into(),
            memory: 1,
            capability: Version(8, 0),
            pci_address: None,
            is_exclusive: false,
        };
        let gpus = (0..self.slots).filter(|_| self.has_gpus).map(|number| NodeGpu {
            gpu: gpu(number),
            near: Vec::new(),
            stranger: None,
        });
        Inventory {
            host: format!("n{node}"),
            cpu_name: "Core".into(),
            cpus: (0..self.slots).collect(),
            cores: self.slots,
            pinned: Vec::new(),
            memory: MemoryBudget { size: MEMORY, ..MemoryBudget::default() },
            gpus: gpus.collect(),
            missing: None,
            expects_gpus: self.has_gpus,
            driver: None,
            compiler: None,
        }
    }
}
