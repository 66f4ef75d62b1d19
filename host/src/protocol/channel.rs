//! Messages over a byte stream: asynchronous for parents, blocking for children.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    task::Poll,
};

use bytes::BytesMut;
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::retry_on_intr,
};
use serde::{Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::frame::{self, WireError};

const CHUNK: usize = 16 << 10;

pub struct Receiver<R> {
    stream: R,
    buffer: BytesMut,
    /// The largest message that is accepted.
    pub limit: usize,
}

impl<R: AsyncRead + Unpin> Receiver<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new(), limit: frame::LIMIT }
    }

    /// The next message, or `None` once the other end has closed. Nothing is lost if this is cancelled.
    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, WireError> {
        loop {
            if let Some(message) = frame::decode(&mut self.buffer, self.limit)? {
                return Ok(Some(message));
            }
            self.buffer.reserve(CHUNK);
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return frame::at_end(&self.buffer);
            }
        }
    }
}

impl<R: Read> Receiver<R> {
    /// The same, with only what has come so far. The stream must not block.
    pub fn try_receive<T: DeserializeOwned>(&mut self) -> Result<Poll<Option<T>>, WireError> {
        loop {
            if let Some(message) = frame::decode(&mut self.buffer, self.limit)? {
                return Ok(Poll::Ready(Some(message)));
            }
            let mut chunk = [0; CHUNK];
            match self.stream.read(&mut chunk) {
                Ok(0) => return frame::at_end(&self.buffer).map(Poll::Ready),
                Ok(read) => self.buffer.extend_from_slice(&chunk[..read]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(Poll::Pending),
                Err(error) => return Err(error.into()),
            }
        }
    }

    pub fn stream(&mut self) -> &mut R {
        &mut self.stream
    }
}

pub struct Sender<W> {
    stream: W,
    buffer: Vec<u8>,
}

impl<W: AsyncWrite + Unpin> Sender<W> {
    pub fn new(stream: W) -> Self {
        Self { stream, buffer: Vec::new() }
    }

    /// Adds a message to those that the next [`flush`](Self::flush) writes.
    pub fn queue(&mut self, message: &impl Serialize) -> Result<(), WireError> {
        frame::encode(message, &mut self.buffer)
    }

    pub fn is_flushed(&self) -> bool {
        self.buffer.is_empty()
    }

    /// Writes what is queued. If this is cancelled, the next call goes on from there.
    pub async fn flush(&mut self) -> Result<(), WireError> {
        while !self.buffer.is_empty() {
            match self.stream.write(&self.buffer).await? {
                0 => return Err(WireError::Cut),
                written => drop(self.buffer.drain(..written)),
            }
        }
        Ok(())
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<(), WireError> {
        self.queue(message)?;
        self.flush().await
    }

    /// Tells the other end that no more messages will come.
    pub async fn close(&mut self) {
        // It fails only if that end has gone.
        let _ = self.stream.shutdown().await;
    }
}

pub struct BlockingChannel {
    stream: UnixStream,
    buffer: BytesMut,
    /// For each read and each write, kept from one to the next.
    incoming: Vec<u8>,
    outgoing: Vec<u8>,
}

impl BlockingChannel {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream, buffer: BytesMut::new(), incoming: vec![0; CHUNK], outgoing: Vec::new() }
    }

    pub fn socket(&self) -> &UnixStream {
        &self.stream
    }

    /// The next message, or `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>, WireError> {
        loop {
            if let Some(message) = frame::decode(&mut self.buffer, frame::LIMIT)? {
                return Ok(Some(message));
            }
            // A blocked read is also woken, for nothing, each time that the other end takes a message of ours.
            let ready = poll(&mut [PollFd::new(&self.stream, PollFlags::IN)], None).map_err(io::Error::from);
            match ready.and_then(|_| self.stream.read(&mut self.incoming)) {
                Ok(0) => return frame::at_end(&self.buffer),
                Ok(read) => self.buffer.extend_from_slice(&self.incoming[..read]),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Whether [`receive`](Self::receive) has anything to tell, or at least the start of it.
    pub fn has_news(&self) -> bool {
        let mut socket = [PollFd::new(&self.stream, PollFlags::IN)];
        !self.buffer.is_empty() || retry_on_intr(|| poll(&mut socket, Some(&Timespec::default()))) == Ok(1)
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<(), WireError> {
        self.outgoing.clear();
        frame::encode(message, &mut self.outgoing)?;
        Ok(self.stream.write_all(&self.outgoing)?)
    }
}
