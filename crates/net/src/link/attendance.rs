//! The caller's handle on one aggregation.

use std::sync::Arc;
use std::time::{Duration, Instant};

use hushsum::Rng;

use super::Network;
use super::clock::Clock;
use super::frame::{Farewell, MOST_NAMED};
use super::message::{Message, Spool};
use super::state::{Limits, Link, Role, Run, Stream};
use crate::terms::Terms;
use crate::{Failure, Federation, Reason, Transferred};

/// The longest that the caller is left without a chance to interrupt.
pub const POLL: Duration = Duration::from_millis(50);

/// How long a farewell may take where no message depends on it.
const COURTESY: Duration = Duration::from_secs(1);

/// This site's presence in one aggregation. Peers are told when it is dropped.
pub struct Attendance<'a> {
    network: &'a Network,
    pub began: Instant,
}

/// What is known of one peer.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub number: usize,
    stream: &'a Stream,
    link: &'a Link,
}

impl<'a> Peer<'a> {
    /// Whether it is in the aggregation, and not known to differ.
    pub fn is_present(&self) -> bool {
        self.stream.is_present()
    }

    /// Whether it is present, on a connection that is up.
    pub fn is_here(&self) -> bool {
        self.is_present() && self.stream.is_on(self.link)
    }

    /// Whether it is present, and has shown a sign of life within this time.
    pub fn is_alive(&self, within: Duration) -> bool {
        self.is_present() && self.stream.heard.is_some_and(|heard| heard.elapsed() < within)
    }

    /// Whether it has answered at all, if only to say that it differs.
    pub fn has_answered(&self) -> bool {
        self.stream.attempt.is_some() || matches!(self.link.trouble, Some(Reason::Differs(_)))
    }

    pub fn has_started(&self) -> bool {
        self.stream.started
    }

    pub fn terms(&self) -> Option<&'a Arc<Terms>> {
        self.stream.terms.as_ref()
    }

    pub fn farewell(&self) -> Option<&'a Farewell> {
        self.stream.farewell.as_ref()
    }

    /// What is wrong with it, if anything.
    pub fn reason(&self) -> Option<Reason> {
        self.stream.reason(self.link)
    }
}

fn peers<'a>(run: &'a Run, links: &'a [Link]) -> Vec<Peer<'a>> {
    let wanted = run.streams.iter().zip(links).enumerate().filter(|(_, (stream, _))| stream.wanted);
    wanted.map(|(number, (stream, link))| Peer { number, stream, link }).collect()
}

impl<'a> Attendance<'a> {
    /// Says that this site is in the aggregation `id`, and dials those of the `wanted` peers that it should.
    pub fn new(
        network: &'a Network,
        id: &str,
        terms: Option<Arc<Terms>>,
        wanted: impl Fn(usize) -> bool,
        spool: Option<Arc<Spool>>,
    ) -> Self {
        let (board, mut state) = (&network.board, network.board.lock());
        let stream = |peer| Stream { wanted: peer != board.me && wanted(peer), ..Stream::default() };
        let mut run = Run {
            id: id.into(),
            attempt: *Rng::system().secret().expose().first_chunk().expect("16 of 32 bytes"),
            terms,
            limits: None,
            spool,
            spool_error: None,
            streams: (0..state.links.len()).map(stream).collect(),
            inbox: Vec::new(),
            awaits_room: false,
            farewell: Farewell::default(),
            leaving: false,
            bytes: Transferred::default(),
            clock: Clock::new(Instant::now()),
            announced: None,
        };
        for (peer, link) in state.links.iter_mut().enumerate() {
            link.informed = false;
            run.meet(peer, link, board.role);
        }
        state.run = Some(run);
        board.ring();
        Self { network, began: Instant::now() }
    }

    pub fn federation(&self) -> &'a Federation {
        &self.network.board.federation
    }

    pub fn role(&self) -> Role {
        self.network.board.role
    }

    pub fn me(&self) -> usize {
        self.network.board.me
    }

    pub fn metrics(&self) -> &crate::metrics::Metrics {
        &self.network.board.metrics
    }

    fn with<T>(&self, work: impl FnOnce(&mut Run, &mut [Link]) -> T) -> T {
        let state = &mut *self.network.board.lock();
        work(state.run.as_mut().expect("the run lasts as long as its handle"), &mut state.links)
    }

    /// Looks at the wanted peers, in the order of their numbers.
    pub fn look<T>(&self, look: impl FnOnce(&[Peer]) -> T) -> T {
        self.with(|run, links| look(&peers(run, links)))
    }

    /// Waits for at most [`POLL`] until `look` finds something in the wanted peers.
    pub fn watch<T>(&self, mut look: impl FnMut(&[Peer]) -> Option<T>) -> Option<T> {
        let mut found = None;
        drop(self.network.board.wait(POLL, |state| {
            found = state.run.as_ref().and_then(|run| look(&peers(run, &state.links)));
            found.is_some()
        }));
        found
    }

    /// Sets a server's terms. Its clients hear them when it starts.
    pub fn adopt(&self, terms: Arc<Terms>) {
        self.with(|run, _| {
            run.streams.iter_mut().for_each(|stream| stream.compare(Some(&terms)));
            run.terms = Some(terms);
        });
    }

    /// Lets messages flow.
    pub fn start(&self, limits: Limits) {
        self.with(|run, links| {
            run.limits = Some(limits);
            if self.role().is_server() {
                links.iter_mut().for_each(|link| link.informed = false);
            }
        });
        self.network.board.ring();
    }

    /// Queues messages, each for a link.
    pub fn send(&self, messages: impl IntoIterator<Item = (usize, Arc<Message>)>) {
        self.with(|run, _| {
            messages.into_iter().for_each(|(peer, message)| self.network.board.queue(run, peer, message));
        });
    }

    /// Whether a client may queue more for the server. If not, [`receive`](Self::receive) waits for that too.
    pub fn has_room(&self) -> bool {
        self.with(|run, _| {
            run.awaits_room = !run.has_room();
            !run.awaits_room
        })
    }

    /// The messages that have come, each with its link. Waits for at most `timeout` until there is one.
    pub fn receive(&self, timeout: Duration) -> Result<Vec<(usize, Message)>, Failure> {
        let board = &self.network.board;
        let ready = |run: &Run| !run.inbox.is_empty() || run.awaits_room && run.has_room();
        let mut state = board.wait(timeout, |state| state.run.as_ref().is_some_and(ready));
        let run = state.run.as_mut().expect("the run lasts as long as its handle");
        if let Some(error) = &run.spool_error {
            return Err(spool_failure(run, std::io::Error::new(error.kind(), error.to_string())));
        }
        for &(peer, _) in &run.inbox {
            if std::mem::take(&mut run.streams[peer].unread) > run.limits.map_or(0, |limits| limits.unread) {
                board.bells[peer].room.notify_one();
            }
        }
        Ok(std::mem::take(&mut run.inbox))
    }

    /// A message's bytes, wherever they were kept.
    pub fn load(&self, message: Message) -> Result<Vec<u8>, Failure> {
        message.into_bytes().map_err(|error| self.with(|run, _| spool_failure(run, error)))
    }

    /// Lets the network's threads read what has reached this machine, and returns whether there was any.
    pub fn catch_up(&self) -> bool {
        let before = self.bytes().received;
        self.network.yield_to_threads();
        self.bytes().received > before
    }

    pub fn bytes(&self) -> Transferred {
        self.with(|run, _| run.bytes)
    }

    /// The time for timeouts, which passes slowly while transfers make headway.
    pub fn time(&self) -> Duration {
        self.with(|run, _| run.clock.read(Instant::now()))
    }

    /// Sets what the server of a sum tells its clients of those that are missing.
    pub fn explain(&self, missing: &[(usize, Reason)]) {
        self.with(|run, _| run.farewell.missing = missing.iter().take(MOST_NAMED).cloned().collect());
    }

    /// Sets what a server tells its clients of its failure.
    pub fn complain(&self, complaint: String) {
        self.with(|run, _| run.farewell.complaint = Some(complaint));
    }

    /// Says farewell after the last message, and waits for the answer of each peer that shows signs of
    /// life. A dead one has been silent for long enough by now, and a slow one is among the `late`, so
    /// neither costs a second wait.
    pub fn leave(&self, finished: bool, round: Duration, late: &[usize], watch: &mut dyn FnMut() -> bool) {
        self.with(|run, _| (run.leaving, run.farewell.finished, run.inbox) = (true, finished, Vec::new()));
        self.network.board.ring();
        let (since, silence) = (Instant::now(), round.max(2 * self.network.board.idle_limit()));
        let deadline = self.time() + 4 * silence;
        let is_awaited = |peer: &Peer, now| {
            let Peer { stream, link, .. } = *peer;
            let needs_messages = stream.started && peer.is_alive(silence) && now < deadline;
            let is_polite = stream.is_on(link) && (stream.gone.is_none() || !stream.said_farewell);
            needs_messages && !late.contains(&peer.number) || is_polite && since.elapsed() < COURTESY
        };
        let all_answered =
            |now| self.watch(|peers| (!peers.iter().any(|peer| is_awaited(peer, now))).then_some(()));
        while all_answered(self.time()).is_none() && watch() {}
    }
}

fn spool_failure(run: &Run, error: std::io::Error) -> Failure {
    Failure::Spool { folder: run.spool.as_ref().map(|spool| spool.folder.clone()).unwrap_or_default(), error }
}

impl Drop for Attendance<'_> {
    fn drop(&mut self) {
        let mut state = self.network.board.lock();
        state.run = None;
        state
            .links
            .iter_mut()
            .for_each(|link| (link.informed, link.trouble, link.refused) = (false, None, None));
        self.network.board.ring();
    }
}
