//! What buffers need of a GPU. `cuda` implements it.

use std::time::Instant;

use crate::{Element, Result};

/// A stretch of device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub address: u64,
    /// As asked for; at least 1.
    pub bytes: usize,
}

/// Which kernel runs, and with how many threads.
#[derive(Clone, Debug)]
pub struct Launch {
    pub kernel: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// The size of the kernel's `extern __shared__` array.
    pub shared_bytes: u32,
}

/// A transfer or a kernel, as the device timed it from the start of a profile.
#[derive(Clone, Debug)]
pub struct Span {
    pub category: String,
    pub name: String,
    pub start_us: u64,
    pub duration_us: u64,
}

/// One argument of a kernel. `B` names a buffer.
#[derive(Clone, Debug, PartialEq)]
pub enum Argument<B> {
    /// A pointer through which the kernel only reads.
    Input(B),
    /// A pointer through which the kernel may read and write.
    Output(B),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
    /// A structure by value, which a `__half` is too.
    Bytes(Vec<u8>),
}

impl<B> Argument<B> {
    /// Replaces the buffer by what `place` makes of it, which is also told whether the kernel writes to it.
    pub fn try_map<C, E>(self, place: impl FnOnce(B, bool) -> Result<C, E>) -> Result<Argument<C>, E> {
        Ok(match self {
            Self::Input(buffer) => Argument::Input(place(buffer, false)?),
            Self::Output(buffer) => Argument::Output(place(buffer, true)?),
            Self::I32(value) => Argument::I32(value),
            Self::U32(value) => Argument::U32(value),
            Self::I64(value) => Argument::I64(value),
            Self::U64(value) => Argument::U64(value),
            Self::F32(value) => Argument::F32(value),
            Self::F64(value) => Argument::F64(value),
            Self::Bytes(bytes) => Argument::Bytes(bytes),
        })
    }
}

/// One device with one workload's kernels. Calls take effect in the order in which they are made.
pub trait Gpu: Send {
    /// Zeroed memory, under the worker's quota.
    fn allocate(&mut self, bytes: usize) -> Result<Allocation>;

    /// Keeps the memory for reuse. Kernels that were launched on it may still be running.
    fn release(&mut self, allocation: Allocation);

    /// `from` is as long as the allocation, and is not used after the call.
    fn upload(&mut self, from: &[u8], to: Allocation) -> Result<()>;

    /// `to` is as long as the allocation, and is filled on return.
    fn download(&mut self, from: Allocation, to: &mut [u8]) -> Result<()>;

    /// Whether the declaration of `kernel` lets it write through its parameter `at`.
    fn may_write(&self, kernel: &str, at: usize) -> bool;

    /// Checks the arguments against the kernel's parameters and starts it.
    fn launch(&mut self, launch: &Launch, arguments: &[Argument<(Allocation, Element)>]) -> Result<()>;

    /// Waits for all that was started.
    fn synchronize(&mut self) -> Result<()>;

    /// Starts to record `transfer` and `kernel` spans, timed from `origin`, or says why it cannot.
    fn start_profile(&mut self, origin: Instant) -> Result<(), String>;

    /// The spans since [`Self::start_profile`]; none if there was no such call.
    fn end_profile(&mut self) -> Vec<Span>;
}
