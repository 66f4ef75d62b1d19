//! The arguments of `profile`.

use std::{
    io::{self, Write},
    path::PathBuf,
    time::Duration,
};

use tallyho_core::rundir::RunDir;

use super::flags;
use crate::{
    run::{Exit, Profile},
    view,
};

#[derive(Debug, clap::Args)]
pub struct ProfileArgs {
    /// The run folder
    dir: PathBuf,
    /// Profile the attempts that start within this time, or else the next one
    #[arg(long = "for", value_name = "T", default_value = "10s", value_parser = flags::duration, allow_hyphen_values = true)]
    time: Duration,
    /// Print JSON instead of text
    #[arg(long)]
    json: bool,
}

impl ProfileArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let (dir, captured) = (RunDir::at(&self.dir)?, Profile { dir: self.dir, time: self.time }.run()?);
        let shown = if self.json {
            view::inert_json(&serde_json::to_string_pretty(&captured)?).into()
        } else {
            captured.text(&dir)
        };
        writeln!(io::stdout(), "{shown}")?;
        Ok(Exit::Passed)
    }
}
