//! The clock that an aggregation's timeouts run on.
//!
//! A timeout is there to find a site that has stopped, and one that is still transferring has not. So while
//! bytes flow, the clock runs slowly. It never stands still, since a faulty site could trickle for ever.
//!
//! A committee's timers are safe only if they run alike at all members. So it takes a server, which tells
//! everyone at once to slow down. Peer to peer, the clock keeps real time.

use std::time::{Duration, Instant};

use super::config::{Config, Role};

/// Transfers make a timeout at most this many times as long.
const SLOWDOWN: u32 = 10;

/// For how many ping intervals a server's announcement slows the clocks. That spans the wait for the next
/// acknowledgement, and then for the next announcement.
const INTERVALS: u32 = 3;

#[derive(Debug)]
pub struct Clock {
    config: Config,
    /// What it showed at the instant `set`.
    shown: Duration,
    set: Instant,
    slow_until: Instant,
    /// When a server last told its clients to slow down.
    announced: Option<Instant>,
}

impl Clock {
    pub fn new(now: Instant, config: Config) -> Self {
        Self { config, shown: Duration::ZERO, set: now, slow_until: now, announced: None }
    }

    pub fn read(&self, now: Instant) -> Duration {
        let slow = self.slow_until.min(now) - self.set;
        self.shown + slow / SLOWDOWN + (now - self.set - slow)
    }

    /// Notes that a transfer has advanced, and returns whether to announce that to all clients.
    pub fn handle_transfer(&mut self, now: Instant) -> bool {
        let interval = self.config.ping_interval();
        if self.config.role == Role::Client {
            // On a slow link the announcement comes late, behind the very bytes that it is about.
            self.slow_down(now, (INTERVALS - 1) * interval);
        }
        let is_due = self.config.role.is_server() && self.announced.is_none_or(|last| now - last >= interval);
        if is_due {
            self.announced = Some(now);
            self.handle_announcement(now);
        }
        is_due
    }

    pub fn handle_announcement(&mut self, now: Instant) {
        self.slow_down(now, INTERVALS * self.config.ping_interval());
    }

    /// Makes it run slowly for at least this long.
    fn slow_down(&mut self, now: Instant, time: Duration) {
        (self.shown, self.set, self.slow_until) = (self.read(now), now, self.slow_until.max(now + time));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_at_a_tenth_while_it_is_slowed() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut clock = Clock::new(start, Config { role: Role::Client, me: 0, server: 2, round: seconds(8) });
        clock.slow_down(start + seconds(5), seconds(20));
        clock.slow_down(start + seconds(15), seconds(20));
        clock.slow_down(start + seconds(16), seconds(1));
        assert_eq!([25, 35, 40].map(|at| clock.read(start + seconds(at))), [7, 8, 13].map(seconds));
    }
}
