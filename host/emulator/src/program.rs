//! A kernel that is ready to run: steps that each act on all 32 threads of a warp.
//!
//! Every operand is a register, and constants sit in registers of their own. A register has 64 bits, and those
//! above its declared width mean nothing: whichever step cares about them extends the value first.

use std::ops::Range;

use crate::{
    fault::Fault,
    ptx::{Kind, Type},
};

pub const WARP: usize = 32;

/// One register of each thread in a warp.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Row(pub [u64; WARP]);

/// An index into a warp's rows.
pub type Register = usize;

/// A bit for each thread of a warp.
pub type Lanes = u32;

/// The first registers of every kernel.
pub mod special {
    use super::Register;

    /// Each of these has x, y and z in turn.
    pub const THREAD: Register = 0;
    pub const BLOCK_SIZE: Register = 3;
    pub const BLOCK: Register = 6;
    pub const GRID_SIZE: Register = 9;
    pub const LANE: Register = 12;
    pub const WARP: Register = 13;
    pub const DYNAMIC_SHARED_BYTES: Register = 14;
    pub const CARRY: Register = 15;
    /// Takes what is written to `_`.
    pub const SINK: Register = 16;
    pub const COUNT: usize = 17;
}

/// Each shared variable lies in the middle of its own part of the shared window, as allocations do in theirs.
pub const SHARED_VARIABLE_BITS: u32 = 20;

pub fn shared_address(variable: usize) -> u64 {
    (variable as u64) << SHARED_VARIABLE_BITS | 1 << (SHARED_VARIABLE_BITS - 1)
}

#[derive(Default)]
pub struct Program {
    pub name: String,
    pub steps: Vec<Step>,
    /// For each step, the instruction and the source line that it came from.
    pub origins: Vec<String>,
    /// The step that each label stands before.
    pub labels: Vec<usize>,
    pub registers: usize,
    pub constants: Vec<(Register, u64)>,
    /// The bytes of each parameter, among those of all.
    pub parameters: Vec<Range<usize>>,
    /// The name and size of each shared variable. The first is the dynamic array, which has no size yet.
    pub shared: Vec<(String, usize)>,
    /// Whether it ever turns a shared address into a generic one.
    pub shares_generically: bool,
    /// Whether it may order accesses to global memory by more than barriers.
    pub has_fences: bool,
    /// For each thread.
    pub local_bytes: usize,
    pub most_threads: usize,
}

impl Program {
    pub fn static_shared_bytes(&self) -> usize {
        self.shared.iter().map(|(_, bytes)| bytes).sum()
    }
}

pub struct Step {
    /// Only the threads in which this predicate holds take the step.
    pub guard: Option<Register>,
    pub action: Action,
}

pub type Compute = Box<dyn Fn(&mut [Row], Lanes) + Send + Sync>;

pub enum Action {
    /// Needs nothing but registers.
    Compute(Compute),
    Access(Access),
    /// To a label.
    Branch(usize),
    /// Waits for the threads of the warp that `members` names.
    Together {
        members: Register,
        /// `None` for `__syncwarp`, the only one that orders memory.
        exchange: Option<Compute>,
    },
    /// Waits for the whole block.
    Barrier(Option<Tally>),
    Print {
        format: Register,
        arguments: Register,
    },
    FailAssertion {
        text: Register,
    },
    Fail(Fault),
    Exit,
}

/// A barrier that also counts the threads in which a predicate holds.
pub struct Tally {
    pub predicate: Register,
    pub result: Register,
    /// Gives the result from that count and the count of all threads.
    pub conclude: fn(u32, u32) -> u64,
}

/// A load or a store of one element for each of `values`, or an atomic operation on one.
pub struct Access {
    pub operation: Operation,
    pub element: Type,
    pub values: Vec<Register>,
    pub base: Register,
    pub offset: u64,
    /// The window that the address counts from; 0 for a global or generic one.
    pub window: u64,
    /// Atomic or volatile, so that it may meet others of its kind.
    pub is_strong: bool,
}

impl Access {
    pub fn bytes(&self) -> usize {
        self.element.bytes() * self.values.len()
    }
}

pub enum Operation {
    Load,
    Store,
    /// Replaces the element by what `update` makes of it and the two operands, and loads the old value.
    Atomic {
        operands: [Register; 2],
        /// As against taking a maximum, comparing or the like, for which people first look at the value.
        adds: bool,
        update: Box<dyn Fn([u64; 3]) -> u64 + Send + Sync>,
    },
}

/// Extends the low bits of a register to all 64, as a type says, without a branch.
#[derive(Clone, Copy)]
pub struct Extender {
    mask: u64,
    sign: u64,
}

impl Extender {
    pub fn new(of: Type) -> Self {
        Self { mask: u64::MAX >> (64 - of.bits), sign: u64::from(of.kind == Kind::Signed) << (of.bits - 1) }
    }

    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        ((value & self.mask) ^ self.sign).wrapping_sub(self.sign)
    }

    /// A number that orders as the value does.
    #[inline(always)]
    pub fn rank(self, value: u64) -> u64 {
        (value & self.mask) ^ self.sign
    }

    #[inline(always)]
    pub fn exact(self, value: u64) -> i128 {
        i128::from(self.rank(value)) - i128::from(self.sign)
    }

    /// The nearest value of the type.
    pub fn clamp(self, value: i128) -> u64 {
        let least = -i128::from(self.sign);
        value.clamp(least, least + i128::from(self.mask)) as u64
    }
}

impl Row {
    #[inline(always)]
    pub fn from_fn(mut value: impl FnMut(usize) -> u64) -> Self {
        let mut row = Self([0; WARP]);
        for (lane, slot) in row.0.iter_mut().enumerate() {
            *slot = value(lane);
        }
        row
    }

    /// Takes the values of `new` in `lanes`, and keeps the others.
    #[inline(always)]
    pub fn assign(&mut self, new: &Self, lanes: Lanes) {
        if lanes == Lanes::MAX {
            *self = *new;
            return;
        }
        for (lane, (old, new)) in self.0.iter_mut().zip(new.0).enumerate() {
            *old ^= (*old ^ new) & (u64::from(lanes) >> lane & 1).wrapping_neg();
        }
    }

    /// The lanes in which this predicate holds.
    #[inline(always)]
    pub fn truths(&self) -> Lanes {
        self.0.iter().enumerate().fold(0, |lanes, (lane, value)| lanes | (value & 1) << lane) as Lanes
    }
}

pub fn each(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then_some(lanes.trailing_zeros() as usize % WARP);
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}
