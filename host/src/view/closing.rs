//! What is printed when a term ends: the verdict, what went wrong and why, and what to type next.

use std::{collections::BTreeMap, io};

use tallyho_core::{
    ledger::{
        Run, Summary,
        summary::{RunStatus, Waived},
    },
    model::{Tally, Term, event::TermKind, text},
    rundir::RunDir,
};

use super::{
    advice::{self, Step},
    causes::{self, Cause, Causes},
    ink::{self, Ink},
    jobs,
    screen::Size,
    sizing,
    state::State,
    words,
};

/// In a run folder.
pub const PAGE: &str = "report.html";

/// So many causes of each sort are spelled out.
const SHOWN: usize = 6;

/// `has_page` says whether `report.html` shows the same.
pub fn closing(run: &Run, summary: &Summary, causes: &Causes, has_page: bool) -> String {
    let next = next(&advice::steps(run, summary, causes, false));
    paragraphs(
        [
            vec![outcome(run, summary)],
            trouble(causes),
            vec![
                tallies(summary),
                waivers(summary),
                jobs::paragraph(&jobs::of(run, State::Stopped)),
                measured(run),
                next,
                files(run, summary, has_page),
            ],
        ]
        .concat(),
    )
}

/// For a member that leaves a run which it has not ended.
pub fn parting(run: &Run, summary: &Summary) -> String {
    let head = format!("{} {}", Ink::Strong.on("left the run:"), tally(summary));
    let why = stop(summary).filter(|_| run.ledger.is_over_since(Term::FIRST));
    let notes = why.into_iter().chain([format!("for more: {}", run.dir.command("status"))]);
    paragraphs(vec![[head].into_iter().chain(notes.map(|note| format!("  {note}"))).collect()])
}

/// The verdict with the counts, and how the last term went.
pub fn outcome(run: &Run, summary: &Summary) -> Vec<String> {
    let (ink, word) = verdict(summary.status);
    let effort = effort(run).map(|effort| Ink::Faint.on(effort));
    let update = words::changes(summary.update).map(|changes| format!("updated: {changes}"));
    let notes = stop(summary)
        .into_iter()
        .chain(update)
        .chain(effort)
        .chain(parameters(run))
        .chain(validator_changes(summary));
    let verdict = format!("{} {}", ink.bold(format!("{word}:")), tally(summary));
    [verdict].into_iter().chain(notes.map(|note| format!("  {note}"))).collect()
}

pub fn paragraphs(paragraphs: Vec<Vec<String>>) -> String {
    let texts = paragraphs.iter().filter(|lines| !lines.is_empty()).map(|lines| lines.join("\n"));
    ink::for_stdout(Vec::from_iter(texts).join("\n\n"))
}

pub fn verdict(status: RunStatus) -> (Ink, &'static str) {
    match status {
        RunStatus::Passed => (Ink::Good, "passed"),
        RunStatus::Failed => (Ink::Bad, "failed"),
        RunStatus::Incomplete => (Ink::Wary, "incomplete"),
    }
}

/// The counts in a sentence.
pub fn tally(summary: &Summary) -> String {
    let counts = summary.counts;
    let mut parts = vec![match counts.total {
        0 => "its source has not been read yet".to_owned(),
        1 if counts.succeeded == 1 => "the one item succeeded".to_owned(),
        total @ 2.. if counts.succeeded == total => format!("all {} succeeded", words::count(total, "item")),
        total => format!("{} of {} succeeded", words::number(counts.succeeded), words::count(total, "item")),
    }];
    for (amount, what) in
        [(counts.failed, "failed"), (counts.pending, "pending"), (summary.unjudged, "unjudged")]
    {
        parts.extend((amount > 0).then(|| format!("{} {what}", words::number(amount))));
    }
    let audit = match summary.problem_counts.values().sum::<u64>() {
        0 if summary.status == RunStatus::Passed && summary.waived > 0 => {
            return format!(
                "{}; {} with faults waived, and the audit found no other problem",
                parts.join(", "),
                words::count(summary.waived, "item")
            );
        }
        0 if summary.status == RunStatus::Passed => ", and the audit found no problem".into(),
        0 => String::new(),
        problems => format!("; the audit found {}", words::count(problems, "problem")),
    };
    let waived = (summary.waived > 0).then(|| format!("; {} waived", words::count(summary.waived, "item")));
    parts.join(", ") + &audit + &waived.unwrap_or_default()
}

pub fn stop(summary: &Summary) -> Option<String> {
    summary.stop_detail.as_ref().map(|detail| text::printable(detail).replace('\n', "\n  "))
}

/// What the last term did, and in what time.
fn effort(run: &Run) -> Option<String> {
    let (_, state) = run.ledger.last_term()?;
    // To the user, the terms that have handed over to it are part of it.
    let terms = || {
        [state].into_iter().chain(run.ledger.terms.values().rev().skip(1).take_while(|it| it.heir.is_some()))
    };
    let seconds = terms().map(|term| words::between(term.began_at, term.last_at)).sum();
    let (time, workers) = (words::time(seconds), terms().map(|term| term.most_slots).max()?);
    Some(match terms().map(|term| term.accepted).fold(0, u32::saturating_add) {
        _ if state.start.kind == TermKind::Audit => {
            format!("judged {} in {time}", words::count(state.verdicts, "outcome"))
        }
        0 if workers == 0 && state.stop.is_none() => "nothing was left to run".into(),
        0 => return None,
        1 => format!("ran 1 item in {time}"),
        ran => {
            let rate = words::rate(f64::from(ran) / seconds.max(1e-6));
            format!(
                "ran {} in {time} on {}: {rate}",
                words::count(ran, "item"),
                words::count(workers, "worker")
            )
        }
    })
}

/// They last from audit to audit, and nothing can tell whether a validator knows their keys.
fn parameters(run: &Run) -> Option<String> {
    let pairs = Vec::from_iter(run.ledger.checks.params.iter().map(|(key, value)| format!("{key}={value}")));
    (!pairs.is_empty()).then(|| format!("validators are given {}", words::line(&pairs.join(" "), 300)))
}

pub fn validator_changes(summary: &Summary) -> impl Iterator<Item = String> {
    summary.validator_changes.iter().rev().take(SHOWN).rev().map(|change| {
        let verb = match (change.from, change.to) {
            (None, _) => "added",
            (_, None) => "dropped",
            _ => "replaced",
        };
        format!("the validator {} was {verb} in term {}", words::line(&change.name, 80), change.term)
    })
}

/// A paragraph each for failures, problems and warnings.
pub fn trouble(causes: &Causes) -> Vec<Vec<String>> {
    let sorts = [
        (Ink::Bad, "failed item", &causes.failures),
        (Ink::Bad, "audit problem", &causes.problems),
        (Ink::Wary, "warning", &causes.warnings),
    ];
    let present = sorts.into_iter().filter(|(.., causes)| !causes.is_empty());
    present.map(|(ink, noun, causes)| by_cause(ink, noun, causes)).collect()
}

pub fn measured(run: &Run) -> Vec<String> {
    let lines = sizing::lines(run);
    let title = (!lines.is_empty()).then(|| Ink::Strong.on("measured"));
    title.into_iter().chain(lines.iter().map(|line| format!("  {line}"))).collect()
}

pub fn tallies(summary: &Summary) -> Vec<String> {
    let width = words::number(summary.counts.total).len();
    let line = |Tally { name, passed, total, holds }: &Tally| {
        let word = if *holds { Ink::Good.on("holds ") } else { Ink::Bad.on("broken") };
        format!(
            "  {word}  {:>width$} of {} meet  {}",
            words::number(*passed),
            words::number(*total),
            words::line(name, 100)
        )
    };
    (!summary.tallies.is_empty())
        .then(|| Ink::Strong.on("rules"))
        .into_iter()
        .chain(summary.tallies.iter().map(line))
        .collect()
}

pub fn waivers(summary: &Summary) -> Vec<String> {
    let title = (summary.waived > 0).then(|| Ink::Strong.on(words::count(summary.waived, "waived item")));
    let line = |Waived { item, waiver }: &Waived| {
        let (id, reason) = (words::line(item.as_str(), 60), words::line(&waiver.reason, 200));
        format!("  {id}: {reason} {}", Ink::Faint.on(format!("({})", words::line(&waiver.by, 60))))
    };
    let more = (summary.waived as usize > SHOWN).then(|| "  and more".to_owned());
    title.into_iter().chain(summary.waivers.iter().take(SHOWN).map(line)).chain(more).collect()
}

fn by_cause(ink: Ink, noun: &str, causes: &[Cause]) -> Vec<String> {
    let (shown, rest) = causes.split_at(causes.len().min(SHOWN));
    let width = words::number(causes[0].count).len();
    let room = Size::of(io::stdout()).map_or(usize::MAX, |size| size.columns.saturating_sub(width + 5));
    let mut lines = vec![Ink::Strong.on(words::count(causes::total(causes), noun))];
    for cause in shown {
        let mut margin = words::number(cause.count);
        for part in ink::wrap(&format!("{}: {}", ink.on(cause.kind), cause.gist), room) {
            lines.push(format!("  {:>width$}  {part}", std::mem::take(&mut margin)));
        }
        lines.extend(examples(cause).map(|examples| Ink::Faint.on(format!("  {:width$}  {examples}", ""))));
    }
    if !rest.is_empty() {
        let mut kinds = BTreeMap::<_, u64>::new();
        rest.iter().for_each(|cause| *kinds.entry(cause.kind).or_default() += cause.count);
        let kinds =
            kinds.into_iter().map(|(kind, count)| format!("{} {}", words::number(count), ink.on(kind)));
        lines.push(format!("  and with other messages: {}", Vec::from_iter(kinds).join(", ")));
    }
    lines
}

/// The first of a cause's items. The message that is shown is the very first one's.
pub fn examples(cause: &Cause) -> Option<String> {
    let mut ids = Vec::from_iter(cause.items.iter().map(|id| words::line(id.as_str(), 60)));
    if cause.varies && ids.len() > 1 {
        ids[0] += " (shown above)";
    }
    let more = if cause.count > ids.len() as u64 && ids.len() > 1 { ", ..." } else { "" };
    (!ids.is_empty())
        .then(|| format!("{} {}{more}", if ids.len() == 1 { "item" } else { "items" }, ids.join(", ")))
}

/// The purposes are comments, so that a whole line can be pasted.
pub fn next(steps: &[Step]) -> Vec<String> {
    let width = ink::widest(steps.iter().map(|step| &step.command).filter(|command| command.len() <= 64));
    let line = |Step { command, purpose }: &Step| {
        format!("  {}  {}", Ink::Busy.on(ink::pad(command, width)), Ink::Faint.on(format!("# {purpose}")))
    };
    (!steps.is_empty()).then(|| Ink::Strong.on("next")).into_iter().chain(steps.iter().map(line)).collect()
}

fn files(run: &Run, summary: &Summary, has_page: bool) -> Vec<String> {
    let path = |name: &str| words::line(&run.dir.given().join(name).to_string_lossy(), usize::MAX);
    let results = summary.results.as_ref().filter(|results| !results.artifacts.is_empty()).map(|results| {
        let partial = format!(" (partial: from {})", words::count(results.items, "good item"));
        format!("results: {}{}", path(RunDir::RESULTS), if results.partial { &partial } else { "" })
    });
    let outputs = run.dir.join("outputs").is_dir().then(|| format!("outputs: {}", path("outputs")));
    let page = has_page.then(|| format!("report:  {}", path(PAGE)));
    [outputs, results, page].into_iter().flatten().collect()
}
