//! The parent's end of the socket to a child.
//!
//! Tokio watches its own sockets for room to write at all times, so it is woken for nothing whenever the child takes
//! a message. That slows a batch of short items.

use std::{
    io::{self, Read, Write},
    os::unix::net::UnixStream,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::unix::pipe,
};

pub fn split(socket: UnixStream) -> io::Result<(ReadHalf, WriteHalf)> {
    socket.set_nonblocking(true)?;
    Ok((ReadHalf { socket: socket.try_clone()?, watched: None }, WriteHalf { socket, watched: None }))
}

pub struct ReadHalf {
    socket: UnixStream,
    /// The same socket, once it has been waited for. Tokio's pipes take any descriptor, and watch it for one thing.
    watched: Option<pipe::Receiver>,
}

impl ReadHalf {
    /// Lets messages pile up without waking this process, until one is waited for again.
    pub fn unwatch(&mut self) {
        self.watched = None;
    }
}

impl Read for ReadHalf {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.read(buffer)
    }
}

impl AsyncRead for ReadHalf {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let this = self.get_mut();
        let watched = match &mut this.watched {
            Some(watched) => watched,
            none => none.insert(pipe::Receiver::from_owned_fd_unchecked(this.socket.try_clone()?.into())?),
        };
        Pin::new(watched).poll_read(context, buffer)
    }
}

pub struct WriteHalf {
    socket: UnixStream,
    /// The same socket, for as long as it is full.
    watched: Option<pipe::Sender>,
}

impl AsyncWrite for WriteHalf {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let this = self.get_mut();
        let watched = match &mut this.watched {
            Some(watched) => watched,
            unwatched => match this.socket.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    unwatched.insert(pipe::Sender::from_owned_fd_unchecked(this.socket.try_clone()?.into())?)
                }
                written => return Poll::Ready(written),
            },
        };
        let written = ready!(Pin::new(watched).poll_write(context, bytes));
        this.watched = None;
        Poll::Ready(written)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.socket.shutdown(std::net::Shutdown::Write))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::{BlockingChannel, Receiver, Sender};

    #[tokio::test]
    async fn messages_that_overfill_the_socket_arrive_whole() {
        let (ours, theirs) = UnixStream::pair().unwrap();
        std::thread::spawn(move || {
            let mut child = BlockingChannel::new(theirs);
            while let Some(message) = child.receive::<String>().unwrap() {
                child.send(&message).unwrap();
            }
        });
        let (read, write) = split(ours).unwrap();
        let (mut receiver, mut sender) = (Receiver::new(read), Sender::new(write));
        for size in [1 << 20, 1, 1 << 20] {
            let message = "x".repeat(size);
            sender.send(&message).await.unwrap();
            assert_eq!(receiver.receive().await.unwrap(), Some(message));
        }
    }
}
