//! A device's global memory, and the layout of the addresses that kernels see.
//!
//! Each allocation lies in the middle of a window of its own, and no window is used twice. So an address tells at
//! once which allocation it was meant for, even if it overshoots or the allocation has been freed.

use std::ops::Range;

use crate::fault::{Code, Result};

pub const WINDOW_BITS: u32 = 36;
pub const SHARED_WINDOW: u64 = 1 << WINDOW_BITS;
pub const LOCAL_WINDOW: u64 = 2 << WINDOW_BITS;
pub const PARAMETER_WINDOW: u64 = 3 << WINDOW_BITS;
const FIRST_ALLOCATION: u64 = 16;

/// What memory holds before it is written: a NaN as a float, -1 as an integer.
pub const RUBBISH: u8 = 0xff;

pub struct Heap {
    allocations: Vec<Option<Vec<u8>>>,
    capacity: usize,
    pub free: usize,
}

impl Heap {
    pub fn new(capacity: usize) -> Self {
        Self { allocations: Vec::new(), capacity, free: capacity }
    }

    pub fn held(&self) -> usize {
        self.capacity - self.free
    }

    pub fn allocate(&mut self, bytes: usize) -> Result<u64> {
        Code::INVALID_VALUE.unless(bytes > 0)?;
        let mut allocation = Vec::new();
        Code::OUT_OF_MEMORY.unless(bytes <= self.free && allocation.try_reserve_exact(bytes).is_ok())?;
        allocation.resize(bytes, RUBBISH);
        self.free -= bytes;
        self.allocations.push(Some(allocation));
        Ok(start_of(FIRST_ALLOCATION + self.allocations.len() as u64 - 1))
    }

    pub fn release(&mut self, address: u64) -> Result<()> {
        let slot = self.slot(address).filter(|_| address == start_of(address >> WINDOW_BITS));
        self.free += slot.and_then(Option::take).ok_or(Code::INVALID_VALUE)?.len();
        Ok(())
    }

    /// The allocation in whose window `address` lies, and the address at which it starts.
    pub fn around(&mut self, address: u64) -> Option<(u64, &mut [u8])> {
        Some((start_of(address >> WINDOW_BITS), self.slot(address)?.as_mut()?))
    }

    /// The bytes that a copy by the host names.
    pub fn range(&mut self, address: u64, length: usize) -> Result<&mut [u8]> {
        let within = |start| -> Option<Range<usize>> {
            let offset = address.checked_sub(start)? as usize;
            Some(offset..offset.checked_add(length)?)
        };
        let bytes = self.around(address).and_then(|(start, bytes)| bytes.get_mut(within(start)?));
        bytes.ok_or_else(|| {
            Code::INVALID_VALUE.because(format!("no allocation has {length} bytes at {address:#x}"))
        })
    }

    fn slot(&mut self, address: u64) -> Option<&mut Option<Vec<u8>>> {
        self.allocations.get_mut((address >> WINDOW_BITS).checked_sub(FIRST_ALLOCATION)? as usize)
    }
}

fn start_of(window: u64) -> u64 {
    window << WINDOW_BITS | 1 << (WINDOW_BITS - 1)
}
