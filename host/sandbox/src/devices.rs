//! A worker's devices, which outlive the instances of its workload.

use std::time::{Duration, Instant};

use tallyho_compute::{self as compute, Gpu};
use tallyho_core::model::{ErrorKind, ItemError, Memory};
use wasmtime::Result;

use crate::Spans;

pub fn item_error(error: compute::Error) -> ItemError {
    let kind = match error {
        compute::Error::Fault(_) => ErrorKind::Device,
        compute::Error::OutOfMemory(_) | compute::Error::OutOfGpuMemory(_) => ErrorKind::Memory,
        compute::Error::Misuse(_) => ErrorKind::Guest,
    };
    ItemError::new(kind, error.to_string())
}

/// A worker's devices. It outlives the instances of the workload.
pub struct Compute {
    pub backend: compute::Compute,
    /// When the device began to record spans, if it is doing so.
    pub profiled_since: Option<Instant>,
}

impl Compute {
    pub fn new(gpu: Option<Box<dyn Gpu>>, memory: Memory) -> Self {
        Self { backend: compute::Compute::new(gpu, memory.0 as usize), profiled_since: None }
    }

    /// Waits for the work that was launched, and collects its spans.
    pub fn synchronize(&mut self, spans: &mut Spans) -> Result<(), ItemError> {
        let finished = self.backend.synchronize();
        if let Some(origin) = self.profiled_since.take() {
            for span in self.backend.end_profile() {
                let start = origin + Duration::from_micros(span.start_us);
                spans.add(&span.category, &span.name, start, Duration::from_micros(span.duration_us));
            }
        }
        finished.map_err(item_error)
    }

    /// A fault that no call has met yet still belongs to this attempt.
    pub fn end_attempt(&mut self, spans: &mut Spans) -> Result<(), ItemError> {
        let finished = self.synchronize(spans);
        self.backend.end_attempt();
        finished
    }

    /// Whether the process must be replaced before it can compute again.
    pub fn is_broken(&self) -> bool {
        self.backend.is_broken()
    }
}
