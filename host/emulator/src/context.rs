//! The state of one device: its memory, its code, and the work that is queued on it.

use std::{collections::VecDeque, ops::Range, sync::Arc, time::Instant};

use crate::{
    fault::{Code, Fault, Result},
    heap::Heap,
    machine::Device,
    program::Program,
    run::{self, Launch},
    usage::{self, Account},
};

/// The most shared memory that a block can have, and what it can have without asking.
pub const SHARED_LIMIT: usize = 163 << 10;
pub const DEFAULT_SHARED_LIMIT: usize = 48 << 10;

/// With this much queued the host is made to wait, as it is by a GPU.
const QUEUE_LIMIT: usize = 1024;

type Work = Box<dyn FnOnce(&mut Context) -> Result<()> + Send>;

/// All streams share one queue. Work is done as late as the host allows, so a host that reads a result or
/// reuses a buffer without waiting gets wrong data every time.
pub struct Context {
    pub device: &'static Device,
    pub heap: Heap,
    account: Account,
    /// Host addresses that are page-locked.
    pub pinned: Vec<Range<usize>>,
    /// The places of each module's kernels in `kernels`.
    pub modules: Vec<Range<usize>>,
    pub kernels: Vec<Kernel>,
    pub events: Vec<Event>,
    /// Once queued work has failed, so does everything else.
    pub sticky: Option<Fault>,
    /// When the work that is done would have ended, had each piece begun as soon as it could.
    pub clock: Instant,
    queue: VecDeque<(Instant, Work)>,
}

pub struct Kernel {
    pub program: Arc<Program>,
    pub dynamic_shared_limit: usize,
}

pub struct Event {
    pub is_timed: bool,
    /// Whether a wait for it would sleep.
    pub blocks: bool,
    /// How many of its recordings are still queued.
    pub pending: u32,
    pub passed: Option<Instant>,
}

impl Context {
    pub fn new(device: &'static Device) -> Self {
        let memory = if device.has_fault("crowded") { 1 << 20 } else { device.memory };
        Self {
            device,
            heap: Heap::new(memory),
            account: Account::open(device),
            pinned: Vec::new(),
            modules: Vec::new(),
            kernels: Vec::new(),
            events: Vec::new(),
            sticky: None,
            clock: Instant::now(),
            queue: VecDeque::new(),
        }
    }

    /// What this process could still allocate, beside the others.
    pub fn free_memory(&self) -> usize {
        self.heap.free.saturating_sub(usage::held_by_others(self.device))
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        // It says so first, or two processes could both take the last of it.
        self.account.hold(self.heap.held() + bytes.min(self.free_memory()));
        let address =
            Code::OUT_OF_MEMORY.unless(bytes <= self.free_memory()).and_then(|()| self.heap.allocate(bytes));
        self.account.hold(self.heap.held());
        address
    }

    pub fn release(&mut self, address: u64) -> Result<()> {
        self.heap.release(address).inspect(|()| self.account.hold(self.heap.held()))
    }

    pub fn enqueue(&mut self, work: impl FnOnce(&mut Self) -> Result<()> + Send + 'static) -> Result<()> {
        self.queue.push_back((Instant::now(), Box::new(work)));
        self.work_until(|context| context.queue.len() < QUEUE_LIMIT)
    }

    pub fn finish(&mut self) -> Result<()> {
        self.work_until(|_| false)
    }

    /// Does queued work until `done` holds or there is no more.
    pub fn work_until(&mut self, done: impl Fn(&Self) -> bool) -> Result<()> {
        while !done(self)
            && let Some((queued, work)) = self.queue.pop_front()
        {
            self.clock = self.clock.max(queued);
            let started = Instant::now();
            if let Err(fault) = work(self) {
                eprintln!("cuda-emulator: {}", fault.detail);
                self.queue.clear();
                return Err(self.sticky.insert(fault).clone());
            }
            self.clock += started.elapsed();
        }
        Ok(())
    }

    pub fn is_pinned(&self, address: usize) -> bool {
        self.pinned.iter().any(|range| range.contains(&address))
    }

    pub fn launch(&mut self, program: Arc<Program>, launch: Launch) -> Result<()> {
        self.enqueue(move |context| {
            let injected = |kind: &str| {
                context.device.has_fault(kind)
                    || context.device.has_fault(&format!("{kind}:{}", program.name))
            };
            while injected("hang") {
                std::thread::park();
            }
            if injected("ecc") {
                return Err(Code::ECC_UNCORRECTABLE.because(format!("an injected fault in {}", program.name)));
            }
            if injected("wrong") {
                return Ok(());
            }
            context.account.run(|| run::grid(&program, launch, &mut context.heap))
        })
    }
}
