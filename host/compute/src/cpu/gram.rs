//! The weighted Gram matrix of columns that are products of planes.
//!
//! A factor that is constant along a row is applied to that row's sums, not to its pixels. Columns that
//! differ only in such factors are multiplied out once: a polynomial in y costs nothing.

use super::{
    formula::{Formula, Plane},
    plan::{BAND, Plan, RowTerm, STRIP},
    pointwise::{add_scaled, each, multiply},
    simd::{Aligned, Isa, WIDEST, load, store, vectorised},
    strips::{Buffers, Evaluator, Strip},
};
use crate::Result;

/// The side of a block of sums that stays in registers.
const BLOCK: usize = 3;

#[derive(Debug)]
pub struct Gram {
    /// Row-major and symmetric.
    pub sums: Vec<f64>,
    /// The pixels that took part.
    pub count: u64,
}

pub fn gram(
    isa: Isa,
    buffers: &Buffers,
    formula: &Formula,
    weight: Plane,
    columns: &[Vec<Plane>],
) -> Result<Gram> {
    let (products, columns) = share_products(formula, columns);
    let mut factors = products.concat();
    factors.sort_unstable();
    factors.dedup();
    let mut plan = Plan::new(formula);
    plan.add(&[weight]);
    let weighing = plan.passes.len();
    plan.add(&factors);
    let others = weighing..plan.passes.len();
    let places = Places {
        factors: plan.places(&factors),
        products: products.iter().map(|product| plan.places(product)).collect(),
    };
    let mut evaluator = Evaluator::new(isa, plan)?;

    let side = products.len().next_multiple_of(BLOCK);
    let mut packed = Aligned::zeros(side * STRIP);
    // Without factors that depend on the row, all rows of a band can share their sums.
    let apart = if columns.iter().all(|(_, scale)| scale.1.is_empty()) { 1 } else { BAND };
    let mut rows: Vec<Gram> = (0..apart).map(|_| Gram::zeros(side)).collect();
    let mut total = Gram::zeros(columns.len());
    for band in Strip::bands(formula.rows) {
        for strip in Strip::of_rows(band.clone(), formula.columns) {
            evaluator.run_passes(0..weighing, buffers, strip)?;
            if evaluator.values(weight, strip).iter().any(|&weight| weight >= 0.0) {
                evaluator.run_passes(others.clone(), buffers, strip)?;
                let (row, weights) = (&mut rows[strip.y % apart], evaluator.values(weight, strip));
                row.count += pack(isa, weights, evaluator.scratch.get(), &places, packed.get_mut());
                add_products(isa, &packed.get()[..side * STRIP], strip.length, &mut row.sums);
            }
        }
        for (y, row) in band.zip(&mut rows).filter(|(_, row)| row.count > 0) {
            let scales: Vec<(usize, f64)> =
                columns.iter().map(|(product, scale)| (*product, scale.at(y))).collect();
            total.take_row(row, side, &scales);
        }
    }
    Ok(total)
}

/// Where strips lie in the scratch memory.
struct Places {
    factors: Vec<u32>,
    products: Vec<Vec<u32>>,
}

/// The distinct products of planes that vary along a row; and for each column, its product and the rest of it.
fn share_products<'f>(
    formula: &'f Formula,
    columns: &[Vec<Plane>],
) -> (Vec<Vec<Plane>>, Vec<(usize, RowTerm<'f>)>) {
    let mut products: Vec<Vec<Plane>> = Vec::new();
    let columns = columns.iter().map(|column| {
        let (varying, by_row) = formula.split(column);
        let product = products.iter().position(|known| *known == varying).unwrap_or_else(|| {
            products.push(varying);
            products.len() - 1
        });
        (product, RowTerm(1.0, by_row))
    });
    let columns = columns.collect();
    (products, columns)
}

impl Gram {
    fn zeros(side: usize) -> Self {
        Self { sums: vec![0.0; side * side], count: 0 }
    }

    /// Empties a row's sums into these. `scales` has each column's product, and the rest of it in that row.
    fn take_row(&mut self, row: &mut Self, side: usize, scales: &[(usize, f64)]) {
        if scales.iter().all(|(_, scale)| scale.is_finite()) {
            self.count += row.count;
            for (sums, &(a, scale_a)) in self.sums.chunks_mut(scales.len().max(1)).zip(scales) {
                for (sum, &(b, scale_b)) in sums.iter_mut().zip(scales) {
                    *sum += scale_a * scale_b * row.sums[a.max(b) * side + a.min(b)];
                }
            }
        }
        row.sums.fill(0.0);
        row.count = 0;
    }
}

vectorised! {
    /// Writes each product times the root of the weight, with zeros for pixels left out. Counts the others.
    fn pack<S>(simd, weights: &[f64], scratch: &[f64], places: &Places, packed: &mut [f64]) -> u64 {
        const V: usize = 4;
        // NaN marks a pixel that is left out, and 0 times anything missing is NaN.
        let mut roots = [f64::NAN; STRIP];
        each(weights, &mut roots, |weight| weight.sqrt() + 0.0 * weight);
        let (zero, one) = (simd.splat_f64s(0.0), simd.splat_f64s(1.0));
        let mut count = zero;
        for x in (0..weights.len().next_multiple_of(WIDEST)).step_by(V * S::F64_LANES) {
            let (scratch, mut roots) = (&scratch[x..], load::<S, V>(&roots, x as u32));
            for &factor in &places.factors {
                add_scaled(simd, &mut roots, 0.0, load::<S, V>(scratch, factor));
            }
            for root in roots {
                count = simd.add_f64s(count, simd.select_f64s(simd.equal_f64s(root, root), one, zero));
            }
            for (product, out) in places.products.iter().zip(packed.as_chunks_mut::<STRIP>().0) {
                let mut values = multiply(simd, roots, scratch, product);
                for (value, root) in values.iter_mut().zip(roots) {
                    *value = simd.and_f64s(*value, simd.transmute_f64s_u64s(simd.transmute_u64s_m64s(simd.equal_f64s(root, root))));
                }
                store::<S, V>(&mut out[x..], values);
            }
        }
        simd.reduce_sum_f64s(count) as u64
    }
}

vectorised! {
    /// Adds the dot product of every two packed strips to the lower triangle of `sums`.
    fn add_products<S>(simd, packed: &[f64], length: usize, sums: &mut [f64]) {
        let side = packed.len() / STRIP;
        let groups = packed.as_chunks::<STRIP>().0.as_chunks::<BLOCK>().0;
        let vectors = length.next_multiple_of(WIDEST).min(STRIP) / S::F64_LANES;
        for (i, left) in groups.iter().enumerate() {
            for (j, right) in groups[..=i].iter().enumerate() {
                let mut block = [[simd.splat_f64s(0.0); BLOCK]; BLOCK];
                for vector in 0..vectors {
                    let x = (vector * S::F64_LANES) as u32;
                    for (block, left) in block.iter_mut().zip(left) {
                        let [left] = load::<S, 1>(left, x);
                        for (sum, right) in block.iter_mut().zip(right) {
                            *sum = simd.mul_add_e_f64s(left, load::<S, 1>(right, x)[0], *sum);
                        }
                    }
                }
                for (row, block) in block.into_iter().enumerate() {
                    for (total, sum) in sums[(i * BLOCK + row) * side + j * BLOCK..].iter_mut().zip(block) {
                        *total += simd.reduce_sum_f64s(sum);
                    }
                }
            }
        }
    }
}
