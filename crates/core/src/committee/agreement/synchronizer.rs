//! Synchronous rounds, on a network with no shared clock.
//!
//! With a plain timeout for each round, a faulty member could make honest ones start a round far apart, so that they
//! time each other out. Here a timer starts only from the messages of so many members that one of them is honest.
//! A round closes at the first of: everyone has sent; a while after all but `t` have; or a shorter while after more
//! than `t` have moved on to the next round.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};

use super::round::{AGREE, DEAL, FORWARD};
use crate::Time;
use crate::committee::Failure;
use crate::committee::id::SeatId;

/// The bodies of one round's messages, by their sender's seat.
pub type Received = BTreeMap<SeatId, Wiped<u8>>;

/// The sizes and times that the rule for closing a round depends on.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Timing {
    /// The size of the committee.
    pub members: usize,
    /// How many of them may be faulty.
    pub tolerated: usize,
    /// The longest that a round's message takes.
    pub delay: Duration,
    /// How long to wait for the last messages of the first round.
    pub first_wait: Duration,
    /// Whether the first round's messages wait for a handshake.
    pub has_handshake: bool,
}

impl Timing {
    /// Evidence can be `t` dealings long, so the rounds around it take `t` times as long.
    fn delay(&self, round: u32) -> Duration {
        self.delay * if (FORWARD..=AGREE).contains(&round) { self.tolerated as u32 } else { 1 }
    }

    /// How long to wait once all but `t` members were heard in this round.
    fn after_quorum(&self, round: u32) -> Duration {
        if round <= DEAL { self.first_wait } else { 4 * self.delay(round) }
    }

    /// How long to wait once some honest member has moved on from this round.
    fn after_overtaken(&self, round: u32) -> Duration {
        self.delay(round + 1) * if round == DEAL && self.has_handshake { 2 } else { 1 }
    }

    /// By when all honest members, who may have waited out the round before, have been heard.
    fn for_quorum(&self, round: u32) -> Duration {
        self.after_quorum(round - 1) + 4 * self.delay(round)
    }

    /// The round by which every honest member has confirmed, and has heard the others do so.
    pub fn last_round(&self) -> u32 {
        5 * self.tolerated as u32 + 20
    }

    /// The longest that an agreement can take.
    pub fn worst_case(&self) -> Duration {
        self.first_wait
            + (DEAL..=self.last_round())
                .map(|round| self.after_quorum(round) + self.delay(round))
                .sum::<Duration>()
    }
}

/// One member's view of the current round and the next.
#[derive(Debug, Serialize, Deserialize)]
pub struct Synchronizer {
    /// The lengths of its timers.
    pub timing: Timing,
    /// The round that is open.
    pub round: u32,
    /// Members that missed a round. Nothing is awaited from them, or sent to them, again.
    pub given_up: BTreeSet<SeatId>,
    current: Received,
    next: Received,
    entered: Time,
    /// When all but `t` members had sent for this round.
    quorum_at: Option<Time>,
    /// When more than `t` had sent for the next round.
    overtaken_at: Option<Time>,
    next_quorum_at: Option<Time>,
}

impl Synchronizer {
    /// Opens the first round.
    pub fn new(timing: Timing, given_up: BTreeSet<SeatId>, now: Time) -> Self {
        let (current, next, quorum_at, overtaken_at, next_quorum_at) = Default::default();
        Self {
            timing,
            round: DEAL,
            given_up,
            current,
            next,
            entered: now,
            quorum_at,
            overtaken_at,
            next_quorum_at,
        }
    }

    /// Keeps a member's first message of this round or the next. No honest member is further ahead,
    /// unless it has given up on this one.
    pub fn handle(&mut self, now: Time, seat: SeatId, round: u32, body: Wiped<u8>) {
        let received = match round.checked_sub(self.round) {
            _ if self.given_up.contains(&seat) => return,
            Some(0) => &mut self.current,
            Some(1) => &mut self.next,
            _ => return,
        };
        received.entry(seat).or_insert(body);
        let Timing { members, tolerated, .. } = self.timing;
        for (since, reached) in [
            (&mut self.quorum_at, self.current.len() >= members - tolerated),
            (&mut self.next_quorum_at, self.next.len() >= members - tolerated),
            (&mut self.overtaken_at, self.next.len() > tolerated),
        ] {
            *since = since.or(reached.then_some(now));
        }
    }

    /// When the round closes, or fails, if nothing more arrives.
    pub fn deadline(&self) -> Time {
        let after_quorum = self.quorum_at.map(|since| since + self.timing.after_quorum(self.round));
        let overtaken = self.overtaken_at.map(|since| since + self.timing.after_overtaken(self.round));
        after_quorum
            .into_iter()
            .chain(overtaken)
            .min()
            .unwrap_or(self.entered + self.timing.for_quorum(self.round))
    }

    /// Whether this round has a message from everyone that has not been given up on.
    fn is_complete(&self) -> bool {
        self.current.len() + self.given_up.len() == self.timing.members
    }

    /// Closes the round if everyone was heard or the time is up, and gives up on the missing.
    pub fn close(&mut self, now: Time) -> Result<Option<Received>, Failure> {
        let Timing { members, tolerated, .. } = self.timing;
        if !self.is_complete() && now < self.deadline() {
            return Ok(None);
        }
        if self.current.len() < members - tolerated {
            return Err(Failure::TooFew { stayed: self.current.len(), members, needed: members - tolerated });
        }
        self.given_up.extend(SeatId::all(members).filter(|seat| !self.current.contains_key(seat)));
        self.next.retain(|seat, _| !self.given_up.contains(seat));
        (self.round, self.entered, self.overtaken_at) = (self.round + 1, now, None);
        self.quorum_at = self.next_quorum_at.take().filter(|_| self.next.len() >= members - tolerated);
        Ok(Some(std::mem::replace(&mut self.current, std::mem::take(&mut self.next))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_secs(1);

    fn in_round(round: u32) -> Synchronizer {
        let timing =
            Timing { members: 7, tolerated: 2, delay: DELAY, first_wait: 50 * DELAY, has_handshake: false };
        Synchronizer { round, ..Synchronizer::new(timing, BTreeSet::new(), Time::ZERO) }
    }

    fn handle(synchronizer: &mut Synchronizer, seconds: u64, seats: std::ops::Range<usize>, round: u32) {
        seats.for_each(|seat| {
            synchronizer.handle(Time::from_secs(seconds), SeatId(seat), round, Wiped::default())
        });
    }

    #[test]
    fn the_wait_for_stragglers_starts_with_the_quorum() {
        for (round, wait) in [(1, 50), (2, 4), (6, 4), (7, 8), (9, 8), (10, 4)] {
            let mut synchronizer = in_round(round);
            handle(&mut synchronizer, 1, 0..4, round);
            handle(&mut synchronizer, 3, 4..5, round);
            assert_eq!(synchronizer.deadline(), Time::from_secs(3 + wait));
            assert!(synchronizer.close(synchronizer.deadline() - DELAY / 2).unwrap().is_none());
            assert_eq!(synchronizer.close(synchronizer.deadline()).unwrap().unwrap().len(), 5);
            assert_eq!(synchronizer.given_up, BTreeSet::from([5, 6].map(SeatId)));
        }
    }

    #[test]
    fn faulty_members_alone_cannot_hurry_a_round() {
        let mut synchronizer = in_round(2);
        handle(&mut synchronizer, 0, 0..6, 2);
        handle(&mut synchronizer, 0, 0..2, 3);
        assert_eq!(synchronizer.deadline(), 4 * DELAY);
        handle(&mut synchronizer, 1, 2..3, 3);
        assert_eq!(synchronizer.deadline(), 2 * DELAY);
    }

    #[test]
    fn one_crash_costs_one_wait() {
        let mut synchronizer = in_round(2);
        handle(&mut synchronizer, 0, 0..6, 2);
        synchronizer.close(4 * DELAY).unwrap().unwrap();
        handle(&mut synchronizer, 4, 0..7, 3);
        assert_eq!(synchronizer.close(4 * DELAY).unwrap().unwrap().len(), 6);
    }

    #[test]
    fn a_round_without_a_quorum_fails() {
        let mut synchronizer = in_round(3);
        handle(&mut synchronizer, 0, 0..4, 3);
        assert_eq!(
            synchronizer.close(synchronizer.deadline()).unwrap_err(),
            Failure::TooFew { stayed: 4, members: 7, needed: 5 }
        );
    }
}
