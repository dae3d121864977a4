//! The endpoint behind its lock, where the network's threads and the caller's meet. No payload is read, written
//! or copied under that lock.

use std::io;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use tokio::sync::Notify;

use crate::link::{Config, Endpoint, Event, Role};
use crate::message::Assembler;
use crate::metrics::Metrics;
use crate::{Federation, Reason};

const UNPOISONED: &str = "no thread panics while it holds the endpoint";

pub struct Shared {
    pub federation: Federation,
    pub config: Config,
    pub metrics: Metrics,
    pub wakers: Vec<Wakers>,
    state: Mutex<State>,
    /// Wakes the caller.
    changed: Condvar,
}

/// What wakes the tasks of one link.
#[derive(Default)]
pub struct Wakers {
    pub transmit: Notify,
    pub resume: Notify,
}

pub struct State {
    pub endpoint: Endpoint,
    /// One for each peer during an aggregation. Each has a lock of its own, which a reader holds for a chunk.
    pub assemblers: Vec<Arc<tokio::sync::Mutex<Assembler>>>,
    /// Why the aggregation's messages can no longer be kept.
    pub spool_error: Option<io::Error>,
}

impl Shared {
    pub fn new(federation: Federation, me: usize, role: Role) -> Self {
        let (server, round) = (federation.members().len(), federation.least_timeouts().round);
        let config = Config { role, me, server, round };
        let state =
            State { endpoint: Endpoint::new(config), assemblers: Vec::new(), spool_error: None }.into();
        let wakers = (0..=server).map(|_| Wakers::default()).collect();
        Self { federation, config, metrics: Metrics::default(), wakers, state, changed: Condvar::new() }
    }

    /// Works on the state, and then acts on the endpoint's events. Read the time inside `work`, so that the
    /// endpoint never sees it go back.
    pub fn with<T>(&self, work: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock().expect(UNPOISONED);
        let result = work(&mut state);
        while let Some(event) = state.endpoint.poll_event() {
            match event {
                Event::Transmit(peer) => self.wakers[peer].transmit.notify_one(),
                Event::Resume(peer) => self.wakers[peer].resume.notify_one(),
                Event::All => {
                    self.wakers.iter().flat_map(|it| [&it.transmit, &it.resume]).for_each(Notify::notify_one)
                }
                Event::Closed(peer) => state.assemblers[peer] = Arc::default(),
                Event::Changed => self.changed.notify_all(),
            }
        }
        result
    }

    /// Blocks until `ready` or the timeout.
    pub fn wait(&self, timeout: Duration, mut ready: impl FnMut(&Endpoint) -> bool) {
        let state = self.state.lock().expect(UNPOISONED);
        drop(
            self.changed
                .wait_timeout_while(state, timeout, |state| !ready(&state.endpoint))
                .expect(UNPOISONED),
        );
    }

    /// How long connecting, the handshake and the greeting may take together.
    pub fn handshake_timeout(&self) -> Duration {
        self.config.idle_timeout().max(Duration::from_secs(3))
    }

    pub fn handle_connect_error(&self, peer: usize, reason: Reason) {
        if self.with(|state| state.endpoint.handle_connect_error(peer, &reason)) {
            let (peer, detail) = (self.federation.label(peer), reason.to_string());
            match reason {
                Reason::Unreachable(_) => tracing::debug!(peer, detail, "no connection yet"),
                _ => tracing::warn!(peer, reason = reason.code(), detail, "no connection"),
            }
        }
    }

    pub fn handle_disconnected(&self, peer: usize, reason: Reason) {
        let code = reason.code();
        if self.with(|state| state.endpoint.handle_disconnected(peer, reason)) {
            tracing::warn!(peer = self.federation.label(peer), reason = code, "connection broken");
            self.metrics.broken_connections.inc();
        }
    }

    /// Fails the aggregation, and returns the reason with which to end the connection.
    pub fn handle_spool_error(&self, error: io::Error) -> Reason {
        self.with(|state| _ = state.spool_error.get_or_insert(error));
        Reason::Disconnected
    }
}
