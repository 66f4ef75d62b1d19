//! Finds races in shared memory: two threads touch the same bytes, one writes, and no barrier lies between.
//!
//! It does not matter in which order the emulator happened to run them. Threads that all store the same value do
//! not race, and neither do atomic or volatile accesses among themselves.

use std::ops::Range;

use super::{
    LaneFault,
    clock::{Cell, Clock, Reach, Touch},
};
use crate::program::{Lanes, Program, WARP, each};

/// Bounds the memory that postponed reads take.
const MOST_POSTPONED: usize = 1 << 15;

pub struct SharedRaces<'a> {
    program: &'a Program,
    cells: Vec<Cell>,
    cell_bits: u32,
    /// Whether anything was written since the block's last barrier.
    written: bool,
    /// Reads that are not in the cells yet, with their times. Most never need to be: a barrier comes before any write.
    postponed: Vec<(Touch, u32, Lanes, [u32; WARP])>,
}

impl<'a> SharedRaces<'a> {
    /// For `bytes` of shared memory, which is never touched in pieces below `narrowest` bytes.
    pub fn new(program: &'a Program, bytes: usize, narrowest: usize) -> Self {
        let cells = vec![Cell::default(); bytes.div_ceil(narrowest)];
        Self { program, cells, cell_bits: narrowest.ilog2(), written: false, postponed: Vec::new() }
    }

    pub fn pass_barrier(&mut self) {
        self.written = false;
        self.postponed.clear();
    }

    #[inline(always)]
    pub fn read(
        &mut self,
        clock: &Clock,
        touch: Touch,
        offsets: &[u32; WARP],
        lanes: Lanes,
    ) -> Result<(), LaneFault> {
        if self.written {
            self.check_read(clock, touch, offsets, lanes)?;
        }
        self.postponed.push((touch, clock.now, lanes, *offsets));
        if self.postponed.len() == MOST_POSTPONED {
            self.record_reads(clock);
        }
        Ok(())
    }

    #[inline(never)]
    fn check_read(
        &self,
        clock: &Clock,
        touch: Touch,
        offsets: &[u32; WARP],
        lanes: Lanes,
    ) -> Result<(), LaneFault> {
        for lane in each(lanes) {
            let stamp = touch.stamp(lane, clock.now);
            let mut writes = self.cells[self.span(touch, offsets[lane])].iter().map(|cell| cell.write);
            if let Some(write) = writes.find(|&write| clock.races(write, stamp, Reach::Block)) {
                return Err(Box::new((lane, clock.report(self.program, Reach::Block, "read", write))));
            }
        }
        Ok(())
    }

    /// `changed` are the lanes that stored something other than what was there.
    #[inline(never)]
    pub fn write(
        &mut self,
        clock: &Clock,
        touch: Touch,
        offsets: &[u32; WARP],
        lanes: Lanes,
        changed: Lanes,
    ) -> Result<(), LaneFault> {
        self.written = true;
        self.record_reads(clock);
        for lane in each(lanes) {
            let stamp = touch.stamp(lane, clock.now);
            let report = |other| Box::new((lane, clock.report(self.program, Reach::Block, "write", other)));
            for index in self.span(touch, offsets[lane]) {
                let Cell { write, reads } = self.cells[index];
                if changed >> lane & 1 == 1 && clock.races(write, stamp, Reach::Block) {
                    return Err(report(write));
                }
                if let Some(read) = reads.into_iter().find(|&read| clock.races(read, stamp, Reach::Block)) {
                    return Err(report(read));
                }
                self.cells[index].write = stamp;
            }
        }
        Ok(())
    }

    fn record_reads(&mut self, clock: &Clock) {
        for (touch, time, lanes, offsets) in &self.postponed {
            for lane in each(*lanes) {
                let (stamp, span) = (touch.stamp(lane, *time), self.span(*touch, offsets[lane]));
                for cell in &mut self.cells[span] {
                    clock.note_read(cell, stamp, Reach::Block);
                }
            }
        }
        self.postponed.clear();
    }

    #[inline(always)]
    fn span(&self, touch: Touch, offset: u32) -> Range<usize> {
        offset as usize >> self.cell_bits..(offset as usize + touch.bytes) >> self.cell_bits
    }
}
