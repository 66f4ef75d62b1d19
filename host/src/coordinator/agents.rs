//! The ways by which a term's agents come: its launcher, and the port for those that others lend.

use std::time::Duration;

use futures_util::future::join_all;
use tallyho_core::{
    model::{Digest, Term},
    rundir::{LaunchRef, RunDir, control::Listening},
};
use tokio::{sync::mpsc, task::JoinHandle, time};

use crate::{
    launch::{Launcher, reception},
    protocol::agent::News,
};

pub struct Agents {
    dir: RunDir,
    term: Term,
    /// The term whose launch descriptor they work by, and that one's hash.
    launch: (Term, Digest),
    news: mpsc::UnboundedSender<News>,
    is_listening: bool,
    tasks: Vec<JoinHandle<()>>,
}

impl Agents {
    pub fn start(
        dir: &RunDir,
        term: Term,
        launch: (Term, Digest),
        launcher: Launcher,
    ) -> anyhow::Result<(Self, mpsc::UnboundedReceiver<News>)> {
        let (news, heard) = mpsc::unbounded_channel();
        let mut this = Self { dir: dir.clone(), term, launch, news, is_listening: false, tasks: Vec::new() };
        if let Launcher::Lent { listening, .. } = &launcher {
            this.listen(listening.clone())?;
        }
        this.tasks.push(launcher.start(LaunchRef::of(dir, launch.0, launch.1), this.news.clone()));
        Ok((this, heard))
    }

    /// Opens the port, unless it is open.
    pub fn listen(&mut self, listening: Listening) -> anyhow::Result<()> {
        if !self.is_listening {
            self.tasks.push(reception::open(
                &self.dir,
                self.term,
                self.launch,
                listening,
                self.news.clone(),
            )?);
            self.is_listening = true;
        }
        Ok(())
    }

    /// For when the news is no longer heard. Waits until all links have closed and the launcher's agents have gone.
    pub async fn see_off(&mut self, patience: Duration) {
        let _ = time::timeout(patience, join_all(self.tasks.drain(..))).await;
    }
}
