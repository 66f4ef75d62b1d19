//! The coordinator: owns a run for one term. It orders all events, and alone writes the journal.

mod book;
mod capture;
mod commit;
mod deadline;
mod dispatch;
mod finalize;
mod judging;
mod launcher;
mod narration;
mod nodes;
mod recovery;
mod remains;
mod signals;
mod term;
mod version;

use book::Book;
pub use deadline::TimeLimit;
pub use launcher::{Cluster, Launcher, check_trust, place};
pub use signals::Signals;

use crate::{
    journal::SyncError,
    ledger::{Run, Summary},
    model::{
        Checks, Digest, ItemIndex, Refusal, Settings, Snapshot, Stop, StopReason,
        event::{Event, TermKind},
    },
    rundir::FileError,
};

/// What a term is to do.
pub struct Plan {
    pub kind: TermKind,
    pub checks: Checks,
    pub settings: Settings,
    /// Components and schemas that the run does not hold yet.
    pub components: Vec<Vec<u8>>,
    /// Run only the first so many pending items.
    pub limit: Option<u32>,
    /// Items to run again, and the flags that asked for it.
    pub redo: Option<(Vec<ItemIndex>, String)>,
    /// The program as it is now.
    pub program: Option<Snapshot>,
    /// Earlier versions of the program whose outcomes the user accepts.
    pub keep_stale: Vec<Digest>,
    /// Items whose `{state}` is stale, and is set aside.
    pub afresh: Vec<ItemIndex>,
    pub finalize: Finalize,
    pub profile_first: Option<u32>,
}

/// When the workload's finalizer runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finalize {
    /// Once every item has succeeded and the audit is clean.
    Complete,
    /// Also on the good items alone.
    Partial,
    Never,
}

impl Plan {
    /// A term that changes nothing, and goes on where the last one ended.
    pub fn continuing(run: &Run, kind: TermKind) -> Self {
        Self::new(kind, run.ledger.checks.clone(), run.ledger.settings.clone())
    }

    pub fn new(kind: TermKind, checks: Checks, settings: Settings) -> Self {
        Self {
            kind,
            checks,
            settings,
            components: Vec::new(),
            limit: None,
            redo: None,
            program: None,
            keep_stale: Vec::new(),
            afresh: Vec::new(),
            finalize: Finalize::Complete,
            profile_first: None,
        }
    }
}

/// How a term left its run.
pub struct Conclusion {
    pub run: Run,
    pub summary: Summary,
    /// Why the summary is not in the run folder, if it is not.
    pub unsaved: Option<String>,
}

/// What ends a term at once, after which nothing more is appended.
#[derive(Debug, thiserror::Error)]
enum Fatal {
    #[error("another process has taken the run over")]
    Deposed,
    #[error(transparent)]
    Write(#[from] FileError),
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}

impl From<SyncError> for Fatal {
    fn from(error: SyncError) -> Self {
        match error {
            SyncError::Deposed => Self::Deposed,
            SyncError::File(error) => Self::Write(error),
        }
    }
}

/// Refuses a run that somebody else is working on. Taking over needs proof of death or an expired lease.
pub fn check_vacant(run: &Run) -> Result<(), Refusal> {
    run.active_owner().map_or(Ok(()), |owner| {
        Err(Refusal::new(format!("{} is in use: its owner is {owner}", run.dir.given().display()))
            .hint(format!("wait for it to end, or stop it with `{}`", run.dir.command("cancel"))))
    })
}

/// Takes a vacant run and drives one term to its end. `watch` is shown the run a few times a second.
pub async fn conduct(
    run: Run,
    plan: Plan,
    launcher: Launcher,
    signals: Signals,
    watch: &mut dyn FnMut(&Run),
) -> anyhow::Result<Conclusion> {
    crate::process::allow_many_files();
    let dir = run.dir.clone();
    let ending = async {
        let mut book = Book::begin(run, &plan)?;
        recovery::prepare(&mut book, &plan)?;
        let stop = term::drive(&mut book, &plan, launcher, signals, watch).await?;
        book.record(Event::End { stop })?;
        book.sync()?;
        Ok(book)
    };
    let stop = match ending.await {
        Ok(book) => return book.conclude(),
        Err(Fatal::Other(error)) => return Err(error),
        Err(Fatal::Write(error)) => error.into(),
        Err(deposed @ Fatal::Deposed) => Stop::new(StopReason::TakenOver, deposed.to_string()),
    };
    // The ledger in memory may know of more than the disk took.
    let run = Run::open_with(dir, None, |_| ())?;
    let mut summary = Summary::of(&run)?;
    let unsaved = (stop.reason == StopReason::TakenOver).then(|| stop.detail.clone());
    summary.stop(stop);
    let unsaved = unsaved.or_else(|| summary.write(&run.dir).err().map(|error| error.to_string()));
    Ok(Conclusion { run, summary, unsaved })
}
