//! The committee cheats, as changes to what an honest BGW party deals, sends and hears.

use std::borrow::Cow;

use hushsum::crypto::Secret;
use hushsum_math::F;
use rand::prelude::*;
use strum::VariantArray;

use super::net::{Heard, Room};
use crate::committee::Cheat;

/// What a party deals or sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// Its votes in a step of the search.
    Bits,
    /// Its share, to be shared in turn.
    Share,
    /// A member's two polynomials, from the dealer.
    Pair,
    /// Their values at another member's point.
    Cross,
    /// Those values in public, if the other's did not match them.
    Complaint,
    /// A pair in public, in answer to a wrong complaint.
    Reveal,
    /// That the dealer's answers satisfy it.
    Consent,
    /// Its share of a value to open.
    Opening,
    /// What its committee knows in the clear, for another committee.
    Statement,
}

/// How a party behaves in one pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Way {
    Honest,
    Absent,
    Cheat(Cheat),
}

impl Way {
    /// The way of one pass, for the cheats that change over time. They are handed their last one.
    pub fn next(self, last: Self, passes: usize, rng: &mut StdRng) -> Self {
        match (self, last) {
            (Self::Cheat(Cheat::Mixed), _) => {
                Self::Cheat(*Cheat::VARIANTS.choose(rng).expect("there are cheats"))
            }
            // Falling silent in the middle of a round is being late for some members, and then for all.
            (Self::Cheat(Cheat::Silence), Self::Absent | Self::Cheat(Cheat::Deadline)) => Self::Absent,
            (Self::Cheat(Cheat::Silence), _) if rng.random_range(0..=passes) < 2 => {
                Self::Cheat(Cheat::Deadline)
            }
            _ => self,
        }
    }
}

/// Stands between the faulty parties and the network.
pub struct Adversary<'a> {
    /// Each party's way.
    pub ways: &'a [Way],
    rng: StdRng,
    /// Where the run of seats starts that cheating dealers pick on.
    offset: usize,
}

impl<'a> Adversary<'a> {
    pub fn new(ways: &'a [Way], seed: &Secret) -> Self {
        let mut rng = StdRng::from_seed(*seed.expose());
        Self { ways, offset: rng.random::<u16>().into(), rng }
    }

    pub fn choose<'m>(&mut self, kind: Kind, party: usize, secrets: &'m [F]) -> Cow<'m, [F]> {
        match (self.ways[party], kind) {
            (Way::Cheat(Cheat::NonBits), Kind::Bits) => {
                vec![F::new(self.ways.len() as u32); secrets.len()].into()
            }
            (Way::Cheat(Cheat::WrongShares), Kind::Share) => self.spoil(secrets),
            _ => secrets.into(),
        }
    }

    /// What a party sends in place of a message to one seat, or to all.
    pub fn send<'m>(
        &mut self,
        kind: Kind,
        from: usize,
        to: Option<(&Room, usize)>,
        message: &'m [F],
    ) -> Heard<'m> {
        use {Cheat::*, Kind::*};
        let cheat = match self.ways[from] {
            Way::Honest => return Some(message.into()),
            Way::Absent => return None,
            Way::Cheat(cheat) => cheat,
        };
        // Up to t victims cannot outvote the dealer, so they must be served another way.
        let is_victim = to.is_some_and(|(room, seat)| {
            let victims = if cheat == Equivocate { room.members.len() / 2 } else { room.code.tolerated };
            (seat + self.offset) % room.members.len() < victims
        });
        Some(match (cheat, kind) {
            (OffPolynomial | BadMasks | Garble | WithholdAnswers, Pair) if is_victim => self.spoil(message),
            (Equivocate, Pair) if is_victim => message.iter().map(|&value| value + F::ONE).collect(),
            (OffPolynomial, Reveal) | (FalseAccusations, Complaint) | (WrongShares, Opening) => {
                self.spoil(message)
            }
            (WithholdAnswers, Reveal) | (FalseAccusations, Consent) => return None,
            (Favouritism, Opening) if is_victim => return None,
            (WrongShares, Statement) => message.iter().map(|&value| F::ONE - value).collect(),
            (Lies, Cross | Statement) => self.spoil(message),
            (Lies, Consent) | (Deadline, _) if self.rng.random_ratio(1, 4) => return None,
            (Garbage, _) if self.rng.random() => self.spoil(message),
            (Garbage, _) if self.rng.random() => message[1..].into(),
            _ => message.into(),
        })
    }

    /// A false accuser ignores the cross-checks, so that it has something to complain of.
    pub fn listens(&self, kind: Kind, party: usize) -> bool {
        (self.ways[party], kind) != (Way::Cheat(Cheat::FalseAccusations), Kind::Cross)
    }

    /// Changes one element, or all.
    fn spoil(&mut self, message: &[F]) -> Cow<'static, [F]> {
        let (mut spoilt, at) = (message.to_vec(), self.rng.random_range(0..message.len()));
        for element in if self.rng.random() { &mut spoilt[at..=at] } else { &mut spoilt[..] } {
            *element += F::new(self.rng.random_range(1..1 << F::BITS));
        }
        spoilt.into()
    }
}
