//! Notices that a run's source has changed, where no update was asked for.

use tallyho_core::{
    ledger::Run,
    model::{Code, Digest, Listing, Problem, Refusal, text},
};

use super::update;
use crate::{
    intake::{self, Change, Changes, OnBadInput, Request, manifest::Source},
    view,
};

/// How many ids a message names.
const NAMED: usize = 3;

/// What a resume does when rows of its source have been edited or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnEdits {
    /// It refuses, until the user has chosen.
    #[default]
    Ask,
    /// It says so and goes on, as nobody is there to choose.
    Mention,
    /// It does not look.
    Ignore,
}

/// Gives the hash of the edits, if there are any that the user will `keep_stale`.
pub fn notice(run: &Run, on_edits: OnEdits, keep_stale: bool) -> anyhow::Result<Option<Digest>> {
    if on_edits == OnEdits::Ignore {
        return Ok(None);
    }
    let (may_go_on, update) = (keep_stale || on_edits == OnEdits::Mention, update_command(run));
    let changes = match look(run) {
        Ok(Some(changes)) => changes,
        Ok(None) => return Ok(None),
        Err(error) if may_go_on => {
            tracing::warn!("{}", unreadable(&error));
            return Ok(None);
        }
        Err(error) => {
            let hint = "mend it, or go on with the items that the run has by --keep-stale";
            return Err(Refusal::new(format!("{}: {}", Code::SourceChanged, unreadable(&error)))
                .hint(hint)
                .into());
        }
    };
    if has_new_edits(run, &changes) && !may_go_on {
        let hint =
            format!("`{update}` takes the changes, and --keep-stale goes on with the items as they were");
        return Err(Refusal::new(format!("{}: {}", code(run), describe(&changes))).hint(hint).into());
    }
    tracing::warn!("{}; `{update}` takes that", describe(&changes));
    Ok(changes.edits().filter(|_| keep_stale))
}

/// What `--redo stale` takes of the source: all but its new entries.
pub fn edits(run: &Run) -> anyhow::Result<Option<Changes>> {
    let Some(request) = Request::of(run)? else { return Ok(None) };
    let refuse =
        |error| Refusal::new(unreadable(&error)).hint("mend it, or move it away to go on without it");
    let Some(mut changes) =
        compare(run, &Request { on_bad_input: OnBadInput::Fail, ..request.clone() }).map_err(refuse)?
    else {
        return Ok(None);
    };
    // A new row is not taken, and so may be faulty. An edited one must not cost its item a good outcome.
    if changes.list.iter().all(|it| it.change == Change::Added) {
        tracing::warn!("{}; `{}` takes that", describe(&changes), update_command(run));
        return Ok(None);
    }
    if request.on_bad_input == OnBadInput::Refuse {
        changes = Changes::between(run, intake::again(run, &request)?, None)?;
    }
    let all = changes.list.len();
    changes.leave_out_additions();
    if changes.list.len() < all {
        let (new, update) = (text::count(all - changes.list.len(), "new item"), update_command(run));
        tracing::warn!("{} also has {new}; `{update}` takes that", changes.origin);
    }
    update::check_retirements(run, &changes)?;
    Ok(Some(changes))
}

/// What an audit says of the source. Outcomes that rest on what another run has since withdrawn do not pass.
pub fn problem(run: &Run) -> Option<Problem> {
    let changes = match look(run) {
        Ok(changes) => changes?,
        Err(error) => return Some(Problem::warning(Code::SourceChanged, unreadable(&error))),
    };
    let message = format!("{}; `{}` takes that", describe(&changes), update_command(run));
    Some(match code(run) {
        code @ Code::UpstreamChanged if has_new_edits(run, &changes) => Problem::error(code, message),
        code => Problem::warning(code, message),
    })
}

/// None if it lists what the run has, or is gone.
fn look(run: &Run) -> anyhow::Result<Option<Changes>> {
    let Some(request) = Request::of(run)? else { return Ok(None) };
    let taken = run.ledger.growth.source.as_ref().and_then(|source| source.version);
    if taken.is_some() && taken == request.source.version(&request.cwd) {
        return Ok(None);
    }
    compare(run, &Request { on_bad_input: OnBadInput::Fail, ..request })
}

fn compare(run: &Run, request: &Request) -> anyhow::Result<Option<Changes>> {
    if request.source.is_absent(&request.cwd) {
        return Ok(None);
    }
    let intake = intake::again(run, request)?;
    if intake.items.is_empty() && matches!(request.source, Source::Glob(_)) {
        return Ok(None);
    }
    Ok(Some(Changes::between(run, intake, None)?).filter(|changes| !changes.list.is_empty()))
}

fn has_new_edits(run: &Run, changes: &Changes) -> bool {
    changes.edits().is_some_and(|edits| Some(edits) != run.ledger.growth.kept_source)
}

fn code(run: &Run) -> Code {
    match run.ledger.growth.source.as_ref().map(|source| &source.listing) {
        Some(Listing::Run { .. }) => Code::UpstreamChanged,
        _ => Code::SourceChanged,
    }
}

fn describe(changes: &Changes) -> String {
    let kinds: [(&str, &[Change]); 3] = [
        ("new", &[Change::Added, Change::Replanned]),
        ("changed", &[Change::Edited]),
        ("gone", &[Change::Removed]),
    ];
    let part = |(word, kinds): (&str, &[Change])| {
        let all = Vec::from_iter(changes.list.iter().filter(|it| kinds.contains(&it.change)));
        let named =
            Vec::from_iter(all.iter().take(NAMED).map(|it| view::line(it.id.as_str(), 60))).join(", ");
        let (verb, more) =
            (if all.len() == 1 { "is" } else { "are" }, if all.len() > NAMED { ", …" } else { "" });
        (!all.is_empty()).then(|| format!("{} {verb} {word} ({named}{more})", text::count(all.len(), "item")))
    };
    let parts = Vec::from_iter(kinds.into_iter().filter_map(part)).join(", ");
    format!("{} has changed since the run read it: {parts}", changes.origin)
}

fn unreadable(error: &anyhow::Error) -> String {
    format!("the run's source can no longer be read: {error:#}")
}

fn update_command(run: &Run) -> String {
    format!("{} --update", run.dir.command("resume"))
}
