//! The kernels of which the fitted one is a sum.

use nalgebra::{DMatrix, DVector};

use crate::{
    engine::Filters,
    math::basis::{lines, pairs},
};

pub struct Basis {
    /// One pixel, so that equal seeing is matched exactly, and then each Gaussian times each of its monomials.
    pub filters: Filters,
    /// Each column makes a term of the filters. The first sums to 1. The others sum to 0 and are orthonormal,
    /// so they can vary over the image while the flux ratio does not.
    pub terms: DMatrix<f64>,
    /// The middle pixel of each term.
    middles: DVector<f64>,
}

impl Basis {
    pub fn new(shape: [usize; 2], gaussians: &[(f64, usize)]) -> Self {
        let mut filters =
            Filters { along_y: vec![vec![1.0]], along_x: vec![vec![1.0]], products: vec![(0, 0)] };
        let widest = gaussians.iter().map(|(sigma, _)| *sigma).fold(0.0, f64::max);
        for &(sigma, degree) in gaussians {
            // A narrow Gaussian is cut where it has died away, which saves a third of the work.
            let enough = 2 * (sigma * (3.3 + 0.4 * degree as f64)).ceil().min(1e6) as usize + 1;
            let [rows, columns] = shape.map(|side| if sigma == widest { side } else { side.min(enough) });
            let first = filters.along_y.len();
            filters.along_y.extend(lines(rows, [(sigma, degree)].into_iter()).into_iter().map(unit));
            filters.along_x.extend(lines(columns, [(sigma, degree)].into_iter()).into_iter().map(unit));
            filters.products.extend(pairs(degree).map(|(i, j)| (first + j, first + i)));
        }
        let terms = orthonormal(&filters);
        let middles =
            terms.tr_mul(&DVector::from_vec(filters.patches().iter().map(|patch| patch.at(0, 0)).collect()));
        Self { filters, terms, middles }
    }

    /// The sum of the squares of the kernel with these weights.
    pub fn power(&self, weights: &DVector<f64>) -> f64 {
        weights.norm_squared() + 2.0 * weights[0] * (weights.dot(&self.middles) - weights[0])
    }

    pub fn count(&self) -> usize {
        self.terms.ncols()
    }
}

fn unit(line: Vec<f64>) -> Vec<f64> {
    let norm = line.iter().map(|value| value * value).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
    line.into_iter().map(|value| value / norm).collect()
}

/// Gram–Schmidt. A filter that the earlier ones nearly make up is left out, as it would only magnify rounding.
fn orthonormal(filters: &Filters) -> DMatrix<f64> {
    let patches = filters.patches();
    let only = |index: usize| DVector::from_fn(patches.len(), |at, _| f64::from(at == index));
    let (mut terms, mut kernels) = (vec![only(0)], Vec::<DVector<f64>>::new());
    for (index, patch) in patches.iter().enumerate().skip(1) {
        let mut term = only(index) - patch.sum() * only(0);
        let mut kernel = DVector::from_column_slice(&patch.values);
        kernel[patch.values.len() / 2] -= patch.sum();
        for (earlier, its_term) in kernels.iter().zip(&terms[1..]) {
            let share = kernel.dot(earlier);
            kernel -= share * earlier;
            term -= share * its_term;
        }
        let norm = kernel.norm();
        if norm > 3e-3 {
            kernels.push(kernel / norm);
            terms.push(term / norm);
        }
    }
    DMatrix::from_columns(&terms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_term_has_a_sum_and_a_small_kernel_has_fewer() {
        let gaussians = [(0.7, 4), (1.5, 2), (3.0, 2)];
        let basis = Basis::new([21, 17], &gaussians);
        let sums = basis.terms.column_iter().map(|term| basis.filters.kernel(term.as_slice()).sum());
        assert!(sums.enumerate().all(|(at, sum)| (sum - f64::from(at == 0)).abs() < 1e-9));
        assert_eq!(basis.count(), 28);
        let weights = DVector::from_fn(28, |at, _| 1.0 - 0.1 * at as f64);
        let kernel = basis.filters.kernel((&basis.terms * &weights).as_slice());
        assert!((basis.power(&weights) - kernel.dot(&kernel)).abs() < 1e-6);
        assert_eq!(Basis::new([3, 3], &gaussians).count(), 9);
        assert_eq!(Basis::new([1, 1], &gaussians).count(), 1);
    }
}
