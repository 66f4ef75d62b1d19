//! The functions in which kernels and backgrounds are expanded.

use tallyho_sdk::compute::{Formula, Plane};

/// The powers (along x, along y) up to a total degree, with x's outermost.
pub fn pairs(degree: usize) -> impl Iterator<Item = (usize, usize)> + Clone {
    (0..=degree).flat_map(move |i| (0..=degree - i).map(move |j| (i, j)))
}

/// tⁿ·exp(−t²/2σ²) at `side` whole offsets t about 0, for each Gaussian and each n up to its degree.
pub fn lines(side: usize, gaussians: impl Iterator<Item = (f64, usize)>) -> Vec<Vec<f64>> {
    let line = |sigma: f64, power: usize| {
        let offsets = (0..side).map(|at| at as f64 - (side / 2) as f64);
        offsets.map(|t| t.powi(power as i32) * (-0.5 * (t / sigma).powi(2)).exp()).collect()
    };
    gaussians.flat_map(|(sigma, degree)| (0..=degree).map(move |power| line(sigma, power))).collect()
}

/// Adds mirrored values first, so that an odd function's sum is exactly 0.
pub fn line_sum(line: &[f64]) -> f64 {
    line.iter().zip(line.iter().rev()).map(|(a, b)| a + b).sum::<f64>() / 2.0
}

/// Σ weight·line.
pub fn blend<'a>(length: usize, terms: impl IntoIterator<Item = (f64, &'a Vec<f64>)>) -> Vec<f64> {
    let mut sum = vec![0.0; length];
    for (weight, line) in terms {
        sum.iter_mut().zip(line).for_each(|(sum, value)| *sum += weight * value);
    }
    sum
}

/// Polynomials in coordinates that run from −1 to 1 over the image: by degree, then by column or row.
pub struct Polynomials {
    pub along_x: Vec<Vec<f64>>,
    pub along_y: Vec<Vec<f64>>,
}

impl Polynomials {
    /// Plain powers. An axis of one pixel lies at −1.
    pub fn monomials(shape: (usize, usize), degree: usize) -> Self {
        Self::tabulate(shape, degree, -1.0, |degree, t| t.powi(degree as i32))
    }

    /// An axis of one pixel lies at 0.
    pub fn chebyshev(shape: (usize, usize), degree: usize) -> Self {
        Self::tabulate(shape, degree, 0.0, chebyshev)
    }

    /// The sum of those up to a total degree, with coefficients in the order of [`pairs`].
    pub fn plane(&self, formula: &mut Formula, degree: usize, coefficients: &[f64]) -> Plane {
        let along_x: Vec<_> = self.along_x.iter().map(|values| formula.along_x(values)).collect();
        let along_y: Vec<_> = self.along_y.iter().map(|values| formula.along_y(values)).collect();
        formula.sum(coefficients.iter().copied().zip(pairs(degree).map(|(i, j)| [along_x[i], along_y[j]])))
    }

    fn tabulate(
        (rows, columns): (usize, usize),
        degree: usize,
        alone: f64,
        value: fn(usize, f64) -> f64,
    ) -> Self {
        let axis = |length: usize| {
            let place = |at| if length == 1 { alone } else { 2.0 * at as f64 / (length - 1) as f64 - 1.0 };
            (0..=degree).map(|degree| (0..length).map(|at| value(degree, place(at))).collect()).collect()
        };
        Self { along_x: axis(columns), along_y: axis(rows) }
    }
}

pub fn chebyshev(degree: usize, t: f64) -> f64 {
    (0..degree).fold((1.0, t), |(this, next), _| (next, 2.0 * t * next - this)).0
}

/// exp(−t²/2σ²) at the whole offsets t up to `reach` from 0.
pub fn gaussian(sigma: f64, reach: usize) -> Vec<f64> {
    lines(2 * reach + 1, [(sigma, 0)].into_iter()).remove(0)
}

/// The line, scaled so that its sum is 1.
pub fn normalised(line: Vec<f64>) -> Vec<f64> {
    blend(line.len(), [(line_sum(&line).recip(), &line)])
}

/// The line, in the middle of `length` values.
pub fn padded(line: &[f64], length: usize) -> Vec<f64> {
    let zeros = vec![0.0; (length - line.len()) / 2];
    [&zeros, line, &zeros].concat()
}
