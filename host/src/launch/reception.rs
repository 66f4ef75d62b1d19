//! The port at which other machines and jobs join a term. It opens only once somebody has asked through the run folder.
//!
//! It has a thread of its own, so heartbeats go on while the coordinator waits for a slow file system.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{Digest, Format, Term},
    rundir::{LaunchRef, RunDir, control::Listening, files},
};
use tokio::{
    sync::mpsc,
    task::{JoinHandle, JoinSet},
};

use super::{
    carrier::{Departure, carry},
    listener::{self, Listener},
};
use crate::protocol::{
    agent::{News, NodeId},
    link::{Key, Secret},
};

/// So many agents may be greeted at once, as when they all return after a handover.
const ARRIVALS: usize = 1024;

/// How to reach the coordinator of a term: a file that only its owner reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    pub term: Term,
    /// The term whose launch descriptor it works by, and that one's hash.
    pub launch: (Term, Digest),
    /// The most promising first.
    pub addresses: Vec<SocketAddr>,
    secret: Secret,
    /// How long either end of a link may be silent.
    pub silence: Duration,
}

impl Invitation {
    fn path(dir: &RunDir, term: Term) -> PathBuf {
        dir.join(format!("launch/{:04}.join", term.0))
    }

    /// None while there is none.
    pub fn read(dir: &RunDir, term: Term) -> anyhow::Result<Option<Self>> {
        let path = Self::path(dir, term);
        files::forget_absence(&path);
        match std::fs::read(&path) {
            Ok(json) => Ok(Some(Format::CONTACT.parse(&json, &path)?)),
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            Err(error) => {
                Err(error).with_context(|| format!("only the run's own user can join it: {}", path.display()))
            }
        }
    }

    pub fn launch(&self, dir: &RunDir) -> LaunchRef {
        LaunchRef::of(dir, self.launch.0, self.launch.1)
    }

    pub fn key(&self) -> Key {
        Key::new(self.secret, self.launch.1)
    }
}

/// Invites to `term`, which works by that `launch` descriptor. The task ends once the `news` is no longer
/// heard, and all links have closed.
pub fn open(
    dir: &RunDir,
    term: Term,
    launch: (Term, Digest),
    Listening { interface, silence }: Listening,
    news: mpsc::UnboundedSender<News>,
) -> anyhow::Result<JoinHandle<()>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let path = Invitation::path(dir, term);
    let invite = || {
        let _inside = runtime.enter();
        let listener = Listener::open(&listener::addresses(interface.as_deref())?, ARRIVALS)?;
        let invitation =
            Invitation { term, launch, addresses: listener.addresses()?, secret: Secret::new()?, silence };
        files::replace_privately(&path, &Format::CONTACT.to_json(&invitation)?)?;
        anyhow::Ok((listener, invitation.key()))
    };
    let invited = invite();
    let (listener, key) = match invited {
        Ok(invited) => invited,
        Err(error) => {
            runtime.shutdown_background();
            return Err(error);
        }
    };
    Ok(tokio::task::spawn_blocking(move || {
        runtime.block_on(async {
            let links = receive(listener, &key, silence, &news).await;
            // The secret dies with its term.
            files::discard(&path);
            links.join_all().await;
        });
    }))
}

async fn receive(
    mut listener: Listener,
    key: &Key,
    silence: Duration,
    news: &mpsc::UnboundedSender<News>,
) -> JoinSet<()> {
    let mut links = JoinSet::new();
    loop {
        let link = tokio::select! {
            biased;
            () = news.closed() => return links,
            Some(_) = links.join_next() => continue,
            link = listener.admit(key) => link,
        };
        let news = news.clone();
        links.spawn(async move {
            if let Some(Departure { node, why, .. }) =
                carry(link, NodeId(u32::MAX), silence, news.clone(), |_| ()).await
            {
                let _ = news.send(News::Left { node, why });
            }
        });
    }
}
