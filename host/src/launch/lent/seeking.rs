//! Finds the coordinator of the latest term, and asks it to listen if it does not yet.

use std::time::Duration;

use tallyho_core::{
    journal,
    model::{Refusal, Term},
    rundir::{
        RunDir,
        control::{self, Ask, Listening, Request, Ticket},
    },
};
use tokio::time::sleep;

use crate::launch::reception::Invitation;

const POLL: Duration = Duration::from_millis(200);
/// A coordinator that needs others listens unasked, a moment after its term has begun.
const POLLS_BEFORE_ASKING: u32 = 2;

/// Waits for an invitation to `from` or a later term. None if the run has no more use for anybody.
pub async fn seek(dir: &RunDir, listening: &Listening, from: Term) -> anyhow::Result<Option<Invitation>> {
    let (mut term, mut polls, mut ticket) = (from, 0, None::<Ticket>);
    loop {
        if let Some(latest) = journal::latest_term(&dir.journal(), term) {
            if latest != term {
                ticket.take().inspect(|ticket| ticket.withdraw(dir));
                (term, polls) = (latest, 0);
            }
            let refusal = ticket.as_ref().and_then(|ticket| ticket.take_reply(dir)?.refusal);
            match (Invitation::read(dir, term)?, refusal) {
                (Some(invitation), _) => return Ok(Some(invitation)),
                (None, Some(why)) if why == control::ITEMS_ARE_DONE => return Ok(None),
                (None, Some(why)) => {
                    return Err(Refusal::new(format!("the coordinator cannot listen: {why}")).into());
                }
                (None, None) if polls == POLLS_BEFORE_ASKING => {
                    ticket =
                        Some(control::send(dir, &Request { term, ask: Ask::Listen(listening.clone()) })?);
                }
                (None, None) => {}
            }
            polls += 1;
        }
        sleep(POLL).await;
    }
}
