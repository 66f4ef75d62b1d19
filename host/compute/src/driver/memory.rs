//! Allocations on the GPU.

use std::sync::Arc;

use super::{Context, CudaError, call};

/// Bytes on the GPU. At first they hold whatever was there before.
pub struct Memory {
    context: Arc<Context>,
    address: u64,
    bytes: usize,
}

impl Memory {
    pub fn new(context: &Arc<Context>, bytes: usize) -> Result<Self, CudaError> {
        let mut address = 0;
        context.enter()?;
        // SAFETY: the pointer is to a live integer. The driver refuses a size of 0.
        unsafe { call!(cuMemAlloc_v2(&mut address, bytes.max(1))) }?;
        Ok(Self { context: context.clone(), address, bytes })
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn address(&self) -> u64 {
        self.address
    }

    /// The address of the `length` bytes from `offset` on, if it has them.
    pub(super) fn place_of(&self, offset: usize, length: usize) -> Result<u64, CudaError> {
        CudaError::require(offset.saturating_add(length) <= self.bytes, "the length of a copy")?;
        Ok(self.address + offset as u64)
    }

    /// Queues setting every byte to zero.
    pub fn clear(&self) -> Result<(), CudaError> {
        // SAFETY: the range is the allocation, which outlives what is queued.
        unsafe { call!(cuMemsetD8Async(self.address, 0, self.bytes.max(1), self.context.enter()?)) }
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // The driver need not wait for queued work by itself. If the wait fails, so would freeing.
        if self.context.wait().is_ok() {
            // SAFETY: the address came from `cuMemAlloc`, and no work is queued.
            let _ = unsafe { call!(cuMemFree_v2(self.address)) };
        }
    }
}
