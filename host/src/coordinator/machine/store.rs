//! All that the machine needs of a run: a real folder in a term, and memory in the simulation.

use std::path::Path;

use tallyho_core::{
    ledger::Ledger,
    model::{
        AttemptId, Case, FrozenItem, ItemId, ItemIndex, Problem, Recheck, Term,
        event::{Attempted, Event},
    },
};

use crate::coordinator::Fatal;

/// Keeps a line of the journal short, so that damage to one costs little.
pub const ITEMS_A_LINE: usize = 10_000;

pub trait Store {
    fn term(&self) -> Term;

    fn ledger(&self) -> &Ledger;

    /// Adds an event to the journal and to the ledger alike. It is written before any later effect is carried out.
    fn record(&mut self, event: Event) -> Result<(), Fatal>;

    /// Makes all that was recorded part of the run for good.
    fn sync(&mut self) -> Result<(), Fatal>;

    fn item(&self, index: ItemIndex) -> Result<FrozenItem, Fatal>;

    /// Reads an item's outcome back, for a checker.
    fn case(&mut self, index: ItemIndex, recheck: Recheck) -> Result<Option<Case>, Fatal>;

    /// Whether anything is in this folder of the run.
    fn has_files(&self, place: &Path) -> bool;

    /// Keeps the files of an attempt that will not be published, and says where in its `result`.
    fn keep_files(&mut self, id: &ItemId, attempt: AttemptId, result: &mut Attempted) -> Result<(), Fatal>;

    /// Moves the files of retired items out of the way.
    fn set_aside(&mut self, items: &[ItemIndex]) -> Result<(), Fatal>;

    /// `tallyho VERB DIR`, for a message.
    fn command(&self, verb: &str) -> String;

    /// Records a problem of the run as a whole, and tells the user at once.
    fn report(&mut self, problem: Problem) -> Result<(), Fatal> {
        tracing::warn!("{}: {}", problem.code, problem.message);
        self.record(Event::Problem(problem))
    }

    /// The same, unless this term has already said so.
    fn report_once(&mut self, problem: Problem) -> Result<(), Fatal> {
        let is_said =
            self.ledger().problems.iter().any(|(term, said)| *term == self.term() && *said == problem);
        if is_said { Ok(()) } else { self.report(problem) }
    }
}
