//! `logs`: an attempt's part of its worker's log.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use tallyho_core::{model::text, rundir::RunDir};

use crate::view::logs::{self, Log};

#[derive(Debug, clap::Args)]
pub struct LogsArgs {
    /// The run folder
    dir: PathBuf,
    /// The item's id
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// Which of its attempts, from 1 [default: the latest]
    #[arg(long, value_name = "N")]
    attempt: Option<u32>,
    /// Print JSON instead of the bare output
    #[arg(long)]
    json: bool,
}

impl LogsArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let Log { attempt, attempts, output } = logs::of(RunDir::at(&self.dir)?, &self.id, self.attempt)?;
        let mut out = io::stdout().lock();
        if self.json {
            let log = String::from_utf8_lossy(&output);
            writeln!(
                out,
                "{}",
                serde_json::json!({"id": self.id, "attempt": attempt, "attempts": attempts, "log": log})
            )?;
        } else if out.is_terminal() {
            // Progress bars redraw their line with carriage returns.
            let lines = String::from_utf8_lossy(&output).replace("\r\n", "\n").replace('\r', "\n");
            out.write_all(text::printable(&console::strip_ansi_codes(&lines)).as_bytes())?;
        } else {
            out.write_all(&output)?;
        }
        Ok(out.flush()?)
    }
}
