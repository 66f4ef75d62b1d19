//! Which accesses to memory are ordered, and which race.

use crate::{
    fault::{Code, Fault},
    program::{Access, Action, Operation, Program, WARP},
};

/// What the threads that take one step have in common.
#[derive(Clone, Copy)]
pub struct Touch {
    pub warp: usize,
    pub step: usize,
    pub bytes: usize,
    /// Of each of the values in those.
    pub element_bytes: usize,
    pub is_strong: bool,
    /// It is an atomic operation of a kind that a plain read may peek past.
    pub allows_reads: bool,
}

/// One access by one thread. The default stands for none.
#[derive(Clone, Copy, Default)]
pub struct Stamp {
    time: u32,
    step: u32,
    thread: u16,
    is_strong: bool,
    pub allows_reads: bool,
}

/// The history of the smallest piece of memory that the kernel touches.
#[derive(Clone, Copy, Default)]
pub struct Cell {
    pub write: Stamp,
    /// The last reader, and the one before it that is least likely to be ordered with what comes.
    pub reads: [Stamp; 2],
}

/// Counts barriers, of the block and of its warps.
#[derive(Default)]
pub struct Clock {
    pub now: u32,
    block_ordered: u32,
    warp_ordered: [u32; WARP],
    /// Of each block so far.
    block_starts: Vec<u32>,
    block_started: u32,
}

/// How far back accesses matter.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Each has its own shared memory.
    Block,
    Grid,
}

impl Touch {
    #[inline(always)]
    pub fn stamp(self, lane: usize, time: u32) -> Stamp {
        let Self { is_strong, allows_reads, .. } = self;
        Stamp {
            time,
            step: self.step as u32,
            thread: (self.warp * WARP + lane) as u16,
            is_strong,
            allows_reads,
        }
    }
}

impl Stamp {
    fn warp(self) -> usize {
        usize::from(self.thread) / WARP % WARP
    }
}

impl Clock {
    pub fn start_block(&mut self) {
        self.order_block();
        self.block_started = self.now;
        self.block_starts.push(self.now);
    }

    pub fn order_block(&mut self) {
        self.now += 1;
        self.block_ordered = self.now;
    }

    pub fn order_warp(&mut self, warp: usize) {
        self.now += 1;
        self.warp_ordered[warp] = self.now;
    }

    #[inline(always)]
    fn is_of_earlier_block(&self, stamp: Stamp, reach: Reach) -> bool {
        reach == Reach::Grid && (1..self.block_started).contains(&stamp.time)
    }

    #[inline(always)]
    pub fn races(&self, earlier: Stamp, later: Stamp, reach: Reach) -> bool {
        let within_block = || {
            earlier.time >= self.block_ordered
                && earlier.thread != later.thread
                && (earlier.warp() != later.warp() || earlier.time >= self.warp_ordered[later.warp()])
        };
        (self.is_of_earlier_block(earlier, reach) || within_block())
            && !(earlier.is_strong && later.is_strong)
    }

    #[inline(always)]
    pub fn note_read(&self, Cell { reads: [last, other], .. }: &mut Cell, stamp: Stamp, reach: Reach) {
        let is_foreign = |read: &Stamp| read.time >= self.block_ordered && read.warp() != stamp.warp();
        let is_worse = last.thread != stamp.thread && (is_foreign(last) || !is_foreign(other));
        if self.is_of_earlier_block(*last, reach) || is_worse && !self.is_of_earlier_block(*other, reach) {
            *other = *last;
        }
        *last = stamp;
    }

    /// `this` is the kind of access that has met the `other`.
    #[cold]
    pub fn report(&self, program: &Program, reach: Reach, this: &str, other: Stamp) -> Fault {
        let (thread, origin) = (other.thread, &program.origins[other.step as usize]);
        let did = match &program.steps[other.step as usize].action {
            Action::Access(Access { operation: Operation::Load, .. }) => "read",
            _ => "wrote",
        };
        let space = if reach == Reach::Block { "shared" } else { "global" };
        let (block, lack) = if self.is_of_earlier_block(other, reach) {
            let block = self.block_starts.partition_point(|&start| start <= other.time) - 1;
            (format!(" of block {block}"), "nothing orders that with")
        } else {
            (String::new(), "no barrier comes before")
        };
        Code::LAUNCH_FAILED.because(format!(
            "a race in {space} memory: thread {thread}{block} {did} these bytes by {origin}, and {lack} this {this}"
        ))
    }
}
