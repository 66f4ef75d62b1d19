//! Applies the rules that need all of a run: gathers each one's values in one pass, and then judges them.

use std::hash::{DefaultHasher, Hash, Hasher};

use tallyho_sdk::{Outcome, RunFindings, Value};

use crate::{
    expression::{Expression, brief},
    rule::{Demand, Whole},
    statistics::{Sample, centre_and_spread},
};

/// With fewer values, nothing can be called an outlier.
const FEWEST: usize = 8;

/// One rule, with what it has read. Items go by their places among those that succeeded.
struct Column {
    rule: Whole,
    expression: Expression,
    breaks: Vec<(usize, Box<str>)>,
    hashes: Vec<([u64; 2], usize)>,
    numbers: Vec<(f64, usize)>,
    /// Items that lack the value have been reported at once.
    lacking: usize,
}

pub fn check(rules: Vec<Whole>, outcomes: impl Iterator<Item = Outcome<Value>>, findings: &mut RunFindings) {
    let (mut columns, mut ids) = (Vec::from_iter(rules.into_iter().map(Column::new)), Vec::<Box<str>>::new());
    for outcome in outcomes.filter(|outcome| outcome.record().is_some()) {
        columns.iter_mut().for_each(|column| column.read(ids.len(), &outcome, findings));
        ids.push(outcome.id().into());
    }
    for mut column in columns {
        let (broken, holds) = match column.rule.demand {
            Demand::Mostly(share) => column.mostly(share, &ids, findings),
            Demand::Unique => column.unique(&ids, findings),
            Demand::Within(sigma) => column.outliers(sigma, &ids, findings),
            Demand::Like { ref run, ref baseline, effect } => column.like(run, baseline, effect, findings),
        };
        findings.tally(
            &column.rule.code,
            ids.len() - broken - column.lacking,
            ids.len(),
            holds && column.lacking == 0,
        );
    }
}

/// Each way to judge gives how many items break the rule, and whether it holds.
impl Column {
    fn new(rule: Whole) -> Self {
        let (expression, (breaks, hashes, numbers, lacking)) =
            (Expression::stored(&rule.expression), Default::default());
        Self { rule, expression, breaks, hashes, numbers, lacking }
    }

    fn read(&mut self, place: usize, outcome: &Outcome<Value>, findings: &mut RunFindings) {
        let read = match self.rule.demand {
            Demand::Mostly(_) => {
                return self
                    .breaks
                    .extend(self.expression.holds(outcome).err().map(|why| (place, why.into())));
            }
            Demand::Unique => {
                self.expression.identity(outcome).map(|value| self.hashes.push((hash(&value), place)))
            }
            _ => self.expression.number(outcome).map(|number| self.numbers.push((number, place))),
        };
        if let Err(why) = read {
            self.lacking += 1;
            findings.item_error(outcome.id(), &self.rule.code, why);
        }
    }

    fn mostly(&self, share: f64, ids: &[Box<str>], findings: &mut RunFindings) -> (usize, bool) {
        let holds = ids.is_empty() || (ids.len() - self.breaks.len()) as f64 / ids.len() as f64 >= share;
        let report = if holds { RunFindings::item_warning } else { RunFindings::item_error };
        let bound = format!(
            "{} the {}% that may break it",
            if holds { "within" } else { "beyond" },
            brief(100.0 - 100.0 * share)
        );
        for (place, why) in &self.breaks {
            report(findings, &ids[*place], &self.rule.code, format!("{why} ({bound})"));
        }
        (self.breaks.len(), holds)
    }

    /// All of a group are flagged, as nothing tells which has the right to its value.
    fn unique(&mut self, ids: &[Box<str>], findings: &mut RunFindings) -> (usize, bool) {
        self.hashes.sort_unstable();
        let (Whole { code, expression, .. }, mut shared) = (&self.rule, 0);
        for group in self.hashes.chunk_by(|a, b| a.0 == b.0).filter(|group| group.len() > 1) {
            for (at, &(_, place)) in group.iter().enumerate() {
                let other = &ids[group[usize::from(at == 0)].1];
                findings.item_error(
                    &ids[place],
                    code,
                    format!("{expression} is the same as that of item {other}"),
                );
            }
            shared += group.len();
        }
        (shared, shared == 0)
    }

    fn outliers(&self, sigma: f64, ids: &[Box<str>], findings: &mut RunFindings) -> (usize, bool) {
        let (Whole { code, expression, .. }, mut count) = (&self.rule, 0);
        if self.numbers.len() < FEWEST {
            findings.warning(
                code,
                format!("{expression} has fewer than {FEWEST} values, too few to tell an outlier"),
            );
            return (0, true);
        }
        let (centre, spread) = centre_and_spread(self.values());
        for &(value, place) in
            self.numbers.iter().filter(|(value, _)| (value - centre).abs() > sigma * spread)
        {
            // The median moves with every other item, and to name it would let a waiver lapse.
            let side = if value > centre { "above" } else { "below" };
            let why = format!("{expression} = {value:?} is over {sigma} robust σ {side} the median");
            findings.item_error(&ids[place], code, why);
            count += 1;
        }
        (count, count == 0)
    }

    fn like(&self, run: &str, baseline: &Sample, effect: f64, findings: &mut RunFindings) -> (usize, bool) {
        let Whole { code, expression, .. } = &self.rule;
        if self.numbers.is_empty() {
            return (0, true);
        }
        let sample = Sample::of(self.values());
        let (gap, chance) = (sample.gap(baseline), sample.chance_gap(baseline));
        let (holds, limit) = (gap <= chance.max(effect), chance.max(effect));
        let note = format!("a gap of {gap:.3}, where {limit:.3} is allowed");
        let (ours, theirs) = (brief(sample.median()), brief(baseline.median()));
        if !holds {
            let why = format!(
                "{expression} is unlike that of {run}: its median is {ours} against {theirs}, and the distributions have {note}"
            );
            findings.error(code, why);
        } else if chance > 0.5 {
            let counts = format!("{} and {} values of {expression}", sample.count, baseline.count);
            findings.warning(code, format!("{counts} are too few to tell whether this run is like {run}"));
        }
        findings.compare(expression, &format!("against {run}: {note}"), &sample.values, &baseline.values);
        (if holds { 0 } else { sample.count }, holds)
    }

    fn values(&self) -> Vec<f64> {
        self.numbers.iter().map(|&(value, _)| value).collect()
    }
}

fn hash(text: &str) -> [u64; 2] {
    [0u8, 1].map(|salt| {
        let mut hasher = DefaultHasher::new();
        (salt, text).hash(&mut hasher);
        hasher.finish()
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use tallyho_sdk::json;

    use super::*;

    fn normal(random: &mut Rng, count: usize, shift: f64) -> Vec<f64> {
        let draw =
            |_| (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        (0..count).map(draw).map(|value| value + shift).collect()
    }

    fn errors(demand: Demand, values: impl IntoIterator<Item = impl Into<Value>>) -> usize {
        let (rule, mut findings) =
            (Whole { code: "c".into(), expression: "record.x".into(), demand }, RunFindings::default());
        check(
            vec![rule],
            values.into_iter().map(|x| Outcome::success(json!({"x": x.into()}))),
            &mut findings,
        );
        findings
            .as_slice()
            .iter()
            .filter(|(_, finding)| finding.severity == tallyho_sdk::Severity::Error)
            .count()
    }

    fn like(baseline: Vec<f64>) -> Demand {
        Demand::Like { run: String::new(), baseline: Sample::of(baseline), effect: crate::reading::EFFECT }
    }

    #[test]
    fn half_a_sigma_is_always_found_and_normal_samples_pass() {
        let (mut found, mut false_alarms, mut outliers) = (0, 0, 0);
        for seed in 0..200 {
            let random = &mut Rng::with_seed(seed);
            found += errors(like(normal(random, 1000, 0.0)), normal(random, 1000, 0.5));
            false_alarms += errors(like(normal(random, 1000, 0.0)), normal(random, 1000, 0.0));
            outliers += errors(Demand::Within(crate::reading::SIGMA), normal(random, 1000, 0.0));
        }
        println!("found {found}, false alarms {false_alarms}, outliers {outliers}");
        assert!(found == 200 && false_alarms <= 2 && outliers == 0);
    }

    #[test]
    fn a_shift_that_is_certain_but_slight_passes() {
        let random = &mut Rng::with_seed(1);
        assert_eq!(errors(like(normal(random, 50_000, 0.0)), normal(random, 50_000, 0.1)), 0);
    }

    #[test]
    fn ties_make_no_gap_and_no_outlier() {
        let flags = || (0..1000).map(|n| f64::from(n % 4 == 0));
        assert_eq!((errors(like(flags().collect()), flags()), errors(Demand::Within(6.0), flags())), (0, 0));
        assert_eq!(errors(Demand::Within(6.0), (0..100).map(|n| f64::from(n == 7))), 1);
    }

    #[test]
    fn equal_numbers_are_duplicates_however_they_are_written() {
        assert_eq!(errors(Demand::Unique, [json!(1), json!(1.0), json!("1"), json!(2)]), 2);
        assert_eq!(errors(Demand::Unique, [1u64 << 53, (1 << 53) + 1]), 0);
    }

    #[test]
    fn a_share_that_is_just_met_holds() {
        let with_breaks = |breaks| errors(Demand::Mostly(0.99), (0..100).map(|n| n >= breaks));
        assert_eq!([with_breaks(1), with_breaks(2)], [0, 2]);
    }
}
