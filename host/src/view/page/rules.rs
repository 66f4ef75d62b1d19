//! The rules' tallies, the distributions that were compared, and the waivers.

use minijinja::{Value, context};
use tallyho_core::{
    ledger::{Run, Summary, summary::Waived},
    model::{Comparison, Tally},
};

use crate::view::words;

const BINS: usize = 32;

pub fn tallies(summary: &Summary) -> Vec<Value> {
    let tally = |&Tally { ref name, passed, total, holds }| {
        let percent = (100 * u128::from(passed)).checked_div(total.into()).unwrap_or(100) as u32;
        context! { name => words::line(name, 100), passed, total, holds, percent }
    };
    summary.tallies.iter().map(tally).collect()
}

pub fn waivers(summary: &Summary) -> Vec<Value> {
    let waiver = |Waived { item, waiver }: &Waived| {
        let [id, reason, by] = [item.as_str(), &waiver.reason, &waiver.by].map(|text| words::line(text, 600));
        context! { id, reason, by, at => words::moment(waiver.at.as_microsecond()) }
    };
    summary.waivers.iter().map(waiver).collect()
}

pub fn comparisons(run: &Run) -> Vec<Value> {
    run.ledger.whole.verdict.iter().flat_map(|verdict| &verdict.comparisons).filter_map(chart).collect()
}

/// Both are drawn as shares on one axis. The outermost hundredths lie in the end bins, so no outlier squeezes the rest.
fn chart(Comparison { name, note, values, baseline }: &Comparison) -> Option<Value> {
    let mut all = [&values[..], baseline].concat();
    all.sort_by(f64::total_cmp);
    let (least, most) = (*all.get(all.len() / 200)?, all[all.len() - 1 - all.len() / 200]);
    let [ours, theirs] = [values, baseline].map(|values| {
        let mut shares = [0.0; BINS];
        for value in values {
            let place = (value / 2.0 - least / 2.0) / (most / 2.0 - least / 2.0);
            shares[((place * BINS as f64) as usize).min(BINS - 1)] += 1.0 / values.len() as f64;
        }
        shares
    });
    let fullest = ours.into_iter().chain(theirs).fold(0.0, f64::max);
    let [ours, theirs] = [ours, theirs].map(|shares| {
        let steps = shares.map(|share| format!("V{:.0}h1", 100.0 - 98.0 * share / fullest));
        format!("M0 100{}V100", steps.concat())
    });
    let ([least, most], [name, note]) =
        ([least, most].map(|end| words::figure(end, 4)), [name, note].map(|text| words::line(text, 300)));
    Some(context! { name, note, least, most, ours, theirs, bins => BINS })
}
