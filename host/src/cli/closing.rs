//! What is printed when a term has ended, or would have begun.

use std::io::{self, Write};

use tallyho_core::{ledger::summary::RunStatus, model::text};

use crate::{
    coordinator::Conclusion,
    run::{Closing, Done, Exit, FirstItem, Handed, Preview},
    view,
};

pub fn print(done: Done, json: bool) -> anyhow::Result<Exit> {
    match done {
        Done::Previewed(preview) => print_preview(&preview, json),
        Done::Handed(handed) => print_handed(&handed, json),
        Done::Closed(closing) => print_closing(&closing, json),
    }
}

pub fn print_closing(closing: &Closing, json: bool) -> anyhow::Result<Exit> {
    let Closing { conclusion: Conclusion { run, summary, .. }, causes, has_page } = closing;
    let shown = match json {
        true => view::inert_json(&serde_json::to_string_pretty(summary)?).into_owned(),
        false => view::closing(run, summary, causes, *has_page),
    };
    // The exit code is about the run, even if nobody reads this.
    let _ = writeln!(io::stdout(), "{shown}");
    if json && summary.status == RunStatus::Incomplete {
        tracing::info!("to go on: {}", view::resume(run));
    }
    Ok(closing.exit())
}

pub fn print_handed(handed: &Handed, json: bool) -> anyhow::Result<Exit> {
    let Handed { owner, status, .. } = handed;
    let shown = match view::changes(handed.update) {
        _ if json => serde_json::to_string_pretty(handed)?,
        Some(changes) => format!(
            "updated: {changes}\n{owner} is working on the run, and has taken that; to watch it: {status}"
        ),
        None => format!("nothing is new\n{owner} is working on the run; to watch it: {status}"),
    };
    writeln!(io::stdout(), "{}", text::printable(&shown))?;
    Ok(Exit::Passed)
}

pub fn print_preview(preview: &Preview, json: bool) -> anyhow::Result<Exit> {
    if json {
        writeln!(io::stdout(), "{}", serde_json::to_string_pretty(preview)?)?;
        return Ok(Exit::Passed);
    }
    let mut lines = vec![format!("would run {} of {}", preview.items, text::count(preview.total, "item"))];
    lines.extend(preview.placement.as_ref().map(|note| format!("placement: {note}")));
    if !preview.validators.is_empty() {
        lines.push(format!("validators: {}", preview.validators.join(", ")));
    }
    if !preview.redo.is_empty() {
        lines.push(format!("would reopen {}:", text::count(preview.redo.len(), "item")));
        lines.extend(preview.redo.iter().map(|id| format!("  {id}")));
    }
    if let Some(update) = &preview.update {
        let lists = [("add", &update.added), ("change", &update.changed), ("retire", &update.retired)];
        for (verb, ids) in lists.iter().filter(|(_, ids)| !ids.is_empty()) {
            lines.push(format!("would {verb} {}:", text::count(ids.len(), "item")));
            lines.extend(ids.iter().map(|id| format!("  {id}")));
        }
    }
    lines.extend((!preview.first.is_empty()).then(|| "the first:".into()));
    lines.extend(preview.first.iter().map(|FirstItem { id, command }| match command {
        Some(command) => format!("  {id}: {command}"),
        None => format!("  {id}"),
    }));
    writeln!(io::stdout(), "{}", text::printable(&lines.join("\n")))?;
    Ok(Exit::Passed)
}
