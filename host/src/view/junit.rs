//! Writes outcomes as a JUnit report, which CI systems show as tests.

use std::io::Write;

use minijinja::HtmlEscape;
use tallyho_core::{
    ledger::{Finished, Run, Summary, summary::RunStatus},
    model::{Problem, text},
};

use super::{causes, closing, words};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mark {
    Failure,
    Error,
    Skipped,
}

/// What a test case has to say, unless it has passed.
struct Remark {
    mark: Mark,
    kind: String,
    message: String,
    text: String,
}

/// `outcomes` is gone through twice, first for the counts. What is wrong with the run itself is one more case.
pub fn write<I>(mut out: impl Write, run: &Run, outcomes: impl Fn() -> I) -> anyhow::Result<()>
where
    I: Iterator<Item = anyhow::Result<Finished>>,
{
    let of_run = of_run(run)?;
    let (mut marks, mut time) = (Vec::from_iter(of_run.iter().map(|remark| Some(remark.mark))), 0.0);
    for finished in outcomes() {
        let finished = finished?;
        marks.push(of_item(&finished).map(|remark| remark.mark));
        time += finished.outcome.wall_sec;
    }
    let count = |mark| marks.iter().filter(|&&it| it == Some(mark)).count();
    let [failures, errors, skipped] = [Mark::Failure, Mark::Error, Mark::Skipped].map(count);
    let counts = format!(
        r#"tests="{}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{time:.3}""#,
        marks.len()
    );
    let suite = escape(&run.dir.given().to_string_lossy());
    writeln!(out, r#"<?xml version="1.0" encoding="UTF-8"?>"#)?;
    writeln!(out, r#"<testsuites {counts}><testsuite name="{suite}" {counts}>"#)?;
    if of_run.is_some() {
        case(&mut out, &suite, "the whole run", 0.0, of_run)?;
    }
    for finished in outcomes() {
        let finished = finished?;
        case(&mut out, &suite, finished.outcome.id.as_str(), finished.outcome.wall_sec, of_item(&finished))?;
    }
    Ok(writeln!(out, "</testsuite></testsuites>")?)
}

fn case(
    out: &mut impl Write,
    suite: &str,
    name: &str,
    time: f64,
    remark: Option<Remark>,
) -> std::io::Result<()> {
    write!(out, r#"<testcase classname="{suite}" name="{}" time="{time:.3}">"#, escape(name))?;
    if let Some(Remark { mark, kind, message, text }) = remark {
        let tag = match mark {
            Mark::Failure => "failure",
            Mark::Error => "error",
            Mark::Skipped => "skipped",
        };
        write!(
            out,
            r#"<{tag} type="{}" message="{}">{}</{tag}>"#,
            escape(&kind),
            escape(&message),
            escape(&text)
        )?;
    }
    writeln!(out, "</testcase>")
}

fn of_item(Finished { outcome, problems, judged, waiver, .. }: &Finished) -> Option<Remark> {
    let error = outcome
        .error
        .iter()
        .map(|error| (error.kind.to_string(), causes::gist(&error.message), &error.message));
    let faults = Vec::from_iter(error.chain(problems.iter().map(fault)));
    let text =
        Vec::from_iter(faults.iter().map(|(kind, _, message)| format!("{kind}: {message}"))).join("\n");
    let (mark, kind, message) = match (waiver, faults.into_iter().next()) {
        (Some(waiver), _) => {
            (Mark::Skipped, "waived".into(), format!("waived by {}: {}", waiver.by, waiver.reason))
        }
        (None, Some((kind, gist, _))) => (Mark::Failure, kind, gist),
        (None, None) if !judged => (Mark::Skipped, "unjudged".into(), "it has not been judged yet".into()),
        (None, None) => return None,
    };
    Some(Remark { mark, kind, message, text })
}

fn fault(problem: &Problem) -> (String, String, &String) {
    (problem.code.to_string(), causes::problem_gist(problem), &problem.message)
}

fn of_run(run: &Run) -> anyhow::Result<Option<Remark>> {
    let summary = Summary::of(run)?;
    let problems =
        Vec::from_iter(summary.problems.iter().filter(|it| it.item.is_none()).map(|it| fault(&it.problem)));
    let text =
        Vec::from_iter(problems.iter().map(|(kind, _, message)| format!("{kind}: {message}"))).join("\n");
    let incomplete =
        (summary.status == RunStatus::Incomplete).then(|| ("incomplete".into(), closing::tally(&summary)));
    let first = incomplete.or(problems.into_iter().next().map(|(kind, gist, _)| (kind, gist)));
    Ok(first.map(|(kind, message)| Remark {
        mark: Mark::Error,
        kind,
        message: words::line(&message, 1000),
        text,
    }))
}

/// XML has no way to write most control characters, nor the last two of the basic plane.
fn escape(text: &str) -> String {
    HtmlEscape(&text::printable(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")).to_string()
}
