//! One kernel for the whole image, from one linear solve (Alard & Lupton 1998).

use tallyho_sdk::{Result, timed};

use super::{Background, Fit, Normal, Pair, Solution, check_pixels, expand, polynomial};
use crate::{
    engine::{self, Column, Filters, Source, Sums, Term},
    math::basis::{Polynomials, blend, line_sum, lines, pairs},
    options::Options,
};

const CONDITION_LIMIT: f64 = 1e12;

pub fn fit(pair: &Pair, options: &Options) -> Result<Fit> {
    let (basis, polynomials, Solution { mut coefficients, condition }) = timed("solve", || {
        let (basis, polynomials) =
            (basis(options), Polynomials::monomials(pair.shape(), options.background_degree()));
        solve(pair, options, &basis, &polynomials).map(|solution| (basis, polynomials, solution))
    })?;
    let background = coefficients.split_off(basis.products.len());
    let (kernel, residual) = timed("apply", || {
        let filters = collapse(basis, &coefficients);
        let matched = (0..filters.products.len()).map(|index| Term::new(-1.0, Source::Convolved(index)));
        let sky = polynomial(-1.0, &background, options.background_degree());
        let mut sums = Sums::default();
        let residual = sums.add(matched.chain(sky).chain([Term::new(1.0, Source::Goal)]));
        (
            filters.kernel(&vec![1.0; filters.products.len()]),
            engine::open(pair.operands(), &filters, &polynomials).residual(&sums, residual),
        )
    });
    let background = Background { polynomials, coefficients: background };
    Ok(Fit { kernel, background, residual, condition, sweeps: None })
}

/// Each Gaussian times each monomial up to its degree.
fn basis(options: &Options) -> Filters {
    let (mut products, mut first) = (Vec::new(), 0);
    for (_, degree) in options.gaussians() {
        products.extend(pairs(degree).map(|(i, j)| (first + j, first + i)));
        first += degree + 1;
    }
    let (along_y, along_x) = (
        lines(options.kernel_shape()[0], options.gaussians().into_iter()),
        lines(options.kernel_shape()[1], options.gaussians().into_iter()),
    );
    Filters { along_y, along_x, products }
}

/// The coefficients of the plain basis, then those of the background.
fn solve(pair: &Pair, options: &Options, basis: &Filters, polynomials: &Polynomials) -> Result<Solution> {
    // Conserving flux takes from each later kernel the share of the first that makes its sum 0. That is
    // done to the pixels and not to the Gram matrix, where the sky would cancel too late to save digits.
    // The first needs no scaling to unit sum: the solve scales every column.
    let totals: Vec<f64> = basis
        .products
        .iter()
        .map(|&(y, x)| line_sum(&basis.along_y[y]) * line_sum(&basis.along_x[x]))
        .collect();
    let share = |index: usize| {
        let rewritten = options.conserves_flux() && index > 0 && totals[index].abs() >= 1e-12;
        if rewritten { totals[index] / totals[0] } else { 0.0 }
    };
    let mut sums = Sums::default();
    let mut columns: Vec<Column> = Vec::new();
    for index in 0..totals.len() {
        let (own, first) = (Source::Convolved(index), Source::Convolved(0));
        let terms = [Term::new(1.0, own), Term::new(-share(index), first)];
        columns.push(if share(index) == 0.0 { own } else { sums.add(terms) }.into());
    }
    columns.extend(expand(Source::One, options.background_degree()));
    let unknowns = columns.len();
    columns.push(Source::Goal.into());

    let gram = engine::open(pair.operands(), basis, polynomials).gram(&sums, &columns);
    check_pixels(pair, gram.count, unknowns)?;
    let mut solution = Normal::new(gram).solve(unknowns, CONDITION_LIMIT)?;
    solution.coefficients[0] -=
        (1..totals.len()).map(|index| share(index) * solution.coefficients[index]).sum::<f64>();
    Ok(solution)
}

/// The fitted kernel as one separable term for each line along y, which is cheaper to apply than the basis.
fn collapse(basis: Filters, coefficients: &[f64]) -> Filters {
    let partner = |line: usize| {
        let sharing = basis.products.iter().zip(coefficients).filter(|((y, _), _)| *y == line);
        blend(basis.along_x[0].len(), sharing.map(|(&(_, x), &coefficient)| (coefficient, &basis.along_x[x])))
    };
    let lines = 0..basis.along_y.len();
    let (along_x, products) =
        (lines.clone().map(partner).collect(), lines.map(|line| (line, line)).collect());
    Filters { along_y: basis.along_y, along_x, products }
}
