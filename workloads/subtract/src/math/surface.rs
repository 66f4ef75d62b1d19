//! A polynomial over an image, in coordinates that run from −1 to 1.

use nalgebra::{DMatrix, DVector};
use tallyho_sdk::compute::{Formula, Plane};

use super::{
    Point,
    basis::{Polynomials, pairs},
    robust,
};

#[derive(Clone, Debug)]
pub struct Surface {
    shape: (usize, usize),
    pub degree: usize,
    /// In the order of `pairs`.
    coefficients: Vec<f64>,
}

/// A value that a surface should come near.
#[derive(Clone, Copy)]
pub struct Sample {
    pub place: Point,
    pub value: f64,
    pub error: f64,
}

impl Surface {
    pub fn constant(shape: (usize, usize), value: f64) -> Self {
        Self { shape, degree: 0, coefficients: vec![value] }
    }

    /// Each monomial up to a total degree, at one place.
    pub fn monomials((rows, columns): (usize, usize), degree: usize, place: Point) -> Vec<f64> {
        let scaled = |at: f64, length: usize| 2.0 * at / (length - 1).max(1) as f64 - 1.0;
        let (x, y) = (scaled(place.x, columns), scaled(place.y, rows));
        pairs(degree).map(|(i, j)| x.powi(i as i32) * y.powi(j as i32)).collect()
    }

    /// By least squares. Terms that the samples do not fix come out as 0.
    pub fn fit(shape: (usize, usize), degree: usize, samples: &[Sample]) -> Self {
        let terms = pairs(degree).count();
        let (mut normal, mut data) = (DMatrix::zeros(terms, terms), DVector::zeros(terms));
        for sample in samples {
            let row = DVector::from_vec(Self::monomials(shape, degree, sample.place)) / sample.error;
            normal.syger(1.0, &row, &row, 1.0);
            data.axpy(sample.value / sample.error, &row, 1.0);
        }
        for term in 1..terms {
            normal[(term, term)] += 1e-10 * normal[(0, 0)];
        }
        let solved = normal.cholesky().map_or(DVector::zeros(terms), |factors| factors.solve(&data));
        Self { shape, degree, coefficients: solved.data.into() }
    }

    /// Of the degree up to `degrees.end()` that the samples call for, and without those that are far from the rest.
    /// Also gives the samples' scatter about it, in units of their errors.
    pub fn fit_clipped(
        shape: (usize, usize),
        degrees: std::ops::RangeInclusive<usize>,
        samples: &[Sample],
    ) -> (Self, f64) {
        const CLIP: f64 = 3.5;
        // What a further term must gain in χ².
        const WORTH: f64 = 5.0;
        let middle = robust::median(samples.iter().map(|sample| sample.value));
        let (mut surface, mut kept, mut scatter) = (Self::constant(shape, middle), Vec::new(), 1.0);
        for _ in 0..4 {
            scatter = robust::sigma(samples.iter().map(|sample| surface.miss(sample))).max(1.0);
            kept = samples
                .iter()
                .copied()
                .filter(|sample| surface.miss(sample).abs() <= CLIP * scatter)
                .collect();
            surface = Self::fit(shape, *degrees.end(), &kept);
        }
        let cost = |surface: &Self| {
            let chi2: f64 = kept.iter().map(|sample| (surface.miss(sample) / scatter).powi(2)).sum();
            chi2 + WORTH * surface.coefficients.len() as f64
        };
        let all =
            degrees.map(|degree| Self::fit(shape, degree, &kept)).map(|surface| (cost(&surface), surface));
        (all.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(surface, |(_, best)| best), scatter)
    }

    pub fn at(&self, place: Point) -> f64 {
        Self::monomials(self.shape, self.degree, place)
            .iter()
            .zip(&self.coefficients)
            .map(|(a, b)| a * b)
            .sum()
    }

    pub fn plane(&self, formula: &mut Formula) -> Plane {
        Polynomials::monomials(self.shape, self.degree).plane(formula, self.degree, &self.coefficients)
    }

    fn miss(&self, sample: &Sample) -> f64 {
        (sample.value - self.at(sample.place)) / sample.error
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slope_is_found_among_wild_samples_and_no_curve_is_added() {
        let sample = |at: usize| {
            let place = Point::of_pixel((at / 10 * 10, at % 10 * 10));
            let wild = if at.is_multiple_of(9) { 500.0 } else { 0.0 };
            Sample { place, value: 3.0 + 0.5 * place.x + wild, error: 1.0 }
        };
        let (surface, _) = Surface::fit_clipped((91, 91), 0..=4, &Vec::from_iter((0..100).map(sample)));
        assert_eq!(surface.degree, 1);
        assert!((surface.at(Point { x: 44.0, y: 7.0 }) - 25.0).abs() < 1e-6);
    }
}
