//! Fits the kernel to the stamps, and rejects those that changed or were hit.

use nalgebra::{DMatrix, DVector};

use super::{basis::Basis, stamps::Evidence};
use crate::math::{Point, Surface, basis::pairs, robust};

/// A stamp's own flux ratio may be this many of its errors from the common one, with this share added to the error.
const RATIO_SIGMAS: f64 = 4.0;
const RATIO_SLACK: f64 = 0.02;
/// Its χ² may be this many robust sigmas above the median, or this many times the median.
const CHI2_SIGMAS: f64 = 5.0;
const CHI2_SLACK: f64 = 1.5;
/// A kernel of its own may gain this many times what it does for the others, and this share of the source's light.
const GAIN_SLACK: f64 = 2.2;
const MISFIT: f64 = 0.03;
/// What a further unknown must gain in χ², in units of the χ² of a pixel. Noise gains 1.
const WORTH: f64 = 1.6;

pub struct Model {
    pub degree: usize,
    /// A row for each term of the basis, and a column for each monomial of the position.
    pub weights: DMatrix<f64>,
    pub unknowns: usize,
    /// Of the normal equations, scaled to unit diagonal. It is estimated from their Cholesky factor.
    pub condition: f64,
}

pub struct Problem<'a> {
    basis: &'a Basis,
    shape: (usize, usize),
    stamps: Vec<(Evidence, Alone)>,
    terms: usize,
    /// The weight of the belief that the kernel is no larger than its sum. It decides what the stamps leave open.
    prior: f64,
}

/// A stamp fitted with a kernel of its own.
struct Alone {
    ratio: f64,
    ratio_error: f64,
    chi2: f64,
}

impl<'a> Problem<'a> {
    pub fn new(shape: (usize, usize), basis: &'a Basis, stamps: Vec<Evidence>, flux_ratio: f64) -> Self {
        let mut problem =
            Self { shape, basis, terms: basis.count(), stamps: Vec::new(), prior: flux_ratio.powi(-2) };
        let with_alone = |stamp: Evidence| problem.alone(&stamp).map(|alone| (stamp, alone));
        problem.stamps = stamps.into_iter().filter_map(with_alone).collect();
        problem
    }

    fn alone(&self, stamp: &Evidence) -> Option<Alone> {
        let terms = self.terms;
        let factors = self.with_prior(stamp.gram.view((0, 0), (terms, terms)).into()).cholesky()?;
        let data: DVector<f64> = stamp.gram.column(terms).rows(0, terms).into();
        let (own, first) =
            (factors.solve(&data), factors.solve(&DVector::from_fn(terms, |at, _| f64::from(at == 0))));
        Some(Alone {
            ratio: own[0],
            ratio_error: first[0].sqrt(),
            chi2: stamp.gram[(terms, terms)] - own.dot(&data),
        })
    }

    /// Each stamp alone gives a flux ratio, which exposes variable stars however the kernel could bend to them.
    pub fn reject_by_flux_ratio(&mut self) {
        let mut surest: Vec<&Alone> = self.stamps.iter().map(|(_, alone)| alone).collect();
        surest.sort_by(|a, b| a.ratio_error.total_cmp(&b.ratio_error));
        surest.truncate((surest.len() / 4).max(9));
        let weight = |alone: &Alone| (alone.ratio_error / alone.ratio).hypot(0.05).powi(-2);
        let ratio = robust::weighted_median(surest.iter().map(|alone| (alone.ratio, weight(alone))));
        let agrees = |(_, alone): &(Evidence, Alone)| {
            (alone.ratio - ratio).abs() < RATIO_SIGMAS * alone.ratio_error.hypot(RATIO_SLACK * ratio)
        };
        if self.stamps.iter().any(agrees) {
            self.stamps.retain(agrees);
        }
    }

    /// Rejects by χ² under the highest of these degrees, and then takes the lowest that fits as well.
    pub fn solve(&mut self, degrees: std::ops::RangeInclusive<usize>) -> Option<Model> {
        let highest = *degrees.end();
        let mut normal = Normal::new(self.terms, highest);
        for stamp in self.kept() {
            normal.add(stamp.weight, stamp, &self.monomials(stamp, highest));
        }
        let mut best = self.fit(&normal, highest)?;
        for _ in 0..20 {
            let excesses = self.excesses(&best);
            let worst = excesses.iter().copied().fold(0.0, f64::max);
            if worst <= 1.0 {
                break;
            }
            // The worst go first, as they drag the others' fit with them.
            let mut verdicts = excesses.iter().map(|&excess| excess > (0.5 * worst).max(1.0));
            for (stamp, _) in
                self.stamps.extract_if(.., |_| verdicts.next() == Some(true)).collect::<Vec<_>>()
            {
                normal.add(-stamp.weight, &stamp, &self.monomials(&stamp, highest));
            }
            best = self.fit(&normal, highest)?;
        }
        let total =
            |model: &Model| self.kept().map(|stamp| stamp.weight * self.chi2(model, stamp)).sum::<f64>();
        let unit = total(&best) / self.kept().map(|stamp| stamp.weight * stamp.pixels).sum::<f64>();
        let cost = |model: &Model| total(model) + WORTH * unit.max(1e-3) * model.unknowns as f64;
        let simpler = (*degrees.start()..highest).filter_map(|degree| self.fit(&normal, degree));
        let costs = simpler.chain([best]).map(|model| (cost(&model), model));
        costs.min_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, model)| model)
    }

    pub fn kept(&self) -> impl Iterator<Item = &Evidence> {
        self.stamps.iter().map(|(stamp, _)| stamp)
    }

    /// How far each stamp stands out from the others. Above 1 it is an outlier.
    ///
    /// Its χ² shows a cosmic ray. A faint transient drowns in that, and shows in what a kernel of its own would gain.
    fn excesses(&self, model: &Model) -> Vec<f64> {
        let (mut reduced, mut gains) = (Vec::new(), Vec::new());
        for (stamp, alone) in &self.stamps {
            // Smoothing takes the source's noise out of the pixels, and sharpening adds to it.
            let (chi2, power) = (self.chi2(model, stamp), self.basis.power(&self.local(model, stamp)));
            let noise = 1.0 + stamp.source_share * (power / model.weights[(0, 0)].powi(2) - 1.0);
            reduced.push(chi2 / noise / stamp.pixels);
            gains.push((chi2 - alone.chi2) / noise.max(1.0));
        }
        let limit = |values: &[f64], sigmas: f64, slack: f64, least: f64| {
            let middle = robust::median(values.iter().copied());
            let spread = robust::sigma(values.iter().map(|value| value - middle));
            (middle + sigmas * spread).max(slack * middle.max(least))
        };
        let most_reduced = limit(&reduced, CHI2_SIGMAS, CHI2_SLACK, 0.5);
        let most_gain = limit(&gains, 0.0, GAIN_SLACK, 0.8 * self.terms as f64);
        let excess = |((stamp, reduced), gain): ((&Evidence, &f64), &f64)| {
            let allowed = most_gain + MISFIT * MISFIT * stamp.gram[(self.terms, self.terms)];
            f64::max(reduced / most_reduced, gain / allowed)
        };
        self.kept().zip(&reduced).zip(&gains).map(excess).collect()
    }

    fn fit(&self, normal: &Normal, degree: usize) -> Option<Model> {
        // The first term carries the kernel's sum, and does not vary.
        let monomials = pairs(normal.degree).enumerate().filter(|(_, (i, j))| i + j <= degree);
        let free = monomials.enumerate().flat_map(|(column, (monomial, _))| {
            (usize::from(column > 0)..self.terms)
                .map(move |term| (monomial * self.terms + term, (term, column)))
        });
        let (at, places): (Vec<usize>, Vec<(usize, usize)>) = free.unzip();
        let matrix =
            DMatrix::from_fn(at.len(), at.len(), |i, j| normal.matrix[(at[i].max(at[j]), at[i].min(at[j]))]);
        let matrix = self.with_prior(matrix);
        let diagonal = matrix.diagonal();
        let factors = matrix.cholesky()?;
        let pivots = factors.l_dirty().diagonal().zip_map(&diagonal, |pivot, whole| pivot * pivot / whole);
        let solved = factors.solve(&DVector::from_fn(at.len(), |i, _| normal.data[at[i]]));
        let mut weights = DMatrix::zeros(self.terms, pairs(degree).count());
        for (place, weight) in places.into_iter().zip(&solved) {
            weights[place] = *weight;
        }
        Some(Model { degree, weights, unknowns: at.len(), condition: pivots.min().recip() })
    }

    fn with_prior(&self, mut normal: DMatrix<f64>) -> DMatrix<f64> {
        for at in 1..normal.nrows() {
            // The second part outweighs rounding in images without noise.
            normal[(at, at)] += self.prior + 1e-10 * normal[(at, at)];
        }
        normal
    }

    fn chi2(&self, model: &Model, stamp: &Evidence) -> f64 {
        let local = self.local(model, stamp).push(-1.0);
        local.dot(&(&stamp.gram * &local))
    }

    /// The weights of the basis's terms at a stamp.
    fn local(&self, model: &Model, stamp: &Evidence) -> DVector<f64> {
        &model.weights * DVector::from_vec(self.monomials(stamp, model.degree))
    }

    fn monomials(&self, stamp: &Evidence, degree: usize) -> Vec<f64> {
        Surface::monomials(self.shape, degree, Point::of_pixel(stamp.place))
    }
}

/// The normal equations with a block for each monomial. Only the blocks on and below the diagonal are filled.
struct Normal {
    degree: usize,
    matrix: DMatrix<f64>,
    data: DVector<f64>,
}

impl Normal {
    fn new(terms: usize, degree: usize) -> Self {
        let side = terms * pairs(degree).count();
        Self { degree, matrix: DMatrix::zeros(side, side), data: DVector::zeros(side) }
    }

    /// The kernel is taken to be the same over a whole stamp.
    fn add(&mut self, weight: f64, stamp: &Evidence, monomials: &[f64]) {
        let (terms, side) = (stamp.gram.nrows() - 1, self.data.len());
        let own = |term: usize| &stamp.gram.as_slice()[term * (terms + 1)..][..terms];
        let add = |sums: &mut [f64], factor: f64, values: &[f64]| {
            for (sum, value) in sums.iter_mut().zip(values) {
                *sum += factor * value;
            }
        };
        for (at, column) in self.matrix.as_mut_slice().chunks_mut(side).enumerate() {
            let (right, term) = (at / terms, at % terms);
            for (block, left) in column.chunks_mut(terms).zip(monomials).skip(right) {
                add(block, weight * left * monomials[right], own(term));
            }
        }
        for (block, monomial) in self.data.as_mut_slice().chunks_mut(terms).zip(monomials) {
            add(block, weight * monomial, own(terms));
        }
    }
}
