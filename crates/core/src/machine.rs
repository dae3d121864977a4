//! The one interface between a protocol and whatever carries its messages.

use std::fmt;

use crate::Error;

/// A point in time, counted from any origin that the driver keeps fixed.
pub type Time = std::time::Duration;

/// A message, and the party that it comes from or goes to.
#[derive(Clone, PartialEq, Eq)]
pub struct Envelope {
    /// The other party's position in the roster. The server of a sum comes after the last client.
    pub peer: usize,
    /// The encoded message.
    pub bytes: Vec<u8>,
}

/// Leaves the bytes out, since they are secret until a channel has encrypted them.
impl fmt::Debug for Envelope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Envelope").field("peer", &self.peer).field("len", &self.bytes.len()).finish()
    }
}

/// A party to one aggregation. It has no I/O and no clock: messages and the time go in, messages
/// and a result come out.
///
/// A driver calls [`receive`](Self::receive) once to start it, and again whenever messages arrive
/// or the [`deadline`](Self::deadline) has come. After each call it drains [`send`](Self::send),
/// and then asks for the [`outcome`](Self::outcome).
pub trait Machine: Send {
    /// What the party ends with.
    type Output: Send;

    /// Takes the messages that have arrived by `now`, which may be none, and then fires the timers
    /// that are due. Messages are untrusted: a bad one counts against its sender.
    fn receive(&mut self, now: Time, inbox: Vec<Envelope>);

    /// The next batch of messages to send, of bounded size; empty once there is nothing to send.
    fn send(&mut self) -> Vec<Envelope>;

    /// Everything that there is to send, at once. Unlike a batch, it may be as large as the update.
    fn send_all(&mut self) -> Vec<Envelope> {
        std::iter::repeat_with(|| self.send()).take_while(|batch| !batch.is_empty()).flatten().collect()
    }

    /// When to call [`receive`](Self::receive) even if nothing arrives.
    fn deadline(&self) -> Option<Time>;

    /// How far the aggregation has come, from 0 to 1.
    fn progress(&self) -> f64;

    /// Takes the outcome, once the party has ended and has nothing left to send.
    fn outcome(&mut self) -> Option<Result<Self::Output, Error>>;
}
