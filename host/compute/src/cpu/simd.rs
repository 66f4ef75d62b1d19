//! Picks the instruction set at run time, and compiles each inner loop once for each set.

use pulp::{Arch, Simd};

/// Every strip is worked on in whole multiples of this many values, which any vector's length divides.
pub const WIDEST: usize = 8;
/// How far a loop may run past the values that it was asked for, which spares it a second loop for the tail.
pub const OVERRUN: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Isa {
    /// AVX2 with FMA, or Neon.
    Native(Arch),
    /// Pairs of values in plain Rust, which the compiler maps to the target's baseline vectors.
    Portable,
}

impl Isa {
    pub fn detect() -> Self {
        match Arch::new() {
            Arch::Scalar => Self::Portable,
            // The loops are tuned for 16 registers of four values.
            #[cfg(target_arch = "x86_64")]
            Arch::V4(simd) => Self::Native(Arch::V3(*simd)),
            arch => Self::Native(arch),
        }
    }

    /// Starts to bring `memory` into the cache.
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
    pub fn prefetch(self, memory: &[u8]) {
        #[cfg(target_arch = "x86_64")]
        if let Self::Native(Arch::V3(simd)) = self {
            for line in memory.chunks(64) {
                simd.sse._mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(line.as_ptr().cast());
            }
        }
    }
}

/// Defines `fn name(isa: Isa, …)`, whose body sees the vector instructions of `isa` as `simd: S`.
/// Whatever the body calls must be `#[inline(always)]`, or it is compiled for the baseline.
macro_rules! vectorised {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident<$s:ident>($simd:ident $(, $argument:ident: $type:ty)* $(,)?)
        $(-> $output:ty)? $body:block) => {
        $(#[$doc])*
        $visibility fn $name(isa: $crate::cpu::simd::Isa $(, $argument: $type)*) $(-> $output)? {
            #[inline(always)]
            fn body<$s: pulp::Simd>($simd: $s $(, $argument: $type)*) $(-> $output)? $body

            match isa {
                #[cfg(target_arch = "x86_64")]
                $crate::cpu::simd::Isa::Native(pulp::Arch::V3(simd)) => {
                    let call = $crate::cpu::simd::once(#[inline(always)] move || body(simd $(, $argument)*));
                    simd.vectorize(call)
                }
                #[cfg(target_arch = "aarch64")]
                $crate::cpu::simd::Isa::Native(pulp::Arch::Neon(simd)) => body(simd $(, $argument)*),
                _ => body(pulp::Scalar128b $(, $argument)*),
            }
        }
    };
}
pub(super) use vectorised;

/// Makes a closure nothing but `FnOnce`. Any other is called through a shim that is not inlined, and its body
/// would then call each vector instruction as a function.
#[inline(always)]
#[cfg(target_arch = "x86_64")]
pub fn once<T, F: FnOnce() -> T>(closure: F) -> F {
    closure
}

/// `V` vectors from `offset` on, however they are aligned. An offset of 32 bits needs only one bounds check.
#[inline(always)]
pub fn load<S: Simd, const V: usize>(values: &[f64], offset: u32) -> [S::f64s; V] {
    let mut vectors = [bytemuck::Zeroable::zeroed(); V];
    bytemuck::cast_slice_mut(&mut vectors)
        .copy_from_slice(&values[offset as usize..offset as usize + V * S::F64_LANES]);
    vectors
}

#[inline(always)]
pub fn store<S: Simd, const V: usize>(values: &mut [f64], vectors: [S::f64s; V]) {
    values[..V * S::F64_LANES].copy_from_slice(bytemuck::cast_slice(&vectors));
}

/// Scratch values that start on a cache line.
pub struct Aligned {
    values: Vec<f64>,
    start: usize,
}

impl Aligned {
    pub fn zeros(length: usize) -> Self {
        let values = vec![0.0; length + WIDEST];
        Self { start: values.as_ptr().align_offset(64).min(WIDEST), values }
    }

    pub fn get(&self) -> &[f64] {
        &self.values[self.start..]
    }

    pub fn get_mut(&mut self) -> &mut [f64] {
        &mut self.values[self.start..]
    }
}
