//! The arguments of `diff`.

use std::{
    io::{self, Write},
    path::PathBuf,
};

use tallyho_core::ledger::Run;

use crate::{
    run::Exit,
    view::{self, Diff},
};

#[derive(Debug, clap::Args)]
pub struct DiffArgs {
    /// A run folder
    a: PathBuf,
    /// The one to compare with it
    b: PathBuf,
    /// How far real numbers may differ, as a share of A's value
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = tolerance, allow_hyphen_values = true)]
    tolerance: f64,
    /// Print JSON, with every item that differs
    #[arg(long)]
    json: bool,
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|share: &f64| share.is_finite() && *share >= 0.0)
        .ok_or("give 0 or more, such as 1e-6")
}

impl DiffArgs {
    pub fn run(self) -> anyhow::Result<Exit> {
        let diff = Diff::of(&Run::open(&self.a)?, &Run::open(&self.b)?, self.tolerance)?;
        let shown = match self.json {
            true => view::inert_json(&serde_json::to_string_pretty(&diff)?).into_owned(),
            false => diff.text(),
        };
        // The exit code is about the runs, even if nobody reads this.
        let _ = writeln!(io::stdout(), "{shown}");
        Ok(if diff.same { Exit::Passed } else { Exit::Failed })
    }
}
