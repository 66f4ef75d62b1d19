//! Gives each worker a port of its own, on which a distributed training program can meet its helpers.

use std::net::Ipv4Addr;

use tokio::net::TcpSocket;

/// Below those that Linux hands out for outgoing connections, and below PyTorch's own 29500.
const PORTS: std::ops::Range<u16> = 15_000..29_000;

/// PyTorch reads the first, and `torchrun` the second.
const VARIABLES: [&str; 2] = ["MASTER_PORT", "PET_MASTER_PORT"];

/// The variables for one worker after another. The start is random, as other runs choose from the same ports.
pub fn variables() -> impl Iterator<Item = Vec<(&'static str, String)>> {
    let start = fastrand::u16(PORTS);
    let is_free = |&port: &u16| {
        TcpSocket::new_v4().and_then(|socket| socket.bind((Ipv4Addr::UNSPECIFIED, port).into())).is_ok()
    };
    let is_chosen = std::env::var_os(VARIABLES[0]).is_some();
    let unset =
        move || VARIABLES.into_iter().filter(move |name| !is_chosen && std::env::var_os(name).is_none());
    let ports = (start..PORTS.end).chain(PORTS.start..start).filter(is_free);
    ports.map(move |port| unset().map(|name| (name, port.to_string())).collect())
}
