//! Follows the `{state}` of unfinished items from attempt to attempt.

use super::{Checkpoint, Current, Ledger};
use crate::{
    journal::Place,
    model::{
        Digest,
        event::{Ended, Fate},
    },
};

impl Ledger {
    /// The version of the program that an attempt's work is due to. That is the version of the checkpoint that it
    /// went on from, unless the user has accepted that one.
    pub(super) fn version_behind(&self, ended: &Ended) -> Option<Digest> {
        let inherited = self.checkpoints.get(&ended.item).and_then(|saved| self.version_of(&saved.last));
        let own = ended.result.program.or(self.program.digest());
        inherited.filter(|&version| !self.is_kept(version)).or(own)
    }

    pub(super) fn note_checkpoint(&mut self, ended: &Ended, place: Place, version: Option<u32>) {
        let earlier = self.checkpoints.remove(&ended.item);
        if ended.fate == Fate::Accepted && ended.result.error.is_none() {
            return;
        }
        let Some(folder) = ended.result.state.or(earlier.map(|earlier| earlier.folder)) else { return };
        let is_contested = ended.result.log.is_none()
            || ended.fate == Fate::Lost
            || earlier.is_some_and(|earlier| earlier.is_contested && earlier.folder == folder);
        let last = Current::of(ended, place, version);
        self.checkpoints.insert(ended.item, Checkpoint { folder, last, is_contested });
    }
}
