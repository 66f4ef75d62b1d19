//! The host's operators: float64 arithmetic on images with the CPU's vector units.

use super::{Buffer, Element};
use crate::bindings::tallyho::workload::{
    buffers,
    operators::{self, Convolution, Step, Taps, Term},
};

/// An image that a [`Formula`] describes. It takes no memory unless it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plane(u32);

/// Of a plane's finite values. With none, all but `count` are NaN.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Moments {
    /// How many values are finite.
    pub count: u64,
    /// Their mean.
    pub mean: f64,
    /// Their mean squared distance from the mean.
    pub variance: f64,
    /// The least of them.
    pub minimum: f64,
    /// The greatest of them.
    pub maximum: f64,
}

/// The result of [`Formula::gram`].
#[derive(Clone, Debug)]
pub struct Gram {
    /// A symmetric matrix, row by row.
    pub sums: Vec<f64>,
    /// The pixels that took part.
    pub count: u64,
}

/// Planes of one shape, each made from buffers and earlier planes.
///
/// Describing a plane computes nothing. When a result is asked for, the host runs the steps that it needs
/// on one short strip of a row at a time, so what lies between never leaves the cache. A value that is
/// not finite is *missing*: it spreads through arithmetic, and reductions leave its pixel out.
///
/// ```no_run
/// # use tallyho_sdk::compute::{Buffer, Formula};
/// # let image = Buffer::<f64>::zeros(64, 64);
/// let mut formula = Formula::new(image.shape());
/// let taps = [0.25, 0.5, 0.25];
/// let (sharp, smooth) = (formula.read(&image), formula.separable(&image, &taps, &taps));
/// let detail = formula.sum([(1.0, [sharp]), (-1.0, [smooth])]);
/// let noise = formula.moments([detail])[0].variance.sqrt();
/// ```
pub struct Formula<'a>(operators::Formula<'a>);

impl<'a> Formula<'a> {
    /// Every buffer in it must have these rows and columns.
    pub fn new((rows, columns): (usize, usize)) -> Self {
        Self(operators::Formula { rows: rows as u32, columns: columns as u32, steps: Vec::new() })
    }

    /// A buffer's values.
    pub fn read<T: Element>(&mut self, buffer: &'a Buffer<T>) -> Plane {
        self.step(Step::Read(buffer.raw()))
    }

    /// A value for each column, the same in every row.
    pub fn along_x(&mut self, values: &[f64]) -> Plane {
        self.step(Step::AlongX(values.to_vec()))
    }

    /// A value for each row. As a factor in a sum or a Gram column it costs next to nothing.
    pub fn along_y(&mut self, values: &[f64]) -> Plane {
        self.step(Step::AlongY(values.to_vec()))
    }

    /// A true convolution with odd rows of odd taps, centred; missing where they reach outside the buffer.
    pub fn convolve<T: Element>(&mut self, source: &'a Buffer<T>, taps: &[Vec<f64>]) -> Plane {
        self.step(Step::Convolve(Convolution { source: source.raw(), taps: Taps::Full(taps.to_vec()) }))
    }

    /// As [`Self::convolve`], with the outer product of two lists of taps. Convolutions with equal taps
    /// along y share that half of the work.
    pub fn separable<T: Element>(
        &mut self,
        source: &'a Buffer<T>,
        along_y: &[f64],
        along_x: &[f64],
    ) -> Plane {
        let taps = Taps::Separable((along_y.to_vec(), along_x.to_vec()));
        self.step(Step::Convolve(Convolution { source: source.raw(), taps }))
    }

    /// A sum of terms, each a number times a product of planes.
    pub fn sum<P: AsRef<[Plane]>>(&mut self, terms: impl IntoIterator<Item = (f64, P)>) -> Plane {
        let term =
            |(coefficient, factors): (f64, P)| Term { coefficient, factors: indices(factors.as_ref()) };
        self.step(Step::Sum(terms.into_iter().map(term).collect()))
    }

    /// `plane`, missing also where any of `others` is.
    pub fn where_present(&mut self, plane: Plane, others: impl IntoIterator<Item = Plane>) -> Plane {
        let mut terms = vec![(1.0, [plane])];
        terms.extend(others.into_iter().map(|other| (0.0, [other])));
        if terms.len() == 1 { plane } else { self.sum(terms) }
    }

    /// 1 divided by `plane`.
    pub fn reciprocal(&mut self, plane: Plane) -> Plane {
        self.step(Step::Reciprocal(plane.0))
    }

    /// `plane` without its sign.
    pub fn absolute(&mut self, plane: Plane) -> Plane {
        self.step(Step::Absolute(plane.0))
    }

    /// `plane` where it is from `low` to `high`, and missing elsewhere.
    pub fn within(&mut self, plane: Plane, low: f64, high: f64) -> Plane {
        self.step(Step::Within((plane.0, low, high)))
    }

    /// `plane`, with `instead` where it is missing.
    pub fn fill(&mut self, plane: Plane, instead: f64) -> Plane {
        self.step(Step::Fill((plane.0, instead)))
    }

    /// Computes a plane into a new buffer. Integers saturate, and take NaN as 0.
    pub fn to_buffer<T: Element>(&self, plane: Plane) -> Buffer<T> {
        let buffer = Buffer::zeros(self.0.rows as usize, self.0.columns as usize);
        self.store(plane, &buffer);
        buffer
    }

    /// Computes a plane into a buffer, which the formula may read but not convolve.
    pub fn store<T: Element>(&self, plane: Plane, buffer: &Buffer<T>) {
        self.store_and_measure(plane, buffer, []);
    }

    /// [`Self::store`] and [`Self::moments`] in one pass.
    pub fn store_and_measure<T: Element, const N: usize>(
        &self,
        plane: Plane,
        buffer: &Buffer<T>,
        measured: [Plane; N],
    ) -> [Moments; N] {
        self.evaluate(&[(plane.0, buffer.raw())], measured)
    }

    /// Σ weight·aᵢ·aⱼ, where each column aᵢ is a product of planes. A pixel is left out when its weight is
    /// negative, or its weight or any factor is missing.
    pub fn gram(&self, weight: Plane, columns: &[Vec<Plane>]) -> Gram {
        let columns: Vec<Vec<u32>> = columns.iter().map(|column| indices(column)).collect();
        let operators::GramMatrix { sums, count } = operators::gram(&self.0, weight.0, &columns);
        Gram { sums, count }
    }

    /// The moments of several planes, in one pass.
    pub fn moments<const N: usize>(&self, planes: [Plane; N]) -> [Moments; N] {
        self.evaluate(&[], planes)
    }

    /// Interpolates linearly between the sorted finite values: 0.5 gives the median. NaN when there are none.
    pub fn quantile(&self, plane: Plane, fraction: f64) -> f64 {
        operators::quantile(&self.0, plane.0, fraction)
    }

    fn evaluate<const N: usize>(
        &self,
        outputs: &[(u32, &buffers::Buffer)],
        measured: [Plane; N],
    ) -> [Moments; N] {
        let all = operators::evaluate(&self.0, outputs, &indices(&measured));
        std::array::from_fn(|at| {
            let operators::Moments { count, mean, variance, minimum, maximum } = all[at];
            Moments { count, mean, variance, minimum, maximum }
        })
    }

    fn step(&mut self, step: Step<'a>) -> Plane {
        self.0.steps.push(step);
        Plane(self.0.steps.len() as u32 - 1)
    }
}

fn indices(planes: &[Plane]) -> Vec<u32> {
    planes.iter().map(|plane| plane.0).collect()
}
