//! The interface of the ways to combine keys, and what passes through it.

use std::fmt::Debug;
use std::ops::Range;

use hushsum_math::{Wiped, pack};

use super::codec::Block;
use super::voter::Planes;
use super::{Codec, Search};
use crate::InputError;
use crate::crypto::{Digest, hash};

/// A way to combine the parties' keys, in steps that each add up some bits from every party.
///
/// Bits are handled in *planes*: one bit for each coordinate, 64 to a word.
pub trait Reduction: Debug + Sync {
    /// The steps that keys of this many bits take, unless the steps are wide.
    fn steps(&self, key_bits: u32) -> u32;

    /// The planes that a party deals in one step. Together they make one number for each coordinate.
    fn planes(&self) -> usize;

    /// At each party: the planes to deal in a step, the lowest first.
    fn vote(&self, keys: &Planes, segment: &Segment, step: u32) -> Vec<Wiped<u64>>;

    /// At the root: the words of the verdict, from the totals of those numbers. The first total is that of the
    /// coordinate `first`, and this many parties are `absent`.
    fn decide(&self, codec: Codec, first: usize, totals: Vec<Limb>, absent: usize) -> Vec<u64>;

    /// How many words a verdict on this many coordinates has, and how many bits each word.
    fn verdict_size(&self, coordinates: usize) -> (usize, u32);

    /// At each party: follows a verdict. After the segment's last step, it returns each coordinate's outcome.
    fn follow(&self, keys: &mut Planes, segment: &Segment, step: u32, verdict: &[u64]) -> Option<Wiped<u64>>;

    /// The same outcome for one block, computed in the clear. `keys_of` writes a party's keys, each in the top
    /// bits of its word.
    fn in_the_clear(
        &self,
        codec: Codec,
        block: Block,
        keys_of: KeysOf,
        outcome: &mut [u64],
    ) -> Result<(), InputError>;

    /// The search, if that is what it is. Only a search can keep its totals hidden.
    fn as_search(&self) -> Option<&Search> {
        None
    }
}

/// Writes the keys of the party with this number.
pub type KeysOf<'a> = &'a dyn Fn(usize, &mut [u64]) -> Result<(), InputError>;

/// Consecutive coordinates that go through all their steps together.
#[derive(Debug, Clone)]
pub struct Segment {
    /// Their places in the order of all coordinates.
    pub coordinates: Range<usize>,
    /// The same coordinates, grouped by the steps that they take. Those that take most come first.
    pub bands: Vec<Band>,
    /// The bits of the outcome that one step of a search settles. A *wide* step settles several, with more pivots.
    pub width: u32,
}

/// Consecutive coordinates that take the same number of steps.
#[derive(Debug, Clone, Copy)]
pub struct Band {
    /// How many there are.
    pub len: usize,
    /// Their steps, if those are not wide.
    pub steps: u32,
}

impl Segment {
    /// The steps of its first band, which takes the most.
    pub fn steps(&self) -> u32 {
        self.bands[0].steps.div_ceil(self.width)
    }

    /// The places of the bits that a step settles, counted from the top of a key.
    pub fn places(&self, step: u32) -> Range<u32> {
        step * self.width..self.bands[0].steps.min((step + 1) * self.width)
    }

    /// The length of each band that takes part in a step.
    pub fn active(&self, step: u32) -> Vec<usize> {
        self.bands.iter().filter(|band| band.steps > step * self.width).map(|band| band.len).collect()
    }
}

/// One part of each coordinate's total. A total that is too large for one field element comes in several.
pub struct Limb {
    /// The part is worth `2^shift` times as much.
    pub shift: usize,
    /// One for each coordinate.
    pub totals: Wiped<u32>,
}

/// What the root decides in a step, and every party learns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// The number of parties whose dealings no longer count.
    pub excluded: usize,
    /// What the reduction decided.
    pub words: Vec<u64>,
}

impl Verdict {
    /// The length of an encoded verdict of this [`Reduction::verdict_size`].
    pub fn encoded_len((words, bits): (usize, u32)) -> usize {
        size_of::<u32>() + pack::packed_len(words, bits)
    }

    /// The bytes that go down the tree.
    pub fn encode(&self, size @ (_, bits): (usize, u32)) -> Vec<u8> {
        let mut bytes = (self.excluded as u32).to_le_bytes().to_vec();
        bytes.resize(Self::encoded_len(size), 0);
        pack::pack(&self.words, bits, &mut bytes[size_of::<u32>()..]);
        bytes
    }

    /// Undoes [`encode`](Self::encode), on bytes of the right length.
    pub fn decode(bytes: &[u8], (words, bits): (usize, u32)) -> Self {
        let (excluded, packed) = bytes.split_first_chunk().expect("a verdict starts with a count");
        let mut words = vec![0; words];
        pack::unpack(packed, bits, &mut words);
        Self { excluded: u32::from_le_bytes(*excluded) as usize, words }
    }

    /// Extends the `history`, the hash of all verdicts so far, by one more encoded verdict.
    pub fn extend(history: &Digest, encoded: &[u8]) -> Digest {
        hash("history", &(history, blake3::hash(encoded).as_bytes()))
    }
}
