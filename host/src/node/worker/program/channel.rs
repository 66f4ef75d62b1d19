//! The lines between a worker and its resident program.
//!
//! They travel through two named pipes in the run folder. Unlike an inherited descriptor, a name survives
//! wrappers such as `conda run`; unlike a socket's, it may be long, and any language can open it.

use std::{
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    process::ExitStatus,
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags},
    fs::{CWD, Mode, mkfifoat},
};
use tallyho_core::model::Record;

use super::{
    descendants::Started,
    signals::{Signals, Wake},
};
use crate::node::process::Countdown;

/// Why no line came.
#[derive(Debug)]
pub enum Silence {
    Ended(ExitStatus),
    Stopped,
    Late,
    TooLong,
    Broken(io::Error),
}

impl From<io::Error> for Silence {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

pub struct Channel {
    folder: PathBuf,
    /// Both are open for reading and writing here, so the program may open them in any order, and more than once.
    items: Option<File>,
    replies: File,
    received: Vec<u8>,
    signals: &'static Signals,
}

impl Channel {
    /// Makes `folder` anew, so that nothing of an earlier program can be heard.
    pub fn make(folder: &Path, signals: &'static Signals) -> io::Result<Self> {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        let (items, replies) = (Some(make_pipe(&folder.join("items"))?), make_pipe(&folder.join("replies"))?);
        Ok(Self { folder: folder.to_owned(), items, replies, received: Vec::new(), signals })
    }

    pub fn send(&mut self, mut line: &[u8], program: &mut Started) -> Result<(), Silence> {
        let mut items = self.items.as_ref().ok_or(Silence::Stopped)?;
        while !line.is_empty() {
            match items.write(line) {
                Ok(written) => line = &line[written..],
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.wait(items, PollFlags::OUT, program, &mut None)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Whether some of what was sent is still in the pipe.
    pub fn has_unread(&self) -> bool {
        self.items
            .as_ref()
            .is_some_and(|items| rustix::io::ioctl_fionread(items).is_ok_and(|bytes| bytes > 0))
    }

    pub fn receive(
        &mut self,
        program: &mut Started,
        mut limit: Option<Countdown>,
    ) -> Result<Vec<u8>, Silence> {
        let mut searched = 0;
        loop {
            if let Some(at) = self.received[searched..].iter().position(|&byte| byte == b'\n') {
                return Ok(self.received.drain(..=searched + at).collect());
            }
            searched = self.received.len();
            if searched > Record::LIMIT {
                return Err(Silence::TooLong);
            }
            self.wait(&self.replies, PollFlags::IN, program, &mut limit)?;
            let mut chunk = [0; 8 << 10];
            let read = self.replies.read(&mut chunk)?;
            self.received.extend_from_slice(&chunk[..read]);
        }
    }

    /// Gives the program the end of its items, and drops what it still replies.
    ///
    /// This is for calling again and again: a program that opens the pipe for each item waits there for a writer.
    pub fn hang_up(&mut self) {
        self.items = None;
        drop(open(&self.folder.join("items")));
        let _ = io::copy(&mut (&self.replies).take(1 << 20), &mut io::sink());
    }

    /// Waits until `pipe` is ready. That comes first, so a program that answers and then exits has answered.
    fn wait(
        &self,
        pipe: &File,
        ready: PollFlags,
        program: &mut Started,
        limit: &mut Option<Countdown>,
    ) -> Result<(), Silence> {
        loop {
            let time = match (program.status, limit.as_mut()) {
                (Some(_), _) => Some(Duration::ZERO),
                (None, Some(limit)) => Some(limit.step().ok_or(Silence::Late)?),
                (None, None) => None,
            };
            match (self.signals.wait(Some(PollFd::new(pipe, ready)), time)?, program.status) {
                (Wake::Ready, _) => return Ok(()),
                (Wake::Stop, _) => return Err(Silence::Stopped),
                (Wake::Other, Some(status)) => return Err(Silence::Ended(status)),
                (Wake::Other, None) => _ = program.reap(),
            }
        }
    }
}

pub fn make_pipe(path: &Path) -> io::Result<File> {
    mkfifoat(CWD, path, Mode::RUSR | Mode::WUSR)?;
    open(path)
}

pub fn open(pipe: &Path) -> io::Result<File> {
    File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open(pipe)
}
