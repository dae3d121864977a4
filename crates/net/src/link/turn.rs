//! The turns of a sum. A turn is all that a client sends in one round, and then a message that ends it.
//!
//! The server holds a turn back until it is whole, so that its machine sees one upload at a time.

use crate::Reason;
use crate::message::Message;

/// The route of the message with which a client ends its turn.
pub const END_OF_TURN: usize = u32::MAX as usize;

/// One client's messages since its last turn ended.
#[derive(Debug, Default)]
pub struct TurnBuffer {
    messages: Vec<Message>,
    cost: usize,
}

impl TurnBuffer {
    /// Returns the whole turn if this message ends it, and else nothing. No turn may cost more than `limit`.
    pub fn handle_message(&mut self, message: Message, limit: usize) -> Result<Vec<Message>, Reason> {
        let is_last = message.route == END_OF_TURN;
        self.cost += message.cost();
        self.messages.push(message);
        if is_last {
            return Ok(std::mem::take(self).messages);
        }
        if self.cost > limit { Err(Reason::Malformed) } else { Ok(Vec::new()) }
    }
}
