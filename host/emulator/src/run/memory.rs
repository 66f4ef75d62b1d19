//! What a block can address, and the check of every access.

use std::ops::Range;

use super::{
    LaneFault,
    clock::{Clock, Touch},
    global::{GlobalRaces, Places},
    shared::SharedRaces,
};
use crate::{
    fault::{Code, Fault, Result},
    heap::{Heap, LOCAL_WINDOW, PARAMETER_WINDOW, RUBBISH, SHARED_WINDOW, WINDOW_BITS},
    program::{
        Access, Action, Extender, Lanes, Operation, Program, Row, SHARED_VARIABLE_BITS, WARP, each,
        shared_address,
    },
    ptx::Kind,
};

/// No access is wider, so storage that starts at a multiple of this keeps every alignment.
const WIDEST: usize = 32;

pub struct Memory<'a> {
    stores: Stores<'a>,
    pub clock: Clock,
    shared_races: SharedRaces<'a>,
    /// None for a kernel with fences, whose order is not followed.
    global_races: Option<GlobalRaces<'a>>,
}

struct Stores<'a> {
    program: &'a Program,
    heap: &'a mut Heap,
    parameters: Vec<u8>,
    shared: Vec<u8>,
    /// Where in `shared` each variable is.
    variables: Vec<Range<usize>>,
    /// The local memory of one thread after another.
    local: Vec<u8>,
}

/// Something that an address may point into: `length` bytes from the address `base`.
struct Region<'a> {
    name: &'a str,
    base: u64,
    length: usize,
    /// For thread `t` the region begins at `start + t * stride` in `bytes`.
    bytes: &'a mut [u8],
    start: usize,
    stride: usize,
    sharers: Sharers,
}

/// The threads that may write to a region.
#[derive(Clone, Copy)]
enum Sharers {
    None,
    Block,
    Grid,
}

impl<'a> Memory<'a> {
    pub fn new(
        program: &'a Program,
        heap: &'a mut Heap,
        parameters: Vec<u8>,
        dynamic: usize,
        warps: usize,
    ) -> Self {
        let mut end = 0usize;
        let sizes = [dynamic].into_iter().chain(program.shared.iter().skip(1).map(|&(_, bytes)| bytes));
        let variables = Vec::from_iter(sizes.map(|bytes| {
            let start = end.next_multiple_of(WIDEST);
            end = start + bytes;
            start..end
        }));
        let accesses = program
            .steps
            .iter()
            .filter_map(|step| if let Action::Access(access) = &step.action { Some(access) } else { None });
        // Once a shared address has been made generic, any generic access might reach it.
        let reaching = accesses.filter(|access| {
            access.window == SHARED_WINDOW || access.window == 0 && program.shares_generically
        });
        let global_races = (!program.has_fences).then(|| GlobalRaces::new(program));
        let shared_races =
            SharedRaces::new(program, end, reaching.map(Access::bytes).min().unwrap_or(WIDEST));
        let (shared, local) =
            (vec![RUBBISH; end], vec![RUBBISH; program.local_bytes.next_multiple_of(WIDEST) * warps * WARP]);
        Self {
            stores: Stores { program, heap, parameters, shared, variables, local },
            clock: Clock::default(),
            shared_races,
            global_races,
        }
    }

    pub fn start_block(&mut self) {
        self.stores.shared.fill(RUBBISH);
        self.clock.start_block();
        self.shared_races.pass_barrier();
    }

    pub fn pass_barrier(&mut self) {
        self.clock.order_block();
        self.shared_races.pass_barrier();
    }

    /// One byte, as a thread would read it.
    pub fn peek(&mut self, thread: usize, address: u64) -> Result<u8> {
        let region = self.stores.region(address);
        match region.as_ref().map(|region| (region, address.wrapping_sub(region.base) as usize)) {
            Some((region, at)) if at < region.length => {
                Ok(region.bytes[region.start + thread * region.stride + at])
            }
            _ => Err(Code::ILLEGAL_ADDRESS.because(format!("out of bounds: a read at {address:#x}"))),
        }
    }

    pub fn access(
        &mut self,
        access: &Access,
        rows: &mut [Row],
        (warp, step): (usize, usize),
        lanes: Lanes,
    ) -> Result<(), LaneFault> {
        // Within a window, an address may be held in a register of 32 bits.
        let kept = if access.window == 0 { u64::MAX } else { u32::MAX.into() };
        let (bases, first) = (&rows[access.base], lanes.trailing_zeros() as usize % WARP);
        let mut addresses =
            Row::from_fn(|lane| (bases.0[lane].wrapping_add(access.offset) & kept) + access.window);
        let address = addresses.0[first];
        if lanes != Lanes::MAX {
            addresses.assign(&Row([address; WARP]), !lanes);
        }
        // Nearly always the whole warp stays within one region. If not, its threads go one by one.
        let region = self.stores.region(address);
        let Some(offsets) =
            region.as_ref().and_then(|region| region.offsets(&addresses, access.bytes(), warp))
        else {
            if lanes.is_power_of_two() {
                return Err(Box::new((first, refuse(access, address, region))));
            }
            return each(lanes).try_for_each(|lane| self.access(access, rows, (warp, step), 1 << lane));
        };
        let Some(Region { bytes, sharers, base, .. }) = region else { return Ok(()) };
        let (clock, places) = (&self.clock, Places { allocation: base, offsets, lanes });
        let touch = Touch {
            warp,
            step,
            bytes: access.bytes(),
            element_bytes: access.element.bytes(),
            is_strong: access.is_strong,
            allows_reads: matches!(access.operation, Operation::Atomic { adds: false, .. }),
        };
        if let Operation::Load = access.operation {
            load(access, rows, bytes, &offsets, lanes);
            return match (sharers, &mut self.global_races) {
                (Sharers::Block, _) => self.shared_races.read(clock, touch, &offsets, lanes),
                (Sharers::Grid, Some(races)) => races.read(clock, touch, places),
                _ => Ok(()),
            };
        }
        let changed = store(access, rows, bytes, &offsets, lanes);
        match (sharers, &mut self.global_races) {
            (Sharers::Block, _) => self.shared_races.write(clock, touch, &offsets, lanes, changed),
            (Sharers::Grid, Some(races)) => races.write(clock, touch, places, changed),
            _ => Ok(()),
        }
    }
}

impl Stores<'_> {
    #[inline(always)]
    fn region(&mut self, address: u64) -> Option<Region<'_>> {
        let window = address >> WINDOW_BITS << WINDOW_BITS;
        Some(match window {
            SHARED_WINDOW => {
                let index = ((address - window) >> SHARED_VARIABLE_BITS) as usize;
                let place = self.variables.get(index)?;
                let all = Region::of(
                    &self.program.shared[index].0,
                    window + shared_address(index),
                    &mut self.shared,
                );
                Region { start: place.start, length: place.len(), sharers: Sharers::Block, ..all }
            }
            LOCAL_WINDOW => {
                let length = self.program.local_bytes;
                let all = Region::of("the thread's local memory", window, &mut self.local);
                Region { length, stride: length.next_multiple_of(WIDEST), ..all }
            }
            PARAMETER_WINDOW => Region::of("the kernel's parameters", window, &mut self.parameters),
            _ => self.heap.around(address).map(|(base, bytes)| Region {
                sharers: Sharers::Grid,
                ..Region::of("an allocation", base, bytes)
            })?,
        })
    }
}

impl<'a> Region<'a> {
    fn of(name: &'a str, base: u64, bytes: &'a mut [u8]) -> Self {
        Self { name, base, length: bytes.len(), bytes, start: 0, stride: 0, sharers: Sharers::None }
    }

    /// Where in `bytes` each lane's address is, if all have `width` aligned bytes inside the region.
    #[inline(always)]
    fn offsets(&self, addresses: &Row, width: usize, warp: usize) -> Option<[u32; WARP]> {
        let last = self.length.checked_sub(width)? as u64;
        let (mut offsets, mut signs, mut low_bits) = ([0; WARP], 0, 0);
        for (lane, (slot, address)) in offsets.iter_mut().zip(addresses.0).enumerate() {
            let offset = address.wrapping_sub(self.base);
            // One of the two is negative unless the offset is from 0 to `last`.
            signs |= offset | last.wrapping_sub(offset);
            low_bits |= offset;
            let start = (self.start + warp * WARP * self.stride) as u32 + lane as u32 * self.stride as u32;
            *slot = start.wrapping_add(offset as u32);
        }
        (signs >> 63 == 0 && low_bits & (width as u64 - 1) == 0).then_some(offsets)
    }
}

#[cold]
fn refuse(access: &Access, address: u64, region: Option<Region>) -> Fault {
    let verb = if let Operation::Load = access.operation { "read" } else { "write" };
    let what = format!("a {verb} of {} bytes", access.bytes());
    let Some(Region { name, base, length, .. }) = region else {
        return Code::ILLEGAL_ADDRESS
            .because(format!("out of bounds: {what} at {address:#x}, where nothing is allocated"));
    };
    let offset = address.wrapping_sub(base) as i64;
    let place = format!("{what} at offset {offset} of {name}, which has {length} bytes");
    if offset >= 0 && offset as usize + access.bytes() <= length {
        Code::MISALIGNED_ADDRESS.because(format!("misaligned: {place}"))
    } else {
        Code::ILLEGAL_ADDRESS.because(format!("out of bounds: {place}"))
    }
}

#[inline(always)]
fn read<const WIDTH: usize>(bytes: &[u8], offset: usize) -> u64 {
    let mut word = [0; 8];
    word[..WIDTH].copy_from_slice(&bytes[offset..offset + WIDTH]);
    u64::from_le_bytes(word)
}

fn load(access: &Access, rows: &mut [Row], bytes: &[u8], offsets: &[u32; WARP], lanes: Lanes) {
    let gather = match access.element.bits {
        64 => gather::<8>,
        32 => gather::<4>,
        16 => gather::<2>,
        _ => gather::<1>,
    };
    for (index, &register) in access.values.iter().enumerate() {
        let (bytes, row) = (&bytes[index * access.element.bytes()..], &mut rows[register]);
        if lanes == Lanes::MAX && access.element.kind != Kind::Signed {
            gather(bytes, offsets, row);
            continue;
        }
        // The register may be wider than the element.
        let (mut values, int) = (Row([0; WARP]), Extender::new(access.element));
        gather(bytes, offsets, &mut values);
        row.assign(&Row::from_fn(|lane| int.extend(values.0[lane])), lanes);
    }
}

/// Most of the emulator's time is spent here. The offsets have been checked, and the `min` only spares a branch.
#[inline(never)]
fn gather<const WIDTH: usize>(bytes: &[u8], offsets: &[u32; WARP], row: &mut Row) {
    let (first, value) = (offsets[0], |word: &[u8; WIDTH]| read::<WIDTH>(word, 0));
    let strays = |step: u32| {
        (0..).zip(offsets).fold(0, |bits, (lane, offset)| bits | offset ^ first.wrapping_add(lane * step))
    };
    let (words, _) = bytes.as_chunks::<WIDTH>();
    let Some(last) = words.len().checked_sub(1) else { return };
    if strays(0) == 0 {
        row.0 = [value(&words[first as usize / WIDTH]); WARP];
    } else if strays(WIDTH as u32) == 0 {
        let words = &words[first as usize / WIDTH..][..WARP];
        *row = Row::from_fn(|lane| value(&words[lane]));
    } else {
        for (slot, &offset) in row.0.iter_mut().zip(offsets) {
            *slot = value(&words[(offset as usize / WIDTH).min(last)]);
        }
    }
}

/// Does a store or an atomic operation lane by lane, and gives the lanes that changed what was there.
fn store(access: &Access, rows: &mut [Row], bytes: &mut [u8], offsets: &[u32; WARP], lanes: Lanes) -> Lanes {
    let scatter = match access.element.bits {
        64 => scatter::<8>,
        32 => scatter::<4>,
        16 => scatter::<2>,
        _ => scatter::<1>,
    };
    scatter(access, rows, bytes, offsets, lanes)
}

#[inline(never)]
fn scatter<const WIDTH: usize>(
    access: &Access,
    rows: &mut [Row],
    bytes: &mut [u8],
    offsets: &[u32; WARP],
    lanes: Lanes,
) -> Lanes {
    let mut changed = 0;
    for (index, &register) in access.values.iter().enumerate() {
        for lane in each(lanes) {
            let word = &mut bytes[offsets[lane] as usize + index * WIDTH..][..WIDTH];
            let (old, mut new) = (read::<WIDTH>(word, 0), rows[register].0[lane]);
            if let Operation::Atomic { operands: [a, b], update, .. } = &access.operation {
                new = update([old, rows[*a].0[lane], rows[*b].0[lane]]);
                rows[register].0[lane] = old;
            }
            word.copy_from_slice(&new.to_le_bytes()[..WIDTH]);
            changed |= Lanes::from(read::<WIDTH>(word, 0) != old) << lane;
        }
    }
    changed
}
