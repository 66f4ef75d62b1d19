//! One pass over the journal that gathers all that the page shows, in memory that does not grow with the batch.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap, HashMap},
};

use serde_json::Value;
use tallyho_core::{
    journal::Entry,
    ledger::{Flight, Run},
    model::{
        AttemptId, ItemIndex, Object,
        event::{Ended, Event},
    },
};

use super::{distribution::Distribution, loads::Loads, pictures::Candidates, timeline::Timeline};
use crate::view::{self, facts, trace::End, words};

const MOST_FIELDS: usize = 48;
const MOST_PHASES: usize = 64;
const MOST_SLOW: usize = 500;
/// A longer list in a record is data, not a few named numbers.
const SHORT_LIST: usize = 6;

pub struct Survey {
    pub timeline: Timeline,
    pub loads: Loads,
    /// The facts of each host.
    pub nodes: BTreeMap<String, String>,
    starts: HashMap<AttemptId, i64>,
    /// Of current outcomes, like all that follows.
    pub durations: Distribution,
    pub wall_sec: f64,
    /// In bytes.
    pub peaks: Distribution,
    /// The slowest, with their microseconds.
    pub slowest: BinaryHeap<Reverse<(u64, ItemIndex)>>,
    pub phases: BTreeMap<String, f64>,
    /// The numeric fields of records, in the order in which they first came.
    pub fields: Vec<(String, Distribution)>,
    pub has_more_fields: bool,
    pub pictures: Candidates,
}

impl Survey {
    pub fn of(run: &Run, is_live: bool) -> anyhow::Result<Self> {
        let (durations, slowest, phases, fields, pictures, nodes, starts, loads, peaks) = Default::default();
        let (timeline, wall_sec, has_more_fields) = (Timeline::new(run), 0.0, false);
        let mut survey = Self {
            timeline,
            loads,
            nodes,
            starts,
            durations,
            wall_sec,
            peaks,
            slowest,
            phases,
            fields,
            has_more_fields,
            pictures,
        };
        view::replay(run, |entry| {
            survey.see(run, entry);
            Ok(())
        })?;
        for Flight { started, at, .. } in run.ledger.flights.running() {
            let (id, end) = (run.items.get(started.item)?.id, (!is_live).then_some(End::Lost));
            survey.timeline.add(started.attempt, started.slot, *at, f64::INFINITY, end, id.as_str());
        }
        Ok(survey)
    }

    fn see(&mut self, run: &Run, Entry { place, at, event }: Entry) {
        match event {
            Event::Load(load) => {
                let node = run.ledger.terms.get(&place.term).and_then(|term| term.nodes.get(&load.host));
                if let Some((node, columns)) = node.zip(self.timeline.columns(place.term, at, load.seconds)) {
                    self.loads.add(&load, node, columns);
                }
            }
            Event::Node { host, facts, .. } => {
                let facts = facts::of_node(&facts).map(|(name, value)| format!("{name}: {value}"));
                let facts = Vec::from_iter(facts).join("; ");
                // A term that only judges does not look for GPUs, and so knows less.
                let known = self.nodes.entry(host).or_default();
                if facts.len() >= known.len() {
                    *known = facts;
                }
            }
            Event::Started(started) => drop(self.starts.insert(started.attempt, at)),
            Event::Ended(ended) => {
                if let Some(start) = self.starts.remove(&ended.attempt) {
                    let seconds = match ended.result.log {
                        Some(_) => ended.result.wall_sec,
                        None if place.term == ended.attempt.0 => words::between(start, at),
                        None => f64::INFINITY,
                    };
                    self.timeline.add(
                        ended.attempt,
                        ended.slot,
                        start,
                        seconds,
                        Some(End::of(&ended)),
                        ended.id.as_str(),
                    );
                }
                if run.ledger.current(ended.item).is_some_and(|current| current.place == place) {
                    self.add_outcome(run, *ended);
                }
            }
            _ => {}
        }
    }

    fn add_outcome(&mut self, run: &Run, ended: Ended) {
        let has_problems = run.ledger.judgement(ended.item).is_some_and(|verdict| verdict.has_errors);
        self.pictures.offer(&ended, has_problems);
        let result = ended.result;
        if result.log.is_some() {
            self.durations.add(result.wall_sec);
            self.wall_sec += result.wall_sec;
            self.slowest.push(Reverse(((result.wall_sec * 1e6) as u64, ended.item)));
            if self.slowest.len() > MOST_SLOW {
                self.slowest.pop();
            }
        }
        result.usage.max_rss_bytes.into_iter().for_each(|bytes| self.peaks.add(bytes as f64));
        for (name, seconds) in result.timings {
            if self.phases.len() < MOST_PHASES || self.phases.contains_key(&name) {
                *self.phases.entry(name).or_default() += seconds;
            }
        }
        leaves(&result.record.to_object(), &mut |name, value| {
            value.as_f64().into_iter().for_each(|number| self.add_number(name, number));
        });
    }

    fn add_number(&mut self, name: &str, number: f64) {
        if let Some((_, values)) = self.fields.iter_mut().find(|(known, _)| known == name) {
            values.add(number);
        } else if self.fields.len() < MOST_FIELDS {
            self.fields.push((name.to_owned(), Distribution::default()));
            self.add_number(name, number);
        } else {
            self.has_more_fields = true;
        }
    }
}

/// Visits the single values of a record under their dotted names, such as `fit.shift[0]`.
pub fn leaves(record: &Object, visit: &mut dyn FnMut(&str, &Value)) {
    fn walk(name: &str, value: &Value, visit: &mut dyn FnMut(&str, &Value)) {
        match value {
            Value::Object(fields) => {
                fields.iter().for_each(|(key, value)| walk(&format!("{name}.{key}"), value, visit))
            }
            Value::Array(list) if list.len() <= SHORT_LIST && list.iter().all(Value::is_number) => {
                list.iter().enumerate().for_each(|(at, value)| visit(&format!("{name}[{at}]"), value));
            }
            Value::Array(_) | Value::Null => {}
            _ => visit(name, value),
        }
    }
    record.iter().for_each(|(name, value)| walk(name, value, visit));
}
