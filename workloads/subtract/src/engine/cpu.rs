//! The engine on the host's operators.

use tallyho_sdk::compute::{Buffer, Formula, Gram, Plane};

use super::{Column, Engine, Filters, Operands, Residual, Source, Stamp, Sums, Term};
use crate::math::basis::Polynomials;

pub struct Cpu<'a> {
    pub operands: Operands<'a>,
    pub filters: &'a Filters,
    pub polynomials: &'a Polynomials,
}

impl Engine for Cpu<'_> {
    fn gram(&mut self, sums: &Sums, columns: &[Column]) -> Gram {
        let (mut formula, planes) = self.formula(sums);
        let variance = self.operands.usable_variance(&mut formula);
        let weight = self.operands.weight(&mut formula, variance);
        formula.gram(weight, &columns.iter().map(|&column| planes.factors(column)).collect::<Vec<_>>())
    }

    fn residual(&mut self, sums: &Sums, residual: Source) -> Residual {
        let (mut formula, planes) = self.formula(sums);
        let residual = planes.plane(residual).expect("the residual is not a constant");
        let variance = self.operands.usable_variance(&mut formula);
        let residual = formula.where_present(residual, variance);
        let valid = formula.within(residual, f64::MIN, f64::MAX);
        let weight = self.operands.weight(&mut formula, variance);
        let squares = formula.sum([(1.0, [weight, valid, valid])]);
        let (rows, columns) = self.operands.shape();
        let image = Buffer::zeros(rows, columns);
        let [squares, valid, fitted] = if self.operands.selection.is_some() {
            let fitted = formula.where_present(valid, [weight]);
            formula.store_and_measure(valid, &image, [squares, valid, fitted])
        } else {
            let [squares, valid] = formula.store_and_measure(valid, &image, [squares, valid]);
            [squares, valid, valid]
        };
        Residual {
            image,
            valid: valid.into(),
            fitted: fitted.into(),
            // A square that overflowed was taken for missing.
            chi2: if squares.count < fitted.count {
                f64::INFINITY
            } else {
                squares.mean * squares.count as f64
            },
        }
    }

    fn image(&mut self, sums: &Sums, sum: Source) -> Buffer {
        let (formula, planes) = self.formula(sums);
        formula.to_buffer(planes.plane(sum).expect("a sum is not a constant"))
    }
}

pub fn stamp_gram(stamp: &Stamp, filters: &Filters) -> Gram {
    let [rows, columns] = stamp.source.shape();
    let [source, goal, weight] = [&stamp.source, &stamp.goal, &stamp.weight]
        .map(|patch| Buffer::from_slice(rows, columns, &patch.values));
    let mut formula = Formula::new((rows, columns));
    let convolve =
        |&(y, x): &(usize, usize)| vec![formula.separable(&source, &filters.along_y[y], &filters.along_x[x])];
    let mut planes: Vec<Vec<Plane>> = filters.products.iter().map(convolve).collect();
    planes.extend([vec![], vec![formula.read(&goal)]]);
    let weight = formula.read(&weight);
    formula.gram(weight, &planes)
}

impl<'a> Cpu<'a> {
    fn formula(&self, sums: &Sums) -> (Formula<'a>, Planes) {
        let Self { operands, filters, polynomials } = *self;
        let mut formula = Formula::new(operands.shape());
        let convolve = |&(y, x): &(usize, usize)| {
            formula.separable(operands.source, &filters.along_y[y], &filters.along_x[x])
        };
        let mut planes = Planes {
            convolved: filters.products.iter().map(convolve).collect(),
            goal: formula.read(operands.goal),
            along_x: polynomials.along_x[1..].iter().map(|values| formula.along_x(values)).collect(),
            along_y: polynomials.along_y[1..].iter().map(|values| formula.along_y(values)).collect(),
            sums: Vec::new(),
        };
        for terms in &sums.0 {
            let sum = formula.sum(terms.iter().map(|&Term(coefficient, column, other)| {
                (
                    coefficient,
                    planes.factors(column).into_iter().chain(planes.plane(other)).collect::<Vec<_>>(),
                )
            }));
            planes.sums.push(sum);
        }
        (formula, planes)
    }
}

struct Planes {
    goal: Plane,
    convolved: Vec<Plane>,
    sums: Vec<Plane>,
    /// From degree 1.
    along_x: Vec<Plane>,
    along_y: Vec<Plane>,
}

impl Planes {
    fn plane(&self, source: Source) -> Option<Plane> {
        match source {
            Source::One => None,
            Source::Goal => Some(self.goal),
            Source::Convolved(index) => Some(self.convolved[index]),
            Source::Sum(index) => Some(self.sums[index]),
        }
    }

    fn factors(&self, Column(source, (i, j)): Column) -> Vec<Plane> {
        let (x, y) = (i.checked_sub(1).map(|i| self.along_x[i]), j.checked_sub(1).map(|j| self.along_y[j]));
        [self.plane(source), x, y].into_iter().flatten().collect()
    }
}
