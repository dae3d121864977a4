//! Byzantine agreement on one bit for each dealer, by the phase-king protocol with early stopping.
//!
//! To *grade* a bit takes two rounds: members send it, and echo a bit that all but `t` sent. They adopt a bit with more
//! than `t` echoes, and are *firm* on it if all but `t` echoed it. A phase grades twice, and then its king, a new member
//! each time, decides wherever others are not firm. If one honest member is firm after the first grading, all hold
//! its bit from then on, so it may stop there.

use serde::{Deserialize, Serialize};

use crate::committee::id::SeatId;

/// What a member sends in a round: a bit for each dealer, or none.
pub(super) type Bits = Vec<Option<bool>>;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct PhaseKing {
    tolerated: usize,
    seat: SeatId,
    /// The rounds that have closed.
    round: usize,
    bits: Vec<bool>,
    firm: Vec<bool>,
}

impl PhaseKing {
    /// There are as many members as bits.
    pub fn new(tolerated: usize, seat: SeatId, bits: Vec<bool>) -> Self {
        Self { tolerated, seat, round: 0, firm: vec![false; bits.len()], bits }
    }

    /// What to send in the first round of a grading.
    pub fn bits(&self) -> Bits {
        self.bits.iter().copied().map(Some).collect()
    }

    /// Returns what to send in the next round, and the decision if it is safe.
    pub fn close_round(&mut self, received: &[(SeatId, Bits)]) -> (Bits, Option<Vec<bool>>) {
        let (members, round) = (self.bits.len(), self.round);
        let king = SeatId(round / 5 % members);
        self.round += 1;
        // The bit that most members gave for a dealer, and how many did.
        let leading = |dealer: usize| {
            let count =
                |bit| received.iter().filter(|(_, bits)| bits.get(dealer) == Some(&Some(bit))).count();
            (count(false), false).max((count(true), true))
        };
        match round % 5 {
            0 | 2 => {
                let echo = |(count, bit)| (count >= members - self.tolerated).then_some(bit);
                return ((0..members).map(leading).map(echo).collect(), None);
            }
            1 | 3 => {
                for (dealer, (count, bit)) in (0..members).map(leading).enumerate() {
                    self.firm[dealer] = count >= members - self.tolerated;
                    if count > self.tolerated {
                        self.bits[dealer] = bit;
                    }
                }
            }
            _ => {
                let word = received.iter().filter(|(seat, _)| *seat == king).flat_map(|(_, bits)| bits);
                for ((bit, &firm), &kings) in self.bits.iter_mut().zip(&self.firm).zip(word) {
                    *bit = kings.filter(|_| !firm).unwrap_or(*bit);
                }
            }
        }
        let decided = (round % 5 == 1 && self.firm.iter().all(|&firm| firm)).then(|| self.bits.clone());
        (if round % 5 == 3 && self.seat != king { Bits::new() } else { self.bits() }, decided)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    /// The first kings are faulty, and faulty members tell each honest one something else.
    #[test]
    fn honest_members_decide_alike_in_time_and_keep_a_common_bit() {
        let rng = &mut StdRng::seed_from_u64(1);
        for trial in 0..3000 {
            let (members, tolerated) = [(4, 1), (7, 2), (9, 2)][trial % 3];
            let start = |seat| {
                (0..members)
                    .map(|dealer| dealer == 0 || dealer == 2 && rng.random_ratio(seat as u32, members as u32))
                    .collect()
            };
            let starts: Vec<Vec<bool>> = (tolerated..members).map(start).collect();
            let mut honest: Vec<_> = (tolerated..)
                .zip(starts)
                .map(|(seat, bits)| PhaseKing::new(tolerated, SeatId(seat), bits))
                .collect();
            let mut sent: Vec<(SeatId, Bits)> = honest.iter().map(|king| (king.seat, king.bits())).collect();
            let mut decisions = vec![None; honest.len()];
            for _ in 0..5 * tolerated + 7 {
                let mut next = Vec::new();
                for (king, decision) in honest.iter_mut().zip(&mut decisions) {
                    let lie: Bits =
                        (0..members).map(|_| rng.random_ratio(4, 5).then(|| rng.random())).collect();
                    let received: Vec<_> =
                        (0..tolerated).map(|seat| (SeatId(seat), lie.clone())).chain(sent.clone()).collect();
                    let (sends, decided) = king.close_round(&received);
                    *decision = decision.take().or(decided);
                    next.push((king.seat, sends));
                }
                sent = next;
            }
            let decided = decisions[0].clone().unwrap();
            assert!(decided[0] && !decided[1]);
            assert!(decisions.iter().all(|decision| decision.as_ref() == Some(&decided)));
        }
    }
}
