//! Asks something of a run's live owner, and waits for the answer.

use std::{
    thread,
    time::{Duration, Instant},
};

use tallyho_core::{
    ledger::Owner,
    model::Refusal,
    rundir::{
        RunDir,
        control::{self, Ask, Request, Ticket},
    },
};

/// For an answer, which a shared file system may be slow to show.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

pub enum Answer {
    Granted(Ticket),
    Denied(String),
    /// The owner has ended its term or died.
    Left,
}

pub fn ask(dir: &RunDir, owner: &Owner, ask: Ask) -> Result<Answer, Refusal> {
    let request = Request { term: owner.term, ask };
    let ticket = control::send(dir, &request).map_err(|error| Refusal::new(error.to_string()))?;
    let deadline = Instant::now() + PATIENCE;
    loop {
        let has_left = owner.has_left(dir);
        let silence = match ticket.take_reply(dir).map(|reply| reply.refusal) {
            Some(None) => return Ok(Answer::Granted(ticket)),
            Some(Some(why)) => return Ok(Answer::Denied(why)),
            None if has_left => Ok(Answer::Left),
            None if Instant::now() > deadline => {
                Err(Refusal::new(format!("{owner} has not answered the request")))
            }
            None => {
                thread::sleep(POLL);
                continue;
            }
        };
        ticket.withdraw(dir);
        return silence;
    }
}
