//! `status`: what a run is doing or how it was left, seen from outside.

use serde_json::{Value, json};
use tallyho_core::{
    journal::{self, Entry},
    ledger::{Run, Summary},
    model::event::{Event, Fate, TermKind},
    rundir::RunDir,
};

use super::{
    advice,
    causes::Causes,
    closing,
    glance::Glance,
    ink::Ink,
    jobs,
    pace::Pace,
    screen::Size,
    state::{Life, State},
    words,
};

pub struct Status {
    run: Run,
    summary: Summary,
    life: Life,
    pace: Pace,
}
impl Status {
    pub fn of(dir: &RunDir) -> anyhow::Result<Self> {
        let mut pacer = Pacer::default();
        let (run, life) = Life::look(|| Run::open_with(dir.clone(), None, |entry| pacer.see(entry)))?;
        Ok(Self { summary: Summary::of(&run)?, run, life, pace: pacer.pace })
    }

    pub fn is_live(&self) -> bool {
        self.life.state.is_live()
    }

    pub fn is_queued(&self) -> bool {
        self.life.state == State::Queued
    }

    fn glance(&self) -> Option<Glance<'_>> {
        let (term, _) = self.run.ledger.last_term().filter(|_| self.life.state == State::Running)?;
        // The lease tells the time by the owner's clock, which this node's may be far from.
        let renewed = jiff::Timestamp::try_from(journal::renewed_at(&self.run.dir.journal(), term)?).ok()?;
        Glance::of(&self.run, &self.pace, renewed.as_microsecond())
    }

    /// The summary as it would now be, with the state and what the workers are doing.
    pub fn json(&self) -> anyhow::Result<Value> {
        let glance = self.glance();
        let mut workers = Vec::new();
        for slot in glance.iter().flat_map(Glance::slots) {
            let item = slot.attempt.map(|(started, _)| self.run.items.get(started.item)).transpose()?;
            workers.push(json!({
                "worker": slot.state.slot.worker,
                "devices": slot.state.slot.devices,
                "item": item.map(|item| item.id),
                "attempt": slot.attempt.map(|(started, _)| started.number),
                "running_sec": slot.attempt.map(|(_, seconds)| seconds),
                "closed": slot.state.closed,
            }));
        }
        let mut status =
            json!({"format": "tallyho.status/1", "state": self.life.state, "state_detail": self.life.detail});
        if let (Value::Object(status), Value::Object(summary)) =
            (&mut status, serde_json::to_value(&self.summary)?)
        {
            status.extend(summary.into_iter().filter(|(name, _)| name != "format"));
        }
        status["items_per_sec"] = json!(glance.as_ref().and_then(|glance| glance.rate));
        status["left_sec"] = json!(glance.as_ref().and_then(Glance::seconds_left));
        status["workers"] = workers.into();
        status["jobs"] = json!(jobs::of(&self.run, self.life.state));
        status["loads"] = json!(Vec::from_iter(glance.iter().flat_map(Glance::loads)));
        Ok(status)
    }

    /// One line, for a log.
    pub fn line(&self) -> String {
        let line = || format!("{} {}", self.headline(), closing::tally(&self.summary));
        self.glance().map_or_else(|| super::ink::wash(&line()), |glance| glance.line())
    }

    /// All that there is to say. For a terminal of a given size, the devices leave room for the rest.
    pub fn text(&self, size: Option<Size>) -> anyhow::Result<String> {
        let (run, summary, causes) = (&self.run, &self.summary, Causes::of(&self.run)?);
        let job = Ink::Faint.on(format!("  {}", words::line(&words::job(&run.spec.job), 200)));
        let mut paragraphs = vec![vec![self.headline(), job]];
        paragraphs.push(match self.glance() {
            Some(glance) => {
                let room = size.map_or(usize::MAX, |size| size.rows / 2);
                [glance.head(size.map_or(80, |size| size.columns)), glance.devices(room)].concat()
            }
            None => closing::outcome(run, summary),
        });
        paragraphs.push(jobs::paragraph(&jobs::of(run, self.life.state)));
        paragraphs.extend(closing::trouble(&causes));
        paragraphs.extend([closing::tallies(summary), closing::waivers(summary), closing::measured(run)]);
        paragraphs.push(closing::next(&advice::steps(run, summary, &causes, self.is_live())));
        Ok(closing::paragraphs(paragraphs))
    }

    fn headline(&self) -> String {
        let (ink, word) = match self.life.state {
            State::Queued => (Ink::Busy, "is queued"),
            State::Running => (Ink::Busy, "is running"),
            State::Silent => (Ink::Wary, "is silent"),
            State::Dead => (Ink::Bad, "is dead"),
            State::Stopped => (Ink::Wary, "is stopped"),
            State::Finished => (Ink::Strong, "has finished"),
        };
        let dir = words::line(&self.run.dir.given().to_string_lossy(), usize::MAX);
        format!("{dir} {}: {}", ink.bold(word), words::line(&self.life.detail, 500))
    }
}

/// Takes the last term's pace from its entries.
#[derive(Default)]
struct Pacer {
    pace: Pace,
    is_audit: bool,
    done: u32,
}

impl Pacer {
    fn see(&mut self, entry: &Entry) {
        match &entry.event {
            Event::Term(start) => {
                return *self = Self { is_audit: start.kind == TermKind::Audit, ..Self::default() };
            }
            Event::Started(_) | Event::Queued { .. } => {}
            Event::Ended(ended) if ended.fate == Fate::Accepted => self.done += 1,
            Event::Verdict(verdict) if self.is_audit => self.done += verdict.outcomes().count() as u32,
            _ => return,
        }
        self.pace.note(entry.at, self.done);
    }
}
