//! `report.html`: one file that needs nothing else, and whose size does not grow with the batch.
//!
//! The template escapes all text that it is given, and the page's policy lets only its own script run.

mod distribution;
mod durations;
mod loads;
mod pictures;
mod provenance;
mod rules;
mod survey;
mod table;
mod timeline;

use base64::prelude::{BASE64_STANDARD, Engine};
use durations::Durations;
use minijinja::{Environment, UndefinedBehavior, Value, context, value::Serde};
use survey::Survey;
use table::Table;
use tallyho_core::{
    ledger::{Run, Summary},
    model::{Digest, Memory, VERSION, text},
};

use super::{
    Life, State, advice,
    causes::{self, Cause, Causes},
    closing::{self, PAGE},
    jobs::{self, JobView},
    sizing, words,
};

const SCRIPT: &str = include_str!("page.js");
/// In bytes. The pictures get what the rest leaves.
const LIMIT: usize = 9_800_000;
/// Where the pictures go, once it is known how much room is left for them. Escaped text cannot look like it.
const GALLERY: &str = "<!--gallery-->";
const CAUSES_SHOWN: usize = 20;
const JOBS_SHOWN: usize = 1000;

pub fn render(run: &Run, summary: &Summary, causes: &Causes, life: &Life) -> anyhow::Result<String> {
    let mut templates = Environment::new();
    templates.set_undefined_behavior(UndefinedBehavior::Strict);
    templates.add_filter("number", |number: u64| words::number(number));
    let mut survey = Survey::of(run, life.state.has_owner())?;
    let durations = Durations::of(run, &mut survey)?;
    let fields =
        survey.fields.iter_mut().filter_map(|(name, values)| values.chart_of_figures(words::line(name, 80)));
    let page = context! {
        style => include_str!("page.css"),
        script => SCRIPT,
        script_hash => BASE64_STANDARD.encode(Digest::of(SCRIPT.as_bytes()).0),
        version => VERSION,
        head => head(run, summary, life),
        steps => Serde(advice::steps(run, summary, causes, life.state.is_live())),
        trouble => trouble(causes),
        tallies => rules::tallies(summary),
        comparisons => rules::comparisons(run),
        waivers => rules::waivers(summary),
        waived => summary.waived,
        fields => Serde(Vec::from_iter(fields)),
        has_more_fields => survey.has_more_fields,
        table => Serde(Table::of(run, &durations.stragglers)?),
        durations => Serde(&durations),
        provenance => Serde(provenance::of(run, summary, &survey.nodes)),
        timeline => Serde(survey.timeline.draw()),
        loads => Serde(survey.loads.draw()),
        peaks => Serde(survey.peaks.chart("Peak memory of an item".into(), |bytes| Memory(bytes as u64).to_string())),
        sizing => sizing::lines(run),
        jobs => Serde(Vec::from_iter(jobs::of(run, life.state).iter().take(JOBS_SHOWN).map(JobView::cells))),
        has_pictures => survey.pictures.count > 0,
    };
    let page = templates.render_named_str(PAGE, include_str!("page.html"), page)?;
    let pictures = survey.pictures.load(&run.dir, LIMIT.saturating_sub(page.len()) as u64);
    let gallery =
        context! { pictures => Serde(pictures), count => survey.pictures.count, most => pictures::MOST };
    Ok(page.replacen(
        GALLERY,
        &templates.render_named_str("gallery.html", include_str!("gallery.html"), gallery)?,
        1,
    ))
}

fn head(run: &Run, summary: &Summary, life: &Life) -> Value {
    let root = run.dir.root().canonicalize().unwrap_or_else(|_| run.dir.root().to_owned());
    let state = match life.state {
        State::Stopped | State::Finished => None,
        State::Running => {
            Some(format!("The run was still going when this page was made, as {}", life.detail))
        }
        State::Queued | State::Silent | State::Dead => {
            Some(format!("When this page was made: {}", life.detail))
        }
    };
    let seconds = run.ledger.terms.values().map(|term| words::between(term.began_at, term.last_at)).sum();
    let flagged =
        run.ledger.outcomes().filter(|&(index, current)| current.succeeded && run.ledger.has_errors(index));
    let (counts, flagged) = (summary.counts, flagged.count() as u32);
    context! {
        name => words::line(&root.file_name().unwrap_or_default().to_string_lossy(), 200),
        job => words::line(&words::job(&run.spec.job), 120),
        verdict => Serde(summary.status),
        tally => closing::tally(summary),
        notes => Vec::from_iter(closing::stop(summary).into_iter().chain(state).map(|note| words::line(&note, 1000))),
        counts => Serde(counts),
        parts => Serde([
            ("succeeded", counts.succeeded - flagged),
            ("flagged", flagged),
            ("failed", counts.failed),
            ("pending", counts.pending),
        ]),
        problems => summary.problem_counts.values().sum::<u64>(),
        time => words::time(seconds),
        when => run.ledger.last_term().map(|(_, term)| words::moment(term.last_at)),
    }
}

fn trouble(causes: &Causes) -> Vec<Value> {
    let cause = |cause: &Cause| {
        let message = text::printable(&cause.message);
        let message =
            (message.contains('\n') || message.len() > 400).then(|| text::clip(&message, 3000).into_owned());
        let (kind, gist, examples) = (cause.kind.to_string(), cause.gist.clone(), closing::examples(cause));
        context! { count => cause.count, kind, gist, examples, message }
    };
    let sort = |(class, title, causes): (&str, &str, &[Cause])| {
        let (shown, rest) = causes.split_at(causes.len().min(CAUSES_SHOWN));
        let shown = Vec::from_iter(shown.iter().map(cause));
        (!causes.is_empty()).then(
            || context! { class, title, total => causes::total(causes), shown, rest => causes::total(rest) },
        )
    };
    let sorts: [(_, _, &[Cause]); 3] = [
        ("failed", "Failed items", &causes.failures),
        ("problem", "Audit problems", &causes.problems),
        ("warning", "Warnings", &causes.warnings),
    ];
    sorts.into_iter().filter_map(sort).collect()
}
