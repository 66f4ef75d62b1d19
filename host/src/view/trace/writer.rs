//! Chrome's trace format: one event a line, a process for each host and a thread for each track.

use std::{
    collections::{HashMap, HashSet},
    io::{self, Write},
    ops::Range,
};

use serde::Serialize;
use serde_json::{Value, json};
use tallyho_core::model::{
    AttemptId, Device, ErrorKind, ItemError, Timings,
    event::{Ended, Fate},
};

use crate::view::words;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum End {
    Complete,
    Failed,
    Cancelled,
    Lost,
}

impl End {
    pub fn of(ended: &Ended) -> Self {
        match (ended.fate, ended.result.error.as_ref().map(|error| error.kind)) {
            (Fate::Interrupted, _) => Self::Cancelled,
            (Fate::Lost | Fate::Orphaned, _) | (_, Some(ErrorKind::WorkerLost)) => Self::Lost,
            (Fate::Retried, _) | (_, Some(_)) => Self::Failed,
            (Fate::Accepted, None) => Self::Complete,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Track {
    pid: u32,
    tid: u32,
}

impl Track {
    pub const TERMS: Self = Self { pid: 1, tid: 2 };
    pub const CAPTURES: Self = Self { pid: 1, tid: 3 };
}

/// What a start marker says.
#[derive(Serialize)]
pub struct Attempt<'a> {
    /// The correlation id.
    #[serde(serialize_with = "as_text")]
    pub attempt: AttemptId,
    pub item: &'a str,
    pub number: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capture: Option<u32>,
}

/// What an end marker says.
#[derive(Serialize)]
pub struct Ending {
    pub end: End,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<ItemError>,
    /// A resident program's phases are known only by these sums.
    #[serde(skip_serializing_if = "Timings::is_empty")]
    pub timings_sec: Timings,
}

fn as_text<S: serde::Serializer>(attempt: &AttemptId, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(attempt)
}

#[derive(Serialize)]
struct TraceEvent<'a, A> {
    ph: char,
    cat: &'a str,
    name: &'a str,
    #[serde(flatten)]
    track: Track,
    ts: i64,
    #[serde(skip_serializing_if = "Option::is_none")]
    dur: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    args: A,
}

impl<'a, A> TraceEvent<'a, A> {
    fn new(ph: char, track: Track, cat: &'a str, name: &'a str, ts: i64, args: A) -> Self {
        Self { ph, cat, name, track, ts, dur: None, id: None, args }
    }
}

pub struct Writer<W> {
    out: W,
    separator: &'static str,
    /// Viewers take a thread that has its process's number for the main one, so all come from one count.
    numbered: u32,
    hosts: HashMap<String, u32>,
    workers: HashMap<String, Track>,
    names: HashMap<Track, String>,
    beside: HashSet<Track>,
}

impl<W: Write> Writer<W> {
    pub fn begin(mut out: W) -> io::Result<Self> {
        out.write_all(br#"{"displayTimeUnit":"ms","traceEvents":["#)?;
        let (hosts, workers, names, beside) = Default::default();
        let mut writer =
            Self { out, separator: "\n", numbered: Track::CAPTURES.tid, hosts, workers, names, beside };
        writer.name(Track::TERMS, "process_name", "coordinator")?;
        writer.name(Track::TERMS, "thread_name", "terms")?;
        writer.name(Track::CAPTURES, "thread_name", "captures")?;
        Ok(writer)
    }

    pub fn end(mut self, facts: &Value) -> io::Result<()> {
        writeln!(self.out, "\n],\"otherData\":{}}}", words::inert_json(&facts.to_string()))?;
        self.out.flush()
    }

    /// The same for a worker of the same name and devices in every term.
    pub fn worker(&mut self, worker: &str, devices: &[Device]) -> io::Result<Track> {
        let name = format!("{worker} ({})", words::devices(devices));
        if let Some(&track) = self.workers.get(&name) {
            return Ok(track);
        }
        let host = devices.first().map_or("an unknown host", |device| &device.host);
        let (first, is_new) = (self.numbered + 1, !self.hosts.contains_key(host));
        let track = Track { pid: *self.hosts.entry(host.to_owned()).or_insert(first), tid: first + 1 };
        self.numbered += 3;
        if is_new {
            self.name(track, "process_name", host)?;
        }
        self.name(track, "thread_name", &name)?;
        self.workers.insert(name, track);
        self.names.insert(track, worker.to_owned());
        Ok(track)
    }

    /// The track for the work of a worker's GPU.
    pub fn beside(&mut self, worker: Track) -> io::Result<Track> {
        let track = Track { tid: worker.tid + 1, ..worker };
        if self.beside.insert(track) {
            let name =
                format!("{} kernels and transfers", self.names.get(&worker).map_or("", String::as_str));
            self.name(track, "thread_name", &name)?;
        }
        Ok(track)
    }

    pub fn start_marker(&mut self, track: Track, attempt: &Attempt, at: i64) -> io::Result<()> {
        let id = Some(attempt.attempt.to_string());
        self.put(&TraceEvent { id, ..TraceEvent::new('B', track, "attempt", attempt.item, at, attempt) })
    }

    pub fn end_marker(
        &mut self,
        track: Track,
        attempt: &Attempt,
        at: i64,
        ending: &Ending,
    ) -> io::Result<()> {
        let id = Some(attempt.attempt.to_string());
        self.put(&TraceEvent { id, ..TraceEvent::new('E', track, "attempt", attempt.item, at, ending) })
    }

    pub fn slice(
        &mut self,
        track: Track,
        cat: &str,
        name: &str,
        time: Range<i64>,
        args: impl Serialize,
    ) -> io::Result<()> {
        self.put(&TraceEvent {
            dur: Some(time.end - time.start),
            ..TraceEvent::new('X', track, cat, name, time.start, args)
        })
    }

    pub fn instant(&mut self, track: Track, cat: &str, name: &str, at: i64, args: Value) -> io::Result<()> {
        self.put(&TraceEvent::new('i', track, cat, name, at, args))
    }

    fn name(&mut self, track: Track, what: &str, name: &str) -> io::Result<()> {
        self.put(&TraceEvent::new('M', track, "__metadata", what, 0, json!({"name": name})))
    }

    fn put(&mut self, event: &impl Serialize) -> io::Result<()> {
        self.out.write_all(std::mem::replace(&mut self.separator, ",\n").as_bytes())?;
        self.out.write_all(words::inert_json(&serde_json::to_string(event)?).as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use tallyho_core::model::{ItemError, ItemId, ItemIndex, SlotId, Term, event::Attempted};

    #[test]
    fn only_an_accepted_success_is_complete() {
        let end = |fate, error: Option<ErrorKind>| {
            End::of(&Ended {
                item: ItemIndex(0),
                id: ItemId::new("a").unwrap(),
                attempt: AttemptId(Term::FIRST, 1),
                number: 1,
                slot: SlotId(0),
                worker: String::new(),
                fate,
                result: Attempted {
                    error: error.map(|kind| ItemError::new(kind, "")),
                    ..Attempted::default()
                },
            })
        };
        assert_eq!(end(Fate::Accepted, None), End::Complete);
        assert_eq!(end(Fate::Interrupted, None), End::Cancelled);
        assert_eq!(end(Fate::Interrupted, Some(ErrorKind::WorkerLost)), End::Cancelled);
        assert_eq!(end(Fate::Accepted, Some(ErrorKind::WorkerLost)), End::Lost);
        assert_eq!(end(Fate::Lost, Some(ErrorKind::Device)), End::Lost);
        assert_eq!(end(Fate::Retried, Some(ErrorKind::Exit)), End::Failed);
    }
}
