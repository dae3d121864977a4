//! The search for the key of a given rank: Giskard's Algorithm 1, without its noise.
//!
//! Each step halves the interval of keys that is left. Every party deals whether its key is at most the *pivot*,
//! the end of the lower half, and the root compares the count with the rank. So each step settles one more bit of
//! the outcome, from the top down.
//!
//! An even number of voters has two middle keys, and always taking the same one would move a model in every
//! round. So a median then gets one more voter, the *phantom*. In each coordinate a public coin puts it below all
//! keys or above them, in every step alike.

use std::ops::RangeInclusive;

use hushsum_math::select::Table;
use hushsum_math::simd::vectorized;
use hushsum_math::{Wiped, bits};

use super::codec::Block;
use super::reduction::KeysOf;
use super::voter::Planes;
use super::{Band, Codec, Limb, Reduction, Segment};
use crate::encoding::BLOCK;
use crate::{InputError, Options, Setting};

/// The reduction that finds the key of one rank.
#[derive(Debug, Clone, Copy)]
pub struct Search {
    parties: usize,
    /// The rank among all parties, counted from 1. Without one, it is the middle of those who vote.
    rank: Option<usize>,
}

impl Search {
    /// The search for the middle key.
    pub fn median(parties: usize) -> Self {
        Self { parties, rank: None }
    }

    /// The search for the quantile `q` of the options, which the `faulty` parties must be unable to reach alone.
    pub fn quantile(parties: usize, faulty: usize, options: &Options) -> Result<Self, InputError> {
        let q = options.q.ok_or(InputError::setting(
            Setting::Q,
            "unset",
            "the quantile needs one, such as 0.9",
        ))?;
        // The nudge reads 0.29 of 100 as 29, where binary floats give 28.999...
        let rank = ((q * parties as f64 * (1.0 + 4.0 * f64::EPSILON)) as usize).saturating_add(1);
        if (0.0..1.0).contains(&q) && faulty < rank && rank <= parties - faulty {
            return Ok(Self { parties, rank: Some(rank) });
        }
        let expected = format!(
            "with {faulty} faulty of {parties} parties it must be at least {faulty}/{parties} and below {}/{parties}",
            parties - faulty
        );
        Err(InputError::setting(Setting::Q, q, expected))
    }

    /// The rank that it finds, in words.
    pub fn describe_rank(&self) -> String {
        match self.bounds() {
            (lowest, highest) if lowest < highest => format!("rank {lowest} or {highest}"),
            (rank, _) => format!("rank {rank}"),
        }
    }

    /// The *bracket*: where the outcome lies, whatever the `faulty` parties deal.
    pub fn describe_bracket(&self, faulty: usize) -> String {
        let (lowest, highest) = self.bounds();
        format!("between the honest values of rank {} and {highest}", lowest - faulty)
    }

    fn bounds(&self) -> (usize, usize) {
        self.rank.map_or((self.parties.div_ceil(2), self.parties / 2 + 1), |rank| (rank, rank))
    }

    /// The ranks, counted from 1, that the outcome may have among all keys.
    pub fn ranks(&self) -> RangeInclusive<usize> {
        let (lowest, highest) = self.bounds();
        lowest..=highest
    }

    /// Whether the phantom votes, if this many parties are `absent`.
    pub fn has_phantom(&self, absent: usize) -> bool {
        self.rank.is_none() && self.parties.saturating_sub(absent).is_multiple_of(2)
    }

    /// The voters if nobody is absent, the phantom included.
    pub fn most_votes(&self) -> usize {
        self.parties + usize::from(self.has_phantom(0))
    }

    /// Adds the phantom's votes to the `counts`, of which the first is that of the coordinate `first`.
    pub fn add_phantom(codec: Codec, first: usize, counts: &mut [u32]) {
        for block in codec.blocks(first..first + counts.len()) {
            let votes = phantom_votes(codec, block);
            let counts = counts[block.coordinate - first..][..block.len].iter_mut().zip(&votes);
            vectorized(
                #[inline(always)]
                || counts.for_each(|(count, vote)| *count += vote),
            );
        }
    }

    /// The verdict on a step of this `width`, from the number of its pivots that each outcome lies `above`.
    pub fn verdict(above: &[u32], width: u32) -> Vec<u64> {
        (0..width).rev().flat_map(|place| bits::plane(above, place)).collect()
    }

    /// The least count that picks the lower half, the phantom's vote included.
    pub fn votes_needed(&self, absent: usize) -> u32 {
        let needed = match self.rank {
            None => self.parties.saturating_sub(absent) / 2 + 1,
            // An absent party is half a vote, so that it drags a quantile to neither side.
            Some(rank) => (2 * rank - 1).saturating_sub(absent).div_ceil(2),
        };
        needed as u32
    }
}

impl Reduction for Search {
    fn steps(&self, key_bits: u32) -> u32 {
        key_bits
    }

    fn planes(&self) -> usize {
        1
    }

    /// A key is at most a pivot if it lies below the interval, or inside it with bits in this step's places that
    /// are at most the pivot's. The pivots are all such bits but the highest.
    fn vote(&self, keys: &Planes, segment: &Segment, step: u32) -> Vec<Wiped<u64>> {
        let places = segment.places(step);
        let vote = |pivot: u64| {
            let mut votes = Wiped::from(vec![u64::MAX; keys.below.len()]);
            for (power, place) in places.clone().rev().enumerate() {
                let is_set = (pivot >> power & 1).wrapping_neg();
                let words = votes.iter_mut().zip(keys.plane(place));
                words.for_each(|(vote, bit)| *vote = *vote & !bit | is_set & (*vote | !bit));
            }
            let words = votes.iter_mut().zip(keys.below.iter().zip(&*keys.inside));
            words.for_each(|(vote, (below, inside))| *vote = below | inside & *vote);
            votes
        };
        (0..(1 << places.len()) - 1).map(vote).collect()
    }

    /// One bit for each coordinate, set if the search goes on in the upper half.
    fn decide(&self, codec: Codec, first: usize, mut totals: Vec<Limb>, absent: usize) -> Vec<u64> {
        let counts = &mut totals[0].totals;
        if self.has_phantom(absent) {
            Self::add_phantom(codec, first, counts);
        }
        bits::below(counts, self.votes_needed(absent))
    }

    fn verdict_size(&self, coordinates: usize) -> (usize, u32) {
        (coordinates.div_ceil(64), 64)
    }

    fn follow(&self, keys: &mut Planes, segment: &Segment, step: u32, verdict: &[u64]) -> Option<Wiped<u64>> {
        let places = segment.places(step);
        let planes = verdict.chunks(verdict.len() / places.len());
        places.zip(planes).for_each(|(place, upper)| keys.settle(place, upper));
        if step + 1 < segment.steps() {
            return None;
        }
        let mut outcome = keys.to_words();
        let mut rest = &mut outcome[..];
        for &Band { len, steps } in &segment.bands {
            let band = rest.split_off_mut(..len).expect("a word for each coordinate");
            band.iter_mut().for_each(|key| *key >>= 64 - steps);
        }
        Some(outcome)
    }

    fn in_the_clear(
        &self,
        codec: Codec,
        block: Block,
        keys_of: KeysOf,
        outcome: &mut [u64],
    ) -> Result<(), InputError> {
        let (bits, has_phantom) = (codec.key_bits(block), self.has_phantom(0));
        let mut table = Table::new(self.parties + usize::from(has_phantom), block.len, bits);
        let keys = &mut [0; BLOCK][..block.len];
        for party in 0..self.parties {
            keys_of(party, keys)?;
            table.set_row(party, keys);
        }
        if has_phantom {
            // A vote of 1 is the lowest key, and a vote of 0 the highest.
            let key = |vote: u32| u64::from(vote).wrapping_sub(1) << (64 - bits);
            keys.iter_mut().zip(phantom_votes(codec, block)).for_each(|(out, vote)| *out = key(vote));
            table.set_row(self.parties, keys);
        }
        table.select(self.votes_needed(0), outcome);
        outcome.iter_mut().for_each(|key| *key >>= 64 - bits);
        Ok(())
    }

    fn as_search(&self) -> Option<&Search> {
        Some(self)
    }
}

/// For each coordinate of a block, 1 if the phantom lies below all keys, and else 0.
fn phantom_votes(codec: Codec, block: Block) -> [u32; BLOCK] {
    let mut votes = [0; BLOCK];
    codec.coins.fill(block.tensor, block.start, &mut votes[..block.len]);
    votes[..block.len].iter_mut().for_each(|coin| *coin = !*coin & 1);
    votes
}
