//! Between the worker of an MPI slot and its ranks. Each joins its own node's agent over a Unix socket, and
//! their messages go by way of the coordinator.

use std::{
    io,
    os::{
        linux::net::SocketAddrExt,
        unix::net::{SocketAddr, UnixStream},
    },
    path::PathBuf,
    thread,
};

use serde::{Deserialize, Serialize};
use tallyho_core::model::{AttemptId, DeviceUuid, Item};

use super::{BlockingChannel, WireError};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Address {
    pub host: String,
    /// Random, so that what is left of one step is never taken for a part of the next.
    pub step: u64,
    /// None for the worker.
    pub rank: Option<u32>,
}

/// The first message to an agent, which answers with `()`.
#[derive(Debug, Serialize, Deserialize)]
pub struct Enrolment {
    pub address: Address,
    /// Each is sent [`Note::Gone`] when this connection ends.
    pub peers: Vec<Address>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RankMessage {
    pub from: Address,
    pub to: Address,
    pub note: Note,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Note {
    /// To a rank: start the launch descriptor's program.
    Spawn(Box<Spawn>),
    /// To a rank: kill the program, if this is the attempt that it is running.
    Cancel(AttemptId),
    /// To a rank: stop the program, with its grace time, and exit.
    Dismiss,
    /// From a rank, with the number of tasks in its step.
    Joined(usize),
    Spawned(AttemptId),
    /// From a rank that is still running another attempt.
    Busy(AttemptId),
    /// From a rank that cannot start the program.
    Failed(AttemptId, String),
    /// From a rank whose program left processes behind, before it says that the program has ended.
    Killed(AttemptId, Box<Killed>),
    /// With the program's status from `wait`.
    Ended(AttemptId, i32),
    /// From an agent, in the name of somebody who is not or no longer there.
    Gone,
}

/// The processes that a program left behind, which had to be ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Killed {
    pub names: Vec<String>,
    /// One of them, and the sign that it had not finished writing an output.
    pub writer: Option<String>,
    /// A writer that failed by itself while it was waited for, and how.
    pub crashed: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spawn {
    pub attempt: AttemptId,
    pub number: u32,
    pub item: Item,
    pub out: PathBuf,
    pub record: PathBuf,
    pub state: PathBuf,
    pub gpu: Option<DeviceUuid>,
    pub cpus: Vec<usize>,
}

/// A worker's or a rank's connection to its agent.
pub struct RankChannel {
    channel: BlockingChannel,
    stream: UnixStream,
}

impl RankChannel {
    /// A thread gives `take` each message that arrives, and `None` when the agent has gone.
    pub fn open(
        socket: &str,
        enrolment: &Enrolment,
        take: impl Fn(Option<RankMessage>) + Send + 'static,
    ) -> Result<Self, WireError> {
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(socket)?)?;
        if rustix::net::sockopt::socket_peercred(&stream).map_err(io::Error::from)?.uid
            != rustix::process::geteuid()
        {
            return Err(io::Error::other("the agent's socket belongs to another user").into());
        }
        let mut incoming = BlockingChannel::new(stream.try_clone()?);
        incoming.send(enrolment)?;
        incoming.receive::<()>()?.ok_or(WireError::Cut)?;
        thread::Builder::new().name("mailbox".into()).spawn(move || {
            while let Ok(Some(message)) = incoming.receive() {
                take(Some(message));
            }
            take(None);
        })?;
        Ok(Self { channel: BlockingChannel::new(stream.try_clone()?), stream })
    }

    /// It fails only if the agent has gone, which the thread tells.
    pub fn post(&mut self, to: &Address, note: Note) {
        let _ = self.channel.send(&(to, note));
    }
}

impl Drop for RankChannel {
    fn drop(&mut self) {
        let _ = self.stream.shutdown(std::net::Shutdown::Both);
    }
}
