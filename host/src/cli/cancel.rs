//! The arguments of `cancel`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use tallyho_core::model::text;

use crate::run::{Cancel, Exit};

#[derive(Debug, clap::Args)]
pub struct CancelArgs {
    /// The run folder
    dir: PathBuf,
    /// Let the running items finish, as a first Ctrl-C does, and do not wait for that
    #[arg(long)]
    drain: bool,
}

impl CancelArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let (exit, message) = Cancel { dir: self.dir, drain: self.drain }.run()?;
        writeln!(io::stdout(), "{}", text::printable(&message))?;
        Ok(exit)
    }
}
