//! The convolution loops: weighted sums of shifted rows, kept in registers.
//!
//! A CPU multiplies faster than it loads, so both loops use each load several times: one for many filters,
//! the other for several taps of one filter.

use pulp::Simd;

use super::simd::{load, store, vectorised};

/// Taps that are this many values apart share their loads.
const SPACING: usize = 4;
/// The most filters in a bank, and the most taps in a run.
const WIDEST: usize = 4;

/// Filters that are worked on together.
pub struct Bank {
    /// As indices into the list that [`Bank::plan`] was given.
    pub members: Vec<usize>,
    taps: Taps,
}

enum Taps {
    /// Filters that are all even or all odd, so that mirrored values are added before they are multiplied.
    /// For each pair of taps there are two offsets, and a weight for each member.
    Folded {
        even: bool,
        offsets: Vec<[u32; 2]>,
        weights: Vec<f64>,
    },
    Single(Vec<Run>),
}

/// Taps of one filter, [`SPACING`] apart.
struct Run {
    offset: u32,
    weights: Vec<f64>,
}

impl Bank {
    /// Deals filters of one length to banks. `offsets` say where each tap's row starts in the source. They
    /// ascend, so the taps meet them flipped.
    pub fn plan(filters: &[&[f64]], offsets: &[u32]) -> Vec<Self> {
        let mirrors =
            |taps: &[f64], sign: f64| taps.iter().zip(taps.iter().rev()).all(|(a, b)| *a == sign * b);
        let mut left: Vec<usize> = (0..filters.len()).collect();
        let mut banks = Vec::new();
        for (even, sign) in [(true, 1.0), (false, -1.0)] {
            let alike: Vec<usize> =
                left.iter().copied().filter(|&member| mirrors(filters[member], sign)).collect();
            if alike.len() > 1 {
                left.retain(|member| !alike.contains(member));
                let shares = alike.chunks(alike.len().div_ceil(alike.len().div_ceil(WIDEST)));
                banks.extend(shares.map(|members| Self::folded(members, even, filters, offsets)));
            }
        }
        banks.extend(left.into_iter().map(|member| Self::single(member, filters[member], offsets)));
        banks
    }

    fn folded(members: &[usize], even: bool, filters: &[&[f64]], offsets: &[u32]) -> Self {
        let (last, middle) = (offsets.len() - 1, offsets.len() / 2);
        let weights = (0..=middle).flat_map(|tap| {
            // The middle value is added to itself.
            let share = if tap == middle { 0.5 } else { 1.0 };
            members.iter().map(move |&member| share * filters[member][last - tap])
        });
        let offsets = (0..=middle).map(|tap| [offsets[tap], offsets[last - tap]]).collect();
        Self { members: members.to_vec(), taps: Taps::Folded { even, offsets, weights: weights.collect() } }
    }

    fn single(member: usize, taps: &[f64], offsets: &[u32]) -> Self {
        let mut runs: Vec<Run> = Vec::new();
        for (&offset, &weight) in offsets.iter().zip(taps.iter().rev()) {
            let continues = |run: &&mut Run| {
                run.weights.len() < WIDEST && run.offset + (run.weights.len() * SPACING) as u32 == offset
            };
            match runs.iter_mut().rev().take(SPACING).find(continues) {
                Some(run) => run.weights.push(weight),
                None => runs.push(Run { offset, weights: vec![weight] }),
            }
        }
        Self { members: vec![member], taps: Taps::Single(runs) }
    }
}

vectorised! {
    /// Gives member m's `length` values at `out[m * stride..]`. Reads and writes up to `OVERRUN` values further.
    pub fn apply<S>(simd, bank: &Bank, source: &[f64], out: &mut [f64], stride: usize, length: usize) {
        match &bank.taps {
            Taps::Single(runs) => single(simd, runs, source, out, length),
            Taps::Folded { even, offsets, weights } => {
                let taps = (&offsets[..], &weights[..]);
                // Each shape keeps 8 or 9 sums in flight, which hides the latency of two FMA units.
                match (bank.members.len(), even) {
                    (..=2, true) => folded::<S, 2, 4, true>(simd, taps, source, out, stride, length),
                    (..=2, false) => folded::<S, 2, 4, false>(simd, taps, source, out, stride, length),
                    (3, true) => folded::<S, 3, 3, true>(simd, taps, source, out, stride, length),
                    (3, false) => folded::<S, 3, 3, false>(simd, taps, source, out, stride, length),
                    (4.., true) => folded::<S, 4, 2, true>(simd, taps, source, out, stride, length),
                    (4.., false) => folded::<S, 4, 2, false>(simd, taps, source, out, stride, length),
                }
            }
        }
    }
}

/// `N` filters, `V` vectors at a time.
#[inline(always)]
fn folded<S: Simd, const N: usize, const V: usize, const EVEN: bool>(
    simd: S,
    (offsets, weights): (&[[u32; 2]], &[f64]),
    source: &[f64],
    out: &mut [f64],
    stride: usize,
    length: usize,
) {
    for x in (0..length).step_by(V * S::F64_LANES) {
        let (source, mut sums) = (&source[x..], [[simd.splat_f64s(0.0); V]; N]);
        for (weights, &[offset, mirror]) in weights.as_chunks::<N>().0.iter().zip(offsets) {
            let mut values = load::<S, V>(source, offset);
            for (value, other) in values.iter_mut().zip(load::<S, V>(source, mirror)) {
                *value = if EVEN { simd.add_f64s(*value, other) } else { simd.sub_f64s(*value, other) };
            }
            for (sums, &weight) in sums.iter_mut().zip(weights) {
                for (sum, &value) in sums.iter_mut().zip(&values) {
                    *sum = simd.mul_add_e_f64s(simd.splat_f64s(weight), value, *sum);
                }
            }
        }
        for (member, sums) in sums.into_iter().enumerate() {
            store::<S, V>(&mut out[member * stride + x..], sums);
        }
    }
}

#[inline(always)]
fn single<S: Simd>(simd: S, runs: &[Run], source: &[f64], out: &mut [f64], length: usize) {
    const V: usize = 8;
    for x in (0..length).step_by(V * S::F64_LANES) {
        let (source, mut sums) = (&source[x..], [simd.splat_f64s(0.0); V]);
        for Run { offset, weights } in runs {
            match weights[..] {
                [a, b, c, d] => add_run(simd, [a, b, c, d], source, *offset, &mut sums),
                [a, b, c] => add_run(simd, [a, b, c], source, *offset, &mut sums),
                [a, b] => add_run(simd, [a, b], source, *offset, &mut sums),
                _ => add_run(simd, [weights[0]], source, *offset, &mut sums),
            }
        }
        store::<S, V>(&mut out[x..], sums);
    }
}

/// What one tap loads for one vector of sums, the tap before it needs for a later one. The compiler unrolls
/// these loops and merges such loads.
#[inline(always)]
fn add_run<S: Simd, const TAPS: usize, const V: usize>(
    simd: S,
    weights: [f64; TAPS],
    source: &[f64],
    offset: u32,
    sums: &mut [S::f64s; V],
) {
    let apart = SPACING / S::F64_LANES;
    let vectors = V + (TAPS - 1) * apart;
    let source = &source[offset as usize..offset as usize + vectors * S::F64_LANES];
    for (vector, sum) in sums.iter_mut().enumerate() {
        for (tap, &weight) in weights.iter().enumerate() {
            let [value] = load::<S, 1>(source, ((vector + tap * apart) * S::F64_LANES) as u32);
            *sum = simd.mul_add_e_f64s(simd.splat_f64s(weight), value, *sum);
        }
    }
}
