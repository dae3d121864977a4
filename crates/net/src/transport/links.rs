//! The caller's blocking handle on the links, for one aggregation.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use hushsum::Rng;

use super::network::Network;
use crate::link::frame::{MAX_MISSING, Status};
use crate::link::{Attempt, Config, Limits, Peer};
use crate::message::{Assembler, Message};
use crate::metrics::Metrics;
use crate::spool::Spool;
use crate::terms::Terms;
use crate::{Failure, Federation, Reason, Transferred};

/// The longest that the caller is left without a chance to interrupt.
pub const POLL: Duration = Duration::from_millis(50);

/// The site is in the aggregation for as long as this lasts.
pub struct Links<'a> {
    network: &'a Network,
    spool: Option<Spool>,
    pub config: Config,
    pub joined: Instant,
}

impl<'a> Links<'a> {
    /// Enters the aggregation `id`, and dials those of the `wanted` peers that this site should.
    pub fn join(
        network: &'a Network,
        id: &str,
        terms: Option<Terms>,
        wanted: impl Fn(usize) -> bool,
        spool: Option<Spool>,
    ) -> Self {
        let attempt = *Rng::system().secret().expose().first_chunk().expect("16 of 32 bytes");
        let (status, config) = (Status { id: id.into(), attempt, terms }, network.shared.config);
        let assemblers =
            (0..=config.server).map(|_| Arc::new(Assembler::new(spool.clone()).into())).collect();
        network.shared.with(|state| {
            (state.assemblers, state.spool_error) = (assemblers, None);
            state.endpoint.join(Instant::now(), status, wanted);
        });
        Self { network, spool, config, joined: Instant::now() }
    }

    pub fn federation(&self) -> &'a Federation {
        self.network.federation()
    }

    pub fn metrics(&self) -> &Metrics {
        &self.network.shared.metrics
    }

    fn with<T>(&self, work: impl FnOnce(&mut Attempt) -> T) -> T {
        self.network.shared.with(|state| work(state.endpoint.attempt.as_mut().expect("the site has joined")))
    }

    /// Looks at the wanted peers, in the order of their numbers.
    pub fn peers<T>(&self, look: impl FnOnce(&[Peer]) -> T) -> T {
        self.network.shared.with(|state| look(&state.endpoint.peers(Instant::now())))
    }

    /// Waits for at most [`POLL`] until `look` finds something in the wanted peers.
    pub fn wait_for<T>(&self, mut look: impl FnMut(&[Peer]) -> Option<T>) -> Option<T> {
        let mut found = None;
        self.network.shared.wait(POLL, |endpoint| {
            found = look(&endpoint.peers(Instant::now()));
            found.is_some()
        });
        found
    }

    /// Sets a server's terms. Its clients learn them when it starts.
    pub fn set_terms(&self, terms: Terms) {
        self.with(|attempt| attempt.set_terms(terms));
    }

    /// Lets messages flow.
    pub fn start(&self, limits: Limits) {
        self.network.shared.with(|state| state.endpoint.start(limits));
    }

    /// Queues messages, each for a peer.
    pub fn send(&self, messages: impl IntoIterator<Item = (usize, Arc<Message>)>) {
        self.with(|attempt| messages.into_iter().for_each(|(peer, message)| attempt.send(peer, message)));
    }

    /// Whether a client may queue more for the server. If not, [`receive`](Self::receive) waits for that too.
    pub fn has_room(&self) -> bool {
        self.with(Attempt::poll_room)
    }

    /// The messages that have arrived, each with its peer. Waits for at most `timeout` until there is one.
    pub fn receive(&self, timeout: Duration) -> Result<Vec<(usize, Message)>, Failure> {
        let shared = &self.network.shared;
        shared.wait(timeout, |endpoint| endpoint.attempt.as_ref().is_some_and(Attempt::is_ready));
        shared.with(|state| match &state.spool_error {
            Some(error) => Err(self.spool_failure(io::Error::new(error.kind(), error.to_string()))),
            None => Ok(state.endpoint.attempt.as_mut().map(Attempt::poll_messages).unwrap_or_default()),
        })
    }

    /// A message's bytes, wherever they were kept.
    pub fn load(&self, message: Message) -> Result<Vec<u8>, Failure> {
        message.into_bytes().map_err(|error| self.spool_failure(error))
    }

    fn spool_failure(&self, error: io::Error) -> Failure {
        Failure::Spool {
            folder: self.spool.as_ref().map(|spool| spool.folder.clone()).unwrap_or_default(),
            error,
        }
    }

    /// Lets the network's threads read what has reached this machine, and returns whether there was any.
    pub fn catch_up(&self) -> bool {
        let before = self.bytes().received;
        self.network.yield_to_threads();
        self.bytes().received > before
    }

    pub fn bytes(&self) -> Transferred {
        self.with(|attempt| attempt.bytes)
    }

    /// The time for timeouts, which passes slowly while transfers advance.
    pub fn time(&self) -> Duration {
        self.with(|attempt| attempt.time(Instant::now()))
    }

    /// Sets what the server of a sum tells its clients of those that are missing.
    pub fn set_missing(&self, missing: &[(usize, Reason)]) {
        self.with(|attempt| attempt.goodbye.missing = missing.iter().take(MAX_MISSING).cloned().collect());
    }

    /// Sets what a server tells its clients of its failure.
    pub fn set_error(&self, error: String) {
        self.with(|attempt| attempt.goodbye.error = Some(error));
    }

    /// Says goodbye after the last message. While `watch` allows, it waits for the answer of each peer that shows
    /// signs of life and is not `late`.
    pub fn leave(&self, finished: bool, round: Duration, late: &[usize], watch: &mut dyn FnMut() -> bool) {
        let linger = self.with(|attempt| attempt.leave(Instant::now(), finished, round));
        let wait = |time| self.wait_for(|peers| linger.is_over(time, peers, late).then_some(()));
        while wait(self.time()).is_none() && watch() {}
    }
}

impl Drop for Links<'_> {
    fn drop(&mut self) {
        self.network.shared.with(|state| {
            state.endpoint.quit();
            state.assemblers.clear();
        });
    }
}
