//! Which judges are still asked. All the checkers of a pool share it.

use tallyho_core::model::{Code, Problem};

use crate::protocol::checker::Judge;

/// A judge is suspended for the rest of the term after this many timeouts in a row, or in all.
const TIMEOUTS_IN_A_ROW: u32 = 3;
const TIMEOUTS_IN_ALL: u32 = 10;

pub struct Standings(Vec<Standing>);

#[derive(Clone, Default)]
struct Standing {
    /// Why it is no longer asked: the problem that every outcome gets in place of its opinion.
    absence: Option<Problem>,
    timeouts_in_a_row: u32,
    timeouts: u32,
}

impl Standings {
    pub fn new(judges: usize) -> Self {
        Self(vec![Standing::default(); judges])
    }

    pub fn is_absent(&self, at: usize) -> bool {
        self.0.get(at).is_none_or(|standing| standing.absence.is_some())
    }

    /// Stops asking a judge that cannot be loaded, and says whether that is news.
    pub fn dismiss(&mut self, at: usize, problem: &Problem) -> bool {
        let standing = self.0.get_mut(at).filter(|standing| standing.absence.is_none());
        standing.map(|standing| standing.absence = Some(problem.clone())).is_some()
    }

    /// Adds the absent judges to those that an outcome is `excused` from.
    pub fn excuse(&self, excused: &mut Vec<(usize, Problem)>) {
        for (at, standing) in self.0.iter().enumerate() {
            if let Some(problem) = standing.absence.as_ref().filter(|_| !has(excused, at)) {
                excused.push((at, problem.clone()));
            }
        }
    }

    /// Notes that every judge but the `excused` answered in time.
    pub fn answered(&mut self, excused: &[(usize, Problem)]) {
        for (at, standing) in self.0.iter_mut().enumerate() {
            if !has(excused, at) {
                standing.timeouts_in_a_row = 0;
            }
        }
    }

    pub fn timed_out(&mut self, at: usize, judge: &Judge) {
        let Some(standing) = self.0.get_mut(at) else { return };
        standing.timeouts += 1;
        standing.timeouts_in_a_row += 1;
        if standing.timeouts_in_a_row >= TIMEOUTS_IN_A_ROW || standing.timeouts >= TIMEOUTS_IN_ALL {
            let predicate = format!(
                "did not judge this outcome: it was suspended after {} timeouts; \
                 fix it or raise --validator-timeout, then run `tallyho audit`",
                standing.timeouts
            );
            standing.absence.get_or_insert_with(|| judge.problem(Code::ValidatorSkipped, &predicate));
        }
    }
}

fn has(excused: &[(usize, Problem)], at: usize) -> bool {
    excused.iter().any(|(judge, _)| *judge == at)
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyho_core::model::Digest;

    /// How many of `outcomes` a judge is asked about, if it times out on every `period`th.
    fn asked(outcomes: usize, period: usize) -> usize {
        let (mut standings, judge) = (Standings::new(1), Judge::Schema(Digest::of(b"")));
        for outcome in 1..=outcomes {
            match outcome % period {
                _ if standings.is_absent(0) => return outcome - 1,
                0 => standings.timed_out(0, &judge),
                _ => standings.answered(&[]),
            }
        }
        outcomes
    }

    #[test]
    fn timeouts_cost_a_bounded_time_however_they_are_spread() {
        assert_eq!(asked(100_000, 1), 3);
        assert_eq!(asked(100_000, 2), 20);
    }

    #[test]
    fn a_few_scattered_timeouts_do_not_suspend() {
        assert_eq!(asked(100, 11), 100);
    }
}
