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
}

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

fn put(path: &std::path::Path, body: &impl Serialize) -> Result<(), FileError> {
    files::replace_with(path, |file| file.write_all(&Format::REQUEST.to_json(body)?))
}

fn take(path: &std::path::Path) -> Option<Reply> {
    let json = fs::read(path).ok()?;
    files::discard(path);
    Format::REQUEST.parse(&json, path).ok()
}
