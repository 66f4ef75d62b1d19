//! One limit for the sum of a guest's memories, its tables, and what the host holds for it.

use wasmtime::ResourceLimiter;

use crate::Fault;

/// The most memories of one component. Each takes gigabytes of address space, however little of it is used.
pub const MEMORY_LIMIT: usize = 16;

pub struct Budget {
    limit: u64,
    used: u64,
}

impl Budget {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: 0 }
    }

    /// Counts `bytes` against the limit. Going over it traps, since a guest that is merely refused
    /// memory aborts in a way that looks like any other bug.
    pub fn charge(&mut self, bytes: u64) -> wasmtime::Result<()> {
        let wanted = self.used.saturating_add(bytes);
        if wanted > self.limit {
            return Err(Fault::Memory { wanted, limit: self.limit }.into());
        }
        self.used = wanted;
        Ok(())
    }

    pub fn release(&mut self, bytes: u64) {
        self.used = self.used.saturating_sub(bytes);
    }
}

impl ResourceLimiter for Budget {
    fn memory_growing(&mut self, now: usize, desired: usize, own: Option<usize>) -> wasmtime::Result<bool> {
        self.charge(desired.saturating_sub(now) as u64)?;
        match own {
            Some(own) if desired > own => {
                let own = bytesize::ByteSize(own as u64);
                Err(Fault::Trap(format!("ran out of memory: it was built to use at most {own}")).into())
            }
            _ => Ok(true),
        }
    }

    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Fault::from_system(&error)
            .unwrap_or_else(|| Fault::Trap(format!("ran out of memory: {error}")))
            .into())
    }

    fn table_growing(&mut self, now: usize, desired: usize, own: Option<usize>) -> wasmtime::Result<bool> {
        if own.is_some_and(|own| desired > own) {
            return Ok(false);
        }
        self.charge(desired.saturating_sub(now).saturating_mul(size_of::<usize>()) as u64)?;
        Ok(true)
    }

    fn instances(&self) -> usize {
        1000
    }

    fn memories(&self) -> usize {
        MEMORY_LIMIT
    }
}
