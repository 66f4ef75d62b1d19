//! What the ledger keeps of each item: about 100 bytes, however large its record.

use crate::{
    journal::Place,
    model::{
        AttemptId, Charges, Problem, SlotId,
        event::{Ended, Staging},
    },
};

#[derive(Clone, Copy, Debug, Default)]
pub struct ItemState {
    /// How many were ever started.
    pub attempts: u32,
    /// Since it was last reopened.
    pub charges: Charges,
    /// Its latest attempt succeeded, and has been reopened.
    pub is_redo: bool,
    /// Nobody saw its latest attempt end, so that may have brought its node down.
    pub was_cut_off: bool,
    pub standing: Standing,
    /// It has taken over the id, the place and the count of attempts of an earlier item.
    pub is_successor: bool,
    pub current: Option<Current>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Active,
    /// It has changed or is gone. It has no outcome and gets none.
    Retired,
    /// The journal has lost the update that brought it.
    Unknown,
}

/// An item's outcome.
#[derive(Clone, Copy, Debug)]
pub struct Current {
    pub attempt: AttemptId,
    pub slot: SlotId,
    pub place: Place,
    pub succeeded: bool,
    /// It names inputs or outputs, which may change behind its back.
    pub has_files: bool,
    pub has_warnings: bool,
    pub staging: Option<Staging>,
    /// The latest, which may be out of date.
    pub verdict: Option<Judgement>,
    /// An index into the ledger's versions of the program.
    pub(super) version: Option<u32>,
}

impl Current {
    pub(super) fn of(
        Ended { attempt, slot, result, .. }: &Ended,
        place: Place,
        version: Option<u32>,
    ) -> Self {
        Self {
            attempt: *attempt,
            slot: *slot,
            place,
            succeeded: result.error.is_none(),
            has_files: !result.stamps.is_empty() || !result.artifacts.is_empty(),
            has_warnings: !result.warnings.is_empty(),
            staging: result.staging,
            verdict: None,
            version,
        }
    }
}

/// The gist of a verdict.
#[derive(Clone, Copy, Debug)]
pub struct Judgement {
    pub place: Place,
    /// It has neither problems nor warnings.
    pub is_empty: bool,
    pub has_errors: bool,
    /// A problem speaks against the work itself.
    pub flags_item: bool,
}

impl Judgement {
    pub(super) fn of(problems: &[Problem], place: Place) -> Self {
        let errors = || problems.iter().filter(|problem| problem.is_error());
        Self {
            place,
            is_empty: problems.is_empty(),
            has_errors: errors().next().is_some(),
            flags_item: errors().any(|problem| problem.code.flags_item()),
        }
    }
}

/// A `{state}` folder that an item's next attempt goes on from.
#[derive(Clone, Copy, Debug)]
pub struct Checkpoint {
    /// The attempt after which it is named.
    pub folder: AttemptId,
    /// The last attempt that had it, under the version of the program that its content is due to.
    pub last: Current,
    /// An attempt that had it may still be running.
    pub is_contested: bool,
}
