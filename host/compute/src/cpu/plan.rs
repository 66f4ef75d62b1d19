//! Turns a formula's steps into passes over a strip, each with its place in the scratch memory.
//!
//! Only steps that are needed get a pass. Convolutions of one buffer share a staged copy of its rows, and
//! separable ones share the pass along y wherever their taps along y are equal.

use std::collections::BTreeSet;

use super::{
    filter::Bank,
    formula::{Formula, Map, Plane, Step, Taps, Term},
    pointwise::Product,
    simd::{OVERRUN, WIDEST},
};
use crate::BufferId;

/// Pixels in a strip: a whole number of every loop's blocks, and few enough that some dozens stay in cache.
pub const STRIP: usize = 192;
/// Rows in a band. The strips at one place in all its rows are worked on in turn, top to bottom.
pub const BAND: usize = 64;

/// Work that writes from `out` on in the scratch memory, and reads only what lies before.
pub struct Pass<'f> {
    pub out: usize,
    pub work: Work<'f>,
}

pub enum Work<'f> {
    Read(BufferId),
    AlongX(&'f [f64]),
    AlongY(&'f [f64]),
    Stage(Stage),
    /// From staged rows, giving this many values more than the strip has.
    FilterRows {
        bank: Bank,
        from: usize,
        extra: usize,
    },
    FilterStrip {
        bank: Bank,
        from: usize,
    },
    /// Each product's coefficient is set, row by row, to the sum of its `RowTerm`s.
    Sum(Vec<Product>, Vec<Vec<RowTerm<'f>>>),
    Map(usize, Map),
}

/// Copies the rows that a convolution reads next to each other, with NaN for what is outside the image.
/// In place they would lie a power of two apart as often as not, and evict each other from the cache.
pub struct Stage {
    pub buffer: BufferId,
    /// The height and width of the taps.
    pub sides: [usize; 2],
    /// The band and the first column of the rows that are there, and where in the band they end.
    pub holds: Option<([usize; 2], usize)>,
}

/// A number times values that depend only on the row.
pub struct RowTerm<'f>(pub f64, pub Vec<&'f [f64]>);

impl RowTerm<'_> {
    pub fn at(&self, y: usize) -> f64 {
        self.1.iter().fold(self.0, |product, values| product * values[y])
    }
}

pub struct Plan<'f> {
    pub formula: &'f Formula,
    pub passes: Vec<Pass<'f>>,
    /// The distance between two strips in the scratch memory.
    pub stride: usize,
    pub scratch_length: usize,
    places: Vec<Option<usize>>,
}

impl<'f> Plan<'f> {
    pub fn new(formula: &'f Formula) -> Self {
        let widest = formula.steps.iter().filter_map(Step::convolved).map(|(_, [_, width])| width).max();
        // An odd number of cache lines spreads the strips over all of the cache's sets.
        let stride = ((STRIP + widest.unwrap_or(0) + OVERRUN).div_ceil(WIDEST) | 1) * WIDEST;
        Self {
            formula,
            passes: Vec::new(),
            stride,
            scratch_length: 0,
            places: vec![None; formula.steps.len()],
        }
    }

    /// Where the strip of a plane that was added lies.
    pub fn place(&self, plane: Plane) -> usize {
        self.places[plane].expect("planes are added before they are used")
    }

    pub fn places(&self, planes: &[Plane]) -> Vec<u32> {
        planes.iter().map(|&plane| self.place(plane) as u32).collect()
    }

    /// Adds the passes that `planes` need beyond those that are there.
    pub fn add(&mut self, planes: &[Plane]) {
        let formula = self.formula;
        let mut needed = vec![false; formula.steps.len()];
        planes.iter().for_each(|&plane| needed[plane] = true);
        for (plane, step) in formula.steps.iter().enumerate().rev() {
            needed[plane] &= self.places[plane].is_none();
            if needed[plane] {
                let operands = step.operands();
                let operands =
                    if matches!(step, Step::Sum(_)) { formula.split(&operands).0 } else { operands };
                operands.into_iter().for_each(|operand| needed[operand] = true);
            }
        }
        for (plane, step) in formula.steps.iter().enumerate() {
            if !needed[plane] || self.places[plane].is_some() {
                continue;
            }
            let work = match step {
                Step::Read(buffer) => Work::Read(*buffer),
                Step::AlongX(values) => Work::AlongX(values),
                Step::AlongY(values) => Work::AlongY(values),
                Step::Sum(terms) => self.sum(terms),
                Step::Map(operand, map) => Work::Map(self.place(*operand), *map),
                Step::Convolve(source, _) => {
                    self.add_convolutions(*source, &needed);
                    continue;
                }
            };
            self.places[plane] = Some(self.push(work, 1));
        }
    }

    fn push(&mut self, work: Work<'f>, strips: usize) -> usize {
        let out = self.scratch_length;
        self.scratch_length += strips * self.stride;
        self.passes.push(Pass { out, work });
        out
    }

    /// Terms that differ only in what is constant along a row become one product.
    fn sum(&self, terms: &[Term]) -> Work<'f> {
        let (mut products, mut coefficients) = (Vec::<Product>::new(), Vec::<Vec<RowTerm>>::new());
        for term in terms {
            let (varying, by_row) = self.formula.split(&term.factors);
            let factors = self.places(&varying);
            let at = products.iter().position(|product| product.factors == factors).unwrap_or_else(|| {
                products.push(Product { coefficient: 0.0, factors });
                coefficients.push(Vec::new());
                products.len() - 1
            });
            coefficients[at].push(RowTerm(term.coefficient, by_row));
        }
        Work::Sum(products, coefficients)
    }

    /// Adds every needed convolution of `buffer`, over rows that are staged for the largest.
    fn add_convolutions(&mut self, buffer: BufferId, needed: &[bool]) {
        let steps = self.formula.steps.iter().zip(needed).filter(|(_, needed)| **needed);
        let convolutions =
            steps.filter_map(|(step, _)| step.convolved()).filter(|(source, _)| *source == buffer);
        let all: BTreeSet<[usize; 2]> = convolutions.map(|(_, sides)| sides).collect();
        let [height, width] = [0, 1].map(|axis| all.iter().map(|sides| sides[axis]).max().unwrap_or(1));
        let stage = Stage { buffer, sides: [height, width], holds: None };
        let staged = self.push(Work::Stage(stage), BAND + height - 1);
        for sides in all {
            let corner = staged + (height - sides[0]) / 2 * self.stride + (width - sides[1]) / 2;
            self.add_convolutions_of(buffer, sides, corner, needed);
        }
    }

    /// Adds those whose taps have these `sides`, and whose first value is at `staged`.
    fn add_convolutions_of(&mut self, buffer: BufferId, sides: [usize; 2], staged: usize, needed: &[bool]) {
        let ([height, width], stride, formula) = (sides, self.stride, self.formula);
        let mut first_halves: Vec<&[f64]> = Vec::new();
        let mut second_halves: Vec<(Vec<Plane>, Vec<&[f64]>)> = Vec::new();
        for (plane, step) in formula.steps.iter().enumerate() {
            match step {
                _ if !needed[plane] || step.convolved() != Some((buffer, sides)) => {}
                Step::Convolve(_, Taps::Separable { along_y, along_x }) => {
                    let at = first_halves.iter().position(|taps| taps == along_y).unwrap_or_else(|| {
                        first_halves.push(along_y);
                        second_halves.push(Default::default());
                        first_halves.len() - 1
                    });
                    second_halves[at].0.push(plane);
                    second_halves[at].1.push(along_x);
                }
                Step::Convolve(_, Taps::Full(rows)) => {
                    let offsets = (0..height * width).map(|tap| tap / width * stride + tap % width);
                    let work = |bank| Work::FilterRows { bank, from: staged, extra: 0 };
                    self.places[plane] = self.add_filters(&[&rows.concat()], offsets, work).pop();
                }
                _ => {}
            }
        }
        // The pass along y starts a few values early, so that none of its loads spans two cache lines.
        let early = staged % (WIDEST / 2);
        let work = |bank| Work::FilterRows { bank, from: staged - early, extra: early + width - 1 };
        let halfway = self.add_filters(&first_halves, (0..height).map(|tap| tap * stride), work);
        for (from, (planes, filters)) in halfway.into_iter().zip(second_halves) {
            let places =
                self.add_filters(&filters, 0..width, |bank| Work::FilterStrip { bank, from: from + early });
            planes.into_iter().zip(places).for_each(|(plane, place)| self.places[plane] = Some(place));
        }
    }

    /// Gives the place of each filter's result.
    fn add_filters(
        &mut self,
        filters: &[&[f64]],
        offsets: impl Iterator<Item = usize>,
        work: impl Fn(Bank) -> Work<'f>,
    ) -> Vec<usize> {
        let mut places = vec![0; filters.len()];
        for bank in Bank::plan(filters, &offsets.map(|offset| offset as u32).collect::<Vec<_>>()) {
            let members = bank.members.clone();
            let out = self.push(work(bank), members.len());
            for (at, member) in members.into_iter().enumerate() {
                places[member] = out + at * self.stride;
            }
        }
        places
    }
}
