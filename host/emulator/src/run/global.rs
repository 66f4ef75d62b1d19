//! Finds races in global memory: between the threads of a block, as in shared memory, and between blocks, which nothing orders.
//!
//! Only allocations that the launch writes to have a history. What was read of one before its first write is taken from the
//! most recent reads. Storing what is already there is harmless, and so is a look before `atomicMax` or `atomicCAS`.

use std::collections::VecDeque;

use super::{
    LaneFault,
    clock::{Cell, Clock, Reach, Touch},
};
use crate::program::{Lanes, Program, WARP, each};

const MOST_RECENT: usize = 1 << 12;
/// A history is kept only for the pages that are touched. No access spans two.
const PAGE: usize = 1024;

pub struct GlobalRaces<'a> {
    program: &'a Program,
    /// By the address of the allocation. A kernel has few.
    histories: Vec<(u64, History)>,
    recent: VecDeque<Read>,
}

/// Where the threads of one step touch an allocation.
#[derive(Clone, Copy)]
pub struct Places {
    pub allocation: u64,
    pub offsets: [u32; WARP],
    pub lanes: Lanes,
}

struct Read {
    touch: Touch,
    time: u32,
    places: Places,
}

/// For each page, a cell for each of the narrowest values by which it has been touched.
#[derive(Default)]
struct History(Vec<Vec<Cell>>);

impl<'a> GlobalRaces<'a> {
    pub fn new(program: &'a Program) -> Self {
        Self { program, histories: Vec::new(), recent: VecDeque::new() }
    }

    #[inline(never)]
    pub fn read(&mut self, clock: &Clock, touch: Touch, places: Places) -> Result<(), LaneFault> {
        let Some((_, history)) = self.histories.iter_mut().find(|(start, _)| *start == places.allocation)
        else {
            if self.recent.len() == MOST_RECENT {
                self.recent.pop_front();
            }
            self.recent.push_back(Read { touch, time: clock.now, places });
            return Ok(());
        };
        for lane in each(places.lanes) {
            let stamp = touch.stamp(lane, clock.now);
            for cell in history.cells(touch, places.offsets[lane]) {
                if !cell.write.allows_reads && clock.races(cell.write, stamp, Reach::Grid) {
                    return Err(Box::new((
                        lane,
                        clock.report(self.program, Reach::Grid, "read", cell.write),
                    )));
                }
                clock.note_read(cell, stamp, Reach::Grid);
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
        places: Places,
        changed: Lanes,
    ) -> Result<(), LaneFault> {
        let (program, history) = (self.program, self.history(clock, places.allocation));
        for lane in each(places.lanes) {
            let stamp = touch.stamp(lane, clock.now);
            let races = |earlier| clock.races(earlier, stamp, Reach::Grid);
            let report = |other| Box::new((lane, clock.report(program, Reach::Grid, "write", other)));
            for cell in history.cells(touch, places.offsets[lane]) {
                // It matters only if another thread changes the value, just as a read does.
                if changed >> lane & 1 == 0 {
                    clock.note_read(cell, stamp, Reach::Grid);
                    continue;
                }
                if races(cell.write) {
                    return Err(report(cell.write));
                }
                if let Some(read) = cell.reads.into_iter().find(|&read| !touch.allows_reads && races(read)) {
                    return Err(report(read));
                }
                cell.write = stamp;
            }
        }
        Ok(())
    }

    fn history(&mut self, clock: &Clock, allocation: u64) -> &mut History {
        let known = self.histories.iter().position(|(start, _)| *start == allocation);
        let at = known.unwrap_or_else(|| {
            let mut history = History::default();
            for Read { touch, time, places } in
                self.recent.iter().filter(|read| read.places.allocation == allocation)
            {
                for lane in each(places.lanes) {
                    for cell in history.cells(*touch, places.offsets[lane]) {
                        clock.note_read(cell, touch.stamp(lane, *time), Reach::Grid);
                    }
                }
            }
            self.histories.push((allocation, history));
            self.histories.len() - 1
        });
        &mut self.histories[at].1
    }
}

impl History {
    #[inline(always)]
    fn cells(&mut self, touch: Touch, offset: u32) -> &mut [Cell] {
        let (page, start) = (offset as usize / PAGE, offset as usize % PAGE);
        if page >= self.0.len() {
            self.0.resize(page + 1, Vec::new());
        }
        let (cells, needed) = (&mut self.0[page], PAGE >> touch.element_bytes.ilog2());
        if cells.len() < needed {
            let split = |at: usize| cells.get(at * cells.len() / needed).copied().unwrap_or_default();
            *cells = (0..needed).map(split).collect();
        }
        let count = cells.len();
        &mut cells[start * count / PAGE..(start + touch.bytes) * count / PAGE]
    }
}
