//! Array files, buffers, and the two ways to compute on them: CUDA kernels and the host's operators. It knows nothing
//! of runs.
//!
//! A buffer has a copy in host memory and, on a GPU, another on the device. Each is made when it is first
//! needed and refreshed only after the other was written, so data stays where it was last used.

pub mod arrays;
mod buffer;
pub mod cache;
pub mod cpu;
pub mod cuda;
pub mod driver;
mod error;
mod gpu;
mod grid;
mod layout;
mod memory;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, time::Instant};

use buffer::Buffer;
pub use buffer::BufferId;
pub use error::Error;
pub use error::Result;
pub use gpu::{Allocation, Argument, Gpu, Launch, Span};
pub use grid::Series;
pub use half::f16;
pub use layout::Element;
pub use layout::Layout;
pub use layout::Scalar;
use memory::Pool;

pub struct Compute {
    gpu: Option<Box<dyn Gpu>>,
    isa: cpu::Isa,
    pool: Pool,
    buffers: BTreeMap<BufferId, Buffer>,
    created: u64,
    /// Whether the buffers that are created now outlast their attempt.
    pub keeps_new: bool,
    fault: Option<Error>,
    lacked_gpu_memory: bool,
}

impl Compute {
    /// Without a GPU there are only the host's operators. Buffers may take so many bytes of the host's `memory`.
    pub fn new(gpu: Option<Box<dyn Gpu>>, memory: usize) -> Self {
        Self {
            gpu,
            isa: cpu::Isa::detect(),
            pool: Pool::new(memory),
            buffers: BTreeMap::new(),
            created: 0,
            keeps_new: false,
            fault: None,
            lacked_gpu_memory: false,
        }
    }

    pub fn has_gpu(&self) -> bool {
        self.gpu.is_some()
    }

    /// Whether the device has failed, so that the worker must be replaced.
    pub fn is_broken(&self) -> bool {
        self.fault.is_some()
    }

    /// Whether the device's memory has run out since this was last asked.
    pub fn take_gpu_shortage(&mut self) -> bool {
        std::mem::take(&mut self.lacked_gpu_memory)
    }

    /// Starts to record transfers and kernels, as spans from `origin`.
    pub fn start_profile(&mut self, origin: Instant) -> Result<(), String> {
        self.gpu.as_mut().map_or(Ok(()), |gpu| gpu.start_profile(origin))
    }

    pub fn end_profile(&mut self) -> Vec<Span> {
        self.gpu.as_mut().map(|gpu| gpu.end_profile()).unwrap_or_default()
    }

    /// Frees all buffers that are not kept: no item sees one of another, and a guest that leaks one holds nothing.
    pub fn end_attempt(&mut self) {
        self.keeps_new = false;
        self.free_where(|buffer| !buffer.is_kept);
    }

    pub fn free_all(&mut self) {
        self.free_where(|_| true);
    }

    fn free_where(&mut self, goes: impl Fn(&Buffer) -> bool) {
        for (_, buffer) in self.buffers.extract_if(.., |_, buffer| goes(buffer)) {
            buffer.release(&mut self.pool, self.gpu.as_deref_mut());
        }
    }

    /// A buffer of zeros.
    pub fn create(&mut self, layout: Layout) -> Result<BufferId> {
        const LIMIT: usize = 1 << 16;
        if self.buffers.len() == LIMIT {
            return Err(Error::Misuse(format!("an attempt may hold at most {LIMIT} buffers at once")));
        }
        self.created += 1;
        self.buffers.insert(BufferId(self.created), Buffer::new(layout, self.keeps_new)?);
        Ok(BufferId(self.created))
    }

    /// Does nothing if the buffer has already gone with its attempt.
    pub fn free(&mut self, id: BufferId) {
        if let Some(buffer) = self.buffers.remove(&id) {
            buffer.release(&mut self.pool, self.gpu.as_deref_mut());
        }
    }

    pub fn layout(&self, id: BufferId) -> Result<Layout> {
        Ok(self.buffers.get(&id).ok_or_else(gone)?.layout)
    }

    /// The values in row-major order, fetched from the device if a kernel wrote them.
    /// `u8` gives the bytes of a buffer of any element.
    pub fn values<T: Scalar>(&mut self, id: BufferId) -> Result<&[T]> {
        self.on_host(id)?.values()
    }

    /// As [`Self::values`], to change them.
    pub fn values_mut<T: Scalar>(&mut self, id: BufferId) -> Result<&mut [T]> {
        self.on_host(id)?.values_mut()
    }

    /// Starts a kernel, first uploading those of its buffers that the host has written.
    pub fn launch(&mut self, launch: &Launch, arguments: &[Argument<BufferId>]) -> Result<()> {
        let Some(gpu) = self.gpu.as_deref_mut() else {
            let kernel = &launch.kernel;
            return Err(Error::Misuse(format!("the kernel {kernel:?} cannot be launched on a CPU")));
        };
        let place = |(at, argument): (usize, &Argument<BufferId>)| {
            argument.clone().try_map(&mut |id, is_output| {
                let is_written = is_output || gpu.may_write(&launch.kernel, at);
                self.buffers.get_mut(&id).ok_or_else(gone)?.on_device(&mut self.pool, gpu, is_written)
            })
        };
        let placed = arguments.iter().enumerate().map(place).collect::<Result<Vec<_>>>();
        let launched = placed.and_then(|arguments| gpu.launch(launch, &arguments));
        self.note_fault(launched)
    }

    /// Waits for all kernels.
    pub fn synchronize(&mut self) -> Result<()> {
        let finished = match (&self.fault, &mut self.gpu) {
            (Some(fault), _) => Err(fault.clone()),
            (None, Some(gpu)) => gpu.synchronize(),
            (None, None) => Ok(()),
        };
        self.note_fault(finished)
    }

    fn on_host(&mut self, id: BufferId) -> Result<&mut Buffer> {
        let buffer = self.buffers.get_mut(&id).ok_or_else(gone)?;
        let fetched = buffer.fetch(&mut self.pool, self.gpu.as_deref_mut());
        self.note_fault(fetched)?;
        self.buffers.get_mut(&id).ok_or_else(gone)
    }

    fn note_fault(&mut self, result: Result<()>) -> Result<()> {
        self.lacked_gpu_memory |= matches!(result, Err(Error::OutOfGpuMemory(_)));
        if let Err(fault @ Error::Fault(_)) = &result {
            self.fault.get_or_insert_with(|| fault.clone());
        }
        result
    }
}

fn gone() -> Error {
    Error::Misuse("a buffer of an earlier item was used; only those that are made while preparing outlast their attempt".into())
}

/// Settings for a property test that tries the same cases every time.
#[cfg(test)]
fn seeded_cases(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
