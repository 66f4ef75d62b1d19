//! The arguments of `audit`.

use std::path::PathBuf;

use super::{checks::CheckArgs, closing, flags::FinalizeArgs};
use crate::run::{Audit, Exit};

#[derive(Debug, clap::Args)]
pub struct AuditArgs {
    /// The run folder
    dir: PathBuf,
    #[command(flatten)]
    checks: CheckArgs,
    /// Judge without this validator from now on; may be repeated
    #[arg(long, value_name = "NAME", help_heading = "Audit")]
    drop_validator: Vec<String>,
    /// Judge with the stored validators, rules and schema, although their files have changed
    #[arg(long, help_heading = "Audit")]
    keep_stale: bool,
    #[command(flatten)]
    finalize: FinalizeArgs,
    /// Print the summary as JSON instead of text
    #[arg(long, help_heading = "Output")]
    json: bool,
}

impl AuditArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let Self { dir, checks, drop_validator, keep_stale, finalize, json } = self;
        let audit = Audit {
            dir,
            checks: checks.changes(),
            drop_validator,
            keep_stale,
            finalize_partial: finalize.finalize_partial,
        };
        closing::print_closing(&audit.run()?, json)
    }
}
