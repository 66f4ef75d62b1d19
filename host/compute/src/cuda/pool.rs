//! GPU memory for buffers: under a quota, reused from item to item, and always handed out as zeros.

use std::{collections::BTreeMap, sync::Arc};

use bytesize::ByteSize;

use crate::{
    Allocation, Error,
    driver::{Context, CudaError, Memory},
};

pub enum Failure {
    /// There is not enough memory. The text names the sizes.
    Short(String),
    Driver(CudaError),
}

/// Memory is reused only at its exact size, so that a sanitizer still sees where each buffer ends.
pub struct Pool {
    context: Arc<Context>,
    quota: u64,
    share: f64,
    /// By address.
    lent: BTreeMap<u64, Arc<Memory>>,
    /// By size and address.
    idle: BTreeMap<(usize, u64), Arc<Memory>>,
    lent_bytes: u64,
    idle_bytes: u64,
    /// The most that was ever lent at once.
    peak_bytes: u64,
}

impl Pool {
    pub fn new(context: Arc<Context>, quota: u64, share: f64) -> Self {
        let (lent, idle) = (BTreeMap::new(), BTreeMap::new());
        Self { context, quota, share, lent, idle, lent_bytes: 0, idle_bytes: 0, peak_bytes: 0 }
    }

    pub fn take(&mut self, bytes: usize) -> Result<Allocation, Failure> {
        let needed = self.lent_bytes.saturating_add(bytes as u64);
        if needed > self.quota {
            let shared = if self.share < 1.0 {
                format!(", as it has {:.0}% of the GPU", 100.0 * self.share)
            } else {
                String::new()
            };
            return Err(self.short(bytes, format!("a worker's quota is {}{shared}", ByteSize(self.quota))));
        }
        let same_size = self.idle.range((bytes, 0)..=(bytes, u64::MAX)).next().map(|(&key, _)| key);
        let memory = match same_size.and_then(|key| self.idle.remove(&key)) {
            Some(memory) => {
                self.idle_bytes -= bytes as u64;
                memory
            }
            None => {
                // Items of ever new sizes must not fill the GPU with memory that nothing will ask for again.
                self.shrink_idle(self.peak_bytes.min(self.quota - needed));
                Arc::new(self.allocate(bytes)?)
            }
        };
        memory.clear().map_err(Failure::Driver)?;
        let address = memory.address();
        self.lent.insert(address, memory);
        (self.lent_bytes, self.peak_bytes) = (needed, self.peak_bytes.max(needed));
        Ok(Allocation { address, bytes })
    }

    /// Kernels may still be using it: whatever its next holder queues comes after them.
    pub fn give_back(&mut self, allocation: Allocation) {
        if let Some(memory) = self.lent.remove(&allocation.address) {
            self.lent_bytes -= memory.bytes() as u64;
            self.idle_bytes += memory.bytes() as u64;
            self.idle.insert((memory.bytes(), memory.address()), memory);
        }
    }

    pub fn memory(&self, allocation: Allocation) -> Result<Arc<Memory>, Error> {
        let freed = || Error::Misuse("a buffer was used after it was freed".into());
        self.lent.get(&allocation.address).cloned().ok_or_else(freed)
    }

    fn allocate(&mut self, bytes: usize) -> Result<Memory, Failure> {
        match Memory::new(&self.context, bytes) {
            Err(error) if error.is_out_of_memory() && !self.idle.is_empty() => {
                self.shrink_idle(0);
                self.allocate(bytes)
            }
            Err(error) if error.is_out_of_memory() => {
                let free = ByteSize(self.context.free_memory().map_err(Failure::Driver)?);
                Err(self.short(
                    bytes,
                    format!("the GPU has only {free} free; `nvidia-smi` shows what else uses it"),
                ))
            }
            memory => memory.map_err(Failure::Driver),
        }
    }

    fn shrink_idle(&mut self, most_bytes: u64) {
        while self.idle_bytes > most_bytes
            && let Some(((bytes, _), _)) = self.idle.pop_last()
        {
            self.idle_bytes -= bytes as u64;
        }
    }

    fn short(&self, bytes: usize, cause: String) -> Failure {
        let (wanted, held) = (ByteSize(bytes as u64), ByteSize(self.lent_bytes));
        Failure::Short(format!("out of GPU memory: {wanted} more is needed with {held} held, and {cause}"))
    }
}
