//! What is written and printed when a term has ended.

use std::{
    io::{self, Write},
    panic::{self, AssertUnwindSafe},
};

use anyhow::anyhow;

use super::Exit;
use crate::{
    coordinator::Conclusion,
    ledger::summary::RunStatus,
    model::StopReason,
    report::{self, Causes, Life, page},
    rundir::files,
};

/// Writes the report, tells how a term went, and gives its exit code.
pub fn conclude(conclusion: &Conclusion, json: bool) -> anyhow::Result<Exit> {
    if let Some(why) = &conclusion.unsaved {
        tracing::warn!("the summary is printed but not stored: {why}");
        return print(conclusion, json);
    }
    let causes = causes(conclusion);
    let stored = store_page(conclusion, &causes).inspect_err(|error| {
        let again = conclusion.run.dir.command("report");
        tracing::warn!("there is no report: {error:#}\n  hint: `{again}` tries again");
    });
    tell(conclusion, &causes, stored.is_ok(), json)
}

/// The same for a term of which nothing is stored.
pub fn print(conclusion: &Conclusion, json: bool) -> anyhow::Result<Exit> {
    tell(conclusion, &causes(conclusion), false, json)
}

fn causes(conclusion: &Conclusion) -> Causes {
    Causes::of(&conclusion.run).inspect_err(|error| tracing::warn!("{error:#}")).unwrap_or_default()
}

/// Whatever goes wrong here, the run's exit code stands, and no page of an earlier term is left to mislead.
fn store_page(Conclusion { run, summary, .. }: &Conclusion, causes: &Causes) -> anyhow::Result<()> {
    let path = run.dir.join(page::NAME);
    let store =
        || Ok(files::replace(&path, page::render(run, summary, causes, &Life::vacant(run))?.as_bytes())?);
    let stored =
        panic::catch_unwind(AssertUnwindSafe(store)).unwrap_or_else(|_| Err(anyhow!("making it panicked")));
    stored.inspect_err(|_| drop(std::fs::remove_file(&path)))
}

fn tell(
    Conclusion { run, summary, .. }: &Conclusion,
    causes: &Causes,
    has_page: bool,
    json: bool,
) -> anyhow::Result<Exit> {
    let shown = match json {
        true => report::inert_json(&serde_json::to_string_pretty(summary)?).into_owned(),
        false => report::closing(run, summary, causes, has_page),
    };
    // The exit code is about the run, even if nobody reads this.
    let _ = writeln!(io::stdout(), "{shown}");
    if json && summary.status == RunStatus::Incomplete {
        tracing::info!("to go on: {}", report::resume(run));
    }
    Ok(match summary.status {
        RunStatus::Passed => Exit::Passed,
        RunStatus::Failed => Exit::Failed,
        RunStatus::Incomplete if summary.stop_reason == Some(StopReason::Refused) => Exit::Refused,
        RunStatus::Incomplete => Exit::Incomplete,
    })
}
