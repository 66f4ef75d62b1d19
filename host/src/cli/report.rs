//! `report`: makes the page again, also of a run that is live or dead.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use tallyho_core::{
    ledger::{Run, Summary},
    model::{Refusal, text},
    rundir::files,
};

use crate::view::{self, Causes, Life, page};

#[derive(Debug, clap::Args)]
pub struct ReportArgs {
    /// The run folder
    dir: PathBuf,
    /// Write the page to this file [default: DIR/report.html]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Print JSON instead of the page's path
    #[arg(long)]
    json: bool,
}

impl ReportArgs {
    pub fn run(self) -> anyhow::Result<()> {
        let path = self.out.unwrap_or_else(|| self.dir.join(view::PAGE));
        // The page replaces what is there, which must not be one of the run's own files.
        if !path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("html") || ending == "htm") {
            return Err(Refusal::new(format!("--out {} does not end in .html", path.display())).into());
        }
        let (run, life) = Life::look(|| Run::open(&self.dir))?;
        let summary = Summary::of(&run)?;
        let html = page::render(&run, &summary, &Causes::of(&run)?, &life)?;
        files::replace(&std::path::absolute(&path)?, html.as_bytes())
            .map_err(|error| Refusal::new(error.to_string()).hint("name another place with --out FILE"))?;
        let path = path.to_string_lossy();
        let json = serde_json::json!({"report": path, "status": summary.status}).to_string();
        Ok(writeln!(
            io::stdout(),
            "{}",
            if self.json { view::inert_json(&json) } else { text::printable(&path) }
        )?)
    }
}
