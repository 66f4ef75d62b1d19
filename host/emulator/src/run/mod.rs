//! Runs a launch: one block after another, and in a block each warp in turn as far as its next barrier.

mod clock;
mod global;
mod memory;
mod print;
mod shared;
mod warp;

use memory::Memory;
use warp::Warp;

use crate::{
    fault::{Fault, Result},
    heap::Heap,
    program::{Action, Program, Row, WARP, special},
};

pub struct Launch {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: usize,
    pub parameters: Vec<u8>,
}

/// A fault, and the lane of a warp in which it happened.
type LaneFault = Box<(usize, Fault)>;

/// The x, y and z of the `index`th point of a box.
fn coordinates(index: u64, [width, height, _]: [u32; 3]) -> [u64; 3] {
    let (width, height) = (u64::from(width), u64::from(height));
    [index % width, index / width % height, index / width / height]
}

pub fn grid(program: &Program, launch: Launch, heap: &mut Heap) -> Result<()> {
    let Launch { grid, block, shared_bytes, parameters } = launch;
    let threads = block.iter().product::<u32>() as usize;
    let mut warps: Vec<Warp> =
        (0..threads.div_ceil(WARP)).map(|index| Warp::new(program, index, threads)).collect();
    for Warp { index, rows, .. } in &mut warps {
        for axis in 0..3 {
            rows[special::THREAD + axis] =
                Row::from_fn(|lane| coordinates((*index * WARP + lane) as u64, block)[axis]);
            rows[special::BLOCK_SIZE + axis] = Row([block[axis].into(); WARP]);
            rows[special::GRID_SIZE + axis] = Row([grid[axis].into(); WARP]);
        }
        rows[special::DYNAMIC_SHARED_BYTES] = Row([shared_bytes as u64; WARP]);
    }
    let mut memory = Memory::new(program, heap, parameters, shared_bytes, warps.len());
    for index in 0..grid.map(u64::from).iter().product() {
        let position = coordinates(index, grid);
        memory.start_block();
        warps.iter_mut().for_each(|warp| warp.start(position));
        run_block(program, &mut warps, &mut memory).map_err(|(thread, step, fault)| {
            let (kernel, thread, origin) =
                (&program.name, coordinates(thread as u64, block), &program.origins[step]);
            fault.code.because(format!(
                "{}: {origin}, in thread {thread:?} of block {position:?} of {kernel}",
                fault.detail
            ))
        })?;
    }
    Ok(())
}

/// A fault comes with its thread and its step.
fn run_block(
    program: &Program,
    warps: &mut [Warp],
    memory: &mut Memory,
) -> Result<(), (usize, usize, Fault)> {
    while !warps.iter().all(Warp::has_ended) {
        for warp in warps.iter_mut() {
            warp.run(program, memory).map_err(|fault| (warp.index * WARP + fault.0, warp.step, fault.1))?;
        }
        if warps.iter().all(Warp::is_held) {
            pass_barrier(program, warps);
            memory.pass_barrier();
        }
    }
    Ok(())
}

/// Threads that have ended count as having arrived.
fn pass_barrier(program: &Program, warps: &mut [Warp]) {
    let tally_at = |step: usize| {
        if let Action::Barrier(tally) = &program.steps[step].action { tally.as_ref() } else { None }
    };
    let (mut count, mut all) = (0, 0);
    for warp in warps.iter() {
        for (tally, lanes) in warp.paths.iter().filter_map(|path| Some((tally_at(path.step)?, path.lanes))) {
            count += (warp.rows[tally.predicate].truths() & lanes).count_ones();
            all += lanes.count_ones();
        }
    }
    for Warp { paths, rows, .. } in warps {
        for path in paths {
            if let Some(tally) = tally_at(path.step) {
                rows[tally.result].assign(&Row([(tally.conclude)(count, all); WARP]), path.lanes);
            }
            path.go_on();
        }
    }
}
