//! The arguments of `waive`.

use std::path::PathBuf;

use super::closing;
use crate::run::Waive;

#[derive(Debug, clap::Args)]
pub struct WaiveArgs {
    /// The run folder
    dir: PathBuf,
    /// The items
    #[arg(value_name = "ID", required = true)]
    ids: Vec<String>,
    /// Why their faults are acceptable
    #[arg(long, value_name = "TEXT", required_unless_present = "undo")]
    reason: Option<String>,
    /// Take their waivers back
    #[arg(long)]
    undo: bool,
    /// Print the summary as JSON instead of text
    #[arg(long)]
    json: bool,
}

impl WaiveArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let Self { dir, ids, reason, undo, json } = self;
        closing::print(Waive { dir, ids, reason: reason.filter(|_| !undo) }.run()?, json).map(drop)
    }
}
