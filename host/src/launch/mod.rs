//! How the agents of a term come to be: in this process, or by `srun`. Only this module knows Slurm.

mod cluster;
mod deadline;
mod listener;
mod ranks;
mod remote;
mod rescue;
pub mod slurm;
mod steps;

use std::{sync::Arc, time::Duration};

pub use cluster::Cluster;
pub use deadline::{Deadline, TimeLimit};
pub use ranks::main as rank_main;
pub use remote::main as agent_main;
pub use slurm::environment::site;
use tallyho_core::rundir::LaunchRef;
use tokio::{sync::mpsc, task::JoinHandle};

use crate::{
    node::agent,
    protocol::{
        agent::{News, NodeId},
        devices::Inventory,
    },
};

pub enum Launcher {
    /// One agent, in this process. No port is opened.
    Local(Box<Inventory>),
    /// One agent on each node of an allocation.
    Slurm(Cluster),
}

impl Launcher {
    /// How long a file that one node wrote may take to appear on another.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Local(_) => Duration::ZERO,
            // NFS keeps what it knows of a folder for up to a minute.
            Self::Slurm(_) => Duration::from_secs(65),
        }
    }

    /// The task ends when every agent has left, and all that they started is gone.
    pub fn start(self, launch: LaunchRef, news: mpsc::UnboundedSender<News>) -> JoinHandle<()> {
        match self {
            Self::Local(inventory) => tokio::spawn(serve_locally(inventory, launch, news)),
            Self::Slurm(cluster) => tokio::task::spawn_blocking(move || cluster.serve(&launch, &news)),
        }
    }
}

async fn serve_locally(inventory: Box<Inventory>, launch: LaunchRef, news: mpsc::UnboundedSender<News>) {
    // A coordinator that no longer listens has dropped the link too, which halts the agent.
    let tell = move |what| drop(news.send(what));
    let ((link, orders), node) = (mpsc::unbounded_channel(), NodeId(0));
    tell(News::Connected(node, link));
    let arrival = agent::Arrival::new(*inventory).await;
    tell(News::Joined(node, Box::new(arrival.inventory.clone())));
    tell(News::AllJoined);
    let uplink = tell.clone();
    let served = agent::serve(
        &launch,
        arrival,
        orders,
        Arc::new(move |message| uplink(News::Message(node, message))),
        None,
    )
    .await;
    tell(News::Left { node, why: served.err().map(|error| format!("{error:#}")) });
}
