//! The two solvers that reproduce cuPhoton, and the least-squares step that they share.

mod constant;
mod pair;
mod spatial;
mod stamps;

use nalgebra::{DMatrix, DVector};
use pair::Pair;
use tallyho_sdk::{
    Error, Result,
    compute::{Buffer, Formula, Gram},
    timed,
};

use crate::{
    engine::{Column, Residual, Source, Term},
    input::{Exposure, Item, Region, Role},
    math::{
        Patch,
        basis::{Polynomials, pairs},
    },
    options::{Options, OutputPlane, Solver},
    record::{Quality, Sweeps},
    subtraction::{Difference, Kernel},
};

struct Fit {
    /// At the image's centre when the kernel varies.
    kernel: Patch,
    background: Background,
    residual: Residual,
    condition: f64,
    sweeps: Option<Sweeps>,
}

struct Background {
    polynomials: Polynomials,
    /// In the order of `pairs`.
    coefficients: Vec<f64>,
}

/// Fits the pair under the phase `solve`, and subtracts under `apply`.
pub fn subtract(
    item: &Item,
    exposures: &[Exposure; 2],
    region: &Region,
    options: &Options,
) -> Result<(Difference, Quality)> {
    let mut pair = timed("load", || Pair::load(item, exposures, region, options))?;
    let mut centres = Vec::new();
    if options.auto_stamp_mask == Some(true) {
        centres = timed("solve", || stamps::choose(&pair, options))?;
        pair.selection = Some(timed("solve", || stamps::mask(pair.shape(), &centres, stamps::side(options))));
    }
    let fit = match options.solver {
        Solver::SpatialAls => spatial::fit(&pair, options),
        _ => constant::fit(&pair, options),
    }?;
    if !(fit.residual.chi2 + fit.residual.fitted.variance).is_finite() {
        return Err(Error::bad_input("a fitted pixel is so large that χ² overflows; mask it"));
    }
    let quality = timed("statistics", || quality(&pair, options, &fit, centres));
    let derived = |&plane| Some((plane, derive(plane, &pair, options, &fit)?));
    let planes = timed("write", || options.planes.iter().filter_map(derived).collect());
    let kernel = Kernel { degree: 0, terms: vec![fit.kernel] };
    let residual = fit.residual.image;
    Ok((Difference { residual, convolved: Role::Reference, kernel, goal_factor: 1.0, planes }, quality))
}

fn quality(pair: &Pair, options: &Options, fit: &Fit, stamps: Vec<[usize; 2]>) -> Quality {
    let (residual, mut formula) = (&fit.residual, Formula::new(pair.shape()));
    let (all, selected) = (formula.read(&residual.image), pair.operands().selected(&mut formula));
    let fitted = formula.where_present(all, selected);
    let median = formula.quantile(fitted, 0.5);
    let deviation = formula.sum([(1.0, vec![fitted]), (-median, vec![])]);
    let distance = formula.absolute(deviation);
    let rows = pair.positions.as_ref().map_or(residual.fitted.count, |positions| positions.rows);
    Quality {
        chi2: residual.chi2,
        dof: rows.saturating_sub(options.unknowns() as u64),
        fit_pixel_count: rows,
        kernel_sum: fit.kernel.sum(),
        condition_number: fit.condition,
        stamps,
        sweeps: fit.sweeps,
        ..Quality::of_residual(residual.fitted, residual.valid, median, formula.quantile(distance, 0.5))
    }
}

/// None for the residual, which is there already.
fn derive(plane: OutputPlane, pair: &Pair, options: &Options, fit: &Fit) -> Option<Buffer> {
    let mut formula = Formula::new(pair.shape());
    let residual = formula.read(&fit.residual.image);
    let derived = match plane {
        OutputPlane::Residual => return None,
        OutputPlane::Matched => {
            let target = formula.read(&pair.target);
            formula.sum([(1.0, [target]), (-1.0, [residual])])
        }
        OutputPlane::Background => {
            let Background { polynomials, coefficients } = &fit.background;
            polynomials.plane(&mut formula, options.background_degree(), coefficients)
        }
        OutputPlane::FitMask => {
            let (one, selected) = (formula.sum([(1.0, [])]), pair.operands().selected(&mut formula));
            formula.where_present(one, selected.into_iter().chain([residual]))
        }
    };
    Some(formula.to_buffer(derived))
}

/// `source` times each polynomial up to a total degree.
fn expand(source: Source, degree: usize) -> impl Iterator<Item = Column> {
    pairs(degree).map(move |degrees| Column(source, degrees))
}

/// A polynomial with these coefficients, times `sign`.
fn polynomial(sign: f64, coefficients: &[f64], degree: usize) -> impl Iterator<Item = Term> {
    coefficients
        .iter()
        .zip(expand(Source::One, degree))
        .map(move |(value, column)| Term::new(sign * value, column))
}

/// Refuses a fit with fewer pixels than unknowns, or with a listed position that is not valid.
fn check_pixels(pair: &Pair, count: u64, unknowns: usize) -> Result<()> {
    let message = match &pair.positions {
        Some(positions) if count < positions.distinct => format!(
            "{} of the fit_positions are not valid pixels: the target, the variance and the reference under \
             the whole kernel must be finite there",
            positions.distinct - count
        ),
        _ if count == 0 && pair.selection.is_some() => "the fit mask selects no valid pixel".into(),
        _ if count == 0 => {
            "no pixel is valid: each lacks a finite target, a positive variance, or a reference \
                            that is finite under the whole kernel"
                .into()
        }
        _ if count < unknowns as u64 => format!("{count} distinct pixels cannot fix {unknowns} unknowns"),
        _ => return Ok(()),
    };
    Err(Error::bad_input(message))
}

/// A Gram matrix whose first columns are the unknowns', followed by the data's.
struct Normal(DMatrix<f64>);

struct Solution {
    coefficients: Vec<f64>,
    condition: f64,
}

impl Normal {
    fn new(gram: Gram) -> Self {
        let side = gram.sums.len().isqrt();
        Self(DMatrix::from_vec(side, side, gram.sums))
    }

    /// Works on the matrix scaled to unit diagonal, so that neither test nor result depends on pixel units.
    fn solve(&self, unknowns: usize, condition_limit: f64) -> Result<Solution> {
        let refuse = |cause: String| {
            Error::bad_input(format!(
                "the fit is ill-conditioned: {cause}. The reference may be flat where it is fitted, or the basis \
                 may repeat a sigma or have more terms than the kernel's size can tell apart"
            ))
        };
        let scales = DVector::from_fn(unknowns, |i, _| self.0[(i, i)].sqrt().recip());
        let scaled = DMatrix::from_fn(unknowns, unknowns, |i, j| self.0[(i, j)] * scales[i] * scales[j]);
        let data = DVector::from_fn(unknowns, |i, _| self.0[(i, unknowns)] * scales[i]);
        if !scaled.iter().chain(&data).all(|value| value.is_finite()) {
            return Err(refuse("a term is zero everywhere, or overflows".into()));
        }
        let eigenvalues = scaled.symmetric_eigenvalues();
        let condition = eigenvalues.amax() / eigenvalues.amin();
        match scaled.lu().solve(&data).filter(|_| condition <= condition_limit) {
            Some(solved) => {
                Ok(Solution { coefficients: solved.component_mul(&scales).data.into(), condition })
            }
            None => {
                Err(refuse(format!("its condition number is {condition:.2e}, over {condition_limit:.0e}")))
            }
        }
    }
}
