//! A formula as a workload states it, and the checks after which evaluating it cannot go wrong.
//!
//! `wit/workload/compute.wit` says what each step means.

use crate::{BufferId, Error, Layout, Result};

/// The index of a step.
pub type Plane = usize;

#[derive(Clone, Debug)]
pub struct Formula {
    pub rows: usize,
    pub columns: usize,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Step {
    Read(BufferId),
    AlongX(Vec<f64>),
    AlongY(Vec<f64>),
    Convolve(BufferId, Taps),
    Sum(Vec<Term>),
    Map(Plane, Map),
}

#[derive(Clone, Debug)]
pub enum Taps {
    Separable { along_y: Vec<f64>, along_x: Vec<f64> },
    Full(Vec<Vec<f64>>),
}

impl Taps {
    /// Height and width.
    pub fn sides(&self) -> [usize; 2] {
        match self {
            Self::Separable { along_y, along_x } => [along_y.len(), along_x.len()],
            Self::Full(rows) => [rows.len(), rows.first().map_or(0, Vec::len)],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Term {
    pub coefficient: f64,
    pub factors: Vec<Plane>,
}

/// A function of one value.
#[derive(Clone, Copy, Debug)]
pub enum Map {
    Reciprocal,
    Absolute,
    Within(f64, f64),
    Fill(f64),
}

impl Step {
    pub fn buffer(&self) -> Option<BufferId> {
        match self {
            Self::Read(buffer) | Self::Convolve(buffer, _) => Some(*buffer),
            _ => None,
        }
    }

    /// The source of a convolution, and the sides of its taps.
    pub fn convolved(&self) -> Option<(BufferId, [usize; 2])> {
        match self {
            Self::Convolve(source, taps) => Some((*source, taps.sides())),
            _ => None,
        }
    }

    pub fn operands(&self) -> Vec<Plane> {
        match self {
            Self::Sum(terms) => terms.iter().flat_map(|term| term.factors.iter().copied()).collect(),
            Self::Map(plane, _) => vec![*plane],
            _ => Vec::new(),
        }
    }
}

impl Formula {
    const STEP_LIMIT: usize = 8192;
    const SIDE_LIMIT: usize = 1023;

    /// `used` are the planes that the caller goes on to ask for.
    pub fn check(&self, used: &[Plane], layout: impl Fn(BufferId) -> Result<Layout>) -> Result<()> {
        let (steps, limit) = (self.steps.len(), Self::STEP_LIMIT);
        if steps > limit {
            return Err(Error::Misuse(format!(
                "a formula has {steps} steps, and at most {limit} are allowed"
            )));
        }
        if let Some(plane) = used.iter().find(|&&plane| plane >= steps) {
            return Err(Error::Misuse(format!("plane {plane} was asked of a formula with {steps} steps")));
        }
        for (index, step) in self.steps.iter().enumerate() {
            let layout = step.buffer().map(&layout).transpose()?;
            if let Some(fault) = self.fault(index, step, layout) {
                return Err(Error::Misuse(format!("step {index} of a formula {fault}")));
            }
        }
        Ok(())
    }

    pub fn fits(&self, layout: Layout) -> bool {
        (layout.rows, layout.columns) == (self.rows, self.columns)
    }

    /// Splits a product into the planes that vary along a row, sorted, and the values of those that do not.
    pub fn split(&self, factors: &[Plane]) -> (Vec<Plane>, Vec<&[f64]>) {
        let (mut varying, mut by_row) = (Vec::new(), Vec::new());
        for &plane in factors {
            match &self.steps[plane] {
                Step::AlongY(values) => by_row.push(&values[..]),
                _ => varying.push(plane),
            }
        }
        varying.sort_unstable();
        (varying, by_row)
    }

    fn fault(&self, index: usize, step: &Step, layout: Option<Layout>) -> Option<String> {
        let (rows, columns, limit) = (self.rows, self.columns, Self::SIDE_LIMIT);
        if let Some(layout) = layout.filter(|&layout| !self.fits(layout)) {
            return Some(format!("has a buffer of {layout}, but the formula is {rows}×{columns}"));
        }
        match step {
            Step::AlongX(values) if values.len() != columns => {
                Some(format!("has {} values for {columns} columns", values.len()))
            }
            Step::AlongY(values) if values.len() != rows => {
                Some(format!("has {} values for {rows} rows", values.len()))
            }
            Step::Convolve(_, Taps::Full(rows)) if rows.iter().any(|row| row.len() != rows[0].len()) => {
                Some("has rows of taps that differ in length".into())
            }
            Step::Convolve(_, taps) => {
                let [height, width] = taps.sides();
                let bad = [height, width].iter().any(|&side| side.is_multiple_of(2) || side > limit);
                bad.then(|| format!("has {height}×{width} taps; both sides must be odd and at most {limit}"))
            }
            _ => {
                let later = step.operands().into_iter().find(|&plane| plane >= index)?;
                Some(format!("uses plane {later}, which does not come before it"))
            }
        }
    }
}
