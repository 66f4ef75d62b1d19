//! The coordinator's end of one link: passes an agent's messages on as news, and orders back.

use std::time::Duration;

use rustix::process::{Signal, getpid, kill_process};
use tokio::{sync::mpsc, time};

use super::{remote::Remote, slurm::preemption};
use crate::protocol::{
    agent::{News, NodeId, ToAgent},
    link::Link,
};

/// When Slurm ends a job, agents may die a moment before the coordinator is told. They were not lost.
pub const GRACE: Duration = Duration::from_millis(500);

pub struct Departure {
    pub node: NodeId,
    pub name: String,
    /// None if it left when it was told to.
    pub why: Option<String>,
}

/// An agent tries several addresses at once, so some links end without having joined. A lent one brings its own `node`.
pub async fn carry(
    link: Link,
    mut node: NodeId,
    silence: Duration,
    news: mpsc::UnboundedSender<News>,
    announce: impl Fn(&str),
) -> Option<Departure> {
    let (orders, outbox) = mpsc::unbounded_channel();
    let replies = orders.downgrade();
    let (mut orders, mut name, mut farewell) = (Some(orders), None, None);
    let hear = |message| {
        let (host, arrival) = match message {
            Remote::Join(inventory) => (inventory.host.clone(), News::Joined(node, inventory)),
            Remote::Lend(loan) => {
                node = loan.node;
                (loan.inventory.host.clone(), News::Lent(loan))
            }
            Remote::Says(message) => return drop(news.send(News::Message(node, message))),
            // Slurm signals either the steps or the batch script, and both mean the same.
            Remote::Warned => {
                let _ = kill_process(getpid(), Signal::USR1);
                return;
            }
            Remote::Terminated => {
                let replies = replies.clone();
                return drop(tokio::task::spawn_blocking(move || {
                    if !preemption::confirm() {
                        let _ = replies.upgrade().map(|replies| replies.send(ToAgent::Halt));
                    }
                }));
            }
            Remote::Leaves(why) => return farewell = Some(why),
        };
        if let Some(link) = orders.take() {
            let _ = news.send(News::Connected(node, link));
            let _ = news.send(arrival);
            announce(&host);
            name = Some(host);
        }
    };
    let end = link.converse(silence, outbox, hear).await;
    let (name, why) = (name?, farewell.unwrap_or_else(|| Some(end.to_string())));
    if why.is_some() {
        let _ = time::timeout(GRACE, news.closed()).await;
    }
    Some(Departure { node, name, why })
}
