//! How fast a term has been going of late.

use std::collections::VecDeque;

use super::words::between;

/// The rate is taken over at least this time and these many items, where there have been as many.
const WINDOW_SECONDS: f64 = 30.0;
const WINDOW_ITEMS: u32 = 200;

/// Times in microseconds, about a second apart at the least, with how much was done by then.
#[derive(Default)]
pub struct Pace(VecDeque<(i64, u32)>);

impl Pace {
    pub fn since(at: i64) -> Self {
        Self([(at, 0)].into())
    }

    /// The first note marks when the work began.
    pub fn note(&mut self, at: i64, done: u32) {
        if self.0.back().is_none_or(|&(then, before)| done > before && between(then, at) >= 1.0) {
            self.0.push_back((at, done));
        }
        let suffices = |&(then, before): &(i64, u32)| {
            between(then, at) >= WINDOW_SECONDS && done.saturating_sub(before) >= WINDOW_ITEMS
        };
        while self.0.get(1).is_some_and(suffices) {
            self.0.pop_front();
        }
    }

    /// Items a second, once anything can be said.
    pub fn rate(&self, now: i64, done: u32) -> Option<f64> {
        let &(then, before) = self.0.front()?;
        let seconds = between(then, now);
        (done > before && seconds >= 0.5).then(|| f64::from(done - before) / seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: i64 = 1_000_000;

    #[test]
    fn the_rate_forgets_a_fast_start() {
        let mut pace = Pace::default();
        let done = |second: u32| second.min(10) * 1000 + second.saturating_sub(10) * 10;
        (0..=100).for_each(|second| pace.note(i64::from(second) * SECOND, done(second)));
        assert_eq!(pace.rate(100 * SECOND, done(100)), Some(10.0));
        assert!(pace.0.len() < 40);
    }

    #[test]
    fn slow_items_are_averaged_over_many() {
        let mut pace = Pace::default();
        pace.note(0, 0);
        assert_eq!(pace.rate(599 * SECOND, 0), None);
        (1..=3).for_each(|wave| pace.note(i64::from(wave) * 600 * SECOND, wave * 6));
        assert_eq!(pace.rate(1800 * SECOND, 18), Some(0.01));
    }
}
