//! The arguments that say where items and options come from.

use std::path::PathBuf;

use tallyho_core::model::Refusal;

use crate::{
    intake::{
        OnBadInput, Options, Request,
        manifest::{Axis, Range, Source, Upstream},
    },
    run::Updating,
};

#[derive(Clone, Debug, Default, clap::Args)]
pub struct SourceArgs {
    /// The items: JSON, JSON Lines, YAML, CSV, TSV, Parquet, xlsx or one value a line; - for standard input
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

    /// In place of a manifest: one item for each that has passed in another run, with its record and {outputs}
    #[arg(long, value_name = "DIR", help_heading = "Items")]
    from: Option<PathBuf>,

    /// With --from: one item for each output that matches, as the input {item}; quote the pattern
    #[arg(long, value_name = "GLOB", requires = "from", value_parser = each, help_heading = "Items")]
    each: Option<String>,

    /// What to do about an item with a missing file or a schema violation [default: refuse]
    #[arg(long, value_enum, value_name = "ACTION", help_heading = "Items")]
    on_bad_input: Option<OnBadInput>,

    /// Bring the run in line with its source: run new and changed items, and retire those that are gone
    #[arg(long, help_heading = "Items")]
    update: bool,

    /// Confirm an update that retires most of the run
    #[arg(long, short, requires = "update", help_heading = "Items")]
    yes: bool,
}

fn each(text: &str) -> Result<String, String> {
    Upstream::pattern(text).map(|_| text.to_owned())
}

impl SourceArgs {
    /// For `run` and `exec`, which need a source.
    pub fn request(&self) -> Result<Request, Refusal> {
        let source = self.source()?.ok_or_else(|| {
            Refusal::new("there are no items: no manifest was given")
                .hint("name a manifest, or - for standard input, or use --glob, --range, --grid or --from")
        })?;
        Ok(Request { on_bad_input: self.on_bad_input.unwrap_or_default(), ..Request::new(source) })
    }

    pub fn updating(&self) -> Result<Option<Updating>, Refusal> {
        let updating =
            Updating { source: self.source()?, on_bad_input: self.on_bad_input, is_confirmed: self.yes };
        Ok(self.update.then_some(updating))
    }

    /// For `resume`, which reads a source only to update its run.
    pub fn check_used(&self) -> Result<(), Refusal> {
        let given = self.source()?.map(|source| source.to_string());
        match given.or(self.on_bad_input.map(|_| "--on-bad-input".to_owned())).filter(|_| !self.update) {
            Some(given) => {
                Err(Refusal::new(format!("{given} would be ignored: the run has its items"))
                    .hint("add --update"))
            }
            None => Ok(()),
        }
    }

    fn source(&self) -> Result<Option<Source>, Refusal> {
        let given = [
            self.manifest.as_deref().map(Source::named),
            self.glob.clone().map(Source::Glob),
            self.range.clone().map(Source::Range),
            (!self.grid.is_empty()).then(|| Source::Grid(self.grid.clone())),
            self.from.clone().map(|dir| Source::Run(Upstream { dir, each: self.each.clone() })),
        ];
        let mut sources = given.into_iter().flatten();
        let (first, second) = match (sources.next(), sources.next()) {
            (Some(first), Some(second)) => (first, second),
            (only, _) => return Ok(only),
        };
        let hint = match (&first, &second) {
            (Source::File(_), Source::Glob(_)) => {
                "quote the pattern, or the shell expands it: --glob '*.fits'"
            }
            _ => "give one of them",
        };
        Err(Refusal::new(format!("the items cannot come from both {first} and {second}")).hint(hint))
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
        Options { file: self.options.clone(), example: None, settings: self.set.clone() }
    }
}
