//! The clock that an aggregation's timeouts run on.
//!
//! A timeout is there to find a site that has stopped, and a transfer that makes headway has not. So while
//! bytes flow, the clock runs slowly. It never stands still, since a faulty site could trickle for ever.

use std::time::{Duration, Instant};

/// Headway makes a timeout at most this many times as long.
const SLOWDOWN: u32 = 10;

#[derive(Debug)]
pub struct Clock {
    /// What it showed at the instant `set`.
    shown: Duration,
    set: Instant,
    slow_until: Instant,
}

impl Clock {
    pub fn new(now: Instant) -> Self {
        Self { shown: Duration::ZERO, set: now, slow_until: now }
    }

    pub fn read(&self, now: Instant) -> Duration {
        let slow = self.slow_until.min(now) - self.set;
        self.shown + slow / SLOWDOWN + (now - self.set - slow)
    }

    /// Makes it run slowly for at least this long.
    pub fn slow_down(&mut self, now: Instant, time: Duration) {
        *self = Self { shown: self.read(now), set: now, slow_until: self.slow_until.max(now + time) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_at_a_tenth_while_there_is_headway() {
        let (start, seconds) = (Instant::now(), Duration::from_secs);
        let mut clock = Clock::new(start);
        clock.slow_down(start + seconds(5), seconds(20));
        clock.slow_down(start + seconds(15), seconds(20));
        clock.slow_down(start + seconds(16), seconds(1));
        assert_eq!([25, 35, 40].map(|at| clock.read(start + seconds(at))), [7, 8, 13].map(seconds));
    }
}
