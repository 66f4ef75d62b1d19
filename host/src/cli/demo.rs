//! The arguments of `demo`.

use std::path::PathBuf;

use super::{closing, flags::WorkArgs};
use crate::run::{self, Exit};

#[derive(Debug, clap::Args)]
pub struct DemoArgs {
    /// The run folder, which also gets the images [default: runs/demo, or the next free runs/demo-N]
    #[arg(long, short, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    work: WorkArgs,
}

impl DemoArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        closing::print(run::demo(self.out, &self.work.work())?, self.work.json)
    }
}
