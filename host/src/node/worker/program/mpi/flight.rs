//! Follows the ranks through one attempt. There is no clock or socket here.

use std::{os::unix::process::ExitStatusExt, process::ExitStatus};

use tallyho_core::model::AttemptId;

use crate::protocol::rank::Note;

/// The first thing that went wrong. Ranks go by their numbers.
#[derive(Debug, PartialEq, Eq)]
pub enum Trouble {
    /// The program ended badly there.
    Ended(usize, ExitStatus),
    /// The program could not be started there.
    Failed(usize, String),
    /// A rank went while the program ran.
    TakenDown,
    /// A rank went before that.
    Absent(usize),
    Busy(usize),
    /// The worker was told to end the attempt.
    Stopped,
    /// These did not acknowledge their spawn in time.
    Silent(Vec<usize>),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Asked,
    Running,
    Succeeded,
}

pub struct Flight {
    attempt: AttemptId,
    ranks: Vec<State>,
}

impl Flight {
    pub fn new(attempt: AttemptId, ranks: usize) -> Self {
        Self { attempt, ranks: vec![State::Asked; ranks] }
    }

    /// A note about another attempt changes nothing.
    pub fn hear(&mut self, rank: usize, note: Note) -> Result<(), Trouble> {
        let Some(state) = self.ranks.get_mut(rank) else { return Ok(()) };
        match (note, *state) {
            (Note::Spawned(id), State::Asked) if id == self.attempt => *state = State::Running,
            (Note::Ended(id, 0), State::Running) if id == self.attempt => *state = State::Succeeded,
            (Note::Ended(id, status), State::Running) if id == self.attempt => {
                return Err(Trouble::Ended(rank, ExitStatus::from_raw(status)));
            }
            (Note::Failed(id, why), State::Asked) if id == self.attempt => {
                return Err(Trouble::Failed(rank, why));
            }
            (Note::Busy(id), State::Asked) if id == self.attempt => return Err(Trouble::Busy(rank)),
            (Note::Gone, State::Asked) => return Err(Trouble::Absent(rank)),
            (Note::Gone, State::Running) => return Err(Trouble::TakenDown),
            _ => {}
        }
        Ok(())
    }

    pub fn unacknowledged(&self) -> Vec<usize> {
        (0..self.ranks.len()).filter(|&rank| self.ranks[rank] == State::Asked).collect()
    }

    pub fn has_succeeded(&self) -> bool {
        self.ranks.iter().all(|&state| state == State::Succeeded)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyho_core::model::Term;

    const EARLIER: AttemptId = AttemptId(Term(1), 1);
    const NOW: AttemptId = AttemptId(Term(1), 2);

    #[test]
    fn late_notes_of_an_earlier_attempt_neither_fail_nor_finish_this_one() {
        let mut flight = Flight::new(NOW, 2);
        for note in [Note::Spawned(NOW), Note::Ended(EARLIER, 9), Note::Ended(EARLIER, 0)] {
            assert_eq!(flight.hear(0, note), Ok(()));
        }
        assert_eq!(flight.hear(1, Note::Spawned(EARLIER)), Ok(()));
        assert_eq!(flight.unacknowledged(), [1]);
        for (rank, note) in [(1, Note::Spawned(NOW)), (1, Note::Ended(NOW, 0)), (0, Note::Ended(NOW, 0))] {
            assert!(!flight.has_succeeded() && flight.hear(rank, note).is_ok());
        }
        assert!(flight.has_succeeded());
    }

    #[test]
    fn the_item_is_not_blamed_for_a_rank_that_went_before_its_spawn() {
        let mut flight = Flight::new(NOW, 2);
        flight.hear(0, Note::Spawned(NOW)).unwrap();
        assert_eq!(flight.hear(1, Note::Gone), Err(Trouble::Absent(1)));
        assert_eq!(flight.hear(0, Note::Gone), Err(Trouble::TakenDown));
    }
}
