//! What a pass counts: from the dealers' bit rows, through the rows that are opened, to the verdict.

use std::ops::Range;

use bytemuck::Pod;
use hushsum_math::bits::{Packing, Run};
use hushsum_math::{F, Wiped, pack, vector};

use super::Keys;
use crate::crypto::{Digest, hash};

/// The arithmetic of one pass.
#[derive(Debug, Clone)]
pub struct Tally {
    /// The coordinates in the pass.
    pub values: usize,
    /// The bits that each party deals for a coordinate.
    pub planes: usize,
    /// Where each coordinate's bit goes in the rows of a plane.
    pub packing: Packing,
    summed: bool,
    parties: usize,
    slots: usize,
    levels: usize,
}

/// What the root decides, and every party learns.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Verdict {
    /// The number of parties whose bits did not count.
    pub excluded: usize,
    /// A search's bit for each coordinate, set for the upper half; or a mean's sums.
    pub words: Vec<u64>,
}

impl Verdict {
    /// The hash of all verdicts so far, after one more encoded verdict.
    pub fn extend(history: &Digest, encoded: &[u8]) -> Digest {
        hash("history", &(history, blake3::hash(encoded).as_bytes()))
    }
}

/// The bits of a count of parties.
fn count_bits(parties: usize) -> u32 {
    usize::BITS - parties.leading_zeros()
}

/// The planes of a mean that one element can sum over all parties.
pub(super) fn limb_bits(parties: usize) -> u32 {
    F::BITS - count_bits(parties)
}

impl Tally {
    pub(super) fn new(keys: Keys, shape: &super::TreeShape, bands: Vec<usize>) -> Self {
        Self {
            values: bands.iter().sum(),
            planes: keys.planes(),
            packing: Packing::new(shape.slots, bands),
            summed: keys.summed_bits().is_some(),
            parties: shape.parties,
            slots: shape.slots,
            levels: shape.levels.len(),
        }
    }

    /// The bit rows of a dealing.
    pub fn bit_rows(&self) -> usize {
        self.planes * self.plane_rows()
    }

    /// The rows that go up the tree and are opened. In a tree they come in whole blocks of `slots`.
    pub fn rows(&self) -> usize {
        let rows = if self.summed { self.limbs().count() * self.plane_rows() } else { self.packed_rows() };
        if self.levels == 1 { rows } else { rows.next_multiple_of(self.slots) }
    }

    /// The elements that a member hands to each member of its parent.
    pub fn blocks(&self) -> usize {
        self.rows() / self.slots
    }

    fn plane_rows(&self) -> usize {
        self.packing.rows()
    }

    fn count_bits(&self) -> usize {
        count_bits(self.parties) as usize
    }

    fn limb_bits(&self) -> usize {
        limb_bits(self.parties) as usize
    }

    /// The planes of each limb of a mean. The short limb is the lowest: at the top, it would count the
    /// values that are positive.
    fn limbs(&self) -> impl Iterator<Item = Range<usize>> {
        let ends = (1..=self.planes).rev().step_by(self.limb_bits());
        ends.map(|end| end.saturating_sub(self.limb_bits())..end)
    }

    /// Counts are small, so several share an element.
    fn packed_rows(&self) -> usize {
        self.plane_rows().div_ceil(F::BITS as usize / self.count_bits())
    }

    /// Turns shares of the summed bit rows into shares of the rows to open. A mean's planes are
    /// weighted here, while still shared, so that nobody sees the count of a single bit.
    pub fn compress(&self, sums: &[F]) -> Wiped<F> {
        let mut rows = Wiped::zeros(self.rows());
        let mut add = |at: usize, terms: &[F], run: usize, step: usize| {
            for (index, terms) in terms.chunks(run).enumerate() {
                vector::add_scaled(&mut rows[at..], terms, F::new(1 << (index * step)));
            }
        };
        if self.summed {
            let run = self.plane_rows();
            for (limb, planes) in self.limbs().enumerate() {
                add(limb * run, &sums[planes.start * run..planes.end * run], run, 1);
            }
        } else {
            add(0, &sums[..self.bit_rows()], self.packed_rows(), self.count_bits());
        }
        rows
    }

    /// Where secrets, listed slot by slot, lie after some hand-ups, if they have moved. Each one trades a
    /// secret's slot for its row in the block, so two of them cancel.
    pub fn handed_up(&self, secrets: &[F], times: usize) -> Option<Wiped<F>> {
        if times.is_multiple_of(2) {
            return None;
        }
        let runs: Vec<&[F]> = secrets.chunks(self.blocks()).collect();
        let mut moved = Wiped::with_capacity(secrets.len());
        (0..runs.len()).for_each(|at| moved.extend(runs[at % self.slots * self.slots + at / self.slots]));
        Some(moved)
    }

    /// Each coordinate's count, or sum of keys, from the opened secrets, slot by slot.
    fn totals<T: Pod>(&self, opened: &[F], add: impl Fn(T, u32, usize) -> T) -> Wiped<T> {
        let (rows, per_slot) = (self.rows(), self.plane_rows());
        let moved = self.handed_up(opened, self.levels - 1);
        let opened = moved.as_ref().map_or(opened, AsRef::as_ref);
        let mut totals = Wiped::zeros(self.slots * per_slot);
        let slots = totals.chunks_mut(per_slot).zip(opened.chunks(rows));
        hushsum_math::simd::vectorized(
            #[inline(always)]
            || {
                for (totals, opened) in slots {
                    if self.summed {
                        for (opened, Range { start: shift, .. }) in opened.chunks(per_slot).zip(self.limbs())
                        {
                            totals
                                .iter_mut()
                                .zip(opened)
                                .for_each(|(sum, part)| *sum = add(*sum, part.value(), shift));
                        }
                    } else {
                        for (field, counts) in totals.chunks_mut(self.packed_rows()).enumerate() {
                            let shift = field * self.count_bits();
                            counts
                                .iter_mut()
                                .zip(opened)
                                .for_each(|(count, all)| *count = add(*count, all.value(), shift));
                        }
                    }
                }
            },
        );
        let mut ordered = Wiped::with_capacity(self.values);
        for Run { bits, slot, row } in self.packing.runs() {
            ordered.extend_from_slice(&totals[slot * per_slot + row..][..bits.len()]);
        }
        ordered
    }

    /// A search's count for each coordinate, from the opened secrets.
    pub fn counts(&self, opened: &[F]) -> Wiped<u32> {
        let mask = (1 << self.count_bits()) - 1;
        self.totals(opened, |_, counts, shift| counts >> shift & mask)
    }

    /// A mean's sum for each coordinate, from the opened secrets.
    pub fn sums(&self, opened: &[F]) -> Vec<u64> {
        let mask = u64::MAX >> (64 - self.verdict_bits());
        self.totals(opened, |sum: u64, limb, shift| (sum + (u64::from(limb) << shift)) & mask).release()
    }

    fn verdict_bits(&self) -> u32 {
        if self.summed { (self.planes + self.count_bits()) as u32 } else { 64 }
    }

    fn verdict_words(&self) -> usize {
        if self.summed { self.values } else { self.values.div_ceil(64) }
    }

    /// The length of an encoded verdict.
    pub fn verdict_len(&self) -> usize {
        4 + pack::packed_len(self.verdict_words(), self.verdict_bits())
    }

    /// A verdict as it goes down the tree.
    pub fn encode(&self, verdict: &Verdict) -> Vec<u8> {
        let mut bytes = vec![0; self.verdict_len()];
        bytes[..4].copy_from_slice(&(verdict.excluded as u32).to_le_bytes());
        pack::pack(&verdict.words, self.verdict_bits(), &mut bytes[4..]);
        bytes
    }

    /// Undoes [`encode`](Self::encode), on [`verdict_len`](Self::verdict_len) bytes.
    pub fn decode(&self, bytes: &[u8]) -> Verdict {
        let (excluded, packed) = bytes.split_first_chunk().expect("a verdict starts with a count");
        let mut words = vec![0; self.verdict_words()];
        pack::unpack(packed, self.verdict_bits(), &mut words);
        Verdict { excluded: u32::from_le_bytes(*excluded) as usize, words }
    }
}
