//! The ways in which a plane may state an image's noise.

use tallyho_sdk::compute::{Buffer, Formula};

/// Where a file has several, the earlier kind is used.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Noise {
    Variance,
    InverseVariance,
    Error,
    Weight,
}

impl Noise {
    pub const ALL: [Self; 4] = [Self::Variance, Self::InverseVariance, Self::Error, Self::Weight];

    /// The kind by which a plane's `typical` value is about the sky's `measured` variance, or else the `likely` one.
    pub fn explaining(measured: f64, typical: f64, likely: Self) -> Self {
        let fits = |kind: &Self| {
            let variance = match kind {
                Self::Variance => typical,
                Self::Error => typical * typical,
                Self::InverseVariance | Self::Weight => typical.recip(),
            };
            (0.5..2.0).contains(&(measured / variance))
        };
        [likely].into_iter().chain(Self::ALL).find(fits).unwrap_or(likely)
    }

    /// A weight or error of 0 or less gives a variance of 0.
    pub fn make_variance(self, plane: &Buffer) {
        let mut formula = Formula::new(plane.shape());
        let stated = formula.read(plane);
        let positive = formula.within(stated, f64::MIN_POSITIVE, f64::MAX);
        let converted = match self {
            Self::InverseVariance | Self::Weight => formula.reciprocal(positive),
            Self::Error => formula.sum([(1.0, [positive, positive])]),
            Self::Variance => return,
        };
        let converted = formula.fill(converted, 0.0);
        let converted = formula.where_present(converted, [stated]);
        formula.store(converted, plane);
    }
}
