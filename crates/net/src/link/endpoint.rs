//! One site's end of all its links: a connection to each peer, and the aggregation that the site is in.

use std::time::Instant;

use super::attempt::{Admission, Attempt, Event, Transmit};
use super::config::Config;
use super::connection::Connection;
use super::flow::Limits;
use super::frame::{AttemptId, Chunk, Frame, Goodbye, Status};
use super::presence::Peer;
use crate::Reason;
use crate::message::Message;
use crate::terms::TermsCache;

/// After each call, the caller acts on all that [`poll_event`](Self::poll_event) returns. The instants
/// that it gives to the `handle_*` methods must never go back.
#[derive(Debug)]
pub struct Endpoint {
    config: Config,
    connections: Vec<Connection>,
    terms: TermsCache,
    closing: bool,
    events: Vec<Event>,
    pub attempt: Option<Attempt>,
}

impl Endpoint {
    pub fn new(config: Config) -> Self {
        let connections = (0..=config.server).map(|_| Connection::default()).collect();
        let terms = TermsCache::default();
        Self { config, connections, terms, closing: false, events: Vec::new(), attempt: None }
    }

    /// Enters an aggregation, in which this site talks to the `wanted` peers.
    pub fn join(&mut self, now: Instant, status: Status, wanted: impl Fn(usize) -> bool) {
        let attempt = self.attempt.insert(Attempt::new(now, self.config, status, wanted));
        for (peer, connection) in self.connections.iter_mut().enumerate().filter(|(_, it)| it.is_up()) {
            attempt.handle_status(now, peer, connection);
        }
        self.resend_status();
    }

    /// Lets messages flow.
    pub fn start(&mut self, limits: Limits) {
        self.attempt.iter_mut().for_each(|attempt| attempt.start(limits));
        if self.config.role.is_server() { self.resend_status() } else { self.events.push(Event::All) }
    }

    /// Forgets the aggregation. The connections stay.
    pub fn quit(&mut self) {
        self.attempt = None;
        for connection in &mut self.connections {
            (connection.error, connection.refused) = (None, None);
        }
        self.resend_status();
    }

    /// Closes each connection once all that is due on it has been written.
    pub fn close(&mut self) {
        self.closing = true;
        self.events.push(Event::All);
    }

    fn resend_status(&mut self) {
        self.connections.iter_mut().for_each(|connection| connection.status_sent = false);
        self.events.push(Event::All);
    }

    /// The wanted peers, in the order of their numbers.
    pub fn peers(&self, now: Instant) -> Vec<Peer<'_>> {
        let Some(attempt) = &self.attempt else { return Vec::new() };
        let peer =
            |(number, connection)| Peer { number, presence: attempt.presence(number), connection, now };
        self.connections.iter().enumerate().map(peer).filter(|peer| peer.wanted).collect()
    }

    pub fn open_connections(&self) -> usize {
        self.connections.iter().filter(|connection| connection.is_up()).count()
    }

    /// Whether the aggregation has a use for a connection to this peer.
    pub fn wants(&self, peer: usize) -> bool {
        let presence = self.attempt.as_ref().map(|attempt| attempt.presence(peer));
        !self.closing && presence.is_some_and(|presence| presence.wanted && !presence.is_closed())
    }

    /// Whether the peer has joined the aggregation with other terms.
    pub fn differs(&self, peer: usize) -> bool {
        self.attempt.as_ref().is_some_and(|attempt| attempt.presence(peer).difference.is_some())
    }

    /// A new connection is authenticated, and the greetings match.
    pub fn handle_connected(&mut self, now: Instant, peer: usize) {
        self.connections[peer] = Connection { last_sent: Some(now), ..Connection::default() };
        self.attempt.iter_mut().for_each(|attempt| attempt.resend(peer));
    }

    /// No connection came about. Returns whether the reason is news.
    pub fn handle_connect_error(&mut self, peer: usize, reason: &Reason) -> bool {
        let is_news = self.connections[peer].handle_error(reason);
        self.events.extend(is_news.then_some(Event::Changed));
        is_news
    }

    /// The connection has ended. Returns whether the peer was present, so that an aggregation was disturbed.
    pub fn handle_disconnected(&mut self, peer: usize, reason: Reason) -> bool {
        let error = self.attempt.is_some().then(|| reason.clone());
        self.connections[peer] = Connection { error, ..Connection::default() };
        self.events.push(Event::Changed);
        let Some(attempt) = &mut self.attempt else { return false };
        let was_present = attempt.presence(peer).is_present();
        if was_present && reason == Reason::Malformed {
            attempt.end(peer, reason);
        }
        was_present
    }

    /// Acts on any frame but a chunk. An error, here and below, must end the connection.
    pub fn handle_frame(&mut self, now: Instant, peer: usize, frame: Frame) -> Result<(), Reason> {
        let Frame::Status(mut status) = frame else {
            return self.shared_with(peer).map_or(Ok(()), |attempt| attempt.handle_frame(now, peer, frame));
        };
        if let Some(terms) = status.as_mut().and_then(|status| status.terms.as_mut()) {
            self.terms.intern(terms);
        }
        let connection = &mut self.connections[peer];
        connection.status = status;
        self.attempt.iter_mut().for_each(|attempt| attempt.handle_status(now, peer, connection));
        Ok(())
    }

    /// Decides on a chunk before any of its payload is read.
    pub fn handle_chunk(&mut self, peer: usize, chunk: Chunk) -> Result<Admission, Reason> {
        self.shared_with(peer).map_or(Ok(Admission::Skip), |attempt| attempt.handle_chunk(peer, chunk))
    }

    /// Counts `len` bytes of a chunk that was accepted for the attempt `to`, and takes the message that they completed.
    pub fn handle_payload(
        &mut self,
        now: Instant,
        peer: usize,
        to: AttemptId,
        len: usize,
        message: Option<Message>,
    ) -> Result<(), Reason> {
        let current = self.attempt.as_mut().filter(|attempt| attempt.id() == to);
        let Some(attempt) = current else { return Ok(()) };
        attempt.handle_payload(now, peer, len);
        message.map_or(Ok(()), |message| attempt.handle_message(peer, message))
    }

    /// The aggregation, if the peer's connection leads to its attempt that counts there.
    fn shared_with(&mut self, peer: usize) -> Option<&mut Attempt> {
        self.attempt.as_mut().filter(|attempt| attempt.presence(peer).is_on(&self.connections[peer]))
    }

    /// All that is due on a connection, with at most one chunk.
    pub fn poll_transmit(&mut self, now: Instant, peer: usize) -> Transmit {
        let (mut out, connection) =
            (Transmit { close: self.closing, ..Transmit::default() }, &mut self.connections[peer]);
        if !std::mem::replace(&mut connection.status_sent, true) {
            Frame::Status(self.attempt.as_ref().map(Attempt::status)).encode(&mut out.frames);
        }
        if let Some(to) = connection.refused.take() {
            let error = Some("a party that was restarted cannot rejoin".into());
            Frame::Leave { to, goodbye: Goodbye { error, ..Goodbye::default() } }.encode(&mut out.frames);
        }
        if let Some(attempt) = &mut self.attempt {
            attempt.poll_transmit(peer, &self.connections, &mut out);
        }
        if out.frames.is_empty() && self.poll_timeout(peer).is_some_and(|due| due <= now) {
            Frame::Ping.encode(&mut out.frames);
        }
        if let Some(last_sent) = self.connections[peer].last_sent.as_mut().filter(|_| !out.frames.is_empty())
        {
            *last_sent = now;
        }
        out
    }

    /// When a ping is due on this connection: the latest time to call [`poll_transmit`](Self::poll_transmit).
    pub fn poll_timeout(&self, peer: usize) -> Option<Instant> {
        Some(self.connections[peer].last_sent? + self.config.ping_interval())
    }

    pub fn poll_event(&mut self) -> Option<Event> {
        self.events.pop().or_else(|| self.attempt.as_mut()?.poll_event())
    }
}
