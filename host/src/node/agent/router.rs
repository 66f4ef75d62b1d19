//! Passes messages between the coordinator and the MPI workers and ranks of this node.

use std::{
    collections::{HashMap, hash_map::Entry},
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use tokio::{
    net::{UnixListener, UnixStream},
    sync::mpsc,
    task::JoinSet,
};

use super::Uplink;
use crate::protocol::{
    Receiver, Sender, WireError,
    agent::FromAgent,
    rank::{Address, Enrolment, Note, RankMessage},
};

struct Member {
    inbox: mpsc::UnboundedSender<RankMessage>,
    peers: Vec<Address>,
}

#[derive(Clone)]
pub struct RankRouter {
    members: Arc<Mutex<HashMap<Address, Member>>>,
    send: Uplink,
}

impl RankRouter {
    pub fn new(send: Uplink) -> Self {
        Self { members: Arc::default(), send }
    }

    fn members(&self) -> MutexGuard<'_, HashMap<Address, Member>> {
        self.members.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Serves this user's processes at the abstract socket `name`. When the future is dropped, they are cut off.
    pub fn open(&self, name: &str) -> io::Result<impl Future<Output = ()> + use<>> {
        let (listener, router) = (UnixListener::bind(format!("\0{name}"))?, self.clone());
        let is_ours = |stream: &UnixStream| {
            stream.peer_cred().is_ok_and(|peer| peer.uid() == rustix::process::geteuid().as_raw())
        };
        Ok(async move {
            let mut connections = JoinSet::new();
            loop {
                match listener.accept().await {
                    Ok((stream, _)) if is_ours(&stream) => {
                        drop(connections.spawn(router.clone().attend(stream)))
                    }
                    Ok(_) => {}
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                }
                while connections.try_join_next().is_some() {}
            }
        })
    }

    async fn attend(self, stream: UnixStream) -> Result<(), WireError> {
        let (read, write) = stream.into_split();
        let (mut receiver, mut sender) = (Receiver::new(read), Sender::new(write));
        let Some(Enrolment { address, peers }) = receiver.receive().await? else { return Ok(()) };
        let (inbox, mut messages) = mpsc::unbounded_channel();
        match self.members().entry(address.clone()) {
            Entry::Vacant(place) => place.insert(Member { inbox, peers }),
            Entry::Occupied(_) => return Ok(()),
        };
        let handing_out = async {
            sender.send(&()).await?;
            while let Some(message) = messages.recv().await {
                sender.send(&message).await?;
            }
            Ok::<(), WireError>(())
        };
        let taking_in = async {
            while let Ok(Some((to, note))) = receiver.receive().await {
                self.forward(address.clone(), to, note);
            }
            let peers = self.members().remove(&address).map(|member| member.peers);
            peers.into_iter().flatten().for_each(|peer| self.forward(address.clone(), peer, Note::Gone));
        };
        tokio::join!(handing_out, taking_in).0
    }

    fn forward(&self, from: Address, to: Address, note: Note) {
        (self.send)(FromAgent::Post(Box::new(RankMessage { from, to, note })));
    }

    /// Hands a message over, or tells its sender that nobody is there.
    pub fn deliver(&self, message: RankMessage) {
        match self.members().get(&message.to) {
            Some(member) => drop(member.inbox.send(message)),
            None if matches!(message.note, Note::Gone) => {}
            None => self.forward(message.to, message.from, Note::Gone),
        }
    }

    /// Returns once no worker or rank is left.
    pub async fn vacated(&self) {
        while !self.members().is_empty() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    }

    /// Speaks for the agent of a node that was lost.
    pub fn node_lost(&self, host: &str) {
        for (address, member) in self.members().iter() {
            for peer in member.peers.iter().filter(|peer| peer.host == host) {
                let _ = member.inbox.send(RankMessage {
                    from: peer.clone(),
                    to: address.clone(),
                    note: Note::Gone,
                });
            }
        }
    }
}
