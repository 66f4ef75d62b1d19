//! Subtracts with the fitted kernel, and takes the background out of what is left.

use tallyho_sdk::compute::Formula;

use super::{basis::Basis, model::Model};
use crate::{
    engine::{self, Column, Operands, Source, Spread, Sums, Term},
    frame::{self, Frame, Sky},
    input::Role,
    math::basis::{Polynomials, normalised, pairs},
    options::{Options, OutputPlane},
    subtraction::{Difference, Kernel},
};

const MOST_BACKGROUND_DEGREE: usize = 6;
const BACKGROUND_PIXELS: usize = 120_000;
/// A pixel that was filled on a source may be wrong by this share of its light.
const FILL_ERROR: f64 = 0.2;

/// Also gives the residual's spread, and the background's degree.
pub fn apply(
    frames: &[Frame; 2],
    convolved: Role,
    basis: &Basis,
    model: &Model,
    options: &Options,
) -> (Difference, Spread, usize) {
    let (source, goal) = (&frames[convolved as usize], &frames[convolved.other() as usize]);
    let shape = goal.pixels.shape();
    // The residual is target minus reference, and only the reference changes its units.
    let (sign, goal_factor) = match convolved {
        Role::Reference => (1.0, 1.0),
        Role::Target => (-1.0, model.weights[(0, 0)].recip()),
    };
    let weights = &basis.terms * &model.weights * goal_factor;
    let terms = weights.column_iter().map(|weights| basis.filters.kernel(weights.as_slice())).collect();
    let kernel = Kernel { degree: model.degree, terms };

    if goal.has_holes {
        // The convolution widens the source's holes. What hides in the goal's spills as far, so it gets those too.
        let mut formula = Formula::new(shape);
        let (own, other) = (formula.read(&source.pixels), formula.read(&goal.pixels));
        let holed = formula.where_present(own, [other]);
        formula.store(holed, &source.pixels);
    }

    // Powers of y cost nothing, so there is one sum over the filters for each power of x.
    let (mut sums, mut terms) = (Sums::default(), vec![Term::new(sign * goal_factor, Source::Goal)]);
    for power in 0..=model.degree {
        let monomials = pairs(model.degree).zip(weights.column_iter()).filter(|((i, _), _)| *i == power);
        let mut own = Vec::new();
        for ((_, j), weights) in monomials {
            let term = |(filter, &weight)| Term::new(weight, Column(Source::Convolved(filter), (0, j)));
            own.extend(weights.iter().enumerate().map(term));
        }
        terms.push(Term::new(-sign, Column(sums.add(own), (power, 0))));
    }
    let (unlevelled, polynomials) = (sums.add(terms), Polynomials::monomials(shape, model.degree));
    let operands = Operands::unweighted(&source.pixels, &goal.pixels);
    let residual = engine::open(operands, &basis.filters, &polynomials).image(&sums, unlevelled);

    let degrees = options.background_degree.map_or(0..=MOST_BACKGROUND_DEGREE, |degree| degree..=degree);
    let surface = frame::background(&residual, Sky::of(&residual).sigma, BACKGROUND_PIXELS, degrees);
    let mut formula = Formula::new(shape);
    let (stored, background) = (formula.read(&residual), surface.plane(&mut formula));
    let levelled = formula.sum([(1.0, [stored]), (-1.0, [background])]);
    let mut needed = Vec::new();
    for frame in frames.iter().filter(|frame| frame.found.bad_pixel_count > 0) {
        let bad = formula.read(&frame.bad);
        needed.push(formula.within(bad, 0.0, 0.0));
    }
    let doubt = (source.filled_pixel_count > 0).then(|| source.filled_light());
    if let Some(doubt) = &doubt {
        // The kernel spreads that error. Where it comes to a third of the noise, there is no residual.
        let [along_y, along_x] = kernel.terms[0].clone().map(f64::abs).margins();
        let spread = formula.separable(doubt, &along_y, &normalised(along_x));
        needed.push(formula.within(spread, f64::MIN, goal_factor * goal.sky.sigma / 3.0 / FILL_ERROR));
    }

    let levelled = formula.where_present(levelled, needed);
    let [valid] = formula.store_and_measure(levelled, &residual, [levelled]);

    let mut planes = Vec::new();
    if options.planes.contains(&OutputPlane::Background) {
        planes.push((OutputPlane::Background, formula.to_buffer(background)));
    }
    if options.planes.contains(&OutputPlane::Matched) {
        let unconvolved = formula.read(&goal.pixels);
        let matched = match convolved {
            Role::Reference => formula.sum([(1.0, [unconvolved]), (-1.0, [stored])]),
            Role::Target => formula.sum([(goal_factor, [unconvolved]), (1.0, [background]), (0.0, [stored])]),
        };
        planes.push((OutputPlane::Matched, formula.to_buffer(matched)));
    }
    drop(formula);

    (Difference { residual, convolved, kernel, goal_factor, planes }, valid.into(), surface.degree)
}
