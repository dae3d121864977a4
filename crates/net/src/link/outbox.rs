//! The send buffer: the messages for one peer, kept until it has acknowledged them.
//!
//! They form one stream of bytes, so a connection can resume in the middle of a long message.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::frame::CHUNK;
use crate::message::Message;

#[derive(Debug, Default)]
pub struct Outbox {
    messages: VecDeque<Arc<Message>>,
    /// Where in the stream the first message starts, and where the last one ends.
    start: u64,
    end: u64,
    /// The next byte to write, once the peer has said on this connection where to resume.
    cursor: Option<Cursor>,
    /// The cost of the messages on each route.
    backlog: HashMap<usize, usize>,
}

#[derive(Debug, Clone, Copy)]
struct Cursor {
    message: usize,
    offset: usize,
    position: u64,
}

impl Outbox {
    /// Queues a message, unless its route holds more than `limit` already: a receiver that far behind has
    /// long missed its rounds.
    pub fn push(&mut self, message: Arc<Message>, limit: usize) {
        let backlog = self.backlog.entry(message.route).or_default();
        if message.len > 0 && *backlog <= limit {
            *backlog += message.cost();
            self.end += message.len as u64;
            self.messages.push_back(message);
        }
    }

    /// Forgets the whole messages among the first `received` bytes. Returns false if no honest peer can
    /// have that many.
    pub fn acknowledge(&mut self, received: u64) -> bool {
        if !(self.start..=self.cursor.map_or(self.end, |cursor| cursor.position)).contains(&received) {
            return false;
        }
        let mut forgotten = 0;
        while let Some(first) =
            self.messages.front().filter(|first| self.start + first.len as u64 <= received)
        {
            self.start += first.len as u64;
            self.backlog.entry(first.route).and_modify(|backlog| *backlog -= first.cost());
            self.messages.pop_front();
            forgotten += 1;
        }
        let resumed = Cursor { message: 0, offset: (received - self.start) as usize, position: received };
        let shifted = |cursor: Cursor| Cursor { message: cursor.message - forgotten, ..cursor };
        self.cursor = Some(self.cursor.map_or(resumed, shifted));
        true
    }

    /// Stops writing until the peer says where to resume.
    pub fn suspend(&mut self) {
        self.cursor = None;
    }

    /// The next chunk to write.
    pub fn next(&mut self) -> Option<(Arc<Message>, Range<usize>)> {
        let cursor = self.cursor.as_mut()?;
        let message = self.messages.get(cursor.message)?;
        let range = cursor.offset..message.len.min(cursor.offset + CHUNK);
        cursor.position += range.len() as u64;
        cursor.offset = range.end % message.len;
        cursor.message += usize::from(range.end == message.len);
        Some((message.clone(), range))
    }

    /// The bytes that are still to be written.
    pub fn unwritten(&self) -> u64 {
        self.end - self.cursor.map_or(self.start, |cursor| cursor.position)
    }

    /// The bytes of the messages that are not yet acknowledged in full.
    pub fn kept(&self) -> u64 {
        self.end - self.start
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn outbox(lens: &[usize]) -> Outbox {
        let mut outbox = Outbox::default();
        lens.iter().enumerate().for_each(|(route, &len)| outbox.push(Message::new(route, vec![0; len]), 0));
        outbox
    }

    fn drain(outbox: &mut Outbox) -> Vec<(usize, Range<usize>)> {
        std::iter::from_fn(|| outbox.next()).map(|(message, range)| (message.route, range)).collect()
    }

    #[test]
    fn writing_resumes_at_the_byte_that_the_peer_names() {
        let mut outbox = outbox(&[5, CHUNK + 7, 3]);
        assert_eq!(drain(&mut outbox), []);
        assert!(outbox.acknowledge(0));
        assert_eq!(drain(&mut outbox), [(0, 0..5), (1, 0..CHUNK), (1, CHUNK..CHUNK + 7), (2, 0..3)]);
        outbox.suspend();
        assert!(outbox.acknowledge(5 + CHUNK as u64));
        assert_eq!(drain(&mut outbox), [(1, CHUNK..CHUNK + 7), (2, 0..3)]);
        assert!(outbox.acknowledge(CHUNK as u64 + 15));
        assert_eq!((outbox.kept(), outbox.unwritten()), (0, 0));
    }

    #[test]
    fn a_peer_can_acknowledge_neither_too_much_nor_too_little() {
        let mut outbox = outbox(&[5, 5]);
        assert!(!outbox.acknowledge(11));
        assert!(outbox.acknowledge(5));
        assert!(!outbox.acknowledge(6));
        outbox.suspend();
        assert!(!outbox.acknowledge(4));
    }

    #[test]
    fn a_flooded_route_leaves_the_others_open() {
        let mut outbox = Outbox::default();
        (0..100).for_each(|_| outbox.push(Message::new(0, vec![0; 1000]), 5000));
        outbox.push(Message::new(1, vec![0; 1]), 5000);
        assert_eq!(outbox.kept(), 5001);
    }
}
