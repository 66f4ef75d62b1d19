//! The child's side: finds the socket to its parent, and does not outlive it.

use std::{
    ffi::CStr,
    fs::File,
    io,
    os::{fd::AsFd, unix::net::UnixStream},
    thread,
};

use rustix::{
    event::{PollFd, PollFlags, poll},
    io::Errno,
};

use super::tree;
use crate::protocol::BlockingChannel;

/// Takes the socket from stdin, and gives the process a `name` for `top` to show.
///
/// When the parent's end closes, for whatever reason and whatever this process is doing, it ends
/// with all its descendants. A parent that only stops writing is asking it to finish.
pub fn connect_to_parent(name: &CStr) -> io::Result<BlockingChannel> {
    rustix::thread::set_name(name)?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    tree::adopt_orphans()?;
    // A suspended child would never notice.
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::CONT))?;
    let watched = socket.try_clone()?;
    thread::Builder::new().name("lifeline".into()).stack_size(256 << 10).spawn(move || {
        while poll(&mut [PollFd::new(&watched, PollFlags::HUP)], None) == Err(Errno::INTR) {}
        tree::end_all()
    })?;
    Ok(BlockingChannel::new(socket))
}
