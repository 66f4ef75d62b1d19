//! Runs the threads of a warp in lockstep.
//!
//! Threads that branch apart form paths. The path that is furthest behind goes first, and joins the others where
//! it catches up with them.

use super::{LaneFault, memory::Memory, print};
use crate::{
    fault::{Code, Result},
    program::{Action, Lanes, Program, Row, WARP, each, special},
};

/// After this many branches a warp gives way, in case it waits in a loop for another thread.
const TURN: u32 = 1 << 16;

pub struct Warp {
    pub index: usize,
    pub rows: Vec<Row>,
    pub paths: Vec<Path>,
    /// The step at which it last stopped.
    pub step: usize,
    /// The lanes that have a thread, and those whose thread has not ended.
    populated: Lanes,
    alive: Lanes,
    branches_left: u32,
}

#[derive(Clone, Copy)]
pub struct Path {
    pub step: usize,
    pub lanes: Lanes,
    state: State,
}

/// In the order in which they get to run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Ready,
    /// Its step needs other threads of the warp. It goes on without them once nothing else can run.
    Gathering,
    AtBarrier,
}

impl Path {
    pub fn go_on(&mut self) {
        (self.step, self.state) = (self.step + 1, State::Ready);
    }
}

impl Warp {
    pub fn new(program: &Program, index: usize, threads_in_block: usize) -> Self {
        let mut rows = vec![Row([u64::MAX; WARP]); program.registers];
        program.constants.iter().for_each(|&(register, value)| rows[register] = Row([value; WARP]));
        rows[special::LANE] = Row::from_fn(|lane| lane as u64);
        rows[special::WARP] = Row([index as u64; WARP]);
        let populated = Lanes::MAX >> (WARP - (threads_in_block - index * WARP).min(WARP));
        Self { index, rows, paths: Vec::new(), step: 0, populated, alive: 0, branches_left: TURN }
    }

    pub fn start(&mut self, block: [u64; 3]) {
        for (axis, coordinate) in block.into_iter().enumerate() {
            self.rows[special::BLOCK + axis] = Row([coordinate; WARP]);
        }
        self.alive = self.populated;
        self.park(0, self.populated, State::Ready);
    }

    pub fn has_ended(&self) -> bool {
        self.paths.is_empty()
    }

    /// Whether it can do nothing until the block passes a barrier.
    pub fn is_held(&self) -> bool {
        self.paths.iter().all(|path| path.state == State::AtBarrier)
    }

    /// Runs until it is held or its turn is over.
    pub fn run(&mut self, program: &Program, memory: &mut Memory) -> Result<(), LaneFault> {
        if std::mem::replace(&mut self.branches_left, TURN) == 0 {
            // The path that is furthest ahead may hold what the others spin for.
            let ahead =
                self.paths.iter().filter(|path| path.state == State::Ready).map(|path| path.step).max();
            if let Some(path) = ahead.map(|step| self.take(step, State::Ready)) {
                self.follow(path, program, memory)?;
                self.branches_left = TURN;
            }
        }
        while self.branches_left > 0
            && let Some((state, step)) = self.paths.iter().map(|path| (path.state, path.step)).min()
            && state != State::AtBarrier
        {
            let path = self.take(step, state);
            self.follow(path, program, memory)?;
        }
        Ok(())
    }

    /// Runs one path until it splits, waits, ends or catches up with another.
    fn follow(&mut self, path: Path, program: &Program, memory: &mut Memory) -> Result<(), LaneFault> {
        let Path { mut step, mut lanes, state } = path;
        let ahead = self.paths.iter().filter(|other| other.state == State::Ready && other.step > step);
        let next_path = ahead.map(|other| other.step).min().unwrap_or(usize::MAX);
        let mut waits = state == State::Ready;
        while step < next_path {
            self.step = step;
            let current = &program.steps[step];
            let active = current.guard.map_or(lanes, |guard| lanes & self.rows[guard].truths());
            step += 1;
            if active == 0 {
                continue;
            }
            match &current.action {
                Action::Compute(compute) => compute(&mut self.rows, active),
                Action::Access(access) => {
                    memory.access(access, &mut self.rows, (self.index, self.step), active)?
                }
                &Action::Branch(label) => {
                    self.branches_left -= 1;
                    if active != lanes || self.branches_left == 0 {
                        self.park(program.labels[label], active, State::Ready);
                        lanes &= !active;
                        break;
                    }
                    step = program.labels[label];
                }
                Action::Together { members, exchange } => {
                    let joined = self.take(self.step, State::Gathering).lanes;
                    let named = each(active | joined)
                        .fold(0, |named, lane| named | self.rows[*members].0[lane] as Lanes);
                    if std::mem::replace(&mut waits, true) && named & self.alive & !(active | joined) != 0 {
                        self.park(self.step, active | joined, State::Gathering);
                        lanes &= !active;
                        break;
                    }
                    lanes |= joined;
                    match exchange {
                        Some(exchange) => exchange(&mut self.rows, active | joined),
                        None => memory.clock.order_warp(self.index),
                    }
                }
                Action::Barrier(_) => {
                    self.park(self.step, active, State::AtBarrier);
                    lanes &= !active;
                    break;
                }
                Action::Exit => {
                    (self.alive, lanes) = (self.alive & !active, lanes & !active);
                    break;
                }
                report => each(active)
                    .try_for_each(|lane| self.report(report, lane, memory).map_err(|fault| (lane, fault)))?,
            }
        }
        self.park(step, lanes, State::Ready);
        Ok(())
    }

    /// The steps by which a thread speaks to the user.
    fn report(&self, action: &Action, lane: usize, memory: &mut Memory) -> Result<()> {
        let (thread, value) = (self.index * WARP + lane, |register: &usize| self.rows[*register].0[lane]);
        match action {
            Action::Print { format, arguments } => {
                print::print(memory, thread, value(format), value(arguments))
            }
            Action::FailAssertion { text } => Err(Code::ASSERT
                .because(format!("the assertion `{}` failed", print::text_at(memory, thread, value(text))?))),
            Action::Fail(fault) => Err(fault.clone()),
            _ => Ok(()),
        }
    }

    /// Takes away all paths that are at `step` in `state`, as one.
    fn take(&mut self, step: usize, state: State) -> Path {
        let taken = self.paths.extract_if(.., |path| path.step == step && path.state == state);
        Path { step, state, lanes: taken.fold(0, |lanes, path| lanes | path.lanes) }
    }

    fn park(&mut self, step: usize, lanes: Lanes, state: State) {
        if lanes != 0 {
            self.paths.push(Path { step, lanes, state });
        }
    }
}
