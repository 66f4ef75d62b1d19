//! Rules as the host stores them. A run keeps them for good, so a field may be added but never changed.

use serde::{Deserialize, Serialize};

use crate::statistics::Sample;

/// What must be true of every item that has succeeded.
#[derive(Debug, Serialize, Deserialize)]
pub struct Each {
    /// That of its findings: its name, or else the start of its text.
    pub code: String,
    pub rule: String,
}

/// What must be true of an expression's values over the whole run.
#[derive(Debug, Serialize, Deserialize)]
pub struct Whole {
    pub code: String,
    pub expression: String,
    pub demand: Demand,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Demand {
    /// It holds for at least this share of the items.
    Mostly(f64),
    Unique,
    /// None is further from the median than so many robust standard deviations.
    Within(f64),
    Like {
        run: String,
        baseline: Sample,
        effect: f64,
    },
}
