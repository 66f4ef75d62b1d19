//! A worker's devices, which outlive the instances of its workload.

use std::time::{Duration, Instant};

use tallyho_compute as compute;
use tallyho_core::model::{ErrorKind, ItemError, Memory};
use wasmtime::Result;

use crate::{CudaSource, Spans};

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
    /// With the one GPU that this process sees, if it has a `share` of that, and else with the CPU alone.
    pub fn open(share: Option<f64>, memory: Memory, sources: &[CudaSource]) -> anyhow::Result<Self> {
        let sources = Vec::from_iter(sources.iter().map(|source| (&*source.name, &*source.text)));
        let gpu = share.map(|share| compute::cuda::open(share, &sources)).transpose()?;
        Ok(Self { backend: compute::Compute::new(gpu, memory.0 as usize), profiled_since: None })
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
        self.backend.free_all();
        finished
    }

    /// Whether the process must be replaced before it can compute again.
    pub fn is_broken(&self) -> bool {
        self.backend.is_broken()
    }
}
