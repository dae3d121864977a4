//! The threads and tasks of one site: a dialer for each peer, a listener, and the metrics.

use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Runtime;
use tokio::sync::mpsc;

use super::dialer::Dialer;
use super::listener::{self, Listener};
use super::scrape;
use super::shared::Shared;
use super::tls::Tls;
use crate::link::Role;
use crate::{Error, Federation, Key};

/// How long peers get to read this site's last frames.
const CLOSING: Duration = Duration::from_millis(500);

pub struct Network {
    pub(super) shared: Arc<Shared>,
    pub(super) runtime: Option<Runtime>,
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
        let shared = Arc::new(Shared::new(federation, me, role));
        let dialer = Arc::new(Dialer { shared: shared.clone(), tls: Tls::new(key), fingerprint });
        let inside = runtime.enter();
        let maintain = |peer| {
            let (sender, receiver) = mpsc::channel(1);
            runtime.spawn(dialer.clone().maintain(peer, receiver));
            sender
        };
        let incoming = peers.map(maintain).collect();
        if let Some(address) = site.listen.as_ref().or(site.address.as_ref()).filter(|_| role != Role::Client)
        {
            let socket = listener::bind(address)?;
            let hidden = socket.local_addr().ok().filter(|bound| listener::is_hidden(address, bound.ip()));
            if let (None, Some(bound)) = (&site.listen, hidden) {
                let fix = format!("add listen = \"0.0.0.0:{}\" to this site's entry", bound.port());
                tracing::warn!("{address} is {bound} on this machine, which others cannot reach; {fix}");
            }
            let acceptor = dialer.tls.acceptor(shared.federation.roster());
            runtime.spawn(
                Arc::new(Listener { shared: shared.clone(), acceptor, fingerprint, incoming }).run(socket),
            );
            tracing::info!(address, "listening");
        }
        if let Some(address) = site.metrics {
            runtime.spawn(scrape::serve(shared.clone(), listener::bind(&address)?));
        }
        drop(inside);
        Ok(Self { shared, runtime: Some(runtime) })
    }

    pub fn federation(&self) -> &Federation {
        &self.shared.federation
    }

    /// This site's number.
    pub fn me(&self) -> usize {
        self.shared.config.me
    }

    /// Returns once the network's threads have had a chance to read what the system holds for them.
    pub(super) fn yield_to_threads(&self) {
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
        self.shared.with(|state| state.endpoint.close());
        self.shared.wait(CLOSING, |endpoint| endpoint.open_connections() == 0);
        self.runtime.take().expect("dropped once").shutdown_timeout(CLOSING);
    }
}
