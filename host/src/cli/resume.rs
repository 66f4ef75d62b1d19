//! The arguments of `resume`.

use std::path::PathBuf;

use super::{closing, flags::WorkArgs, launcher::LauncherArgs};
use crate::run::{Exit, Redo, Resume};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct ResumeArgs {
    /// The run folder
    dir: PathBuf,
    /// Run these finished items again, keeping their history; may be a list
    #[arg(long, value_enum, value_name = "WHICH", value_delimiter = ',', help_heading = "Items")]
    redo: Vec<Redo>,
    /// Run the items in this file again: one id a line, or - for standard input
    #[arg(long, value_name = "FILE", help_heading = "Items")]
    redo_ids: Option<PathBuf>,
    /// Accept the outcomes and checkpoints that an earlier version of the program made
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
    pub fn resume(self) -> (Resume, bool) {
        let Self { dir, redo, redo_ids, keep_stale, no_setup, work, launcher } = self;
        (
            Resume {
                dir,
                redo,
                redo_ids,
                keep_stale,
                no_setup,
                work: work.work(),
                launcher: launcher.choice(),
            },
            work.json,
        )
    }

    pub fn run(self) -> anyhow::Result<Exit> {
        let (resume, json) = self.resume();
        closing::print(resume.run()?, json)
    }
}
