//! Launching the workload's CUDA kernels.

use super::{Buffer, Element};
use crate::{
    bindings::tallyho::workload::kernels::{self, Argument, Operand},
    f16,
};

/// Whether this worker has a GPU, so that kernels can be launched.
pub fn has_gpu() -> bool {
    kernels::available()
}

/// A number that a kernel takes by value: `i32`, `u32`, `i64`, `u64`, [`f16`](crate::f16), `f32` or `f64`.
pub trait Value: sealed::Value {}

mod sealed {
    pub trait Value {
        fn operand(self) -> super::Operand<'static>;
    }
}

macro_rules! values {
    ($($type:ty => $kind:ident),*) => {$(
        impl Value for $type {}
        impl sealed::Value for $type {
            fn operand(self) -> Operand<'static> {
                Operand::Plain(Argument::$kind(self))
            }
        }
    )*};
}
values!(i32 => Int32, u32 => Uint32, i64 => Int64, u64 => Uint64, f32 => Float32, f64 => Float64);

impl Value for f16 {}

impl sealed::Value for f16 {
    fn operand(self) -> Operand<'static> {
        Operand::Bytes(self.to_le_bytes().into())
    }
}

/// One call of a kernel that is `extern "C"`, or one of its source's [instances](crate::CudaSource::with_instances). Arguments are
/// given in the order of its parameters, and the host checks them against those.
///
/// ```no_run
/// # use tallyho_sdk::compute::{Buffer, Launch};
/// let x = Buffer::from_slice(1, 3, &[1.0, 2.0, 3.0]);
/// let mut y = Buffer::<f64>::zeros(1, 3);
/// Launch::new("scale", [1, 1, 1], [32, 1, 1]).input(&x).output(&mut y).value(3u32).value(2.5).start();
/// assert_eq!(y.to_vec(), [2.5, 5.0, 7.5]);
/// ```
#[must_use = "nothing runs until `start` is called"]
pub struct Launch<'a> {
    kernel: &'a str,
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
    arguments: Vec<Operand<'a>>,
}

impl<'a> Launch<'a> {
    /// `grid` counts blocks, and `block` the threads of each.
    pub fn new(kernel: &'a str, grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { kernel, grid, block, shared_bytes: 0, arguments: Vec::new() }
    }

    /// Sizes the kernel's `extern __shared__` array.
    pub fn shared_bytes(self, shared_bytes: u32) -> Self {
        Self { shared_bytes, ..self }
    }

    /// A pointer through which the kernel only reads.
    pub fn input<T: Element>(self, buffer: &'a Buffer<T>) -> Self {
        self.with(Operand::Plain(Argument::Input(buffer.raw())))
    }

    /// A pointer through which the kernel may read and write.
    pub fn output<T: Element>(self, buffer: &'a mut Buffer<T>) -> Self {
        self.with(Operand::Plain(Argument::Output(buffer.raw())))
    }

    /// A number.
    pub fn value(self, value: impl Value) -> Self {
        self.with(value.operand())
    }

    /// A plain struct of numbers. Give it `#[repr(C)]` and `#[derive(Clone, Copy, bytemuck::NoUninit)]`, the kernel's fields in
    /// their order, and fields of its own for any padding. The host checks only its size.
    pub fn structure(self, value: impl bytemuck::NoUninit) -> Self {
        self.with(Operand::Bytes(bytemuck::bytes_of(&value).into()))
    }

    /// Queues the kernel after those before it, without waiting for it.
    pub fn start(self) {
        kernels::start(self.kernel, self.grid.into(), self.block.into(), self.shared_bytes, &self.arguments);
    }

    fn with(mut self, argument: Operand<'a>) -> Self {
        self.arguments.push(argument);
        self
    }
}
