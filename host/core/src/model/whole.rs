//! What validators say of a run as a whole.

use serde::{Deserialize, Serialize};

use super::{ItemIndex, Problem};

/// A problem, and the items that have it.
pub type Shared = (Problem, Vec<ItemIndex>);

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RunVerdict {
    /// Those that are about no item.
    pub problems: Vec<Problem>,
    pub tallies: Vec<Tally>,
    pub comparisons: Vec<Comparison>,
}

/// Of `total` items, so many met a requirement.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tally {
    pub name: String,
    pub passed: u64,
    pub total: u64,
    pub holds: bool,
}

/// Samples of this run's values, and of those that they were held against. All are finite.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Comparison {
    pub name: String,
    pub note: String,
    pub values: Vec<f64>,
    pub baseline: Vec<f64>,
}
