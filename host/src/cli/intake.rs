//! The arguments that say where items and options come from.

use std::path::PathBuf;

use tallyho_core::model::Refusal;

use crate::intake::{
    OnBadInput, Options, Request,
    manifest::{Axis, Range, Source},
};

#[derive(Debug, clap::Args)]
pub struct SourceArgs {
    /// The items: JSON, JSON Lines, YAML, CSV, TSV or one value a line; - for standard input
    manifest: Option<PathBuf>,

    /// In place of a manifest: one item for each file that matches, as the input {item}; quote the pattern
    #[arg(long, value_name = "PATTERN", help_heading = "Items")]
    glob: Option<String>,

    /// In place of a manifest: one item for each number from A to B, both included, as {item}
    #[arg(long, value_name = "A..B", allow_hyphen_values = true, help_heading = "Items")]
    range: Option<Range>,

    /// In place of a manifest: one item for each combination of values; repeat it for each field
    #[arg(long, value_name = "KEY=V1,V2", help_heading = "Items")]
    grid: Vec<Axis>,

    /// What to do about an item with a missing file or a schema violation
    #[arg(long, value_enum, default_value_t, value_name = "ACTION", help_heading = "Items")]
    on_bad_input: OnBadInput,
}

impl SourceArgs {
    pub fn request(&self) -> Result<Request, Refusal> {
        let given = [
            self.manifest.as_deref().map(Source::named),
            self.glob.clone().map(Source::Glob),
            self.range.clone().map(Source::Range),
            (!self.grid.is_empty()).then(|| Source::Grid(self.grid.clone())),
        ];
        let mut sources = given.into_iter().flatten();
        match (sources.next(), sources.next()) {
            (Some(source), None) => {
                Ok(Request { source, on_bad_input: self.on_bad_input, every_fault: false })
            }
            (None, _) => Err(Refusal::new("there are no items: no manifest was given")
                .hint("name a manifest, or - for standard input, or use --glob, --range or --grid")),
            (Some(first), Some(second)) => {
                let hint = match (&first, &second) {
                    (Source::File(_), Source::Glob(_)) => {
                        "quote the pattern, or the shell expands it: --glob '*.fits'"
                    }
                    _ => "give one of them",
                };
                Err(Refusal::new(format!("the items cannot come from both {first} and {second}")).hint(hint))
            }
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct OptionArgs {
    /// Set one of the workload's options, which `tallyho inspect` lists; a list may be 1.5,3,6
    #[arg(long, value_name = "KEY=VALUE", help_heading = "Workload options")]
    set: Vec<String>,

    /// Read options from a JSON, YAML or TOML file; --set overrides it
    #[arg(long, value_name = "FILE", help_heading = "Workload options")]
    options: Option<PathBuf>,
}

impl OptionArgs {
    pub fn options(&self) -> Options {
        Options { file: self.options.clone(), json: None, settings: self.set.clone() }
    }
}
