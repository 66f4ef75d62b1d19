//! What goes into a validator of the whole run, and what has come out.

use std::{collections::HashMap, path::PathBuf};

use tallyho_core::model::{Case, Comparison, Tally};

use crate::bindings::Finding;

pub type Feed = Box<dyn Iterator<Item = anyhow::Result<Portion>> + Send>;
/// Gives the folder and the outcomes of the run that a guest names.
pub type Opener = Box<dyn Fn(&str) -> anyhow::Result<(PathBuf, Feed)> + Send>;

/// One outcome as the guest gets it, and its files outside the run folder.
pub struct Portion {
    pub(crate) json: String,
    pub(crate) files: Vec<PathBuf>,
}

impl Portion {
    pub fn of(Case { inputs, outcome, .. }: Case) -> anyhow::Result<Self> {
        let json = serde_json::to_string(&outcome)?;
        let declared =
            outcome.artifacts.into_iter().map(|artifact| artifact.path).filter(|path| path.is_absolute());
        Ok(Self { json, files: inputs.into_iter().map(|input| input.path).chain(declared).collect() })
    }
}

pub struct WholeRun {
    pub feed: Feed,
    pub open: Option<Opener>,
    pub said: Said,
}

#[derive(Default)]
pub struct Said {
    pub of_run: Vec<Finding>,
    /// Each with the ids of its items.
    pub of_items: Vec<(Finding, Vec<String>)>,
    pub tallies: Vec<Tally>,
    pub comparisons: Vec<Comparison>,
    pub(crate) message_bytes: usize,
    /// Where the findings whose messages are not kept are gathered, by whether they are errors and by their code.
    pub(crate) unspoken: HashMap<(bool, String), usize>,
}
