//! Watches for the moment at which a member is to take a run over. Who gets it is decided by the journal alone.
//!
//! While the owner lives, this costs two looks at the folder, however long the journal is.

use std::time::{Duration, Instant, SystemTime};

use tallyho_core::{
    journal,
    ledger::Run,
    model::{Refusal, Term},
    rundir::RunDir,
};

use crate::coordinator::Succession;

/// The others leave a handover to its heir for so long.
const HEIRS_TIME: Duration = Duration::from_secs(8);
/// A lease is renewed four times within this. Each member adds up to as much, so that they do not all read the journal.
const SILENCE: Duration = Duration::from_secs(2);

pub struct Vacancy {
    dir: RunDir,
    member: String,
    term: Term,
    /// The lease as it was last seen, and since when it has been so.
    lease: Option<SystemTime>,
    since: Instant,
    /// After how much silence the journal is read again.
    patience: Duration,
}

impl Vacancy {
    pub fn new(dir: &RunDir, member: &str) -> Self {
        let term = journal::latest_term(&dir.journal(), Term::FIRST).unwrap_or(Term::FIRST);
        let (lease, since) = (journal::renewed_at(&dir.journal(), term), Instant::now());
        Self { dir: dir.clone(), member: member.into(), term, lease, since, patience: Duration::ZERO }
    }

    /// The run if it has no owner, with what its last term has handed over.
    pub fn look(&mut self) -> Result<Option<(Run, Option<Succession>)>, Refusal> {
        let folder = self.dir.journal();
        let term = journal::latest_term(&folder, self.term).unwrap_or(self.term);
        let lease = journal::renewed_at(&folder, term);
        if (term, lease) != (self.term, self.lease) {
            (self.term, self.lease, self.since, self.patience) =
                (term, lease, Instant::now(), jittered(SILENCE));
        }
        let (silence, succession) = (self.since.elapsed(), Succession::read(&self.dir, term));
        let is_due = match &succession {
            Some(succession) => succession.heir() == self.member || silence >= HEIRS_TIME + self.patience,
            None => silence >= self.patience,
        };
        if !is_due {
            return Ok(None);
        }
        let run = Run::open_with(self.dir.clone(), None, |_| ())?;
        let is_same_term = run.reading.last_term().is_none_or(|last| last == term);
        if is_same_term && run.last_owner().is_none_or(|owner| owner.is_gone_after(silence)) {
            // A term that has just ended writes this last.
            let is_coming =
                succession.is_none() && run.ledger.last_term().is_some_and(|(_, it)| it.heir.is_some());
            if !is_coming || silence >= SILENCE {
                return Ok(Some((run, succession)));
            }
        }
        self.patience = silence + jittered(SILENCE);
        Ok(None)
    }
}

fn jittered(time: Duration) -> Duration {
    time.mul_f64(1.0 + fastrand::f64() / 2.0)
}
