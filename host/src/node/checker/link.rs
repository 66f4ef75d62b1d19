//! The parent's end of one checker process: sends requests, and says what became of it when answers stop.

use std::time::Duration;

use serde::de::DeserializeOwned;

use crate::{
    node::process::{Child, Role, describe_exit},
    protocol::{
        WireError,
        checker::{Envelope, Overrun, Reply, Request},
    },
};

/// A checker at work reports every second, so one that is silent for this long is stopped or stuck.
const SILENCE: Duration = Duration::from_secs(60);
/// How often a request may lose its checker before it is given up.
pub const TRIES: u32 = 3;

/// Why a request got no answer. The process is gone.
#[derive(Debug)]
pub enum Lost {
    Overran(Overrun),
    /// A whole clause, such as "the checker process was killed by SIGKILL".
    Died(String),
}

/// Dropping it kills the process.
#[derive(Default)]
pub struct Link(Option<Child>);

impl Link {
    /// Whether the next request goes to the same process as the last.
    pub fn is_open(&self) -> bool {
        self.0.is_some()
    }

    pub async fn ask<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T, Lost> {
        let mut answer = None;
        self.ask_all(std::slice::from_ref(request), |given| answer = Some(given)).await?;
        answer.ok_or_else(|| Lost::Died("the checker process gave no answer".into()))
    }

    /// Hands over the answers in order, as they come. A process is started if there is none.
    pub async fn ask_all<T: DeserializeOwned>(
        &mut self,
        requests: &[Request],
        answered: impl FnMut(T),
    ) -> Result<(), Lost> {
        let child = match &mut self.0 {
            Some(child) => child,
            None => self.0.insert(spawn()?),
        };
        let trouble = match converse(child, requests, answered).await {
            Ok(()) => return Ok(()),
            Err(trouble) => trouble,
        };
        let ending = self.close().await;
        Err(match trouble {
            Trouble::Overran(overrun) => Lost::Overran(overrun),
            Trouble::Closed | Trouble::Wire(WireError::Io(_) | WireError::Cut) => {
                Lost::Died(format!("the checker process {ending}"))
            }
            Trouble::Wire(error) => Lost::Died(format!("the checker process could not be asked: {error}")),
            Trouble::Silent => Lost::Died("the checker process stopped answering".into()),
        })
    }

    /// Ends the process, and says how it ended.
    pub async fn close(&mut self) -> String {
        let Some(child) = self.0.take() else { return "was not started".into() };
        child.end().await.map_or_else(|error| format!("ended: {error}"), describe_exit)
    }
}

fn spawn() -> Result<Child, Lost> {
    let child = Child::spawn(Role::Checker, |command| {
        // WASI's runtime would otherwise start a thread for every core, and guests run one at a time.
        command.env("TOKIO_WORKER_THREADS", "1");
    });
    child.map_err(|error| Lost::Died(format!("the checker process could not start: {error}")))
}

enum Trouble {
    Overran(Overrun),
    Closed,
    Silent,
    Wire(WireError),
}

async fn converse<T: DeserializeOwned>(
    Child { sender, receiver, .. }: &mut Child,
    requests: &[Request],
    mut answered: impl FnMut(T),
) -> Result<(), Trouble> {
    let mut owed = requests.len();
    for (at, request) in requests.iter().enumerate() {
        sender.queue(&Envelope { request, more: at + 1 < owed }).map_err(Trouble::Wire)?;
    }
    // Answers are read while requests are written, or both sides could fill their sockets and wait.
    let mut writing = true;
    while owed > 0 {
        let reply = tokio::select! {
            biased;
            // After a failed write, what the checker said before it ended is still to be read.
            _ = sender.flush(), if writing => { writing = false; continue }
            reply = receiver.receive::<Reply<T>>() => reply.map_err(Trouble::Wire)?.ok_or(Trouble::Closed)?,
            () = tokio::time::sleep(SILENCE) => return Err(Trouble::Silent),
        };
        for answer in reply.answers.into_iter().take(owed) {
            owed -= 1;
            answered(answer);
        }
        if let Some(overrun) = reply.overrun {
            return Err(Trouble::Overran(overrun));
        }
    }
    Ok(())
}
