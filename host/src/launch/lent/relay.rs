//! A lent agent's end of the link, which it carries from one coordinator to the next.
//!
//! At a handover it answers [`ToAgent::Pause`], and from then on keeps what the agent says. So each message reaches
//! exactly one of the two coordinators, and the agent's workers notice nothing.

use std::{pin::pin, time::Duration};

use tallyho_core::{journal, model::Term, rundir::RunDir};
use tokio::{
    sync::mpsc,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use super::{Offer, seeking::seek};
use crate::{
    launch::{
        reception::Invitation,
        remote::{Remote, dial},
    },
    protocol::{
        agent::{FromAgent, Loan, ToAgent},
        link::Link,
    },
};

/// How long workers go on between two coordinators.
const INTERREGNUM: Duration = Duration::from_secs(120);

/// Why there is no more link. Unless the agent was dismissed, its workers are killed.
pub enum End {
    Dismissed,
    Refused(String),
    Unreachable(anyhow::Error),
    Lost(String),
}

pub struct Relay {
    pub dir: RunDir,
    pub offer: Offer,
    pub loan: Loan,
    pub outbox: mpsc::UnboundedReceiver<Remote>,
    pub orders: mpsc::UnboundedSender<ToAgent>,
}

#[derive(Default)]
struct Heard {
    is_paused: bool,
    is_dismissed: bool,
    refusal: Option<String>,
}

impl Relay {
    pub async fn run(mut self, invitation: Invitation) -> End {
        let end = self.follow(invitation).await;
        // Others may already be doing its items again.
        let _ = self.orders.send(if matches!(end, End::Dismissed) { ToAgent::Halt } else { ToAgent::Kill });
        end
    }

    async fn follow(&mut self, mut invitation: Invitation) -> End {
        let mut heard = Heard::default();
        loop {
            let key = invitation.key();
            let link = tokio::select! {
                link = dial(&invitation.addresses, &key) => link,
                () = successor(&self.dir, invitation.term) => return End::Lost("another term has begun".into()),
            };
            let why = match link {
                Ok(link) => self.talk(link, &invitation, &mut heard).await,
                Err(error) => return End::Unreachable(error),
            };
            if let Some(refusal) = heard.refusal {
                return End::Refused(refusal);
            }
            if !std::mem::take(&mut heard.is_paused) {
                return if heard.is_dismissed { End::Dismissed } else { End::Lost(why) };
            }
            match timeout(INTERREGNUM, seek(&self.dir, &self.offer.listening, invitation.term.next())).await {
                Ok(Ok(Some(next))) if next.launch == invitation.launch => invitation = next,
                _ => return End::Lost("nobody took the run over where it was".into()),
            }
            self.loan.is_returning = true;
        }
    }

    /// Gives why the link ended.
    async fn talk(&mut self, link: Link, invitation: &Invitation, heard: &mut Heard) -> String {
        let ((say, said), (hear, mut orders)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let _ = say.send(Remote::Lend(Box::new(self.loan.clone())));
        let mut say = Some(say);
        let mut talking = pin!(link.converse(invitation.silence, said, move |order| drop(hear.send(order))));
        let (dir, mut end) = (self.dir.clone(), None);
        let mut deposed = pin!(successor(&dir, invitation.term));
        loop {
            tokio::select! {
                biased;
                Some(order) = orders.recv() => match order {
                    ToAgent::Pause => {
                        heard.is_paused = true;
                        let _ = say.as_ref().map(|say| say.send(Remote::Says(FromAgent::Paused)));
                    }
                    ToAgent::Refuse(why) => heard.refusal = Some(why),
                    order => {
                        heard.is_dismissed |= matches!(order, ToAgent::Halt | ToAgent::Kill);
                        let _ = self.orders.send(order);
                    }
                },
                () = std::future::ready(()), if end.is_some() => return end.unwrap_or_default(),
                message = self.outbox.recv(), if say.is_some() && !heard.is_paused => match message {
                    Some(message) => drop(say.as_ref().map(|say| say.send(message))),
                    None => (say, heard.is_dismissed) = (None, true),
                },
                why = &mut talking => end = Some(why.to_string()),
                () = &mut deposed => end = Some("another term has begun".into()),
            }
        }
    }
}

/// Returns once somebody has taken the run from the owner of `term`, who may be too stuck to close its links.
async fn successor(dir: &RunDir, term: Term) {
    loop {
        sleep(Duration::from_secs(1)).await;
        let folder = dir.journal();
        if let Ok(Some(_)) = spawn_blocking(move || journal::latest_term(&folder, term.next())).await {
            return;
        }
    }
}
