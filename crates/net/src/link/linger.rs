//! How long a site that leaves an aggregation waits for its peers, which may still need its last messages.

use std::time::{Duration, Instant};

use super::config::Config;
use super::presence::Peer;

/// How long an exchange of goodbyes may take where no message depends on it.
const GRACE: Duration = Duration::from_secs(1);

pub struct Linger {
    since: Instant,
    /// A peer that shows no sign of life for this long is given up.
    silence: Duration,
    /// The time on the aggregation's clock at which all are given up.
    deadline: Duration,
}

impl Linger {
    /// Starts at `now`, when the aggregation's clock shows `time`.
    pub fn new(now: Instant, time: Duration, round: Duration, config: &Config) -> Self {
        let silence = round.max(2 * config.idle_timeout());
        Self { since: now, silence, deadline: time + 4 * silence }
    }

    /// Whether nobody is worth waiting for. A dead peer has been silent for long enough by now, and a slow one
    /// is among the `late`, so neither costs a second wait.
    pub fn is_over(&self, time: Duration, peers: &[Peer], late: &[usize]) -> bool {
        !peers.iter().any(|peer| {
            let needs_messages = peer.started && peer.is_alive(self.silence) && time < self.deadline;
            let is_goodbye_due = peer.is_on(peer.connection) && (peer.gone.is_none() || !peer.goodbye_sent);
            needs_messages && !late.contains(&peer.number) || is_goodbye_due && peer.now - self.since < GRACE
        })
    }
}
