//! Moves bytes to and from the GPU through page-locked memory, which is costly to get and so is got once.
//!
//! There are two halves, so that the CPU fills or empties one while the GPU copies the other. Small uploads
//! are packed into a half one after another, and wait for nothing.

use std::{ptr, sync::Arc};

use super::{Context, CudaError, CudaEvent, Memory, call, context::Handle};

/// Large enough that a copy's fixed cost, some microseconds, is a few percent of it.
const HALF: usize = 4 << 20;

pub struct Staging {
    context: Arc<Context>,
    pinned: Handle<u8>,
    /// The half that is being filled, and how many of its bytes are taken.
    current: usize,
    taken: usize,
    /// When the GPU will have done with the other half.
    other_free: Option<CudaEvent>,
}

impl Staging {
    pub fn new(context: &Arc<Context>) -> Result<Self, CudaError> {
        let mut pinned = ptr::null_mut();
        context.enter()?;
        // SAFETY: the pointer is to a live pointer. No flags: write-combined memory would be slow to read.
        unsafe { call!(cuMemHostAlloc(&mut pinned, 2 * HALF, 0)) }?;
        Ok(Self {
            context: context.clone(),
            pinned: Handle(pinned.cast()),
            current: 0,
            taken: 0,
            other_free: None,
        })
    }

    /// Queues a copy of `bytes` to `memory`, from `offset` on.
    pub fn upload(&mut self, memory: &Memory, offset: usize, bytes: &[u8]) -> Result<(), CudaError> {
        let mut target = memory.place_of(offset, bytes.len())?;
        for chunk in bytes.chunks(HALF) {
            let place = self.take(chunk.len())?;
            // SAFETY: `place` has room for the chunk, and is not taken again until the GPU has read it.
            unsafe {
                place.copy_from_nonoverlapping(chunk.as_ptr(), chunk.len());
                call!(cuMemcpyHtoDAsync_v2(target, place.cast(), chunk.len(), self.context.enter()?))?;
            }
            target += chunk.len() as u64;
        }
        Ok(())
    }

    /// Fills `bytes` from `offset` on in `memory`, after all that is queued.
    pub fn download(&mut self, memory: &Memory, offset: usize, bytes: &mut [u8]) -> Result<(), CudaError> {
        let mut source = memory.place_of(offset, bytes.len())?;
        let mut pending = None;
        for chunk in bytes.chunks_mut(HALF) {
            let place = self.take(chunk.len())?;
            // SAFETY: `place` has room for the chunk, and nothing else is copied there until it is collected.
            unsafe { call!(cuMemcpyDtoHAsync_v2(place.cast(), source, chunk.len(), self.context.enter()?)) }?;
            source += chunk.len() as u64;
            let arrival = Arrival { done: CudaEvent::untimed(&self.context)?, place, chunk };
            pending.replace(arrival).map_or(Ok(()), Arrival::collect)?;
        }
        pending.map_or(Ok(()), Arrival::collect)
    }

    /// Room for `length` bytes, at most a half, that no queued copy uses.
    fn take(&mut self, length: usize) -> Result<*mut u8, CudaError> {
        if self.taken + length > HALF {
            if let Some(free) = &self.other_free {
                free.wait()?;
            }
            self.other_free = Some(CudaEvent::untimed(&self.context)?);
            (self.current, self.taken) = (1 - self.current, 0);
        }
        let place = self.pinned.0.wrapping_add(self.current * HALF + self.taken);
        self.taken = (self.taken + length).next_multiple_of(256);
        Ok(place)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if self.context.wait().is_ok() {
            // SAFETY: the pointer came from `cuMemHostAlloc`, and no copy is queued.
            let _ = unsafe { call!(cuMemFreeHost(self.pinned.0.cast())) };
        }
    }
}

/// A chunk on its way from the GPU to `place`.
struct Arrival<'a> {
    done: CudaEvent,
    place: *mut u8,
    chunk: &'a mut [u8],
}

impl Arrival<'_> {
    fn collect(self) -> Result<(), CudaError> {
        self.done.wait()?;
        // SAFETY: the GPU has written this many bytes to `place`, which is no part of the chunk.
        unsafe { self.place.copy_to_nonoverlapping(self.chunk.as_mut_ptr(), self.chunk.len()) };
        Ok(())
    }
}
