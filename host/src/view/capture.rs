//! What one capture saw: where the time of its attempts went.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::Serialize;
use tallyho_core::{
    journal::Entry,
    model::{AttemptId, Code, Term, event::Event},
    rundir::RunDir,
};

use super::{
    advice::Step,
    closing,
    ink::{self, Ink},
    jobs::{self, JobView},
    words,
};

/// The most names of each category that are printed.
const SHOWN: usize = 8;

/// Follows the capture that a request began through the journal's entries.
pub struct Follower<'a> {
    request: &'a str,
    /// Over all terms.
    seen: u32,
    /// Its term, and its number in that.
    ours: Option<(Term, u32)>,
    open: HashSet<AttemptId>,
    totals: BTreeMap<(String, String), (u64, u64)>,
    found: Captured,
    pub has_ended: bool,
}

#[derive(Default, Serialize)]
pub struct Captured {
    /// Of a shared run.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs: Vec<JobView>,
    /// As `trace --capture` takes it.
    capture: u32,
    attempts: u32,
    wall_sec: f64,
    spans: Vec<Total>,
    /// Why something was not timed.
    warnings: BTreeSet<String>,
}

#[derive(Serialize)]
struct Total {
    category: String,
    name: String,
    count: u64,
    total_sec: f64,
}

impl<'a> Follower<'a> {
    pub fn of(request: &'a str) -> Self {
        let (open, totals, found) = Default::default();
        Self { request, seen: 0, ours: None, open, totals, found, has_ended: false }
    }

    pub fn see(&mut self, entry: &Entry) {
        let is_ours = |capture| self.ours == Some((entry.place.term, capture));
        match &entry.event {
            Event::Capture(capture) => {
                self.seen += 1;
                if capture.request.as_deref() == Some(self.request) {
                    (self.ours, self.found.capture) = (Some((entry.place.term, capture.capture)), self.seen);
                }
            }
            Event::Started(started) if started.capture.is_some_and(is_ours) => {
                self.found.attempts += u32::from(self.open.insert(started.attempt));
            }
            Event::Withdrawn { attempts, .. } => {
                self.found.attempts -=
                    attempts.iter().filter(|attempt| self.open.remove(attempt)).count() as u32;
            }
            Event::Ended(ended) if self.open.remove(&ended.attempt) => {
                self.found.wall_sec += ended.result.wall_sec;
                let ours =
                    ended.result.warnings.iter().filter(|warning| warning.code == Code::ProfilerUnavailable);
                self.found.warnings.extend(ours.map(|warning| warning.message.clone()));
                for span in &ended.result.spans {
                    let (count, time) =
                        self.totals.entry((span.category.clone(), span.name.clone())).or_default();
                    (*count, *time) = (*count + 1, time.saturating_add(span.duration_us));
                }
            }
            &Event::CaptureEnded { capture } if is_ours(capture) => self.has_ended = true,
            _ => {}
        }
    }

    pub fn captured(self) -> Captured {
        let total =
            |((category, name), (count, time))| Total { category, name, count, total_sec: time as f64 / 1e6 };
        let mut spans = Vec::from_iter(self.totals.into_iter().map(total));
        spans.sort_by(|a, b| b.total_sec.total_cmp(&a.total_sec));
        Captured { spans, ..self.found }
    }
}

impl Captured {
    pub fn text(&self, dir: &RunDir) -> String {
        let what = match self.attempts {
            0 => "no attempt started while it ran".into(),
            attempts if self.spans.is_empty() => words::count(attempts, "attempt"),
            attempts => format!(
                "{}, which took {} in all",
                words::count(attempts, "attempt"),
                words::time(self.wall_sec)
            ),
        };
        let mut paragraphs =
            vec![vec![format!("{} {what}", Ink::Strong.on(format!("capture {}:", self.capture)))]];
        let warn = |message: &String| format!("{} {}", Ink::Wary.bold("warning:"), words::line(message, 500));
        paragraphs.push(self.warnings.iter().take(SHOWN).map(warn).collect());
        paragraphs.push(jobs::paragraph(&self.jobs));
        let width = ink::widest(self.spans.iter().map(|total| words::line(&total.name, 60))).max(10);
        for (category, title) in [
            ("phase", "phases"),
            ("host-call", "host calls"),
            ("kernel", "kernels"),
            ("transfer", "transfers"),
        ] {
            let totals = self.spans.iter().filter(|total| total.category == category).take(SHOWN);
            let rows = Vec::from_iter(totals.map(|total| self.row(total, width)));
            let heads = Ink::Faint.on(format!("{:>10}{:>10}{:>10}{:>7}", "count", "total", "each", "share"));
            let head = format!("{}{heads}", Ink::Strong.on(ink::pad(title, width + 2)));
            paragraphs.extend((!rows.is_empty()).then(|| [vec![head], rows].concat()));
        }
        let command = format!(
            "{} --capture {} > trace.json",
            words::line(&dir.command("trace"), usize::MAX),
            self.capture
        );
        paragraphs.push(closing::next(&[Step { command, purpose: "open it in Perfetto" }]));
        closing::paragraphs(paragraphs)
    }

    fn row(&self, Total { name, count, total_sec, .. }: &Total, width: usize) -> String {
        let (name, share) =
            (ink::pad(&words::line(name, 60), width), 100.0 * total_sec / self.wall_sec.max(1e-6));
        let (total, each) = (words::time(*total_sec), words::time(total_sec / *count as f64));
        format!("  {name}{:>10}{total:>10}{each:>10}{share:>6.0}%", words::number(*count))
    }
}
