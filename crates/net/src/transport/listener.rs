//! Accepts the connections of members, while anyone may connect and stall.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::mpsc;
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::connection::{TlsStream, buffered, greet};
use super::shared::Shared;
use super::tls;
use crate::federation::Fingerprint;
use crate::{Error, Reason};

/// How many handshakes may be under way beyond one for each member.
const SPARE_HANDSHAKES: usize = 256;

pub struct Listener {
    pub shared: Arc<Shared>,
    pub acceptor: TlsAcceptor,
    pub fingerprint: Fingerprint,
    /// For each member, the way to the task that maintains its link.
    pub incoming: Vec<mpsc::Sender<TlsStream>>,
}

impl Listener {
    /// Until a caller has proved its key, it holds one of a fixed number of places, for a bounded time, and can
    /// be evicted.
    pub async fn run(self: Arc<Self>, listener: TcpListener) {
        let mut pending: VecDeque<(IpAddr, AbortHandle)> = VecDeque::new();
        loop {
            let (socket, from) = accept(&listener).await;
            pending.retain(|(_, task)| !task.is_finished());
            if pending.len() >= self.incoming.len() + SPARE_HANDSHAKES {
                evict(&mut pending);
                self.shared.metrics.refused_connections.inc();
            }
            let this = self.clone();
            let task = tokio::spawn(async move {
                let admitted = timeout(this.shared.handshake_timeout(), this.handshake(socket)).await;
                if let Err(error) = admitted.unwrap_or_else(|late| Err(late.into())) {
                    tracing::debug!(%from, %error, "refused a connection");
                    this.shared.metrics.refused_connections.inc();
                }
            });
            pending.push_back((from, task.abort_handle()));
            // Handshakes that are under way go first.
            tokio::task::yield_now().await;
        }
    }

    async fn handshake(&self, socket: TcpStream) -> io::Result<()> {
        let mut stream = TlsStream::new(self.acceptor.accept(buffered(socket)?).await?.into());
        let key = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let peer = key.and_then(|key| tls::position(self.shared.federation.roster(), key));
        let peer =
            peer.filter(|&peer| peer != self.shared.config.me).ok_or(io::ErrorKind::PermissionDenied)?;
        match greet(&mut stream, &self.fingerprint).await? {
            None => _ = self.incoming[peer].send(stream).await,
            Some(difference) => self.shared.handle_connect_error(peer, Reason::Differs(difference)),
        }
        Ok(())
    }
}

/// Listens on this address and no other.
pub fn bind(address: &str) -> Result<TcpListener, Error> {
    let listen = |address: SocketAddr| {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(4096)
    };
    let first = |resolved: std::vec::IntoIter<_>| {
        let mut bound = Err(io::ErrorKind::NotFound.into());
        for address in resolved {
            bound = bound.or_else(|_| listen(address));
        }
        bound
    };
    address
        .to_socket_addrs()
        .and_then(first)
        .map_err(|error| Error::Listen { address: address.into(), error })
}

/// Whether others, who dial this name, will miss a listener that this machine's resolver put on loopback.
/// Debian resolves a machine's own name that way.
pub fn is_hidden(address: &str, bound: IpAddr) -> bool {
    bound.is_loopback() && address.parse::<SocketAddr>().is_err() && !address.starts_with("localhost:")
}

/// The next caller. It retries after an error, since file descriptors come free as handshakes time out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, IpAddr) {
    loop {
        match listener.accept().await {
            Ok((socket, from)) => return (socket, from.ip()),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(Duration::from_millis(250)).await;
            }
        }
    }
}

/// Ends the oldest handshake of the source that has most, so that a flood hurts its own source.
fn evict(pending: &mut VecDeque<(IpAddr, AbortHandle)>) {
    let mut counts: HashMap<IpAddr, usize> = HashMap::new();
    pending.iter().for_each(|(from, _)| *counts.entry(source(*from)).or_default() += 1);
    let most = counts.values().max();
    let oldest = pending.iter().position(|(from, _)| counts.get(&source(*from)) == most);
    if let Some((_, task)) = oldest.and_then(|at| pending.remove(at)) {
        task.abort();
    }
}

/// One host can call from any address of its IPv6 /64.
fn source(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        address => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_flood_from_one_network_evicts_its_own_handshakes() {
        let of_one_host = ["2001:db8:1::1", "2001:db8:2::1", "2001:db8:2::2"];
        let over_dual_stack = ["::ffff:192.0.2.1", "::ffff:192.0.2.2", "::ffff:192.0.2.2"];
        for callers in [of_one_host, over_dual_stack] {
            let callers = callers.map(|from| from.parse::<IpAddr>().unwrap());
            let mut pending = callers.map(|from| (from, tokio::spawn(async {}).abort_handle())).into();
            evict(&mut pending);
            assert_eq!([pending[0].0, pending[1].0], [callers[0], callers[2]]);
        }
    }
}
