//! The work on pixels that the solvers need, stated once and done by the host's operators or by our kernels.

mod cpu;
mod cuda;

use tallyho_sdk::compute::{self, Buffer, Formula, Gram, Moments, Plane};

use crate::math::{
    Patch,
    basis::{Polynomials, padded},
};

pub const KERNELS: &str = include_str!("kernels.cu");

/// The images of a fit, which makes the source like the goal.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub source: &'a Buffer,
    pub goal: &'a Buffer,
    pub variance: Option<&'a Buffer>,
    /// How often each pixel counts in the fit; once unless given.
    pub selection: Option<&'a Buffer>,
}

impl<'a> Operands<'a> {
    pub fn unweighted(source: &'a Buffer, goal: &'a Buffer) -> Self {
        Self { source, goal, variance: None, selection: None }
    }

    /// Rows and columns.
    pub fn shape(self) -> (usize, usize) {
        self.goal.shape()
    }

    /// Missing where it is not finite and positive.
    pub fn usable_variance(self, formula: &mut Formula<'a>) -> Option<Plane> {
        let variance = formula.read(self.variance?);
        Some(formula.within(variance, f64::MIN_POSITIVE, f64::MAX))
    }

    /// Missing where a pixel is not selected.
    pub fn selected(self, formula: &mut Formula<'a>) -> Option<Plane> {
        let selection = formula.read(self.selection?);
        Some(formula.within(selection, 1.0, f64::MAX))
    }

    /// A pixel's weight in the fit, from the usable variance.
    fn weight(self, formula: &mut Formula<'a>, variance: Option<Plane>) -> Plane {
        let inverse = variance.map(|variance| formula.reciprocal(variance));
        match inverse.into_iter().chain(self.selected(formula)).collect::<Vec<_>>()[..] {
            [only] => only,
            ref factors => formula.sum([(1.0, factors)]),
        }
    }
}

/// Cut-outs of one shape. The weight is missing where the goal is, and where the filters would leave the cut-out.
pub struct Stamp {
    pub source: Patch,
    pub goal: Patch,
    pub weight: Patch,
}

/// Separable kernels, with each of which the source is convolved. A short line counts as if it ended in zeros.
#[derive(Default)]
pub struct Filters {
    pub along_y: Vec<Vec<f64>>,
    pub along_x: Vec<Vec<f64>>,
    /// For each kernel, an index into each of the two lists.
    pub products: Vec<(usize, usize)>,
}

impl Filters {
    /// The rows and columns of the largest.
    pub fn shape(&self) -> [usize; 2] {
        [&self.along_y, &self.along_x].map(|lines| lines.iter().map(Vec::len).max().unwrap_or(1))
    }

    /// Each of them, in that shape.
    pub fn patches(&self) -> Vec<Patch> {
        let [rows, columns] = self.shape();
        let patch = |&(y, x): &(usize, usize)| {
            Patch::outer(&padded(&self.along_y[y], rows), &padded(&self.along_x[x], columns))
        };
        self.products.iter().map(patch).collect()
    }

    /// Their sum, with these weights.
    pub fn kernel(&self, weights: &[f64]) -> Patch {
        let [rows, columns] = self.shape();
        Patch::blend((rows / 2, columns / 2), weights.iter().copied().zip(&self.patches()))
    }
}

/// An image that takes part in a fit.
#[derive(Clone, Copy)]
pub enum Source {
    One,
    Goal,
    /// The source, convolved with this one of the [`Filters`].
    Convolved(usize),
    /// One of the [`Sums`].
    Sum(usize),
}

/// A source times the polynomials of these degrees along x and along y.
#[derive(Clone, Copy)]
pub struct Column(pub Source, pub (usize, usize));

impl From<Source> for Column {
    fn from(source: Source) -> Self {
        Self(source, (0, 0))
    }
}

/// A number times a column times a further source.
pub struct Term(f64, Column, Source);

impl Term {
    pub fn new(coefficient: f64, column: impl Into<Column>) -> Self {
        Self(coefficient, column.into(), Source::One)
    }

    pub fn product(sign: f64, first: Source, second: Source) -> Self {
        Self(sign, first.into(), second)
    }
}

/// Images that are sums of terms. Each may use those before it.
#[derive(Default)]
pub struct Sums(Vec<Vec<Term>>);

impl Sums {
    pub fn add(&mut self, terms: impl IntoIterator<Item = Term>) -> Source {
        self.0.push(terms.into_iter().collect());
        Source::Sum(self.0.len() - 1)
    }
}

/// The residual's count, mean and variance over a set of pixels.
#[derive(Clone, Copy)]
pub struct Spread {
    pub count: u64,
    pub mean: f64,
    pub variance: f64,
}

impl From<Moments> for Spread {
    fn from(Moments { count, mean, variance, .. }: Moments) -> Self {
        Self { count, mean, variance }
    }
}

pub struct Residual {
    /// NaN on every pixel that is not valid.
    pub image: Buffer,
    pub valid: Spread,
    pub fitted: Spread,
    pub chi2: f64,
}

pub trait Engine {
    /// The weighted Gram matrix over the fitted pixels. Its columns must draw on the goal and a convolution,
    /// which is how it knows the valid pixels.
    fn gram(&mut self, sums: &Sums, columns: &[Column]) -> Gram;

    /// Stores and measures `residual`, which must draw on the same two.
    fn residual(&mut self, sums: &Sums, residual: Source) -> Residual;

    /// Stores one of the sums.
    fn image(&mut self, sums: &Sums, sum: Source) -> Buffer;
}

/// The engine for this worker's device.
pub fn open<'a>(
    operands: Operands<'a>,
    filters: &'a Filters,
    polynomials: &'a Polynomials,
) -> Box<dyn Engine + 'a> {
    if compute::has_gpu() {
        Box::new(cuda::Cuda::new(operands, filters, polynomials))
    } else {
        Box::new(cpu::Cpu { operands, filters, polynomials })
    }
}

/// The weighted Gram matrix of each stamp. Its columns are the source under each filter, 1 and the goal.
pub fn stamp_grams(stamps: &[Stamp], filters: &Filters) -> Vec<Gram> {
    if compute::has_gpu() {
        cuda::stamp_grams(stamps, filters)
    } else {
        stamps.iter().map(|stamp| cpu::stamp_gram(stamp, filters)).collect()
    }
}
