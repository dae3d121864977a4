//! Keeps the link to one peer connected: by dialling it, or by taking the connections that it makes.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use rustls::AlertDescription;
use tokio::net::{TcpStream, lookup_host};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::connection::{self, TlsStream, buffered, greet};
use super::shared::Shared;
use super::tls::{self, Tls};
use crate::federation::Fingerprint;
use crate::link::{Config, Role};
use crate::{Difference, Reason};

/// The shortest and the longest pause between two attempts to dial.
const MIN_BACKOFF: Duration = Duration::from_millis(20);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

pub struct Dialer {
    pub shared: Arc<Shared>,
    pub tls: Tls,
    pub fingerprint: Fingerprint,
}

impl Dialer {
    /// Runs one connection to the peer after another. An `incoming` one replaces the one before it.
    pub async fn maintain(self: Arc<Self>, peer: usize, mut incoming: mpsc::Receiver<TlsStream>) {
        let (shared, Config { role, me, .. }) = (&*self.shared, self.shared.config);
        let key = |site| shared.federation.site(site).key;
        // Keys decide who dials, since files that differ may number the members differently.
        let dials = role == Role::Client || role == Role::Peer && key(me) < key(peer);
        let (mut next, mut backoff) = (None, Duration::ZERO);
        loop {
            let stream = match next.take() {
                Some(stream) => stream,
                None => tokio::select! {
                    Some(stream) = incoming.recv() => stream,
                    stream = self.dial(peer, backoff), if dials => stream,
                    else => return,
                },
            };
            let reason = tokio::select! {
                reason = Box::pin(connection::run(shared, peer, stream)) => reason,
                Some(newer) = incoming.recv() => {
                    next = Some(newer);
                    Reason::Disconnected
                }
            };
            shared.handle_disconnected(peer, reason);
            backoff = MIN_BACKOFF;
        }
    }

    /// Dials whenever an aggregation wants the peer, until it answers.
    async fn dial(&self, peer: usize, mut backoff: Duration) -> TlsStream {
        let shared = &*self.shared;
        loop {
            sleep(backoff).await;
            while !shared.with(|state| state.endpoint.wants(peer)) {
                shared.wakers[peer].transmit.notified().await;
                backoff = Duration::ZERO;
            }
            let dialled = timeout(shared.handshake_timeout(), Box::pin(self.handshake(peer))).await;
            match dialled.unwrap_or_else(|late| Err(late.into())) {
                Ok((stream, None)) => return stream,
                Ok((_, Some(difference))) => shared.handle_connect_error(peer, Reason::Differs(difference)),
                Err(error) => shared.handle_connect_error(peer, reason(&error)),
            }
            backoff = backoff.mul_f32(1.5).clamp(MIN_BACKOFF, MAX_BACKOFF.min(shared.config.ping_interval()));
        }
    }

    async fn handshake(&self, peer: usize) -> io::Result<(TlsStream, Option<Difference>)> {
        let site = self.shared.federation.site(peer);
        let addresses = lookup_host(site.address.as_deref().expect("checked on opening")).await?;
        let socket = connect(addresses.collect(), self.shared.handshake_timeout()).await?;
        let any_name = IpAddr::from(Ipv4Addr::UNSPECIFIED).into();
        let stream = self.tls.connector(site.key).connect(any_name, buffered(socket)?).await;
        // Until the peer has proved its key, anyone may have sent an alert. A real refusal comes later.
        let unproved = |error: io::Error| match reason(&error) {
            Reason::Denied => io::Error::other(error.to_string()),
            _ => error,
        };
        let mut stream = TlsStream::new(stream.map_err(unproved)?.into());
        greet(&mut stream, &self.fingerprint).await.map(|difference| (stream, difference))
    }
}

/// Tries each of a host's addresses for its part of the time, since a firewall may silently drop what is sent to one.
pub async fn connect(addresses: Vec<SocketAddr>, limit: Duration) -> io::Result<TcpStream> {
    let mut error = io::ErrorKind::NotFound.into();
    for address in &addresses {
        let attempt = timeout(limit / addresses.len() as u32, TcpStream::connect(address)).await;
        match attempt.unwrap_or_else(|late| Err(late.into())) {
            Ok(socket) => return Ok(socket),
            Err(failure) => error = failure,
        }
    }
    Err(error)
}

fn reason(error: &io::Error) -> Reason {
    match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(refusal) if *refusal == tls::NOT_PINNED => Reason::WrongKey,
        Some(rustls::Error::AlertReceived(AlertDescription::AccessDenied)) => Reason::Denied,
        _ => Reason::Unreachable(error.to_string()),
    }
}
