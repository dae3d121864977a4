//! Reliable links between the sites of a federation, for all three shapes.
//!
//! Two sites share one TLS connection, which lasts across aggregations and is dialled again when it
//! breaks. On it each says which aggregation it is in. Once both have started the same one, their messages
//! flow as two streams of bytes, which resume where a broken connection left them.
//!
//! Threads of its own do all I/O, so links stay alive while the caller computes.

mod attendance;
mod board;
mod clock;
mod connection;
mod doors;
mod frame;
#[cfg(feature = "harness")]
pub mod harness;
mod message;
mod outbox;
mod state;
#[cfg(test)]
mod tests;
mod tls;

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::mpsc;

pub use attendance::{Attendance, POLL, Peer};
use board::Board;
use doors::Doors;
pub use doors::accept;
pub use frame::MAX_FRAME;
pub use message::{Message, Spool};
pub use state::{END_OF_TURN, Limits, Role};

use crate::{Error, Federation, Key, metrics};

/// How long peers get to read this site's last words.
const CLOSING: Duration = Duration::from_millis(500);

/// One site's links.
pub struct Network {
    pub board: Arc<Board>,
    runtime: Option<Runtime>,
}

impl Network {
    /// Starts to listen, unless the role only dials. The server's number follows the last member's.
    pub fn open(federation: Federation, key: &Key, me: usize, role: Role) -> Result<Self, Error> {
        let server = federation.members().len();
        federation.check_reachable()?;
        let peers = if role == Role::Client { server..server + 1 } else { 0..server };
        let cores =
            if role.is_server() { std::thread::available_parallelism().map_or(1, usize::from) } else { 1 };
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(cores.div_ceil(2).min(8))
            .thread_name("hushsum-net")
            .enable_all()
            .build()
            .map_err(Error::Threads)?;

        let (site, fingerprint) = (federation.site(me).clone(), federation.fingerprint());
        let board = Arc::new(Board::new(federation, me, role));
        let doors = Arc::new(Doors { board: board.clone(), tls: tls::Tls::new(key), fingerprint });
        let inside = runtime.enter();
        let keep = |peer| {
            let (sender, answered) = mpsc::channel(1);
            runtime.spawn(doors.clone().keep(peer, answered));
            sender
        };
        let links = peers.map(keep).collect();
        if let Some(address) = site.listen.as_ref().or(site.address.as_ref()).filter(|_| role != Role::Client)
        {
            let listener = doors::bind(address)?;
            let hidden = listener.local_addr().ok().filter(|bound| doors::is_hidden(address, bound.ip()));
            if let (None, Some(bound)) = (&site.listen, hidden) {
                let fix = format!("add listen = \"0.0.0.0:{}\" to this site's entry", bound.port());
                tracing::warn!("{address} is {bound} on this machine, which others cannot reach; {fix}");
            }
            runtime.spawn(doors.answer(listener, links));
            tracing::info!(address, "listening");
        }
        if let Some(address) = site.metrics {
            let board = board.clone();
            runtime.spawn(metrics::serve(doors::bind(&address)?, move || {
                let connections = board.lock().links.iter().filter(|link| link.connected).count();
                board.metrics.connections.set(connections as u64);
                board.metrics.render()
            }));
        }
        drop(inside);
        Ok(Self { board, runtime: Some(runtime) })
    }

    /// Returns once the network's threads have had a turn at whatever the system holds for them.
    fn yield_to_threads(&self) {
        let (done, waiting) = std::sync::mpsc::channel::<()>();
        self.runtime.as_ref().expect("taken only when dropped").spawn(async move {
            for _ in 0..2 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            drop(done);
        });
        _ = waiting.recv();
    }
}

impl Drop for Network {
    /// A socket that is closed with unread bytes resets its connection, which can destroy what the peer has
    /// yet to read. So this end stops writing first, and waits for the other to close.
    fn drop(&mut self) {
        self.board.lock().closing = true;
        self.board.ring();
        drop(self.board.wait(CLOSING, |state| state.links.iter().all(|link| !link.connected)));
        self.runtime.take().expect("dropped once").shutdown_timeout(CLOSING);
    }
}
