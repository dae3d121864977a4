//! Cumulative acknowledgements: each side tells the other how many bytes of its stream have arrived.

use super::frame::CHUNK;

/// This many new bytes are acknowledged at once. Fewer wait for the next frame or ping.
const PROMPT: u64 = 2 * CHUNK as u64;

#[derive(Debug, Default)]
pub struct Acks {
    /// The bytes that have arrived from the peer.
    received: u64,
    /// The last count that was sent on the current connection.
    sent: Option<u64>,
    /// The highest count that the peer has sent.
    delivered: u64,
}

impl Acks {
    /// Counts bytes from the peer, and returns whether they should be acknowledged at once.
    pub fn handle_payload(&mut self, len: usize) -> bool {
        self.received += len as u64;
        self.sent.is_none_or(|sent| self.received - sent >= PROMPT)
    }

    /// Returns whether the peer acknowledges more than ever before.
    pub fn handle_ack(&mut self, count: u64) -> bool {
        let is_more = count > self.delivered;
        self.delivered = self.delivered.max(count);
        is_more
    }

    /// The count to send, unless the peer has it already.
    pub fn poll_ack(&mut self) -> Option<u64> {
        (self.sent.replace(self.received) != Some(self.received)).then_some(self.received)
    }

    /// Sends the count again, which tells the peer where to resume.
    pub fn resend(&mut self) {
        self.sent = None;
    }
}
