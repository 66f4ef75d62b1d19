//! How the tasks of a term reach its coordinator: a file beside the launch descriptor that only its owner reads.

use std::{
    fs::{self, File},
    io::{self, Write},
    net::SocketAddr,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Serialize};
use tallyho_core::{
    model::{Digest, Format, Refusal},
    rundir::{FileError, LaunchRef},
};

use super::Share;
use crate::protocol::link::{Key, Secret};

#[derive(Clone, Serialize, Deserialize)]
pub struct Contact {
    /// The most promising first.
    pub addresses: Vec<SocketAddr>,
    pub secret: Secret,
    /// How long either end of a link may be silent.
    pub silence: Duration,
    pub shares: Vec<Share>,
}

impl Contact {
    fn path(launch: &LaunchRef) -> PathBuf {
        launch.path.with_extension("contact")
    }

    pub fn write(&self, launch: &LaunchRef) -> Result<(), FileError> {
        let path = Self::path(launch);
        let write = || -> io::Result<()> {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            file.write_all(&Format::CONTACT.to_json(self)?)?;
            file.sync_all()
        };
        write().map_err(FileError::at(&path))
    }

    pub fn read(launch: &LaunchRef) -> Result<Self, Refusal> {
        let path = Self::path(launch);
        let json = fs::read(&path)
            .map_err(|error| Refusal::new(format!("cannot read {}: {error}", path.display())))?;
        Format::CONTACT.parse(&json, &path)
    }

    /// The secret dies with its term.
    pub fn remove(launch: &LaunchRef) {
        let _ = fs::remove_file(Self::path(launch));
    }

    pub fn key(&self, launch: &LaunchRef) -> Key {
        Key::new(self.secret, launch.sha256)
    }

    /// How long the tasks of a step may take to start and join.
    pub fn joining(&self) -> Duration {
        2 * self.silence
    }

    /// The abstract Unix socket of a node's agent. Nobody else can know the name in time to take it first.
    pub fn socket_name(&self, node: &str) -> String {
        format!("tallyho-{:.32}", Digest::of(&[&self.secret.0[..], node.as_bytes()].concat()))
    }
}
