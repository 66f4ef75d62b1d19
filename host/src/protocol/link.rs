//! The TCP link between a coordinator and an agent: who is at the other end, and whether it still lives.
//!
//! It speaks Noise, with fresh keys for each connection and the term's secret as the pre-shared key. The agent goes
//! first, so a stranger learns nothing. After the handshake, the usual frames travel in encrypted records.

use std::{future, io, sync::Arc, time::Duration};

use bytes::{Bytes, BytesMut};
use futures_util::{SinkExt, StreamExt};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use snow::{HandshakeState, StatelessTransportState};
use tallyho_core::model::{Digest, VERSION};
use tokio::{
    net::{
        TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    sync::mpsc,
    time::{self, MissedTickBehavior},
};
use tokio_util::codec::{FramedRead, FramedWrite, LengthDelimitedCodec};

use super::{WireError, frame};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// The most bytes of a record, and how many of them authenticate the rest.
const RECORD: usize = 65_535;
const TAG: usize = 16;
/// The time and the size of a record that are granted to somebody who has proven nothing yet.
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
    #[error("a message was changed on its way")]
    Forged,
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        Self::Wire(error.into())
    }
}

impl From<snow::Error> for LinkError {
    fn from(_: snow::Error) -> Self {
        Self::Stranger
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Secret(pub [u8; 32]);

impl Secret {
    pub fn new() -> io::Result<Self> {
        let mut bytes = [0; 32];
        getrandom::fill(&mut bytes).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self(bytes))
    }
}

/// What both ends must have: the secret, the launch descriptor and the version.
#[derive(Clone)]
pub struct Key {
    secret: Secret,
    prologue: Vec<u8>,
}

impl Key {
    pub fn new(secret: Secret, launch: Digest) -> Self {
        Self { secret, prologue: [&launch.0[..], VERSION.as_bytes()].concat() }
    }

    fn builder(&self) -> Result<snow::Builder<'_>, snow::Error> {
        snow::Builder::new(PATTERN.parse()?).prologue(&self.prologue)?.psk(0, &self.secret.0)
    }
}

/// Records, each after its length.
struct Records {
    reader: FramedRead<OwnedReadHalf, LengthDelimitedCodec>,
    writer: FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>,
}

impl Records {
    fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        let ((read, write), mut codec) = (stream.into_split(), LengthDelimitedCodec::builder());
        let writer = codec.length_field_type::<u16>().new_write(write);
        Ok(Self { writer, reader: codec.max_frame_length(GREETING_SIZE).new_read(read) })
    }

    async fn greet(&mut self, handshake: &mut HandshakeState) -> Result<(), LinkError> {
        let mut buffer = [0; GREETING_SIZE];
        while !handshake.is_handshake_finished() {
            if handshake.is_my_turn() {
                let length = handshake.write_message(&[], &mut buffer)?;
                self.writer.send(Bytes::copy_from_slice(&buffer[..length])).await?;
            } else {
                handshake.read_message(&self.reader.next().await.ok_or(LinkError::Closed)??, &mut buffer)?;
            }
        }
        Ok(())
    }
}

/// One direction. Its records are numbered, so none can be dropped, repeated or moved.
struct Cipher<Half> {
    records: Half,
    keys: Arc<StatelessTransportState>,
    number: u64,
}

type Incoming = Cipher<FramedRead<OwnedReadHalf, LengthDelimitedCodec>>;
type Outgoing = Cipher<FramedWrite<OwnedWriteHalf, LengthDelimitedCodec>>;

impl Outgoing {
    async fn send(&mut self, plain: &[u8]) -> io::Result<()> {
        for piece in plain.chunks(RECORD - TAG) {
            let mut record = vec![0; piece.len() + TAG];
            self.keys.write_message(self.number, piece, &mut record).map_err(io::Error::other)?;
            self.number += 1;
            self.records.feed(Bytes::from(record)).await?;
        }
        SinkExt::<Bytes>::flush(&mut self.records).await
    }
}

impl Incoming {
    /// It is safe to cancel.
    async fn receive(&mut self) -> Result<Vec<u8>, LinkError> {
        let record = self.records.next().await.ok_or(LinkError::Closed)??;
        let mut plain = vec![0; record.len()];
        let length =
            self.keys.read_message(self.number, &record, &mut plain).map_err(|_| LinkError::Forged)?;
        self.number += 1;
        plain.truncate(length);
        Ok(plain)
    }
}

pub struct Link {
    incoming: Incoming,
    outgoing: Outgoing,
}

impl Link {
    /// The coordinator's side of the greeting.
    pub async fn admit(stream: TcpStream, key: &Key) -> Result<Self, LinkError> {
        Self::greet(stream, key.builder()?.build_responder()?).await
    }

    /// The agent's side.
    pub async fn enter(stream: TcpStream, key: &Key) -> Result<Self, LinkError> {
        Self::greet(stream, key.builder()?.build_initiator()?).await
    }

    async fn greet(stream: TcpStream, mut handshake: HandshakeState) -> Result<Self, LinkError> {
        let greeting = async {
            let (mut records, is_agent) = (Records::new(stream)?, handshake.is_initiator());
            records.greet(&mut handshake).await?;
            let keys = Arc::new(handshake.into_stateless_transport_mode()?);
            let mut incoming = Cipher { records: records.reader, keys: Arc::clone(&keys), number: 0 };
            let mut outgoing = Cipher { records: records.writer, keys, number: 0 };
            // Anybody could have replayed the first message, but only an agent has the keys that follow from it.
            if is_agent {
                outgoing.send(&[0]).await?
            } else {
                drop(incoming.receive().await?)
            }
            incoming.records.decoder_mut().set_max_frame_length(RECORD);
            Ok(Self { incoming, outgoing })
        };
        time::timeout(GREETING_TIME, greeting).await.map_err(|_| LinkError::Silent(GREETING_TIME))?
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
            match speak(self.outgoing, silence / BEATS, outbox).await {
                // What the other end said before it left is still to be read.
                Ok(()) | Err(WireError::Io(_)) => future::pending().await,
                Err(error) => error.into(),
            }
        };
        tokio::select! {
            Err(end) = listen(self.incoming, silence, hear) => end,
            end = speaking => end,
        }
    }
}

async fn speak<T: Serialize>(
    mut outgoing: Outgoing,
    beat: Duration,
    mut outbox: mpsc::UnboundedReceiver<T>,
) -> Result<(), WireError> {
    let mut batch = Vec::new();
    loop {
        let mut frames = Vec::new();
        match time::timeout(beat, outbox.recv_many(&mut batch, BATCH)).await {
            Ok(0) => return Ok(()),
            Ok(_) => batch.drain(..).try_for_each(|message| frame::encode(&message, &mut frames))?,
            Err(_) => frame::encode(&None::<T>, &mut frames)?,
        }
        outgoing.send(&frames).await?;
    }
}

/// Counts missed beats instead of measuring the silence, so that a job that Slurm suspends wakes up whole.
async fn listen<T: DeserializeOwned>(
    mut incoming: Incoming,
    silence: Duration,
    mut hear: impl FnMut(T),
) -> Result<std::convert::Infallible, LinkError> {
    let (mut beats, mut missed, mut frames) = (time::interval(silence / BEATS), 0, BytesMut::new());
    beats.set_missed_tick_behavior(MissedTickBehavior::Delay);
    while missed <= BEATS {
        tokio::select! {
            biased;
            plain = incoming.receive() => {
                frames.extend_from_slice(&plain?);
                missed = 0;
                while let Some(message) = frame::decode::<Option<T>>(&mut frames, frame::LIMIT)? {
                    message.map(&mut hear);
                }
            }
            _ = beats.tick() => missed += 1,
        }
    }
    Err(LinkError::Silent(silence))
}

#[cfg(test)]
mod tests;
