//! `control/`: how other commands, on any node, ask something of the live owner.

use std::{fs, io::Write, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::{FileError, RunDir, files};
use crate::model::{Format, Term, Update, Urgency};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ask {
    Cancel(Urgency),
    Profile(Duration),
    /// Its chunk has been stored.
    Update(Box<Update>),
    /// Open a port, at which others may join.
    Listen(Listening),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Listening {
    /// Its name or address. Without one, all are used.
    pub interface: Option<String>,
    /// A node is lost once it has been silent for so long.
    pub silence: Duration,
}

/// The answer to whatever is asked of a term that is concluding.
pub const ITEMS_ARE_DONE: &str = "its items are done";

#[derive(Debug, Serialize, Deserialize)]
pub struct Request {
    /// A request that its term never saw means nothing to the next.
    pub term: Term,
    pub ask: Ask,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reply {
    /// Why not, if the owner said no.
    pub refusal: Option<String>,
}

/// Identifies a request and its reply.
#[derive(Clone, Debug)]
pub struct Ticket(pub String);

impl Ticket {
    fn path(&self, dir: &RunDir, extension: &str) -> PathBuf {
        dir.join(format!("control/{}.{extension}", self.0))
    }

    /// The owner's reply, once it is there. It is given only once.
    pub fn take_reply(&self, dir: &RunDir) -> Option<Reply> {
        take(&self.path(dir, "reply"))
    }

    /// Takes back a request that was not answered.
    pub fn withdraw(&self, dir: &RunDir) {
        files::discard(&self.path(dir, "request"));
    }

    pub fn reply(&self, dir: &RunDir, reply: &Reply) -> Result<(), FileError> {
        put(&self.path(dir, "reply"), reply)
    }
}

pub fn send(dir: &RunDir, request: &Request) -> Result<Ticket, FileError> {
    // Names sort by age, so that requests are served in turn.
    let ticket = Ticket(format!("{}-{:08x}", jiff::Timestamp::now().as_microsecond(), fastrand::u32(..)));
    put(&ticket.path(dir, "request"), request).map(|()| ticket)
}

/// Removes the waiting requests, and gives those for `term`, oldest first.
pub fn receive(dir: &RunDir, term: Term) -> Vec<(Ticket, Ask)> {
    let entries = fs::read_dir(dir.join("control")).into_iter().flatten().flatten();
    let mut names: Vec<String> = entries
        .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".request")?.to_owned()))
        .collect();
    names.sort();
    let open = |ticket: Ticket| {
        let path = ticket.path(dir, "request");
        let request: Request = Format::REQUEST.parse(&fs::read(&path).ok()?, &path).ok()?;
        // One for a later term is its successor's to take.
        if request.term <= term {
            files::discard(&path);
        }
        (request.term == term).then_some((ticket, request.ask))
    };
    names.into_iter().map(Ticket).filter_map(open).collect()
}

/// Unlike a request, it outlasts its term: whoever has worked in that term or before is to stop.
#[derive(Serialize, Deserialize)]
struct Cancellation {
    term: Term,
    urgency: Urgency,
}

const CANCELLATION: &str = "launch/cancelled";

pub fn cancel(dir: &RunDir, term: Term, urgency: Urgency) -> Result<(), FileError> {
    put(&dir.join(CANCELLATION), &Cancellation { term, urgency })
}

/// How urgently the run was cancelled, if that was in the term `since` or a later one.
pub fn cancelled_since(dir: &RunDir, since: Term) -> Option<Urgency> {
    let path = dir.join(CANCELLATION);
    let found: Cancellation = Format::REQUEST.parse(&fs::read(&path).ok()?, &path).ok()?;
    (found.term >= since).then_some(found.urgency)
}

fn put(path: &std::path::Path, body: &impl Serialize) -> Result<(), FileError> {
    files::replace_with(path, |file| file.write_all(&Format::REQUEST.to_json(body)?))
}

fn take(path: &std::path::Path) -> Option<Reply> {
    let json = fs::read(path).ok()?;
    files::discard(path);
    Format::REQUEST.parse(&json, path).ok()
}
