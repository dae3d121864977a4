//! The sum of the parties' keys, in one step.
//!
//! Each party deals all bits of its keys at once. The proof that they are bits then shows that every key is in
//! range. Members weight the bits while they are still shared, so the root opens only sums.

use hushsum_math::{F, Wiped};

use super::codec::Block;
use super::reduction::KeysOf;
use super::voter::Planes;
use super::{Codec, Limb, Reduction, Segment};
use crate::InputError;
use crate::encoding::BLOCK;

/// The reduction that adds up keys.
#[derive(Debug, Clone, Copy)]
pub struct Sum {
    /// The number of parties.
    pub parties: usize,
    /// The bits in every key, from 1 to 32.
    pub key_bits: u32,
}

/// The bits of a count of this many parties.
pub fn count_bits(parties: usize) -> u32 {
    usize::BITS - parties.leading_zeros()
}

/// The most bits that the parties' keys can have, if one field element is to hold their sum. Longer keys are
/// opened in [`Limb`]s, which reveal more than the sum.
pub fn limb_bits(parties: usize) -> u32 {
    F::BITS - count_bits(parties)
}

impl Reduction for Sum {
    fn steps(&self, _: u32) -> u32 {
        1
    }

    fn planes(&self) -> usize {
        self.key_bits as usize
    }

    fn vote(&self, keys: &Planes, _: &Segment, _: u32) -> Vec<Wiped<u64>> {
        (0..self.key_bits).rev().map(|place| keys.plane(place).to_vec().into()).collect()
    }

    /// The sum for each coordinate.
    fn decide(&self, _: Codec, _: usize, totals: Vec<Limb>, _: usize) -> Vec<u64> {
        let mut sums = vec![0; totals[0].totals.len()];
        for Limb { shift, totals } in totals {
            sums.iter_mut().zip(&*totals).for_each(|(sum, &total)| *sum += u64::from(total) << shift);
        }
        sums
    }

    fn verdict_size(&self, coordinates: usize) -> (usize, u32) {
        (coordinates, self.key_bits + count_bits(self.parties))
    }

    fn follow(&self, _: &mut Planes, _: &Segment, _: u32, verdict: &[u64]) -> Option<Wiped<u64>> {
        Some(verdict.to_vec().into())
    }

    fn in_the_clear(
        &self,
        _: Codec,
        block: Block,
        keys_of: KeysOf,
        outcome: &mut [u64],
    ) -> Result<(), InputError> {
        let keys = &mut [0; BLOCK][..block.len];
        outcome.fill(0);
        for party in 0..self.parties {
            keys_of(party, keys)?;
            outcome.iter_mut().zip(&*keys).for_each(|(sum, key)| *sum += key >> (64 - self.key_bits));
        }
        Ok(())
    }
}
