//! Where a run's results come from: what was asked, with which code, and on which machines.

use std::collections::BTreeMap;

use serde_json::Value;
use tallyho_core::{
    ledger::{Run, Summary, TermState},
    model::{Job, Object, Part, Settings, Term, event::TermKind},
};

use crate::view::{closing, words};

/// The most lines under one heading.
const SHOWN: usize = 24;

/// Headings, each with its lines.
pub fn of(
    run: &Run,
    summary: &Summary,
    nodes: &BTreeMap<String, String>,
) -> Vec<(&'static str, Vec<String>)> {
    let (spec, ledger) = (&run.spec, &run.ledger);
    let validators = summary
        .validators
        .iter()
        .map(|validator| format!("{}, SHA-256 {}", validator.name, validator.sha256));
    let results = summary.results.iter().flat_map(|results| &results.artifacts);
    let results = results.map(|file| format!("{}, SHA-256 {}", file.path.display(), file.sha256));
    let journal = summary.journal.map(|end| {
        format!("read up to term {}, line {}, checksum {}", end.term, end.last.line, end.last.sum)
    });
    let rest = [
        ("Options", pairs(&spec.options)),
        ("Items", items(run)),
        ("Validators", validators.chain(closing::validator_changes(summary)).collect()),
        ("Validator parameters", pairs(&ledger.checks.params)),
        ("Record schema", Vec::from_iter(ledger.checks.record_schema.map(|hash| format!("SHA-256 {hash}")))),
        ("Results", results.collect()),
        ("Settings", settings(&ledger.settings)),
        ("Machines", machines(nodes)),
        ("Terms", ledger.terms.iter().rev().map(|(&term, state)| describe(term, state)).collect()),
        (
            "Created",
            vec![format!("{} by tallyho {}", words::moment(spec.created_at.as_microsecond()), spec.version)],
        ),
        ("Journal", Vec::from_iter(journal)),
    ];
    let all = job(run).into_iter().chain(rest).filter(|(_, lines)| !lines.is_empty());
    all.map(|(heading, lines)| (heading, shorten(&lines))).collect()
}

fn items(run: &Run) -> Vec<String> {
    let (first, growth) = (&run.spec.items, &run.ledger.growth);
    let mut lines = vec![
        format!("{} from {}", words::number(first.count), first.origin),
        format!("SHA-256 {}", first.sha256),
    ];
    if growth.updates > 0 {
        let (updates, total) =
            (words::count(growth.updates, "update"), words::number(run.ledger.counts.total));
        lines.push(format!("after {updates}: {total} from {}", growth.origin));
    }
    lines
}

fn job(run: &Run) -> Vec<(&'static str, Vec<String>)> {
    let name = words::job(&run.spec.job);
    match &run.spec.job {
        Job::Workload(workload) => {
            let name = if workload.bundled { format!("{name} (bundled)") } else { name };
            vec![("Workload", vec![name, format!("SHA-256 {}", workload.component.sha256)])]
        }
        Job::Program(program) => {
            let mut parts =
                Vec::from_iter(run.ledger.program.latest().into_iter().flat_map(|parts| &parts.0));
            parts.sort_by_key(|(_, part)| part.role);
            let describe = |(name, part): (&String, &Part)| match part.role.is_file() {
                true => format!("{name}, SHA-256 {}", part.sha256),
                false => name.clone(),
            };
            vec![
                ("Command", vec![name, format!("in {}", program.cwd.display())]),
                ("Program", parts.into_iter().map(describe).collect()),
            ]
        }
    }
}

fn settings(settings: &Settings) -> Vec<String> {
    let Ok(Value::Object(mut values)) = serde_json::to_value(settings) else { return Vec::new() };
    values.retain(|_, value| !value.is_null() && *value != false);
    for (name, time) in [("item_timeout", settings.item_timeout), ("grace", settings.grace)] {
        values
            .extend(time.map(|time| (name.to_owned(), humantime::format_duration(time).to_string().into())));
    }
    pairs(&values)
}

fn pairs(values: &Object) -> Vec<String> {
    let pair = |(name, value): (&String, &Value)| {
        format!("{name}={}", value.as_str().map_or_else(|| value.to_string(), Into::into))
    };
    Vec::from_iter(values.iter().map(pair)).chunks(5).map(|pairs| pairs.join("  ")).collect()
}

/// Hosts that are alike share a line.
fn machines(nodes: &BTreeMap<String, String>) -> Vec<String> {
    let mut hosts = BTreeMap::<&str, Vec<&str>>::new();
    nodes.iter().for_each(|(host, facts)| hosts.entry(facts).or_default().push(host));
    hosts
        .into_iter()
        .map(|(facts, hosts)| format!("{} ({facts})", words::line(&hosts.join(", "), 200)))
        .collect()
}

fn describe(term: Term, state: &TermState) -> String {
    let kind = match state.start.kind {
        TermKind::Run => "run",
        TermKind::Resume => "resume",
        TermKind::Audit => "audit",
        TermKind::Waive => "waive",
    };
    let ending = match &state.stop {
        Some(stop) => format!("; {}", stop.detail),
        None if state.ended => String::new(),
        None => "; it has no final event".into(),
    };
    let (began, time) =
        (words::moment(state.began_at), words::time(words::between(state.began_at, state.last_at)));
    let changes = words::changes(state.changes).map(|changes| format!("; {changes}")).unwrap_or_default();
    format!(
        "{term}: {kind} at {began} for {time}, by tallyho {} as {}{changes}{ending}",
        state.start.version, state.start.owner
    )
}

fn shorten(lines: &[String]) -> Vec<String> {
    let more = lines.len().checked_sub(SHOWN).filter(|&more| more > 0).map(|more| format!("and {more} more"));
    lines.iter().take(SHOWN).map(|line| words::line(line, 600)).chain(more).collect()
}
