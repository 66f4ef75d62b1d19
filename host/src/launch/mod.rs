//! How the agents of a term come to be: in this process, by `srun`, or lent by others. Only this module knows Slurm.

mod carrier;
mod cluster;
mod deadline;
mod lent;
mod listener;
mod ranks;
pub mod reception;
mod remote;
mod rescue;
pub mod slurm;
mod steps;

use std::{sync::Arc, time::Duration};

pub use cluster::Cluster;
pub use deadline::{Deadline, TimeLimit};
pub use lent::{Lender, Offer, main as lent_main};
pub use listener::addresses;
pub use ranks::main as rank_main;
pub use remote::main as agent_main;
pub use slurm::environment::site;
use tallyho_core::rundir::{LaunchRef, control::Listening, host_name};
use tokio::{sync::mpsc, task::JoinHandle};
use tokio_util::sync::CancellationToken;

use crate::{
    node::agent,
    protocol::{
        agent::{News, NodeId},
        devices::Inventory,
    },
};

/// How long a file that one node wrote may take to appear on another. NFS keeps what it knows of a folder for a minute.
pub const LATE_FILES: Duration = Duration::from_secs(65);

/// The name of this process among the members of a run: that of its submitted job, or else its own.
pub fn member_name(job: Option<&TimeLimit>) -> String {
    job.map_or_else(|| format!("{}:{}", host_name(), std::process::id()), |limit| limit.job.to_string())
}

pub enum Launcher {
    /// One agent, in this process. No port is opened.
    Local(Box<Inventory>),
    /// One agent on each node of an allocation.
    Slurm(Cluster),
    /// None: all agents are lent, and come by themselves.
    Lent {
        listening: Listening,
        /// It is cancelled once those of the coordinator's own member have exited.
        own_gone: CancellationToken,
    },
}

impl Launcher {
    /// How long a file that one node wrote may take to appear on another.
    pub fn patience(&self) -> Duration {
        match self {
            Self::Local(_) => Duration::ZERO,
            Self::Slurm(_) | Self::Lent { .. } => LATE_FILES,
        }
    }

    /// The task ends when every agent has left, and all that they started is gone.
    pub fn start(self, launch: LaunchRef, news: mpsc::UnboundedSender<News>) -> JoinHandle<()> {
        match self {
            Self::Local(inventory) => tokio::spawn(serve_locally(inventory, launch, news)),
            Self::Slurm(cluster) => tokio::task::spawn_blocking(move || cluster.serve(&launch, &news)),
            Self::Lent { own_gone, .. } => tokio::spawn(async move {
                if own_gone.run_until_cancelled(news.closed()).await.is_none() {
                    let _ = news.send(News::Abandoned);
                }
            }),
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
