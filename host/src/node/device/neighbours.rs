//! Lets the runs on one machine see which GPUs and CPUs the others have taken, whoever started them.
//!
//! A claim is the name of an abstract socket that never listens. So it needs no shared folder, nothing can be sent to
//! it, and it ends with its process. It is only advice: no run waits for another's claim.

use std::{env, fs, os::fd::OwnedFd, time::Duration};

use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tallyho_core::model::Digest;

use crate::{
    node::site,
    protocol::devices::{Inventory, SlotPlan},
};

/// Runs heed only those that have the same value.
pub const VARIABLE: &str = "TALLYHO_NEIGHBOURS";

/// It stands until it is dropped.
pub struct Claim {
    _socket: OwnedFd,
}

fn prefix() -> String {
    let scope = format!("{} {}", site::get().host, env::var(VARIABLE).unwrap_or_default());
    format!("tallyho/{:.8}/", Digest::of(scope.as_bytes()))
}

fn bind(name: &str) -> rustix::io::Result<Claim> {
    let socket =
        rustix::net::socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    rustix::net::bind(&socket, &SocketAddrUnix::new_abstract_name((prefix() + name).as_bytes())?)?;
    Ok(Claim { _socket: socket })
}

/// Runs that start together look and claim in turn. One that takes long over it is not waited for.
pub async fn take_turn() -> Option<Claim> {
    for _ in 0..200 {
        match bind("turn") {
            Err(rustix::io::Errno::ADDRINUSE) => tokio::time::sleep(Duration::from_millis(10)).await,
            bound => return bound.ok(),
        }
    }
    None
}

/// Claims a slot's GPUs, and its CPUs unless it has all that `node` may use.
pub fn claim(node: &Inventory, slot: &SlotPlan) -> Vec<Claim> {
    let gpus = slot.devices.iter().flat_map(|device| &device.uuid).map(|uuid| uuid.0.clone());
    let runs = slot.cpus.chunk_by(|a, b| a + 1 == *b).filter(|_| slot.cpus.len() < node.cpus.len());
    let cpus = runs.map(|run| format!("{}+{}", run[0], run.len()));
    let owner = format!("{}/{:08x}", std::process::id(), fastrand::u32(..));
    gpus.chain(cpus).filter_map(|what| bind(&format!("{owner}/{what}")).ok()).collect()
}

/// Notes what other runs have claimed by now.
pub fn look(node: &mut Inventory) {
    let (sockets, prefix) = (fs::read("/proc/net/unix").unwrap_or_default(), format!(" @{}", prefix()));
    node.pinned.clear();
    for line in String::from_utf8_lossy(&sockets).lines() {
        let name = Vec::from_iter(line.split_once(&prefix).into_iter().flat_map(|(_, name)| name.split('/')));
        let [process, _, what] = name[..] else { continue };
        let Some(process) = process.parse::<u32>().ok().filter(|&id| id != std::process::id()) else {
            continue;
        };
        let number = |text: &str| text.parse::<u16>().ok().map(usize::from);
        if let Some((first, count)) = what.split_once('+').and_then(|(a, b)| number(a).zip(number(b))) {
            node.pinned.extend(node.cpus.iter().filter(|cpu| (first..first + count).contains(cpu)));
        } else if let Some(found) = node.gpus.iter_mut().find(|found| found.gpu.uuid == what) {
            found.stranger = Some(format!("another run (process {process})"));
        }
    }
    node.pinned.sort_unstable();
    node.pinned.dedup();
}
