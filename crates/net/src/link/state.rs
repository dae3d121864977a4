//! What a site knows of its peers and of the aggregation that it is in. There is no I/O here.

use std::sync::Arc;
use std::time::Instant;

use super::clock::Clock;
use super::frame::{Attempt, Farewell, Presence};
use super::message::{Assembly, Message, Spool};
use super::outbox::Outbox;
use crate::terms::Terms;
use crate::{Difference, Reason, Transferred};

/// What a site does with the messages that it receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A member with a link to each of its peers.
    Peer,
    /// A member whose only link is to the server. A message's route names its other end.
    Client,
    /// The server of a sum. It holds a client's messages back until that client's turn has ended, so
    /// that its machine sees one upload at a time.
    Collector,
    /// A server that forwards each message along its route.
    Relay,
}

impl Role {
    pub fn is_server(self) -> bool {
        matches!(self, Self::Collector | Self::Relay)
    }
}

/// The route of the message with which a client ends its turn.
pub const END_OF_TURN: usize = u32::MAX as usize;

/// A client goes on encoding while less than this waits to be written, and less than that to be
/// acknowledged.
const AHEAD: (u64, u64) = (2 << 20, 32 << 20);

/// What the plan lets a peer make this site hold.
#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// The longest message.
    pub message: usize,
    /// The most that waits for the driver before reading pauses; for a collector, also the longest turn.
    pub unread: usize,
    /// The most that waits for one receiver from one sender.
    pub backlog: usize,
}

impl Limits {
    /// Those of a committee rule. In lockstep, a party has at most a few messages under way to another.
    pub fn lockstep(message: usize) -> Self {
        Self { message, unread: 2 * message + (1 << 20), backlog: 8 * message + (4 << 20) }
    }
}

/// The connection to one peer, across aggregations.
#[derive(Debug, Default)]
pub struct Link {
    pub connected: bool,
    /// Why it is not connected.
    pub trouble: Option<Reason>,
    /// What the peer last said of itself on this connection.
    pub presence: Option<Presence<Arc<Terms>>>,
    /// Whether the peer has been told my current status on this connection.
    pub informed: bool,
    /// An attempt of the peer that came too late, and is yet to be told so.
    pub refused: Option<Attempt>,
}

/// One aggregation, as this site takes part in it.
#[derive(Debug)]
pub struct Run {
    pub id: String,
    pub attempt: Attempt,
    pub terms: Option<Arc<Terms>>,
    /// Set once this site has started. Until then no peer sends it messages.
    pub limits: Option<Limits>,
    pub spool: Option<Arc<Spool>>,
    pub spool_error: Option<std::io::Error>,
    pub streams: Vec<Stream>,
    /// Whole messages, each with the link that it came on.
    pub inbox: Vec<(usize, Message)>,
    /// Whether the driver has more to queue than there was room for.
    pub awaits_room: bool,
    pub farewell: Farewell,
    /// Whether this site has nothing more to queue.
    pub leaving: bool,
    pub bytes: Transferred,
    pub clock: Clock,
    /// When a server last told its clients of headway.
    pub announced: Option<Instant>,
}

/// What passes between this site and one peer in one aggregation.
#[derive(Debug, Default)]
pub struct Stream {
    /// Whether the plan makes the two talk.
    pub wanted: bool,
    /// The attempt of the peer that counts.
    pub attempt: Option<Attempt>,
    pub terms: Option<Arc<Terms>>,
    pub difference: Option<Difference>,
    /// Whether that attempt has started, after which no other can replace it.
    pub started: bool,
    /// Where the peer was last seen, if not in that attempt.
    pub elsewhere: Option<Reason>,
    /// Why nothing more will come.
    pub gone: Option<Reason>,
    pub farewell: Option<Farewell>,
    /// Whether it left only after this site had given up.
    pub excused: bool,
    pub heard: Option<Instant>,

    pub outbox: Outbox,
    pub assembly: Arc<tokio::sync::Mutex<Assembly>>,
    pub received: u64,
    /// The most bytes that the peer has acknowledged.
    pub delivered: u64,
    /// Whether the peer has yet to be told of headway.
    pub owes_headway: bool,
    /// The messages of a turn that has not ended, and their cost.
    pub turn: (Vec<Message>, usize),
    /// The cost of its messages in the inbox.
    pub unread: usize,

    /// What has been said on the current connection.
    pub acknowledged: Option<u64>,
    pub said_farewell: bool,
}

impl Stream {
    /// Whether the peer is in the aggregation, and not known to differ.
    pub fn is_present(&self) -> bool {
        self.attempt.is_some() && self.difference.is_none() && self.gone.is_none()
    }

    /// Whether the link leads to the attempt that counts.
    pub fn is_on(&self, link: &Link) -> bool {
        link.presence.as_ref().is_some_and(|presence| Some(presence.attempt) == self.attempt)
    }

    /// Notes that nothing more will come. A peer that had not started may try again, and needs its messages.
    pub fn end(&mut self, reason: Reason) {
        self.gone.get_or_insert(reason);
        if self.started {
            (self.outbox, self.assembly, self.turn) = Default::default();
        }
    }

    /// Whether nothing is kept for the peer any more.
    pub fn is_closed(&self) -> bool {
        self.started && self.gone.is_some()
    }

    /// Says everything again that the peer may have missed.
    pub fn repeat(&mut self) {
        (self.acknowledged, self.said_farewell) = (None, false);
        self.outbox.suspend();
    }

    pub fn compare(&mut self, own: Option<&Arc<Terms>>) {
        self.difference = own.zip(self.terms.as_ref()).and_then(|(own, theirs)| own.difference(theirs));
    }

    /// What is wrong with the peer, if anything.
    pub fn reason(&self, link: &Link) -> Option<Reason> {
        if self.excused || self.farewell.as_ref().is_some_and(|farewell| farewell.finished) {
            return None;
        }
        let (differs, other) = match &link.trouble {
            trouble @ Some(Reason::Differs(_)) if !self.started => (trouble.clone(), None),
            trouble => (None, trouble.clone()),
        };
        let absent = (self.wanted && self.attempt.is_none()).then_some(Reason::Absent);
        let known = self.difference.clone().map(Reason::Differs).or(differs).or(self.gone.clone());
        known.or(self.elsewhere.clone()).or(other).or(absent)
    }
}

impl Run {
    /// Whether a client may queue more for the server.
    pub fn has_room(&self) -> bool {
        let outbox = &self.streams.last().expect("the server has the last stream").outbox;
        outbox.unwritten() < AHEAD.0 && outbox.kept() < AHEAD.1
    }

    /// Takes in what the peer on this link says of itself.
    pub fn meet(&mut self, peer: usize, link: &mut Link, role: Role) {
        let stream = &mut self.streams[peer];
        match &link.presence {
            Some(Presence { id, attempt, terms }) if *id == self.id => {
                if stream.attempt != Some(*attempt) {
                    if stream.started {
                        (link.refused, stream.elsewhere) = (Some(*attempt), Some(Reason::Restarted));
                    } else {
                        (stream.attempt, stream.gone, stream.farewell) = (Some(*attempt), None, None);
                        stream.repeat();
                    }
                }
                if stream.is_on(link) {
                    (stream.elsewhere, stream.heard) = (None, Some(Instant::now()));
                    if !stream.started {
                        stream.terms.clone_from(terms);
                        stream.compare(self.terms.as_ref());
                    }
                }
            }
            Some(Presence { id, .. }) => stream.elsewhere = Some(Reason::OtherAggregation(id.clone())),
            None => {}
        }
        // A second process with a member's key must not end the first one's run, so only silence tells that
        // a member is gone. One address has one server.
        if role == Role::Client && stream.started && !stream.is_on(link) {
            stream.end(stream.elsewhere.clone().unwrap_or(Reason::Left));
        }
    }
}
