//! A site's place in the federation, and the timers of its links.

use std::time::Duration;

/// What a site does with the messages that it receives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// A member with a link to each of its peers.
    Peer,
    /// A member whose only link is to the server. A message's route names its other end.
    Client,
    /// The server of a sum.
    Collector,
    /// A server that forwards each message along its route.
    Relay,
}

impl Role {
    pub fn is_server(self) -> bool {
        matches!(self, Self::Collector | Self::Relay)
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Config {
    pub role: Role,
    /// This site's number.
    pub me: usize,
    /// The server's number, which follows the last member's.
    pub server: usize,
    /// The shortest time that a round of a protocol is allowed.
    pub round: Duration,
}

impl Config {
    /// A connection on which nothing arrives for this long is dead. That leaves time to replace it within a round.
    pub fn idle_timeout(&self) -> Duration {
        (self.round / 2).clamp(Duration::from_secs(1), Duration::from_secs(30))
    }

    /// A site sends something at least this often, and with it acknowledges what has arrived.
    pub fn ping_interval(&self) -> Duration {
        self.idle_timeout() / 4
    }
}
