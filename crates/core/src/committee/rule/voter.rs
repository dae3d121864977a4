//! One party's side of a rule: the bits that it deals in each step, and the result that the verdicts add up to.
//!
//! These are lines 5 and 20 of Giskard's Algorithm 2.

use std::collections::BTreeMap;

use hushsum_math::Wiped;
use hushsum_math::bits::transpose;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::codec::{GRAIN, split};
use super::{Codec, Input, Segment};
use crate::encoding::{BLOCK, first_error};
use crate::{InputError, Layout, Update};

/// A party's keys in each segment that is under way, and its result so far.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Voter {
    /// By the segment's first coordinate.
    keys: BTreeMap<usize, Planes>,
    /// The bytes of each tensor.
    result: Vec<Vec<u8>>,
}

impl Voter {
    /// One that has not voted yet.
    pub fn new(layout: &Layout) -> Self {
        Self { keys: BTreeMap::new(), result: layout.buffers() }
    }

    /// The planes to deal in a step, the lowest first. A voter without an input only follows the verdicts.
    pub fn vote(
        &mut self,
        codec: Codec,
        input: Option<&Input>,
        segment: &Segment,
        step: u32,
    ) -> Result<Vec<Wiped<u64>>, InputError> {
        let reduction = codec.rule.reduction();
        if step == 0 {
            let mut keys = Wiped::zeros(segment.coordinates.len().next_multiple_of(64));
            if let Some(input) = input {
                let blocks = codec.blocks(segment.coordinates.clone());
                let each = (&blocks, split(&blocks, &mut keys)).into_par_iter().with_min_len(GRAIN);
                each.try_for_each(|(&block, keys)| codec.encode(input, block, keys))?;
            }
            let planes = Planes::new(keys, segment.bands[0].steps as usize * reduction.planes());
            self.keys.insert(segment.coordinates.start, planes);
        }
        Ok(reduction.vote(&self.keys[&segment.coordinates.start], segment, step))
    }

    /// The *spare vote* for a stand-in: the opposite of a search's `vote` where the key lies inside the interval,
    /// and else the same.
    pub fn spare_vote(&self, segment: &Segment, vote: &[u64]) -> Wiped<u64> {
        let inside = &self.keys[&segment.coordinates.start].inside;
        Vec::from_iter(vote.iter().zip(&**inside).map(|(vote, inside)| vote ^ inside)).into()
    }

    /// Follows the `verdict` on a step in which this many `voters` counted.
    pub fn follow(
        &mut self,
        codec: Codec,
        segment: &Segment,
        step: u32,
        verdict: &[u64],
        voters: usize,
    ) -> Result<(), InputError> {
        let keys = self.keys.get_mut(&segment.coordinates.start).expect("it has voted");
        let Some(mut outcome) = codec.rule.reduction().follow(keys, segment, step, verdict) else {
            return Ok(());
        };
        self.keys.remove(&segment.coordinates.start);
        let blocks = codec.blocks(segment.coordinates.clone());
        let each = (&blocks, split(&blocks, &mut outcome), codec.outputs(&blocks, &mut self.result));
        let each = each.into_par_iter().with_min_len(GRAIN);
        first_error(each.map(|(&block, outcome, out)| codec.decode(block, outcome, voters, out)))
    }

    /// Takes the result, after the last step of the last segment.
    pub fn finish(&mut self, layout: &Layout) -> Update {
        layout.fill(std::mem::take(&mut self.result))
    }
}

/// A segment's keys, cut into planes: plane `p` has the bit `p` places from the top of every key, 64 keys to a word.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Planes {
    /// One plane after another. Those that a search has settled hold the outcome's bits instead.
    bits: Wiped<u64>,
    /// Set where the key lies below the interval that a search has left.
    pub(super) below: Wiped<u64>,
    /// Set where it lies inside that interval.
    pub(super) inside: Wiped<u64>,
}

impl Planes {
    /// The top `count` planes of keys that come in whole squares of 64.
    fn new(mut keys: Wiped<u64>, count: usize) -> Self {
        let len = keys.len() / 64;
        let mut bits = Wiped::zeros(count * len);
        for (word, square) in transposed(&mut keys).iter().enumerate() {
            bits[word..]
                .iter_mut()
                .step_by(len)
                .zip(square.iter().rev())
                .for_each(|(out, &bits)| *out = bits);
        }
        Self { bits, below: Wiped::zeros(len), inside: vec![u64::MAX; len].into() }
    }

    pub(super) fn plane(&self, place: u32) -> &[u64] {
        &self.bits[place as usize * self.below.len()..][..self.below.len()]
    }

    /// Narrows the interval to its upper half where `upper` is set, and else to its lower half.
    pub(super) fn settle(&mut self, place: u32, upper: &[u64]) {
        let plane = self.bits[place as usize * self.below.len()..].iter_mut().zip(upper);
        for ((bit, &upper), (below, inside)) in plane.zip(self.below.iter_mut().zip(&mut *self.inside)) {
            *below |= *inside & !*bit & upper;
            *inside &= !(*bit ^ upper);
            *bit = upper;
        }
    }

    /// Undoes [`new`](Self::new): one word for each coordinate, with the planes in its top bits.
    pub(super) fn to_words(&self) -> Wiped<u64> {
        let len = self.below.len();
        let mut words = Wiped::zeros(64 * len);
        for (word, square) in words.chunks_mut(64).enumerate() {
            square
                .iter_mut()
                .rev()
                .zip(self.bits[word..].iter().step_by(len))
                .for_each(|(out, &bits)| *out = bits);
        }
        transposed(&mut words);
        words
    }
}

/// Transposes each square of 64 words by 64 bits.
fn transposed(words: &mut [u64]) -> &[[u64; 64]] {
    let squares = words.as_chunks_mut().0;
    squares.par_iter_mut().with_min_len(GRAIN * BLOCK / 64).for_each(transpose);
    squares
}
