//! The sizes of one opening at the root, and the choice between one hop and two.

use hushsum_math::Small;

use super::Size;
use super::lengths::{FRAME, packed};

/// One opening of shared rows. The module `root` has the protocol.
#[derive(Debug, Clone, Copy)]
pub struct Opening {
    /// The number of rows.
    pub rows: usize,
    /// The number of shares that fix a row.
    pub dimension: usize,
    /// How many first slots everyone learns. With `None`, each member learns only its own point on the polynomial
    /// through all slots, which is enough for a multiplication.
    pub public_slots: Option<usize>,
    /// If it takes two hops, the number of rows that each member decodes for the others.
    pub relayed_rows: Option<usize>,
}

impl Opening {
    /// The same opening in two hops, if that saves a member at least `hop_bytes`.
    pub(super) fn relayed_if_cheaper(self, size: Size, prime: Option<Small>, hop_bytes: usize) -> Self {
        let relayed = Self { relayed_rows: Some(self.rows.div_ceil(size.surely_honest())), ..self };
        let saved = self.bytes(prime).saturating_sub(relayed.bytes(prime));
        if 2 * (size.members - 1) * saved >= hop_bytes { relayed } else { self }
    }

    /// The elements that each member sends each other one, in each hop.
    pub fn hops(self) -> impl Iterator<Item = usize> {
        let second = self.relayed_rows.map(|rows| rows * self.public_slots.unwrap_or(1));
        [self.relayed_rows.unwrap_or(self.rows)].into_iter().chain(second)
    }

    /// The bytes that each member sends each other one, in all hops.
    pub(super) fn bytes(self, prime: Option<Small>) -> usize {
        self.hops().map(|len| packed(prime, len) + FRAME).sum()
    }
}
