//! The arguments of `run` and `exec`.

use std::path::PathBuf;

use tallyho_core::model::Refusal;

use super::{
    checks::CheckArgs,
    closing,
    exec::ProgramArgs,
    flags::WorkArgs,
    intake::{OptionArgs, SourceArgs},
    launcher::LauncherArgs,
};
use crate::run::{Exit, JobRequest, Redo, Start};

#[derive(Debug, clap::Args)]
pub struct RunArgs {
    /// A bundled workload (subtract, dipoles, neighbours, minimal) or a .wasm file; FILE@sha256:HASH takes no other
    workload: String,
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    options: OptionArgs,
}

#[derive(Debug, clap::Args)]
pub struct ExecArgs {
    #[command(flatten)]
    start: StartArgs,
    #[command(flatten)]
    program: ProgramArgs,
}

#[derive(Debug, clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    source: SourceArgs,
    /// The run folder, which must be new or empty unless --update is given
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// With --update: also run these finished items again; may be a list
    #[arg(
        long,
        value_enum,
        value_name = "WHICH",
        value_delimiter = ',',
        requires = "update",
        help_heading = "Items"
    )]
    redo: Vec<Redo>,
    /// With --update: accept the outcomes and checkpoints of an earlier version of the program
    #[arg(long, requires = "update", help_heading = "Items")]
    keep_stale: bool,

    #[command(flatten)]
    work: WorkArgs,
    #[command(flatten)]
    launcher: LauncherArgs,
    #[command(flatten)]
    checks: CheckArgs,
}

impl RunArgs {
    /// With whether JSON is to be printed.
    pub fn start(self) -> Result<(Start, bool), Refusal> {
        self.start.of(JobRequest::Workload { name: self.workload, options: self.options.options() })
    }
}

impl ExecArgs {
    pub fn start(self) -> Result<(Start, bool), Refusal> {
        self.start.of(self.program.job())
    }
}

impl StartArgs {
    fn of(self, job: JobRequest) -> Result<(Start, bool), Refusal> {
        let update = self.source.updating()?;
        let (items, work, json) = (self.source.request()?, self.work.work(), self.work.json);
        let (launcher, checks) = (self.launcher.choice(), self.checks.changes());
        let Self { out, redo, keep_stale, .. } = self;
        Ok((Start { job, items, out, update, redo, keep_stale, work, launcher, checks }, json))
    }
}

pub fn run((start, json): (Start, bool)) -> anyhow::Result<Exit> {
    closing::print(start.run()?, json)
}
