//! Robust spread, and the Kolmogorov-Smirnov test.

use serde::{Deserialize, Serialize};

/// A sample keeps so many values, evenly spaced by rank, which moves no share by more than 0.05%.
const KEPT: usize = 2000;
/// How often chance alone may pass for a difference.
const FALSE_ALARMS: f64 = 0.001;

#[derive(Debug, Serialize, Deserialize)]
pub struct Sample {
    pub count: usize,
    /// In ascending order, and never empty.
    pub values: Vec<f64>,
}

impl Sample {
    pub fn of(mut values: Vec<f64>) -> Self {
        values.sort_unstable_by(f64::total_cmp);
        let (count, kept) = (values.len(), values.len().min(KEPT));
        let rank = |at: usize| ((at as f64 + 0.5) / kept as f64 * count as f64) as usize;
        Self { count, values: (0..kept).map(|at| values[rank(at)]).collect() }
    }

    pub fn median(&self) -> f64 {
        median(&mut self.values.clone())
    }

    /// The largest difference between the shares of the two that lie up to some value.
    pub fn gap(&self, other: &Self) -> f64 {
        let share = |sample: &Self, limit: f64| {
            sample.values.partition_point(|&value| value <= limit) as f64 / sample.values.len() as f64
        };
        let limits = self.values.iter().chain(&other.values);
        limits.map(|&limit| (share(self, limit) - share(other, limit)).abs()).fold(0.0, f64::max)
    }

    /// The gap that chance hardly ever exceeds, with samples of these sizes.
    pub fn chance_gap(&self, other: &Self) -> f64 {
        let sizes = 1.0 / self.count as f64 + 1.0 / other.count as f64;
        (sizes * (2.0 / FALSE_ALARMS).ln() / 2.0).sqrt()
    }
}

/// The median, and what would be the standard deviation if the values were normal.
pub fn centre_and_spread(mut values: Vec<f64>) -> (f64, f64) {
    let centre = median(&mut values);
    values.iter_mut().for_each(|value| *value = (*value - centre).abs());
    match median(&mut values) {
        // Over half of them are the same.
        0.0 => (centre, 1.2533 * values.iter().sum::<f64>() / values.len() as f64),
        deviation => (centre, 1.4826 * deviation),
    }
}

fn median(values: &mut [f64]) -> f64 {
    let (low, high) = ((values.len() - 1) / 2, values.len() / 2);
    let mut at = |rank| *values.select_nth_unstable_by(rank, f64::total_cmp).1;
    at(low).midpoint(at(high))
}
