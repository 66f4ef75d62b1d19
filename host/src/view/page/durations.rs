//! How long the outcomes took, on what, and which of them straggled.

use std::cmp::Reverse;

use serde::Serialize;
use tallyho_core::{ledger::Run, model::ItemIndex};

use super::{distribution::Chart, survey::Survey};
use crate::view::words;

/// Of the slowest items, and of the phases.
const SHOWN: usize = 8;
/// A straggler takes so many times the median, and so many seconds more than it.
const STRAGGLER_FACTOR: f64 = 3.0;
const STRAGGLER_EXCESS: f64 = 0.1;

#[derive(Serialize)]
pub struct Durations {
    chart: Option<Chart>,
    slowest: Vec<Share>,
    phases: Vec<Share>,
    /// Slowest first.
    #[serde(skip)]
    pub stragglers: Vec<ItemIndex>,
}

#[derive(Serialize)]
struct Share {
    name: String,
    time: String,
    /// Of the largest.
    percent: u32,
    remark: String,
    is_straggler: bool,
}

impl Share {
    fn new(name: &str, seconds: f64, largest: f64, remark: String) -> Self {
        let (name, percent) = (words::line(name, 80), (100.0 * seconds / largest).min(100.0) as u32);
        Self { name, time: words::time(seconds), percent, remark, is_straggler: false }
    }
}

impl Durations {
    pub fn of(run: &Run, survey: &mut Survey) -> anyhow::Result<Self> {
        let median = survey.durations.quantile(0.5).unwrap_or_default().max(1e-6);
        let straggles = |seconds: f64| seconds > (median * STRAGGLER_FACTOR).max(median + STRAGGLER_EXCESS);
        let slow = std::mem::take(&mut survey.slowest).into_sorted_vec();
        let slow =
            Vec::from_iter(slow.into_iter().map(|Reverse((micros, index))| (micros as f64 / 1e6, index)));
        let slowest = slow.iter().take(SHOWN).map(|&(seconds, index)| {
            let remark = format!("{:.*}×", usize::from(seconds < 10.0 * median), seconds / median);
            let share = Share::new(run.items.get(index)?.id.as_str(), seconds, slow[0].0, remark);
            Ok(Share { is_straggler: straggles(seconds), ..share })
        });
        Ok(Self {
            chart: survey.durations.chart("Time for an item".into(), words::time),
            slowest: slowest.collect::<anyhow::Result<_>>()?,
            phases: phases(survey),
            stragglers: slow
                .iter()
                .filter(|(seconds, _)| straggles(*seconds))
                .map(|&(_, index)| index)
                .collect(),
        })
    }
}

fn phases(survey: &Survey) -> Vec<Share> {
    let mut phases = Vec::from_iter(survey.phases.iter().map(|(name, &seconds)| (name, seconds)));
    phases.sort_by(|a, b| b.1.total_cmp(&a.1));
    let percent = |seconds: f64| format!("{:.0}%", 100.0 * seconds / survey.wall_sec.max(1e-6));
    phases
        .iter()
        .take(SHOWN)
        .map(|&(name, seconds)| Share::new(name, seconds, phases[0].1, percent(seconds)))
        .collect()
}
