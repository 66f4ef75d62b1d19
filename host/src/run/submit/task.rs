//! What a batch job is to do.

use std::path::Path;

use tallyho_core::{
    ledger::Run,
    model::{Refusal, Settings},
};

use crate::run::{Join, Resume, Start, start::NewRun, work::ProgramCheck};

pub enum Task {
    Start(Box<Start>),
    Resume(Box<Resume>),
    Join(Box<Join>),
}

impl Task {
    pub fn as_resume(&self) -> Resume {
        match self {
            Self::Start(start) => Resume { no_setup: false, ..start.as_resume() },
            Self::Resume(resume) => (**resume).clone(),
            Self::Join(join) => join.as_resume(),
        }
    }

    /// Whether it is to do more than go on with the run as it is stored.
    pub fn has_orders(&self) -> bool {
        let Resume { update, work, .. } = self.as_resume();
        matches!(self, Self::Resume(_)) || update.is_some() || work.limit.is_some() || work.finalize_partial
    }

    /// The run's, with the flags for the job's own nodes.
    pub fn settings(&self, run: &Run) -> Settings {
        let mut settings = run.ledger.settings.clone();
        match self {
            Self::Join(join) => join.placement.apply(&mut settings),
            _ => self.as_resume().work.placement.apply(&mut settings),
        }
        settings
    }

    /// None if it goes on with a run that is there. A job that `waits` for others reads its source when it starts.
    pub fn new_run(&self, check: ProgramCheck, waits: bool) -> anyhow::Result<Option<NewRun>> {
        match self {
            Self::Start(start) if start.run_to_update()?.is_none() => start.prepare(check, waits).map(Some),
            _ => Ok(None),
        }
    }

    /// Refuses what the job, which reads it when it starts, could not.
    pub fn check_readable_later(&self) -> Result<(), Refusal> {
        let Resume { redo_ids, update, .. } = self.as_resume();
        let is_stream =
            |path: &&Path| path.starts_with("/dev") || *path == "-" || (path.exists() && !path.is_file());
        if let Some(path) = redo_ids.as_deref().filter(is_stream) {
            return Err(Refusal::new(format!("a batch job cannot read --redo-ids {}", path.display()))
                .hint("put the ids in a file"));
        }
        match update.and_then(|update| update.source).filter(|source| source.listing(Path::new("")).is_none())
        {
            Some(source) => Err(Refusal::new(format!("a batch job cannot read its update from {source}"))
                .hint("put the items in a file")),
            None => Ok(()),
        }
    }
}
