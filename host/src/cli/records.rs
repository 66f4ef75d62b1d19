//! `records`: the current outcomes, in item order.

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::PathBuf,
};

use tallyho_core::{
    ledger::{Finished, Run},
    model::{Refusal, Status, text},
};

use crate::view::{csv, junit, parquet};

#[derive(Debug, clap::Args)]
pub struct RecordsArgs {
    /// The run folder
    dir: PathBuf,
    /// One JSON object a line, a table in which nested fields are dotted columns, or a test report for CI
    #[arg(long, value_enum, default_value_t)]
    format: RecordsFormat,
    /// The same as --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Only the items that succeeded, were judged and have no problem
    #[arg(long, conflicts_with_all = ["failed", "problems"])]
    passed: bool,
    /// Only the items that failed
    #[arg(long)]
    failed: bool,
    /// Only the items with audit problems; with --failed, those of either kind
    #[arg(long)]
    problems: bool,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum RecordsFormat {
    #[default]
    Jsonl,
    Csv,
    Parquet,
    Junit,
}

impl RecordsArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let run = Run::open(&self.dir)?;
        for problem in run.ledger.run_problems().iter().filter(|problem| problem.is_error()).take(3) {
            tracing::warn!("{}: {}", problem.code, problem.message);
        }
        let is_owed = self.passed && run.ledger.lacks_whole_verdict();
        if is_owed {
            tracing::warn!("no item has passed yet, as the checks over the whole run have not been made");
        }
        let chosen = || {
            run.finished(run.ledger.indices())
                .filter(|finished| finished.as_ref().map_or(true, |f| !is_owed && self.wants(f)))
        };
        let rows = || chosen().map(|finished| Ok(serde_json::to_value(finished?)?));
        let mut out = BufWriter::with_capacity(1 << 16, io::stdout());
        let is_terminal = out.get_ref().is_terminal();
        // A terminal gets the text with its control characters spelled out.
        let mut for_terminal = Vec::new();
        let target: &mut (dyn Write + Send) = if is_terminal { &mut for_terminal } else { &mut out };
        match self.format {
            RecordsFormat::Csv => csv::write(target, rows)?,
            RecordsFormat::Parquet if is_terminal => {
                return Err(Refusal::new("a Parquet table is not for a terminal")
                    .hint("add > outcomes.parquet")
                    .into());
            }
            RecordsFormat::Parquet => parquet::write(target, rows)?,
            RecordsFormat::Junit => junit::write(target, &run, chosen)?,
            RecordsFormat::Jsonl => {
                for finished in chosen() {
                    serde_json::to_writer(&mut *target, &finished?).map_err(io::Error::from)?;
                    target.write_all(b"\n")?;
                }
            }
        }
        out.write_all(
            text::printable(&String::from_utf8_lossy(&for_terminal).replace("\r\n", "\n")).as_bytes(),
        )?;
        Ok(out.flush()?)
    }

    fn wants(&self, finished: &Finished) -> bool {
        if self.passed {
            return finished.has_passed();
        }
        let (failed, has_problems) =
            (finished.outcome.status == Status::Failed, !finished.problems.is_empty());
        !(self.failed || self.problems) || (self.failed && failed) || (self.problems && has_problems)
    }
}
