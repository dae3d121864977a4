//! Noticing that a connection has died. The endpoint does not hold this timer, so that a read takes no lock.

use std::time::{Duration, Instant};

use super::config::Config;
use crate::Reason;

/// Expires after two checks in a row that find nothing read. With one long check, a process that was
/// itself suspended would blame its peer before it had read what the peer sent meanwhile.
#[derive(Debug)]
pub struct IdleTimer {
    period: Duration,
    last_check: Instant,
    was_quiet: bool,
}

impl IdleTimer {
    pub fn new(now: Instant, config: &Config) -> Self {
        Self { period: config.idle_timeout() / 2, last_check: now, was_quiet: false }
    }

    /// When the next check is due.
    pub fn poll_timeout(&self) -> Instant {
        self.last_check + self.period
    }

    /// Makes the check. `has_read` says whether any byte has arrived since the last one.
    pub fn handle_timeout(&mut self, now: Instant, has_read: bool) -> Result<(), Reason> {
        if self.was_quiet && !has_read {
            return Err(Reason::Silent);
        }
        (self.last_check, self.was_quiet) = (now, !has_read);
        Ok(())
    }
}
