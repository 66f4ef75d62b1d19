//! Whether anybody still owns a run.

use std::time::{Duration, SystemTime};

use super::{Run, witness};
use crate::{
    journal,
    model::{Term, event::Identity},
    rundir::{Liveness, RunDir},
};

/// How long an owner that cannot be seen to have died must be silent before it is taken for dead.
const EXPIRY: Duration = Duration::from_secs(10);
/// The same for a segment without a first line, which its owner writes at once.
const EXPIRY_UNNAMED: Duration = Duration::from_secs(2);

/// A run that nobody has taken so long after its handover is stopped.
const HANDOVER: Duration = Duration::from_secs(60);

/// The owner of a term that has not ended.
#[derive(Clone, Debug)]
pub struct Owner {
    pub term: Term,
    pub identity: Option<Identity>,
}

impl Owner {
    pub fn liveness(&self) -> Liveness {
        self.identity.as_ref().map_or(Liveness::Unknown, Identity::liveness)
    }

    /// Whether it is taken for dead once its lease has gone unrenewed for so long. One that is only suspended is not.
    pub fn is_gone_after(&self, silence: Duration) -> bool {
        match self.liveness() {
            Liveness::Unknown => silence >= if self.identity.is_some() { EXPIRY } else { EXPIRY_UNNAMED },
            known => known == Liveness::Dead,
        }
    }

    /// Whether it has since died or ended its term. A term's first summary is of its first line, and its
    /// second is its last act.
    pub fn has_left(&self, dir: &RunDir) -> bool {
        let witness = witness::witness(dir).ok().flatten();
        witness.is_some_and(|(term, last)| (term, last.line) > (self.term, 1))
            || self.liveness() == Liveness::Dead
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.identity {
            Some(identity) => identity.fmt(f),
            None => f.write_str("a process that has not yet given its name"),
        }
    }
}

impl Run {
    /// The owner of the last term, unless that term has ended. It may have died.
    pub fn last_owner(&self) -> Option<Owner> {
        let term = self
            .reading
            .seals
            .iter()
            .map(|seal| seal.term)
            .rfind(|term| !self.ledger.waiving_terms.contains(term))?;
        let state = self.ledger.terms.get(&term);
        let identity = state.map(|state| state.start.owner.clone());
        state.is_none_or(|state| !state.ended).then_some(Owner { term, identity })
    }

    /// The owner, if it still renews its lease. Unless it is known to be dead, this takes up to ten seconds.
    pub fn active_owner(&self) -> Option<Owner> {
        let owner = self.last_owner().filter(|owner| owner.liveness() != Liveness::Dead)?;
        let expires = |time| journal::await_expiry(&self.dir.journal(), owner.term, time);
        let expired = expires(EXPIRY_UNNAMED)
            && (owner.identity.is_none() || {
                tracing::info!("{owner} owns the run but is silent; waiting for its lease to expire");
                expires(EXPIRY - EXPIRY_UNNAMED)
            });
        (!expired).then_some(owner)
    }

    /// The member to which the run is being handed over. Attempts are running, although it has no owner.
    pub fn heir(&self) -> Option<&str> {
        let (term, state) = self.ledger.last_term().filter(|_| self.last_owner().is_none())?;
        let is_recent = |ended: SystemTime| ended.elapsed().unwrap_or_default() < HANDOVER;
        state
            .heir
            .as_deref()
            .filter(|_| journal::renewed_at(&self.dir.journal(), term).is_some_and(is_recent))
    }

    /// Like [`active_owner`](Self::active_owner), but one that is only suspended counts too.
    pub fn living_owner(&self) -> Option<Owner> {
        self.last_owner().filter(|owner| owner.liveness() == Liveness::Alive).or_else(|| self.active_owner())
    }
}
