//! The sums in Wasm SIMD, two rows of pixels at a time.
//!
//! Along a row a Gaussian grows by a factor that itself changes by a constant one, so only the start of a run of pixels needs
//! exponentials. Whatever is the same for all pixels is applied to the sums afterwards.

use std::{array::from_fn, f64::consts::LOG2_E};

use wide::f64x2;

use super::{COLUMNS, SUMS, Summer, Sums, Trial, terms};
use crate::{
    model::{Geometry, PLANES, Vector},
    stamp::Stamp,
};

/// A lobe counts as 0 below this share of its height, 17 widths from its centre. Smaller values change no sum, and their
/// products would be subnormal, which is many times slower.
const FAINTEST: f64 = 1e-65;
/// The exponentials are good this far from 0, which is 37 widths from the centre.
const MOST_EXPONENT: f64 = 700.0;
/// So a run that starts beyond them is still too faint after this many widths.
const RUN_WIDTHS: f64 = 20.0;
/// Rounding adds up along a run.
const LONGEST_RUN: usize = 32;
/// Pairs of pixels whose products are taken together, few enough to stay in the first-level cache.
const STRIP: usize = 4 * LONGEST_RUN;

/// Of a lobe g at ξ and η, with its weight: g, gξ², gη² and gξη for both lobes together, gξ and gη for each, and the residual.
type Row = [f64x2; COLUMNS];

pub struct Cpu<'a> {
    stamps: &'a [&'a Stamp],
    geometry: Geometry,
    rows: [Row; STRIP],
}

impl<'a> Cpu<'a> {
    pub fn new(geometry: Geometry, stamps: &'a [&'a Stamp]) -> Self {
        Self { stamps, geometry, rows: [Row::default(); STRIP] }
    }

    fn sum(&mut self, stamp: &Stamp, point: &Vector) -> Sums {
        let [amplitude, sharp_x, sharp_y, cos, sin, x_pos, y_pos, x_neg, y_neg] = terms(point);
        let (shape, Geometry { planes, height, width }) =
            (Shape::new(amplitude, sharp_x, sharp_y, cos, sin), self.geometry);
        let run = ((RUN_WIDTHS / sharp_x.max(sharp_y).sqrt()) as usize).clamp(1, LONGEST_RUN);
        let (mut sums, mut filled) = ([f64x2::ZERO; SUMS], 0);
        for (y, x) in (0..height).step_by(2).flat_map(|y| (0..width).step_by(run).map(move |x| (y, x))) {
            let (length, [left, top]) = (run.min(width - x), self.geometry.place(y * width + x));
            let lobes = [[x_pos, y_pos], [x_neg, y_neg]].map(|[x0, y0]| shape.lobe(left - x0, top - y0));
            // An odd last row is paired with itself, at no weight.
            let below = usize::from(y + 1 < height);
            for (plane, shares) in PLANES[..planes].iter().enumerate() {
                if filled + length > STRIP {
                    add_all_products(&self.rows[..filled], &mut sums);
                    filled = 0;
                }
                let starts = [y, y + below].map(|y| (plane * height + y) * width + x);
                let [data, weights] =
                    [&stamp.data, &stamp.weights].map(|all| starts.map(|at| &all[at..][..length]));
                let pixels = Pixels { data, weights, counts: f64x2::from_array([1.0, below as f64]) };
                shape.fill(&mut self.rows[filled..][..length], lobes, *shares, pixels);
                filled += length;
            }
        }
        add_all_products(&self.rows[..filled], &mut sums);
        shape.to_parameters(&Sums(sums.map(f64x2::reduce_add)))
    }
}

impl Summer for Cpu<'_> {
    fn sums(&mut self, trials: &[Trial]) -> Vec<Sums> {
        trials.iter().map(|(stamp, point)| self.sum(self.stamps[*stamp], point)).collect()
    }
}

/// What both lobes have in common.
struct Shape {
    amplitude: f64,
    /// 1/σx² and 1/σy².
    sharp_x: f64,
    sharp_y: f64,
    cos: f64,
    sin: f64,
    /// The second derivative of the exponent along a row, and its exponential.
    bend: f64,
    slowing: f64,
}

/// One lobe at a pixel and at the one below.
#[derive(Clone, Copy)]
struct Lobe {
    along: f64x2,
    across: f64x2,
    height: f64x2,
    /// From here to the next pixel.
    growth: f64x2,
}

/// A run, and the one below it.
struct Pixels<'a> {
    data: [&'a [f64]; 2],
    weights: [&'a [f64]; 2],
    counts: f64x2,
}

impl Shape {
    fn new(amplitude: f64, sharp_x: f64, sharp_y: f64, cos: f64, sin: f64) -> Self {
        let bend = -(cos * cos * sharp_x + sin * sin * sharp_y);
        Self { amplitude, sharp_x, sharp_y, cos, sin, bend, slowing: bend.exp() }
    }

    /// So far from its centre.
    #[inline(always)]
    fn lobe(&self, dx: f64, dy: f64) -> Lobe {
        let (dx, dy) = (f64x2::splat(dx), f64x2::from_array([dy, dy + 1.0]));
        let (along, across) = (dx * self.cos + dy * self.sin, dy * self.cos - dx * self.sin);
        let (u, v) = (along * self.sharp_x, across * self.sharp_y);
        let slope = v * self.sin - u * self.cos + self.bend / 2.0;
        Lobe { along, across, height: exp((u * along + v * across) * -0.5), growth: exp(slope) }
    }

    #[inline(never)]
    fn fill(&self, rows: &mut [Row], lobes: [Lobe; 2], shares: [f64; 2], pixels: Pixels) {
        let (Pixels { data, weights, counts }, [mut positive, mut negative]) = (pixels, lobes);
        let (data, weights) = (data[0].iter().zip(data[1]), weights[0].iter().zip(weights[1]));
        let step = |lobe: &mut Lobe, weight: f64x2| {
            let Lobe { along, across, height, growth } = *lobe;
            (lobe.along, lobe.across) = (along + self.cos, across - self.sin);
            (lobe.height, lobe.growth) = (height * growth, growth * self.slowing);
            let g = (height & height.simd_gt(f64x2::splat(FAINTEST))) * weight;
            let (u, v) = (g * along, g * across);
            [g, u * along, v * across, u * across, u, v]
        };
        for ((row, data), weights) in rows.iter_mut().zip(data).zip(weights) {
            let [data, weight] = [data, weights].map(|(upper, lower)| f64x2::from_array([*upper, *lower]));
            let weight = weight * counts;
            let (p, n) = (step(&mut positive, weight * shares[0]), step(&mut negative, weight * shares[1]));
            let residual = (p[0] + n[0]) * self.amplitude - weight * data;
            *row = [p[0] + n[0], p[1] + n[1], p[2] + n[2], p[3] + n[3], p[4], p[5], n[4], n[5], residual];
        }
    }

    /// From the sums over [`Row`]s to those over the derivatives by the parameters.
    fn to_parameters(&self, sums: &Sums) -> Sums {
        let Self { amplitude, cos, sin, .. } = *self;
        let (a, b) = (amplitude * self.sharp_x, amplitude * self.sharp_y);
        let turn = amplitude * (self.sharp_y - self.sharp_x);
        let convert = |[g, xx, yy, xy, px, py, nx, ny, residual]: [f64; COLUMNS]| {
            let [[px, py], [nx, ny]] =
                [[a * px, b * py], [a * nx, b * ny]].map(|[u, v]| [u * cos - v * sin, u * sin + v * cos]);
            [g, a * xx, b * yy, turn * xy, px, py, nx, ny, residual]
        };
        let half: [_; COLUMNS] = from_fn(|i| convert(from_fn(|j| sums.at(i.max(j), i.min(j)))));
        let mut converted = [0.0; SUMS];
        for i in 0..COLUMNS {
            converted[i * (i + 1) / 2..][..=i].copy_from_slice(&convert(from_fn(|j| half[j][i]))[..=i]);
        }
        Sums(converted)
    }
}

/// eˣ up to [`MOST_EXPONENT`], and 0 below minus that. The general function spends half its time on the other cases.
#[inline(always)]
fn exp(x: f64x2) -> f64x2 {
    // Adding this rounds to an integer, which is left in the lowest bits.
    const ROUNDER: f64 = (3_u64 << 51) as f64;
    let (most, rounder) = (f64x2::splat(MOST_EXPONENT), f64x2::splat(ROUNDER));
    let bounded = x.fast_max(-most).fast_min(most);
    let shifted = bounded * LOG2_E + rounder;
    let r = bounded - (shifted - rounder) * std::f64::consts::LN_2;
    // The Taylor series to r¹², in groups that do not wait for each other.
    let (square, pair) = (r * r, |n: usize| r * INVERSE_FACTORIALS[n + 1] + INVERSE_FACTORIALS[n]);
    let (fourth, four) = (square * square, |n: usize| pair(n + 2) * square + pair(n));
    let series = ((fourth * INVERSE_FACTORIALS[12] + four(8)) * fourth + four(4)) * fourth + four(0);
    f64x2::from_bits(series.to_bits() + (shifted.to_bits() << 52)) & x.simd_gt(-most)
}

const INVERSE_FACTORIALS: [f64; 13] = {
    let (mut table, mut n) = ([1.0; 13], 1);
    while n < table.len() {
        table[n] = table[n - 1] / n as f64;
        n += 1;
    }
    table
};

/// In passes, each of which fits the 16 vector registers of x86-64.
fn add_all_products(rows: &[Row], sums: &mut [f64x2; SUMS]) {
    add_products::<0, 4>(rows, sums);
    add_products::<4, 5>(rows, sums);
    add_products::<5, 6>(rows, sums);
    add_products::<6, 7>(rows, sums);
    add_products::<7, 8>(rows, sums);
    add_products::<8, 9>(rows, sums);
}

/// Adds to the rows `FROM..TO` of the triangle of sums.
#[inline(never)]
fn add_products<const FROM: usize, const TO: usize>(rows: &[Row], sums: &mut [f64x2; SUMS]) {
    let mut totals = [[f64x2::ZERO; TO]; TO];
    for row in rows {
        for i in FROM..TO {
            for j in 0..i + 1 {
                totals[i][j] += row[i] * row[j];
            }
        }
    }
    for i in FROM..TO {
        for j in 0..i + 1 {
            sums[i * (i + 1) / 2 + j] += totals[i][j];
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model, stamp::Raw};

    #[test]
    fn the_short_exponential_is_accurate_within_its_bounds() {
        for x in (-6999..7000).map(|step| f64::from(step) * 0.1) {
            let error = exp(f64x2::splat(x)).to_array()[0] / x.exp() - 1.0;
            assert!(error.abs() < 4.0 * f64::EPSILON * (1.0 + x.abs()), "{x}: {error:e}");
        }
        assert_eq!(exp(f64x2::from_array([-701.0, f64::NEG_INFINITY])).to_array(), [0.0; 2]);
    }

    #[test]
    fn runs_give_the_plain_formula_for_lobes_of_any_width() {
        let geometry = Geometry { planes: 3, height: 45, width: 128 };
        let stamp =
            Stamp::new(geometry, Raw { data: &vec![0.0; geometry.values()], ..Raw::default() }).unwrap();
        for sigma in [0.03, 0.09, 0.3, 0.7, 1.0, 1.7, 9.0, 400.0] {
            let parameters = [5.0, sigma, 1.6 * sigma, 0.4, 30.5, 2.01, -61.45, -22.0];
            let sums = Cpu::new(geometry, &[]).sum(&stamp, &model::to_point(parameters));
            let error = sums.chi_square() / stamp.chi_square(model::render(geometry, &parameters)) - 1.0;
            assert!(error.abs() < 1e-11, "{sigma}: {error:e}");
        }
    }
}
