//! The comparison of a count with the rank, which picks the half that a search goes on in.
//!
//! An even number of voters has two middle values, and always taking the same one would move a model in every
//! round. So a *phantom* voter joins them. In each coordinate a public coin puts it below all values or above
//! them, in every step alike.

use hushsum_math::bits;
use hushsum_math::simd::vectorized;

use super::schedule::{Piece, pieces};
use super::{Pass, Plan, Task};
use crate::encoding::BLOCK;

impl Plan {
    /// Whether a phantom votes too, if this many parties have no vote.
    pub fn has_phantom(&self, absent: usize) -> bool {
        self.is_median() && self.parties().saturating_sub(absent).is_multiple_of(2)
    }

    /// The least count of values at or below the pivot that picks the lower half, the phantom's included.
    pub fn votes_needed(&self, absent: usize) -> u32 {
        let needed = match self.is_median() {
            true => self.parties().saturating_sub(absent) / 2 + 1,
            // An absent party is half a vote, so that it drags a quantile to neither side.
            false => (2 * self.rank - 1).saturating_sub(absent).div_ceil(2),
        };
        needed as u32
    }
}

impl Task<'_> {
    /// A bit for each count of a pass, set if the search goes on in the upper half.
    pub fn upper_halves(self, pass: Pass, counts: &mut [u32], absent: usize) -> Vec<u64> {
        if self.plan.has_phantom(absent) {
            let first = self.plan.schedule().range(pass.segment).start;
            for piece in pieces(self.plan.keys, self.layout, first..first + counts.len()) {
                let votes = self.phantom(piece);
                let counts = counts[piece.coordinate - first..][..piece.len].iter_mut().zip(&votes);
                vectorized(
                    #[inline(always)]
                    || counts.for_each(|(count, vote)| *count += vote),
                );
            }
        }
        bits::below(counts, self.plan.votes_needed(absent))
    }

    /// The phantom's vote for each value of a piece: 1 where it lies below all values.
    pub(super) fn phantom(self, piece: Piece) -> [u32; BLOCK] {
        let mut votes = [0; BLOCK];
        self.coins.fill(piece.tensor, piece.start, &mut votes[..piece.len]);
        votes[..piece.len].iter_mut().for_each(|coin| *coin = !*coin & 1);
        votes
    }
}
