//! A workload's kernels and buffers on the worker's GPU.

mod compile;
mod copier;
mod kernel;
mod pool;
mod profile;
mod signature;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use anyhow::Context as _;
use copier::Copier;
use kernel::Kernel;
use pool::Pool;
use profile::Profile;

use crate::{
    Allocation, Argument, Element, Error, Gpu, Launch, Result, Span,
    driver::{Context, CudaError, Driver, Ordinal, nvrtc::Sources, nvtx},
};

/// Starts the one GPU that this process sees, and loads the kernels of `sources`.
///
/// It may take this `share` of its memory, and so many `threads` for copies.
pub fn open(share: f64, threads: usize, sources: &Sources) -> anyhow::Result<Box<dyn Gpu>> {
    let driver = Driver::start()?;
    let gpu = driver.describe(Ordinal::FIRST)?;
    let started = Context::new(driver, Ordinal::FIRST)
        .and_then(|context| Ok((Copier::new(&context, threads)?, context)));
    let (copier, context) = started.with_context(|| format!("{} ({}) cannot be used", gpu.name, gpu.uuid))?;
    let kernels = kernel::load(&context, &compile::compile_all(sources, driver.version, gpu.capability)?)?;
    // A tenth is left for contexts, code and the stacks of threads.
    let quota = (gpu.memory as f64 * 0.9 * share) as u64;
    let pool = Pool::new(context.clone(), quota, share);
    Ok(Box::new(Cuda { context, copier, pool, kernels, unconfirmed: Vec::new(), profile: None }))
}

struct Cuda {
    context: Arc<Context>,
    copier: Copier,
    pool: Pool,
    kernels: BTreeMap<String, Kernel>,
    /// The kernels that were launched since the GPU was last seen to finish. A fault is from one of them.
    unconfirmed: Vec<String>,
    profile: Option<Profile>,
}

impl Cuda {
    /// Queues some work, and under profiling times it.
    fn queue(
        &mut self,
        category: &'static str,
        name: impl FnOnce() -> String,
        work: impl FnOnce(&mut Self) -> Result<(), CudaError>,
    ) -> Result<()> {
        let start = self.profile.as_ref().and_then(Profile::mark);
        work(self).map_err(|error| self.failure(error))?;
        if let (Some(profile), Some(start)) = (&mut self.profile, start) {
            profile.add(category, name(), start);
        }
        Ok(())
    }

    /// A call may report an earlier kernel's fault, and no list of codes stays complete. So whether the GPU
    /// is lost is decided by asking it again.
    fn failure(&self, error: CudaError) -> Error {
        match (self.context.wait(), &self.unconfirmed[..]) {
            (Ok(()), _) if error.is_out_of_memory() => {
                Error::OutOfGpuMemory(format!("out of GPU memory: {error}"))
            }
            (Ok(()), _) if error.is_refusal() => {
                Error::Misuse(format!("the driver refused a request: {error}"))
            }
            (_, []) => Error::Fault(format!("the GPU failed: {error}")),
            (_, [kernel]) => Error::Fault(format!("the GPU failed in the kernel {kernel}: {error}")),
            (_, kernels) => {
                Error::Fault(format!("the GPU failed in one of the kernels {}: {error}", kernels.join(", ")))
            }
        }
    }
}

impl Gpu for Cuda {
    fn allocate(&mut self, bytes: usize) -> Result<Allocation> {
        self.pool.take(bytes).map_err(|error| match error {
            pool::Failure::Short(sizes) => Error::OutOfGpuMemory(sizes),
            pool::Failure::Driver(error) => self.failure(error),
        })
    }

    fn release(&mut self, allocation: Allocation) {
        self.pool.give_back(allocation);
    }

    fn upload(&mut self, from: &[u8], to: Allocation) -> Result<()> {
        let memory = self.pool.memory(to)?;
        self.queue(
            "transfer",
            || format!("upload {} bytes", from.len()),
            |gpu| gpu.copier.upload(&memory, from),
        )
    }

    fn download(&mut self, from: Allocation, to: &mut [u8]) -> Result<()> {
        let (memory, bytes) = (self.pool.memory(from)?, to.len());
        self.queue("transfer", || format!("download {bytes} bytes"), |gpu| gpu.copier.download(&memory, to))?;
        self.unconfirmed.clear();
        Ok(())
    }

    fn may_write(&self, kernel: &str, at: usize) -> bool {
        kernel::find(kernel, &self.kernels).is_ok_and(|kernel| kernel.signature.writable.contains(&at))
    }

    fn launch(&mut self, launch: &Launch, arguments: &[Argument<(Allocation, Element)>]) -> Result<()> {
        let name = &launch.kernel;
        let kernel = kernel::find(name, &self.kernels)?;
        let checked = kernel.check(launch, arguments);
        let checked =
            checked.map_err(|fault| Error::Misuse(format!("cannot launch the kernel {name}: {fault}")))?;
        let _range = nvtx::Range::open(format_args!("launch {name}"));
        self.queue("kernel", || name.clone(), |_| checked.start())?;
        if !self.unconfirmed.contains(name) {
            self.unconfirmed.push(name.clone());
        }
        Ok(())
    }

    fn synchronize(&mut self) -> Result<()> {
        self.context.wait().map_err(|error| self.failure(error))?;
        self.unconfirmed.clear();
        Ok(())
    }

    fn start_profile(&mut self, origin: Instant) -> Result<(), String> {
        self.profile = Some(Profile::start(&self.context, origin).map_err(|error| error.to_string())?);
        Ok(())
    }

    fn end_profile(&mut self) -> Vec<Span> {
        self.profile.take().map(Profile::finish).unwrap_or_default()
    }
}
