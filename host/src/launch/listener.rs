//! Listens for agents. Whoever else connects costs a bounded amount, and is never heard of by the run.

use std::{
    collections::VecDeque,
    io,
    net::{IpAddr, SocketAddr},
    time::Duration,
};

use futures_util::future::select_all;
use tallyho_core::model::Refusal;
use tokio::{
    net::{TcpListener, TcpSocket},
    task::{AbortHandle, JoinSet},
};

use crate::protocol::link::{Key, Link, LinkError};

/// How many connections may be unproven beside one for each agent. One more sends the oldest away.
const STRANGERS: usize = 64;

/// This node's addresses, or those of one `interface`, with those that reach other nodes first.
pub fn addresses(interface: Option<&str>) -> Result<Vec<IpAddr>, Refusal> {
    let mut all = if_addrs::get_if_addrs()
        .map_err(|error| Refusal::new(format!("cannot list the network interfaces: {error}")))?;
    // Such an address means nothing without the name that the other node has for its own interface.
    all.retain(|found| !matches!(found.ip(), IpAddr::V6(address) if address.is_unicast_link_local()));
    all.sort_by_key(|found| (found.is_loopback(), found.ip().is_ipv6()));
    let is_wanted = |name: &str, ip: IpAddr| interface.is_none_or(|it| it == name || it.parse() == Ok(ip));
    let wanted = all.iter().filter(|found| is_wanted(&found.name, found.ip())).map(|found| found.ip());
    Some(Vec::from_iter(wanted)).filter(|wanted| !wanted.is_empty()).ok_or_else(|| {
        let known = Vec::from_iter(all.iter().map(|found| format!("{} ({})", found.name, found.ip())));
        let which = interface.map(|name| format!(" {name:?}")).unwrap_or_default();
        Refusal::new(format!(
            "{} has no network interface{which} with an address",
            tallyho_core::rundir::host_name()
        ))
        .hint(format!("--interface can be one of: {}", known.join(", ")))
    })
}

pub struct Listener {
    listeners: Vec<TcpListener>,
    greetings: JoinSet<Result<Link, LinkError>>,
    /// The oldest first.
    unproven: VecDeque<AbortHandle>,
    room: usize,
}

impl Listener {
    /// Opens a free port on each of `addresses` that takes one.
    pub fn open(addresses: &[IpAddr], agents: usize) -> io::Result<Self> {
        let room = agents + STRANGERS;
        let listen = |&address: &IpAddr| {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.bind((address, 0).into())?;
            socket.listen(u32::try_from(room).unwrap_or(u32::MAX))
        };
        let (mut listeners, mut failure) = (Vec::new(), io::Error::from(io::ErrorKind::AddrNotAvailable));
        for listener in addresses.iter().map(listen) {
            listener.map_or_else(|error| failure = error, |listener| listeners.push(listener));
        }
        if listeners.is_empty() {
            return Err(failure);
        }
        Ok(Self { listeners, greetings: JoinSet::new(), unproven: VecDeque::new(), room })
    }

    pub fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        self.listeners.iter().map(TcpListener::local_addr).collect()
    }

    /// The next connection that has proven `key`. It is safe to cancel.
    pub async fn admit(&mut self, key: &Key) -> Link {
        loop {
            let knock = select_all(self.listeners.iter().map(|listener| Box::pin(listener.accept())));
            tokio::select! {
                biased;
                Some(greeted) = self.greetings.join_next() => match greeted {
                    Ok(Ok(link)) => return link,
                    Ok(Err(error)) => tracing::debug!("dropped a connection: {error}"),
                    Err(_) => {}
                },
                (accepted, ..) = knock => match accepted {
                    Ok((stream, _)) => {
                        self.unproven.retain(|greeting| !greeting.is_finished());
                        if self.unproven.len() >= self.room {
                            self.unproven.pop_front().inspect(AbortHandle::abort);
                        }
                        let key = key.clone();
                        let greeting = self.greetings.spawn(async move { Link::admit(stream, &key).await });
                        self.unproven.push_back(greeting);
                    }
                    // Out of descriptors, most likely, and then it would fail again at once.
                    Err(_) => tokio::time::sleep(Duration::from_millis(50)).await,
                },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::{io::AsyncWriteExt, net::TcpStream};

    use super::*;
    use crate::protocol::link::Secret;
    use tallyho_core::model::Digest;

    #[tokio::test]
    async fn stalled_connections_and_garbage_do_not_keep_an_agent_out() {
        let key = Key::new(Secret::new().unwrap(), Digest::of(b""));
        let mut listener = Listener::open(&[[127, 0, 0, 1].into()], 1).unwrap();
        let address = listener.addresses().unwrap()[0];
        let visitors = async {
            let mut stalled = Vec::new();
            for _ in 0..2 * STRANGERS {
                stalled.push(TcpStream::connect(address).await.unwrap());
            }
            TcpStream::connect(address).await.unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
            let agent = Link::enter(TcpStream::connect(address).await.unwrap(), &key).await;
            (agent.unwrap(), stalled)
        };
        let (_, (_, stalled)) = tokio::join!(listener.admit(&key), visitors);
        let is_open = |stream: &&TcpStream| rustix::io::read(stream, &mut [0; 512]).is_err();
        assert!((1..=STRANGERS + 1).contains(&stalled.iter().filter(is_open).count()));
    }
}
