//! The TCP link between a coordinator and an agent: who is at the other end, and whether it still lives.
//!
//! Each end proves the term's secret with an HMAC over both ends' random challenges. The agent goes first,
//! so a stranger learns nothing but random bytes. What follows is neither encrypted nor signed.

use std::{future, io, time::Duration};

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use sha2::Sha256;
use tallyho_core::model::{Digest, VERSION};
use tokio::{
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{self, MissedTickBehavior},
};

use super::{Receiver, Sender, WireError, frame};

/// The time and the size of a message that are granted to somebody who has proven nothing yet.
pub const GREETING_TIME: Duration = Duration::from_secs(10);
const GREETING_SIZE: usize = 512;
/// How many heartbeats fit into the silence that ends a link.
const BEATS: u32 = 10;
/// How many messages may share one write.
const BATCH: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("it closed the connection")]
    Closed,
    #[error("it was silent for {}", humantime::format_duration(*.0))]
    Silent(Duration),
    #[error("it did not prove that it has this run folder and this version of tallyho")]
    Stranger,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        Self::Wire(error.into())
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn new() -> io::Result<Self> {
        random().map(Self)
    }
}

fn random() -> io::Result<[u8; 32]> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
    Ok(bytes)
}

/// What both ends must have: the secret, the launch descriptor and the version.
#[derive(Clone)]
pub struct Key(Hmac<Sha256>);

impl Key {
    pub fn new(secret: Secret, launch: Digest) -> Self {
        let mac = Hmac::new_from_slice(&secret.0).expect("an HMAC takes a key of any length");
        Self(mac.chain_update(launch.0).chain_update(VERSION))
    }

    fn signed(&self, end: End, challenges: [Digest; 2]) -> Hmac<Sha256> {
        self.0.clone().chain_update([end as u8]).chain_update(challenges[0].0).chain_update(challenges[1].0)
    }

    fn prove(&self, end: End, challenges: [Digest; 2]) -> Digest {
        Digest(self.signed(end, challenges).finalize().into_bytes().into())
    }

    fn verify(&self, end: End, challenges: [Digest; 2], proof: Digest) -> Result<(), LinkError> {
        self.signed(end, challenges).verify_slice(&proof.0).map_err(|_| LinkError::Stranger)
    }
}

/// Part of each proof, so that one end's cannot be sent back as the other's.
#[derive(Clone, Copy)]
enum End {
    Coordinator,
    Agent,
}

pub struct Link {
    receiver: Receiver<OwnedReadHalf>,
    sender: Sender<OwnedWriteHalf>,
}

impl Link {
    /// The coordinator's side of the greeting.
    pub async fn admit(stream: TcpStream, key: &Key) -> Result<Self, LinkError> {
        Self::greet(stream, async |link| {
            let ours = Digest(random()?);
            link.sender.send(&ours).await?;
            let (theirs, proof) = link.expect().await?;
            key.verify(End::Agent, [ours, theirs], proof)?;
            Ok(link.sender.send(&key.prove(End::Coordinator, [ours, theirs])).await?)
        })
        .await
    }

    /// The agent's side.
    pub async fn enter(stream: TcpStream, key: &Key) -> Result<Self, LinkError> {
        Self::greet(stream, async |link| {
            let challenges = [link.expect().await?, Digest(random()?)];
            link.sender.send(&(challenges[1], key.prove(End::Agent, challenges))).await?;
            key.verify(End::Coordinator, challenges, link.expect().await?)
        })
        .await
    }

    async fn greet(
        stream: TcpStream,
        greeting: impl AsyncFnOnce(&mut Self) -> Result<(), LinkError>,
    ) -> Result<Self, LinkError> {
        stream.set_nodelay(true)?;
        let (read, write) = stream.into_split();
        let mut link = Self { receiver: Receiver::new(read), sender: Sender::new(write) };
        link.receiver.limit = GREETING_SIZE;
        time::timeout(GREETING_TIME, greeting(&mut link))
            .await
            .map_err(|_| LinkError::Silent(GREETING_TIME))??;
        link.receiver.limit = frame::LIMIT;
        Ok(link)
    }

    async fn expect<T: DeserializeOwned>(&mut self) -> Result<T, LinkError> {
        self.receiver.receive().await?.ok_or(LinkError::Closed)
    }

    /// Sends what comes from `outbox` and gives `hear` what arrives, until the other end closes or fails.
    ///
    /// The end of `outbox` closes this end, and the other then closes too. A frame of `null` is a heartbeat.
    pub async fn converse<Out: Serialize, In: DeserializeOwned>(
        self,
        silence: Duration,
        outbox: mpsc::UnboundedReceiver<Out>,
        hear: impl FnMut(In),
    ) -> LinkError {
        let speaking = async {
            match speak(self.sender, silence / BEATS, outbox).await {
                // What the other end said before it left is still to be read.
                Ok(()) | Err(WireError::Io(_)) => future::pending().await,
                Err(error) => error.into(),
            }
        };
        tokio::select! {
            end = listen(self.receiver, silence, hear) => end,
            end = speaking => end,
        }
    }
}

async fn speak<T: Serialize>(
    mut sender: Sender<OwnedWriteHalf>,
    beat: Duration,
    mut outbox: mpsc::UnboundedReceiver<T>,
) -> Result<(), WireError> {
    let mut batch = Vec::new();
    loop {
        match time::timeout(beat, outbox.recv_many(&mut batch, BATCH)).await {
            Ok(0) => return Ok(()),
            Ok(_) => batch.drain(..).try_for_each(|message| sender.queue(&message))?,
            Err(_) => sender.queue(&None::<T>)?,
        }
        sender.flush().await?;
    }
}

/// Counts missed beats instead of measuring the silence, so that a job that Slurm suspends wakes up whole.
async fn listen<T: DeserializeOwned>(
    mut receiver: Receiver<OwnedReadHalf>,
    silence: Duration,
    mut hear: impl FnMut(T),
) -> LinkError {
    let (mut beats, mut missed) = (time::interval(silence / BEATS), 0);
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while missed <= BEATS {
        tokio::select! {
            biased;
            frame = receiver.receive::<Option<T>>() => match frame {
                Ok(Some(message)) => {
                    missed = 0;
                    message.map(&mut hear);
                }
                Ok(None) => return LinkError::Closed,
                Err(error) => return error.into(),
            },
            _ = beats.tick() => missed += 1,
        }
    }
    LinkError::Silent(silence)
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpListener};

    use super::*;

    async fn pair() -> (TcpStream, TcpStream) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let near = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        (near, listener.accept().await.unwrap().0)
    }

    fn key(secret: u8, launch: &[u8]) -> Key {
        Key::new(Secret([secret; 32]), Digest::of(launch))
    }

    async fn meet(coordinator: Key, agent: Key) -> (Result<Link, LinkError>, Result<Link, LinkError>) {
        let (near, far) = pair().await;
        tokio::join!(Link::admit(near, &coordinator), Link::enter(far, &agent))
    }

    #[tokio::test]
    async fn an_agent_with_another_secret_or_descriptor_is_a_stranger() {
        for other in [key(2, b"launch"), key(1, b"another launch")] {
            let (coordinator, agent) = meet(key(1, b"launch"), other).await;
            assert!(matches!(coordinator, Err(LinkError::Stranger)) && agent.is_err());
        }
    }

    #[tokio::test]
    async fn a_listener_that_echoes_the_agents_proof_is_no_coordinator() {
        let ((near, far), key) = (pair().await, key(1, b"launch"));
        let echo = Link::greet(near, async |link| {
            link.sender.send(&Digest::of(b"challenge")).await?;
            let (_, proof): (Digest, Digest) = link.expect().await?;
            Ok(link.sender.send(&proof).await?)
        });
        assert!(matches!(tokio::join!(Link::enter(far, &key), echo).0, Err(LinkError::Stranger)));
    }

    #[tokio::test]
    async fn a_large_frame_is_refused_before_the_greeting_is_over() {
        let (near, mut far) = pair().await;
        far.write_all(&[0, 4, 0, 0, 0, 0, 0, 0]).await.unwrap();
        let admitted = Link::admit(near, &key(1, b"")).await;
        assert!(matches!(admitted, Err(LinkError::Wire(WireError::TooLarge { size: 1024, .. }))));
    }

    #[tokio::test]
    async fn messages_are_heard_and_then_silence_ends_the_link() {
        let (Ok(coordinator), Ok(mut agent)) = meet(key(1, b""), key(1, b"")).await else { panic!() };
        agent.sender.send(&7).await.unwrap();
        let ((_open, outbox), mut heard) = (mpsc::unbounded_channel::<u8>(), Vec::<u8>::new());
        let end = coordinator.converse(Duration::from_millis(200), outbox, |number| heard.push(number)).await;
        assert!(matches!(end, LinkError::Silent(_)) && heard == [7]);
        assert_eq!(agent.expect::<Option<u8>>().await.unwrap(), None, "a heartbeat");
    }
}
