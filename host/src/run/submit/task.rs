//! What a batch job is to do.

use crate::run::{
    Resume, Start,
    start::{NewRun, ProgramCheck},
};

/// What a job is to do.
pub enum Task {
    Start(Box<Start>),
    Resume(Box<Resume>),
}

impl Task {
    pub fn as_resume(&self) -> Resume {
        match self {
            Self::Start(start) => Resume::plain(&start.out, &start.work, &start.launcher),
            Self::Resume(resume) => (**resume).clone(),
        }
    }

    pub fn new_run(&self, check: ProgramCheck) -> anyhow::Result<Option<NewRun>> {
        match self {
            Self::Start(start) => start.prepare(check).map(Some),
            Self::Resume(_) => Ok(None),
        }
    }
}
