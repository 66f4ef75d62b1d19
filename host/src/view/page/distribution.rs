//! The distribution of any amount of numbers, in bounded memory.

use serde::Serialize;

use crate::view::words;

/// The shape and the quantiles are those of a random sample of this size. The extremes are exact.
const SAMPLE: usize = 20_000;
const BINS: usize = 32;

pub struct Distribution {
    count: u64,
    least: f64,
    most: f64,
    sample: Vec<f64>,
    /// Seeded, so that the same run gives the same page.
    random: fastrand::Rng,
}

#[derive(Serialize)]
pub struct Chart {
    name: String,
    note: String,
    least: String,
    median: String,
    p95: String,
    most: String,
    /// None where all values are the same.
    bins: Vec<Bin>,
}

#[derive(Serialize)]
struct Bin {
    /// In percent of the fullest.
    height: u32,
    title: String,
}

impl Default for Distribution {
    fn default() -> Self {
        let random = fastrand::Rng::with_seed(1);
        Self { count: 0, least: f64::INFINITY, most: f64::NEG_INFINITY, sample: Vec::new(), random }
    }
}

impl Distribution {
    pub fn add(&mut self, value: f64) {
        (self.count, self.least, self.most) = (self.count + 1, self.least.min(value), self.most.max(value));
        if self.sample.len() < SAMPLE {
            self.sample.push(value);
        } else if let Some(replaced) = self.sample.get_mut(self.random.u64(..self.count) as usize) {
            *replaced = value;
        }
    }

    pub fn quantile(&mut self, share: f64) -> Option<f64> {
        let at = share * self.sample.len().checked_sub(1)? as f64;
        self.sample.sort_by(f64::total_cmp);
        let (below, above) = (self.sample[at.floor() as usize], self.sample[at.ceil() as usize]);
        Some(below * (1.0 - at.fract()) + above * at.fract())
    }

    /// With enough digits to tell the bins apart, also for values such as dates that differ only late.
    pub fn chart_of_figures(&mut self, name: String) -> Option<Chart> {
        let spread = (self.most - self.least) / self.least.abs().max(self.most.abs());
        let digits = if spread > 0.0 { ((3.0 - spread.log10()) as usize).clamp(4, 16) } else { 7 };
        self.chart(name, |value| words::figure(value, digits))
    }

    pub fn chart(&mut self, name: String, spell: impl Fn(f64) -> String) -> Option<Chart> {
        let (median, p95) = (self.quantile(0.5)?, self.quantile(0.95)?);
        let scale = Scale::of(self, median);
        let mut note = words::count(self.count, "value");
        if self.count > SAMPLE as u64 {
            note += &format!(", {} sampled", words::number(SAMPLE as u64));
        }
        if scale.is_logarithmic {
            note += ", log scale";
        }
        let bins = if self.least < self.most { self.bins(&scale, &spell) } else { Vec::new() };
        let [least, median, p95, most] = [self.least, median, p95, self.most].map(spell);
        Some(Chart { name, note, least, median, p95, most, bins })
    }

    fn bins(&self, scale: &Scale, spell: impl Fn(f64) -> String) -> Vec<Bin> {
        let mut counts = vec![0u64; scale.bins];
        self.sample.iter().for_each(|&value| counts[scale.bin(value)] += 1);
        for extreme in [self.least, self.most] {
            counts[scale.bin(extreme)] = counts[scale.bin(extreme)].max(1);
        }
        let fullest = counts.iter().copied().max().unwrap_or(1);
        let bin = |(at, &count): (usize, &u64)| {
            let range = match scale.is_whole {
                true => spell(self.least + at as f64),
                false => format!("{} to {}", spell(scale.edge(at)), spell(scale.edge(at + 1))),
            };
            // A single outlier must not vanish.
            let height = if count == 0 { 0 } else { (count * 100 / fullest).max(4) as u32 };
            Bin { height, title: format!("{range}: {}", words::number(count)) }
        };
        counts.iter().enumerate().map(bin).collect()
    }
}

struct Scale {
    bins: usize,
    /// Logarithms, or else halves so that their difference is finite.
    ends: (f64, f64),
    is_logarithmic: bool,
    /// Each bin is one whole number.
    is_whole: bool,
}

impl Scale {
    fn of(&Distribution { least, most, ref sample, .. }: &Distribution, median: f64) -> Self {
        let is_whole = most - least < BINS as f64 && sample.iter().all(|value| value.fract() == 0.0);
        // Otherwise half of the values would share the first few bins.
        let is_logarithmic = !is_whole && least > 0.0 && most / median > 12.0;
        let ends = if is_logarithmic { (least.ln(), most.ln()) } else { (least / 2.0, most / 2.0) };
        let bins = if is_whole { (most - least) as usize + 1 } else { BINS };
        Self { bins, ends, is_logarithmic, is_whole }
    }

    fn bin(&self, value: f64) -> usize {
        let (place, (first, last)) = (if self.is_logarithmic { value.ln() } else { value / 2.0 }, self.ends);
        (((place - first) / (last - first) * self.bins as f64) as usize).min(self.bins - 1)
    }

    fn edge(&self, bin: usize) -> f64 {
        let place = self.ends.0 + (self.ends.1 - self.ends.0) * (bin as f64 / self.bins as f64);
        if self.is_logarithmic { place.exp() } else { place * 2.0 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(values: impl IntoIterator<Item = f64>) -> Chart {
        let mut distribution = Distribution::default();
        values.into_iter().for_each(|value| distribution.add(value));
        distribution.chart_of_figures(String::new()).unwrap()
    }

    #[test]
    fn one_outlier_in_many_values_still_shows() {
        let chart = chart((0..200_000).map(|n| if n == 150_000 { -1e6 } else { f64::from(n % 1000) }));
        assert_eq!((chart.least.as_str(), chart.bins[0].height), ("-1,000,000", 4));
        assert!((480.0..520.0).contains(&chart.median.parse::<f64>().unwrap()), "{}", chart.median);
        assert_eq!(chart.note, "200,000 values, 20,000 sampled");
    }

    #[test]
    fn a_few_whole_numbers_get_a_bin_each() {
        let titles = Vec::from_iter(chart([3.0, 5.0, 5.0, 6.0]).bins.into_iter().map(|bin| bin.title));
        assert_eq!(titles, ["3: 1", "4: 0", "5: 2", "6: 1"]);
    }

    #[test]
    fn values_that_differ_only_late_are_told_apart() {
        let chart = chart([60_123.451_2, 60_123.459_8]);
        assert_eq!([chart.least, chart.most], ["60,123.4512", "60,123.4598"]);
    }

    #[test]
    fn the_extremes_of_floats_are_binned() {
        let bins = chart([f64::MIN, 0.5, f64::MAX]).bins;
        assert_eq!(Vec::from_iter((0..BINS).filter(|&at| bins[at].height > 0)), [0, 16, 31]);
        assert!(chart([7.0, 7.0]).bins.is_empty());
    }
}
