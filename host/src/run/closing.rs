//! How a command has ended, and the report that a term leaves.

use std::panic::{self, AssertUnwindSafe};

use anyhow::anyhow;
use tallyho_core::{
    ledger::{Summary, summary::RunStatus},
    model::{Refusal, StopReason},
    rundir::files,
};

use super::{Handed, Preview};
use crate::{
    coordinator::Conclusion,
    view::{self, Causes, Life, page},
};

/// How a command has ended, as `docs/running.md` explains it. A batch job keeps its own in the run folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Passed = 0,
    Failed = 1,
    Refused = 2,
    Incomplete = 3,
    Internal = 4,
}

impl Exit {
    pub fn of(summary: &Summary) -> Self {
        match summary.status {
            RunStatus::Passed => Self::Passed,
            RunStatus::Failed => Self::Failed,
            RunStatus::Incomplete if summary.stop_reason == Some(StopReason::Refused) => Self::Refused,
            RunStatus::Incomplete => Self::Incomplete,
        }
    }

    /// Tells the user of an error.
    pub fn explaining(error: &anyhow::Error) -> Self {
        tracing::error!("{}", describe(error));
        if error.chain().any(|cause| cause.is::<Refusal>()) { Self::Refused } else { Self::Internal }
    }
}

/// With its causes and its hint.
pub fn describe(error: &anyhow::Error) -> String {
    let hint = error.chain().find_map(|cause| cause.downcast_ref::<Refusal>()?.hint.as_ref());
    format!("{error:#}{}", hint.map(|hint| format!("\n  hint: {hint}")).unwrap_or_default())
}

pub enum Done {
    Previewed(Box<Preview>),
    Handed(Handed),
    Closed(Box<Closing>),
}

/// A term that has ended, with all that is to be said of it.
pub struct Closing {
    pub conclusion: Conclusion,
    pub causes: Causes,
    pub has_page: bool,
}

impl Closing {
    /// Writes the report.
    pub fn store(conclusion: Conclusion) -> Self {
        let mut closing = Self::unstored(conclusion);
        if let Some(why) = &closing.conclusion.unsaved {
            tracing::warn!("the summary is printed but not stored: {why}");
        } else if let Err(error) = store_page(&closing.conclusion, &closing.causes) {
            let again = closing.conclusion.run.dir.command("report");
            tracing::warn!("there is no report: {error:#}\n  hint: `{again}` tries again");
        } else {
            closing.has_page = true;
        }
        closing
    }

    pub fn unstored(conclusion: Conclusion) -> Self {
        let causes =
            Causes::of(&conclusion.run).inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default();
        Self { conclusion, causes, has_page: false }
    }

    pub fn exit(&self) -> Exit {
        Exit::of(&self.conclusion.summary)
    }
}

/// Whatever goes wrong here, the run's exit code stands, and no page of an earlier term is left to mislead.
fn store_page(Conclusion { run, summary, .. }: &Conclusion, causes: &Causes) -> anyhow::Result<()> {
    let path = run.dir.join(view::PAGE);
    let store =
        || Ok(files::replace(&path, page::render(run, summary, causes, &Life::vacant(run))?.as_bytes())?);
    let stored =
        panic::catch_unwind(AssertUnwindSafe(store)).unwrap_or_else(|_| Err(anyhow!("making it panicked")));
    stored.inspect_err(|_| drop(std::fs::remove_file(&path)))
}
