//! Stores checked work in its run folder and hands it to Slurm, or else puts the folder back as it was.

use std::fs;

use tallyho_core::{
    ledger::Run,
    model::{Job, Refusal, Settings},
    rundir::{RunDir, files},
};

use super::job;
use crate::{
    launch::slurm::{self, Script, Submission},
    run::{Preview, join, resume::Planned, start::NewRun},
};

/// Work that has passed the checks.
pub enum Checked {
    New(Box<NewRun>),
    Old(Box<Run>, Box<Planned>),
    /// With the settings for the nodes that are to join.
    Joined(Box<Run>, Box<Settings>),
}

impl Checked {
    pub fn job(&self) -> &Job {
        match self {
            Self::New(new) => &new.intake.job,
            Self::Old(run, _) | Self::Joined(run, _) => &run.spec.job,
        }
    }

    pub fn settings(&self) -> &Settings {
        match self {
            Self::New(new) => &new.plan.settings,
            Self::Old(_, planned) => &planned.plan.settings,
            Self::Joined(_, settings) => settings,
        }
    }

    pub fn preview(&self) -> anyhow::Result<Preview> {
        match self {
            Self::New(new) => Ok(new.preview()),
            Self::Old(run, planned) => planned.preview(run),
            Self::Joined(..) => Err(Refusal::new("join has no --dry-run").into()),
        }
    }

    /// If Slurm refuses the job, the folder is left as it was.
    pub fn submit(
        self,
        dir: &RunDir,
        script: &Script,
        submission: &mut Submission,
        earlier: Option<&Submission>,
    ) -> anyhow::Result<slurm::BatchJob> {
        let (is_new, existed) = (matches!(self, Self::New(_)), dir.root().exists());
        match self {
            Self::New(new) => drop(new.store(dir.clone().reserve()?)?),
            Self::Old(run, _) => submission.first_term = job::next_term(&run),
            Self::Joined(run, _) => submission.first_term = join::first_term(&run),
        }
        let path = submission.script(dir);
        let earlier_script = fs::read(&path).ok();
        let hand_over = || {
            let unwritable = |error: &dyn std::fmt::Display| Refusal::new(error.to_string());
            fs::create_dir_all(dir.join("logs")).map_err(|error| unwritable(&error))?;
            files::replace(&path, script.text().as_bytes()).map_err(|error| unwritable(&error))?;
            submission.write(dir).map_err(|error| unwritable(&error))?;
            script.submit(dir, submission)
        };
        let job = hand_over().inspect_err(|_| {
            if let Some(text) = &earlier_script {
                let _ = files::replace(&path, text);
            }
            submission.take_back(dir, earlier);
            if is_new {
                fs::read_dir(dir.root())
                    .into_iter()
                    .flatten()
                    .flatten()
                    .for_each(|ours| files::discard(&ours.path()));
                let _ = (!existed).then(|| fs::remove_dir(dir.root()));
            }
        })?;
        let replaced =
            earlier.filter(|it| it.jobs.is_some() && !submission.is_addition).and_then(|it| it.job.as_ref());
        replaced
            .map_or(Ok(()), |array| array.mark_cancelled(dir))
            .unwrap_or_else(|error| tracing::warn!("{error}"));
        submission.job = Some(job.clone());
        // The job is queued whatever happens here, and it adds its id itself when it starts.
        submission.write(dir).unwrap_or_else(|error| tracing::warn!("{error}"));
        Ok(job)
    }
}
