//! `logs`: what one attempt wrote, or all of them.

use std::{
    borrow::Cow,
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use tallyho_core::{ledger::Run, model::text, rundir::RunDir};

use crate::view::{
    self,
    follow::{self, Line},
    logs::{self, Log},
};

#[derive(Debug, clap::Args)]
pub struct LogsArgs {
    /// The run folder
    dir: PathBuf,
    /// The item's id [default: all items, each line after its id and a tab]
    #[arg(allow_negative_numbers = true)]
    id: Option<String>,
    /// Which of its attempts, from 1 [default: the latest]
    #[arg(long, value_name = "N", requires = "id", conflicts_with = "follow")]
    attempt: Option<u32>,

    /// Go on printing what is written, until the run ends
    #[arg(long, short)]
    follow: bool,
    /// Print JSON instead of the bare output
    #[arg(long)]
    json: bool,
}

impl LogsArgs {
    pub fn run(self) -> anyhow::Result<()> {
        match &self.id {
            Some(id) if !self.follow => self.print_attempt(id),
            _ => self.print_lines(),
        }
    }

    fn print_lines(&self) -> anyhow::Result<()> {
        let (dir, mut out) = (RunDir::at(&self.dir)?, io::stdout().lock());
        if let Some(id) = &self.id {
            logs::check_id(&Run::open(&self.dir)?, id)?;
        }
        let is_terminal = out.is_terminal();
        follow::lines(dir, self.follow, &mut |Line { ids, text }| {
            let wanted = ids.iter().find(|id| self.id.as_ref().is_none_or(|wanted| id.as_str() == wanted));
            let Some(id) = wanted else { return Ok(()) };
            if self.json {
                let line = serde_json::json!({"id": id, "batch": (ids.len() > 1).then_some(ids), "line": String::from_utf8_lossy(text)});
                return writeln!(out, "{}", view::inert_json(&line.to_string()));
            }
            if self.id.is_none() {
                let mates = if ids.len() > 1 { format!(" +{}", ids.len() - 1) } else { String::new() };
                write!(out, "{}{mates}\t", view::line(id.as_str(), 1000))?;
            }
            out.write_all(&if is_terminal {
                for_terminal(text).into_bytes().into()
            } else {
                Cow::from(text)
            })?;
            writeln!(out)
        })
    }

    fn print_attempt(&self, id: &str) -> anyhow::Result<()> {
        let Log { attempt, attempts, output } = logs::of(RunDir::at(&self.dir)?, id, self.attempt)?;
        let mut out = io::stdout().lock();
        if self.json {
            let log = String::from_utf8_lossy(&output);
            writeln!(
                out,
                "{}",
                serde_json::json!({"id": id, "attempt": attempt, "attempts": attempts, "log": log})
            )?;
        } else if out.is_terminal() {
            out.write_all(for_terminal(&output).as_bytes())?;
        } else {
            out.write_all(&output)?;
        }
        Ok(out.flush()?)
    }
}

fn for_terminal(output: &[u8]) -> String {
    // Progress bars redraw their line with carriage returns.
    let lines = String::from_utf8_lossy(output).replace("\r\n", "\n").replace('\r', "\n");
    text::printable(&console::strip_ansi_codes(&lines)).into_owned()
}
