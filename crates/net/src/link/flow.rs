//! Flow control: how much a peer can make this site hold, and how far a client runs ahead of its link.
//!
//! No frame carries a window. A site stops reading from a peer that is too far ahead, and TCP does the rest.

use super::outbox::Outbox;
use crate::message::Message;

/// A client goes on encoding while fewer bytes than these wait to be written, and to be acknowledged.
const MAX_UNWRITTEN: u64 = 2 << 20;
const MAX_UNACKNOWLEDGED: u64 = 32 << 20;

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
    /// Those of a committee rule. In lockstep, a party has at most a few of its longest bursts under way to another.
    pub fn lockstep(message: usize, burst: usize) -> Self {
        Self { message, unread: 2 * burst + (1 << 20), backlog: 4 * burst + (4 << 20) }
    }
}

/// Whether a client may queue more for the server.
pub fn has_room(outbox: &Outbox) -> bool {
    outbox.unwritten() < MAX_UNWRITTEN && outbox.kept() < MAX_UNACKNOWLEDGED
}

/// The whole messages that wait for the driver, each with the peer that it came from.
#[derive(Debug)]
pub struct Inbox {
    messages: Vec<(usize, Message)>,
    /// The cost of each peer's messages.
    unread: Vec<usize>,
}

impl Inbox {
    pub fn new(sites: usize) -> Self {
        Self { messages: Vec::new(), unread: vec![0; sites] }
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    /// Whether reading from this peer must pause.
    pub fn is_full(&self, peer: usize, limits: Limits) -> bool {
        self.unread[peer] > limits.unread
    }

    pub fn push(&mut self, peer: usize, message: Message) {
        self.unread[peer] += message.cost();
        self.messages.push((peer, message));
    }

    /// Takes all messages, and calls `resume` for each peer from which reading had to pause.
    pub fn take(&mut self, limits: Limits, mut resume: impl FnMut(usize)) -> Vec<(usize, Message)> {
        for &(peer, _) in &self.messages {
            if self.is_full(peer, limits) {
                resume(peer);
            }
            self.unread[peer] = 0;
        }
        std::mem::take(&mut self.messages)
    }
}
