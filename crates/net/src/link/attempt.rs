//! This site's attempt at one aggregation: a stream to each peer, with its presence, acknowledgements and flow control.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::ack::Acks;
use super::clock::Clock;
use super::config::{Config, Role};
use super::connection::Connection;
use super::flow::{self, Inbox, Limits};
use super::frame::{AttemptId, Chunk, Frame, Goodbye, Status};
use super::linger::Linger;
use super::outbox::Outbox;
use super::presence::Presence;
use super::relay::Relay;
use super::turn::TurnBuffer;
use crate::message::Message;
use crate::terms::Terms;
use crate::{Reason, Transferred};

/// Whom to wake.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    /// There may be something to send to this peer, or a reason to dial it.
    Transmit(usize),
    /// Reading from this peer may go on.
    Resume(usize),
    /// Both of those, for every peer.
    All,
    /// The peer is gone for good, so a half-received message of it can be freed.
    Closed(usize),
    /// The driver may find a message, room to send, or news of a peer.
    Changed,
}

/// What to do with the payload of a chunk.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// Read it for this attempt of mine.
    Accept(AttemptId),
    /// Stop reading, and ask again after [`Event::Resume`].
    Wait,
    /// Discard it.
    Skip,
}

/// What to write next on a connection.
#[derive(Debug, Default)]
pub struct Transmit {
    pub frames: Vec<u8>,
    /// The part of a message that follows the frames. It is never copied here.
    pub payload: Option<(Arc<Message>, Range<usize>)>,
    /// Whether to close the connection once no payload is left.
    pub close: bool,
}

/// What passes between this site and one peer.
#[derive(Debug, Default)]
struct Stream {
    presence: Presence,
    outbox: Outbox,
    acks: Acks,
    turn: TurnBuffer,
    /// Whether the peer has yet to be told to slow its clock.
    owes_slow_down: bool,
}

#[derive(Debug)]
pub struct Attempt {
    config: Config,
    status: Status,
    /// Set once this site has started. Until then no peer sends it messages.
    limits: Option<Limits>,
    streams: Vec<Stream>,
    inbox: Inbox,
    /// Whether the driver has more to queue than there was room for.
    awaits_room: bool,
    /// Whether this site has nothing more to queue.
    leaving: bool,
    clock: Clock,
    events: Vec<Event>,
    /// What this site will say when it leaves.
    pub goodbye: Goodbye,
    pub bytes: Transferred,
}

/// The driver's side.
impl Attempt {
    /// Sets a server's terms. Its clients learn them when it starts.
    pub fn set_terms(&mut self, terms: Terms) {
        self.status.terms = Some(terms);
        self.streams.iter_mut().for_each(|stream| stream.presence.compare_terms(&self.status));
    }

    /// Queues a message, unless its receiver is gone for good.
    pub fn send(&mut self, peer: usize, message: Arc<Message>) {
        if let Some(stream) = self.streams.get_mut(peer).filter(|stream| !stream.presence.is_closed()) {
            stream.outbox.push(message, self.limits.map_or(0, |limits| limits.backlog));
            self.events.push(Event::Transmit(peer));
        }
    }

    /// Whether a client may queue more for the server. If not, [`Event::Changed`] tells when it may.
    pub fn poll_room(&mut self) -> bool {
        self.awaits_room = !flow::has_room(&self.streams[self.config.server].outbox);
        !self.awaits_room
    }

    /// Takes the messages that have arrived, each with the peer that it came from.
    pub fn poll_messages(&mut self) -> Vec<(usize, Message)> {
        let resume = |peer| self.events.push(Event::Resume(peer));
        self.limits.map(|limits| self.inbox.take(limits, resume)).unwrap_or_default()
    }

    /// Whether the driver has messages to take, or the room that it asked for.
    pub fn is_ready(&self) -> bool {
        !self.inbox.is_empty() || self.has_awaited_room()
    }

    /// The time for timeouts, which passes slowly while transfers advance.
    pub fn time(&self, now: Instant) -> Duration {
        self.clock.read(now)
    }

    /// Says goodbye to each peer after the last message for it, and discards whatever arrives.
    pub fn leave(&mut self, now: Instant, finished: bool, round: Duration) -> Linger {
        (self.leaving, self.goodbye.finished, self.inbox) = (true, finished, Inbox::new(self.streams.len()));
        self.events.push(Event::All);
        Linger::new(now, self.time(now), round, &self.config)
    }

    fn has_awaited_room(&self) -> bool {
        self.awaits_room && flow::has_room(&self.streams[self.config.server].outbox)
    }
}

/// The endpoint's side.
impl Attempt {
    pub(super) fn new(now: Instant, config: Config, status: Status, wanted: impl Fn(usize) -> bool) -> Self {
        let presence = |peer| Presence { wanted: peer != config.me && wanted(peer), ..Presence::default() };
        let stream = |peer| Stream { presence: presence(peer), ..Stream::default() };
        Self {
            config,
            status,
            limits: None,
            streams: (0..=config.server).map(stream).collect(),
            inbox: Inbox::new(config.server + 1),
            awaits_room: false,
            leaving: false,
            clock: Clock::new(now, config),
            events: Vec::new(),
            goodbye: Goodbye::default(),
            bytes: Transferred::default(),
        }
    }

    pub(super) fn start(&mut self, limits: Limits) {
        self.limits = Some(limits);
    }

    /// What this site tells its peers. A server's terms are its signal to start, so it shows none before.
    pub(super) fn status(&self) -> Status {
        let shows_terms = self.limits.is_some() || !self.config.role.is_server();
        Status { terms: self.status.terms.clone().filter(|_| shows_terms), ..self.status.clone() }
    }

    pub(super) fn presence(&self, peer: usize) -> &Presence {
        &self.streams[peer].presence
    }

    /// Sends everything again that the peer may have missed.
    pub(super) fn resend(&mut self, peer: usize) {
        let stream = &mut self.streams[peer];
        stream.acks.resend();
        stream.outbox.suspend();
        stream.presence.goodbye_sent = false;
    }

    /// Notes that nothing more will come from the peer. One that may join again still needs its messages.
    pub(super) fn end(&mut self, peer: usize, reason: Reason) {
        let stream = &mut self.streams[peer];
        stream.presence.gone.get_or_insert(reason);
        if stream.presence.is_closed() {
            (stream.outbox, stream.turn) = Default::default();
            self.events.push(Event::Closed(peer));
        }
    }

    /// Takes in the last status on the peer's connection.
    pub(super) fn handle_status(&mut self, now: Instant, peer: usize, connection: &mut Connection) {
        if self.streams[peer].presence.handle_status(now, &self.status, connection) {
            self.resend(peer);
        }
        // A server that is anywhere else has left, since one address has one server. That does not hold for
        // a member: a second process with its key must not end the first one's part.
        let presence = self.presence(peer);
        if self.config.role == Role::Client && presence.started && !presence.is_on(connection) {
            self.end(peer, presence.elsewhere.clone().unwrap_or(Reason::Left));
        }
        self.events.extend([Event::Transmit(peer), Event::Changed]);
    }

    /// Acts on a frame from the peer's attempt that counts.
    pub(super) fn handle_frame(&mut self, now: Instant, peer: usize, frame: Frame) -> Result<(), Reason> {
        let (presence, is_client) = (&mut self.streams[peer].presence, self.config.role == Role::Client);
        presence.last_seen = Some(now);
        match frame {
            Frame::Ack { to, received } if to == self.status.attempt && presence.gone.is_none() => {
                presence.started = true;
                self.handle_ack(now, peer, received)?;
            }
            Frame::SlowDown if is_client => self.clock.handle_announcement(now),
            Frame::Leave { to, goodbye } if to == self.status.attempt => {
                let of_member = Goodbye { finished: goodbye.finished, ..Goodbye::default() };
                presence.goodbye = Some(if is_client { goodbye } else { of_member });
                presence.excused = self.goodbye.error.is_some() && presence.is_present();
                self.end(peer, Reason::Left);
                self.events.extend([Event::Transmit(peer), Event::Changed]);
            }
            _ => {}
        }
        Ok(())
    }

    fn handle_ack(&mut self, now: Instant, peer: usize, received: u64) -> Result<(), Reason> {
        let stream = &mut self.streams[peer];
        if !stream.outbox.acknowledge(received) {
            return Err(Reason::Malformed);
        }
        if stream.outbox.unwritten() > 0 || self.leaving {
            self.events.push(Event::Transmit(peer));
        }
        if stream.acks.handle_ack(received) && self.config.role.is_server() {
            self.handle_transfer(now);
        }
        self.events.extend(self.has_awaited_room().then_some(Event::Changed));
        Ok(())
    }

    fn handle_transfer(&mut self, now: Instant) {
        if self.clock.handle_transfer(now) {
            self.streams.iter_mut().for_each(|stream| stream.owes_slow_down = true);
            self.events.push(Event::All);
        }
    }

    /// Decides on a chunk from the peer's attempt that counts.
    pub(super) fn handle_chunk(&self, peer: usize, chunk: Chunk) -> Result<Admission, Reason> {
        let presence = self.presence(peer);
        match self.limits.filter(|_| presence.is_present() && presence.started) {
            None => Ok(Admission::Skip),
            Some(limits) if chunk.len > limits.message => Err(Reason::Malformed),
            Some(_) if self.leaving => Ok(Admission::Skip),
            Some(limits) if self.inbox.is_full(peer, limits) => Ok(Admission::Wait),
            Some(_) => Ok(Admission::Accept(self.status.attempt)),
        }
    }

    pub(super) fn id(&self) -> AttemptId {
        self.status.attempt
    }

    pub(super) fn handle_payload(&mut self, now: Instant, peer: usize, len: usize) {
        self.handle_transfer(now);
        self.bytes.received += len as u64;
        let stream = &mut self.streams[peer];
        stream.presence.last_seen = Some(now);
        self.events.extend(stream.acks.handle_payload(len).then_some(Event::Transmit(peer)));
    }

    /// Passes a whole message on, as the role demands.
    pub(super) fn handle_message(&mut self, peer: usize, mut message: Message) -> Result<(), Reason> {
        if let Some(relay) = self.relay() {
            let receiver = relay.forward(peer, &mut message)?;
            self.send(receiver, message.into());
        } else if self.config.role == Role::Collector {
            let limit = self.limits.expect("chunks are accepted only after the start").unread;
            let turn = self.streams[peer].turn.handle_message(message, limit)?;
            self.events.extend((!turn.is_empty()).then_some(Event::Changed));
            turn.into_iter().for_each(|message| self.inbox.push(peer, message));
        } else {
            self.inbox.push(peer, message);
            self.events.push(Event::Changed);
        }
        Ok(())
    }

    fn relay(&self) -> Option<Relay> {
        (self.config.role == Role::Relay).then_some(Relay { members: self.config.server })
    }

    /// Adds all that is due to the peer, with at most one chunk.
    pub(super) fn poll_transmit(&mut self, peer: usize, connections: &[Connection], out: &mut Transmit) {
        let Stream { presence, outbox, acks, owes_slow_down, .. } = &mut self.streams[peer];
        let is_listening = presence.is_on(&connections[peer]) && !presence.goodbye_sent;
        let Some(to) = presence.attempt.filter(|_| is_listening) else { return };
        let is_open = self.limits.is_some() && presence.is_present();
        if is_open {
            if let Some(received) = acks.poll_ack() {
                Frame::Ack { to, received }.encode(&mut out.frames);
            }
            if std::mem::take(owes_slow_down) {
                Frame::SlowDown.encode(&mut out.frames);
            }
            out.payload = outbox.next();
        }
        let owes_messages = is_open && presence.started && outbox.unwritten() > 0;
        if let Some((message, range)) = &out.payload {
            let chunk = Chunk { route: message.route, len: message.len, part: range.len() };
            Frame::Chunk(chunk).encode(&mut out.frames);
            self.bytes.sent += range.len() as u64;
            self.events.extend(self.has_awaited_room().then_some(Event::Changed));
        } else if presence.gone.is_some() || self.leaving && !owes_messages {
            presence.goodbye_sent = true;
            Frame::Leave { to, goodbye: self.goodbye_to(peer, connections) }.encode(&mut out.frames);
            self.events.push(Event::Changed);
        }
    }

    fn goodbye_to(&self, peer: usize, connections: &[Connection]) -> Goodbye {
        let mut goodbye = self.goodbye.clone();
        if let Some(relay) = self.relay() {
            goodbye.missing = relay.missing(peer, |party| self.presence(party).reason(&connections[party]));
        }
        let difference = self.presence(peer).difference.clone().filter(|_| self.config.role.is_server());
        goodbye.missing.extend(difference.map(|difference| (peer, Reason::Differs(difference))));
        goodbye
    }

    pub(super) fn poll_event(&mut self) -> Option<Event> {
        self.events.pop()
    }
}
