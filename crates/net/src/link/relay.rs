//! Relaying: a server passes sealed messages between members that have no link to each other.

use super::frame::MAX_MISSING;
use crate::Reason;
use crate::message::Message;
use crate::report::Missing;

#[derive(Debug, Clone, Copy)]
pub struct Relay {
    pub members: usize,
}

impl Relay {
    /// Returns the member that a message is for. Its route named that member, and now names its sender.
    pub fn forward(self, sender: usize, message: &mut Message) -> Result<usize, Reason> {
        let receiver = std::mem::replace(&mut message.route, sender);
        if receiver < self.members { Ok(receiver) } else { Err(Reason::Malformed) }
    }

    /// What a member is told of the others at the end, since it cannot see their connections itself.
    pub fn missing(self, receiver: usize, reason: impl Fn(usize) -> Option<Reason>) -> Missing {
        let others = (0..self.members).filter(|&party| party != receiver);
        others.filter_map(|party| Some((party, reason(party)?))).take(MAX_MISSING).collect()
    }
}
