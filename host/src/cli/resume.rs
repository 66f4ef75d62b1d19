//! The arguments of `resume`.

use std::path::PathBuf;

use tallyho_core::model::Refusal;

use super::{closing, flags::WorkArgs, intake::SourceArgs, launcher::LauncherArgs};
use crate::run::{Exit, Redo, Resume};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ResumeArgs {
    /// The run folder
    dir: PathBuf,

    #[command(flatten)]
    source: SourceArgs,
    /// Run these finished items again, keeping their history; may be a list
    #[arg(long, value_enum, value_name = "WHICH", value_delimiter = ',', help_heading = "Items")]
    redo: Vec<Redo>,
    /// Run the items in this file again: one id a line, or - for standard input
    #[arg(long, value_name = "FILE", help_heading = "Items")]
    redo_ids: Option<PathBuf>,
    /// Accept the outcomes and checkpoints of an earlier version of the program, and the items of one of the source
    #[arg(long, help_heading = "Items")]
    keep_stale: bool,
    /// Do not source the file that the run was submitted with
    #[arg(long, help_heading = "Placement")]
    no_setup: bool,
    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    launcher: LauncherArgs,
}

impl ResumeArgs {
    /// With whether JSON is to be printed.
    pub fn resume(self) -> Result<(Resume, bool), Refusal> {
        let Self { dir, source, redo, redo_ids, keep_stale, no_setup, work, launcher } = self;
        source.check_used()?;
        let plain = Resume::plain(&dir, &work.work(), &launcher.choice());
        Ok((Resume { redo, redo_ids, keep_stale, no_setup, update: source.updating()?, ..plain }, work.json))
    }

    pub fn run(self) -> anyhow::Result<Exit> {
        let (resume, json) = self.resume()?;
        closing::print(resume.run()?, json)
    }
}
