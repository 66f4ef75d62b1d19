//! The table of items: those that want attention first, and then the rest until it is full.

use std::collections::HashSet;

use minijinja::HtmlEscape;
use serde::Serialize;
use serde_json::Value;
use tallyho_core::{
    ledger::Run,
    model::{Digest, ItemIndex},
};

use super::survey;
use crate::view::{causes, words};

const MOST_ROWS: usize = 5000;
const MOST_BYTES: usize = 3_200_000;
const MOST_FIELDS: usize = 12;

#[derive(Default, Serialize)]
pub struct Table {
    /// The columns that come from records.
    fields: Vec<String>,
    has_notes: bool,
    /// As HTML. They are most of the page, and are made here to keep count of their bytes.
    rows: String,
    count: usize,
}

#[derive(Default)]
struct Row {
    id: String,
    status: &'static str,
    is_straggler: bool,
    seconds: Option<f64>,
    worker: String,
    attempts: u32,
    note: String,
    /// By column.
    values: [String; MOST_FIELDS],
}

impl Table {
    pub fn of(run: &Run, stragglers: &[ItemIndex]) -> anyhow::Result<Self> {
        let (mut table, program) = (Self::default(), run.program_version());
        let slow = HashSet::<_>::from_iter(stragglers);
        let mut rows = Vec::new();
        for index in choose(run, stragglers, program) {
            rows.push(Row { is_straggler: slow.contains(&index), ..table.read(run, index, program)? });
        }
        table.has_notes = rows.iter().any(|row| !row.note.is_empty());
        for row in rows {
            let html = table.render(&row);
            if table.rows.len() + html.len() > MOST_BYTES {
                break;
            }
            table.rows += &html;
            table.count += 1;
        }
        table.fields = table.fields.iter().map(|name| words::line(name, 60)).collect();
        Ok(table)
    }

    fn read(&mut self, run: &Run, index: ItemIndex, program: Option<Digest>) -> anyhow::Result<Row> {
        let attempts = run.ledger.item(index).map_or(0, |item| item.attempts);
        let Some(current) = run.ledger.current(index) else {
            let id = words::line(run.items.get(index)?.id.as_str(), 120);
            return Ok(Row { id, status: "pending", attempts, ..Row::default() });
        };
        let (ended, problems) = (run.ended(current)?, run.problems(index, program)?);
        let problem = problems.iter().find(|problem| problem.is_error()).or(problems.first());
        let (status, note) = match (&ended.result.error, problem) {
            (Some(error), _) => ("failed", format!("{}: {}", error.kind, causes::gist(&error.message))),
            (None, Some(problem)) => {
                let status = if problem.is_error() { "problem" } else { "warning" };
                (status, format!("{}: {}", problem.code, causes::problem_gist(problem)))
            }
            (None, None) if run.ledger.judgement(index).is_none() => ("unjudged", String::new()),
            (None, None) => ("succeeded", String::new()),
        };
        let status = if run.waiver(index, &problems).is_some() { "waived" } else { status };
        let mut values = <[String; MOST_FIELDS]>::default();
        survey::leaves(&ended.result.record.to_object(), &mut |name, value| {
            self.column(name).into_iter().for_each(|column| values[column] = spell(value));
        });
        let (id, worker) = (words::line(ended.id.as_str(), 120), words::line(&ended.worker, 80));
        let (seconds, note) = (ended.result.log.map(|_| ended.result.wall_sec), words::line(&note, 240));
        Ok(Row { id, status, is_straggler: false, seconds, worker, attempts, note, values })
    }

    fn column(&mut self, name: &str) -> Option<usize> {
        if self.fields.len() < MOST_FIELDS && !self.fields.iter().any(|known| known == name) {
            self.fields.push(name.to_owned());
        }
        self.fields.iter().position(|known| known == name)
    }

    /// End tags that HTML lets one leave out are left out.
    fn render(&self, row: &Row) -> String {
        let Row { status, attempts, .. } = row;
        let (id, worker) = (HtmlEscape(&row.id), HtmlEscape(&row.worker));
        let slow = if row.is_straggler { " <b class=slow>straggler</b>" } else { "" };
        let time = row.seconds.map(|seconds| format!("<td data-n={seconds}>{}", words::time(seconds)));
        let mut html = format!("<tr><td>{id}<td><b class={status}>{status}</b>{slow}");
        if self.has_notes {
            html += &format!("<td class=note>{}", HtmlEscape(&row.note));
        }
        html += &format!("{}<td>{worker}<td>{attempts}", time.as_deref().unwrap_or("<td>"));
        html.extend(row.values[..self.fields.len()].iter().map(|value| format!("<td>{}", HtmlEscape(value))));
        html + "\n"
    }
}

fn spell(value: &Value) -> String {
    match (value, value.as_f64()) {
        (Value::String(text), _) => words::line(text, 60),
        (_, Some(number)) if value.is_f64() => words::figure(number, 7),
        _ => value.to_string(),
    }
}

/// Failures and problems cannot crowd out each other, nor the stragglers.
fn choose(run: &Run, stragglers: &[ItemIndex], program: Option<Digest>) -> Vec<ItemIndex> {
    let ledger = &run.ledger;
    let failed = || ledger.outcomes().filter(|(_, current)| !current.succeeded).map(|(index, _)| index);
    let flagged = || {
        let flagged = ledger.outcomes().filter(|&(index, current)| {
            let is_stale =
                ledger.stale_version(current, program).is_some_and(|version| !ledger.is_kept(version));
            is_stale || ledger.has_errors(index)
        });
        flagged.map(|(index, _)| index)
    };
    let warned = ledger.outcomes().filter(|&(index, current)| {
        current.has_warnings
            || ledger.flags(index).next().is_some()
            || ledger.judgement(index).is_some_and(|verdict| !verdict.is_empty)
    });
    let share = MOST_ROWS / 4;
    let first = failed().take(share).chain(flagged().take(share)).chain(stragglers.iter().copied());
    let rest = failed().chain(flagged()).chain(warned.map(|(index, _)| index)).chain(run.ledger.indices());
    let mut chosen = HashSet::new();
    first.chain(rest).filter(|&index| chosen.insert(index)).take(MOST_ROWS).collect()
}
