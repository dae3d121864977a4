//! Vectors of bits, 64 to a word, lowest first. No branch or address depends on a bit.

use std::ops::Range;

use fearless_simd::prelude::*;
use fearless_simd::{mask8x64, u8x64, u32x16};

use crate::Wiped;
use crate::large::lanes::LANES;
use crate::simd::{dispatch, level, vectorized};

/// Transposes a square of bits: bit `j` of word `i` trades places with bit `i` of word `j`.
pub fn transpose(words: &mut [u64; 64]) {
    #[inline(always)]
    fn swap_corners<const SIZE: usize>(words: &mut [u64; 64]) {
        let low_bits = u64::MAX / ((1 << SIZE) + 1);
        for square in words.chunks_exact_mut(2 * SIZE) {
            let (top, bottom) = square.split_at_mut(SIZE);
            for (top, bottom) in top.iter_mut().zip(bottom) {
                let differ = ((*top >> SIZE) ^ *bottom) & low_bits;
                (*top, *bottom) = (*top ^ differ << SIZE, *bottom ^ differ);
            }
        }
    }
    vectorized(
        #[inline(always)]
        || {
            swap_corners::<32>(words);
            swap_corners::<16>(words);
            swap_corners::<8>(words);
            swap_corners::<4>(words);
            swap_corners::<2>(words);
            swap_corners::<1>(words);
        },
    );
}

/// One bit for each number, set if it is below `limit`.
pub fn below(numbers: &[u32], limit: u32) -> Vec<u64> {
    masked_below(numbers, u32::MAX, limit)
}

/// The bit that each number has in this `place`.
pub fn plane(numbers: &[u32], place: u32) -> Vec<u64> {
    let mut words = masked_below(numbers, 1 << place, 1);
    words.iter_mut().for_each(|word| *word = !*word);
    words.last_mut().into_iter().for_each(|last| *last &= u64::MAX >> (numbers.len().wrapping_neg() % 64));
    words
}

fn masked_below(numbers: &[u32], mask: u32, limit: u32) -> Vec<u64> {
    let (whole, rest) = numbers.as_chunks::<64>();
    let mut words = vec![0; numbers.len().div_ceil(64)];
    dispatch!(level(), simd => for (word, numbers) in words.iter_mut().zip(whole) {
        for (quarter, numbers) in numbers.as_chunks().0.iter().enumerate() {
            let are_below = (u32x16::load_array_ref(simd, numbers) & mask).simd_lt(limit);
            *word |= are_below.to_bitmask() << (LANES * quarter);
        }
    });
    for (bit, &number) in rest.iter().enumerate() {
        words[whole.len()] |= u64::from(number & mask < limit) << bit;
    }
    words
}

/// A byte for each bit, with all its bits set to that one.
pub fn to_masks(words: &[u64]) -> Vec<u8> {
    let mut masks = vec![[0; 64]; words.len()];
    dispatch!(level(), simd => for (mask, &word) in masks.iter_mut().zip(words) {
        *mask = mask8x64::from_bitmask(simd, word).select(u8x64::splat(simd, 0xff), u8x64::splat(simd, 0)).to_array();
    });
    masks.into_flattened()
}

/// 128 consecutive rows of one slot, as eight vectors' worth of bits.
pub(crate) type Block = [u16; 8];

/// Where the bits of a plane go in rows of several slots.
///
/// The plane is cut into *bands*, and each band has rows of its own, which it fills slot after slot. So when
/// the last band is dropped, all other bits keep their places.
#[derive(Debug, Clone)]
pub struct Packing {
    slots: usize,
    /// The number of bits in each band.
    bands: Vec<usize>,
}

/// Bits that follow each other in a plane, and in one slot.
pub struct Run {
    /// Their places in the plane.
    pub bits: Range<usize>,
    /// Their slot.
    pub slot: usize,
    /// The row of the first.
    pub row: usize,
}

impl Packing {
    /// The packing of bands with these numbers of bits.
    pub fn new(slots: usize, bands: impl Into<Vec<usize>>) -> Self {
        Self { slots, bands: bands.into() }
    }

    /// The rows that one plane takes.
    pub fn rows(&self) -> usize {
        self.bands.iter().map(|bits| bits.div_ceil(self.slots)).sum()
    }

    /// The first slots, which hold all the bits.
    pub fn used_slots(&self) -> usize {
        self.bands.iter().map(|bits| bits.div_ceil(bits.div_ceil(self.slots))).max().unwrap_or(0)
    }

    /// All runs, in the order of the plane.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        let (mut next_bit, mut next_row) = (0, 0);
        self.bands.iter().flat_map(move |&len| {
            let (first, row, rows) = (next_bit, next_row, len.div_ceil(self.slots));
            (next_bit, next_row) = (first + len, row + rows);
            let edge = move |slot: usize| first + len.min(slot * rows);
            (0..self.slots).map(move |slot| Run { bits: edge(slot)..edge(slot + 1), slot, row })
        })
    }
}

/// The secrets of a dealing: a bit in each slot of each row.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct BitRows {
    rows: usize,
    /// Slot after slot, each padded with zeros to whole blocks.
    words: Wiped<u64>,
}

impl BitRows {
    /// Packs each plane into rows, one plane after the other.
    pub fn new(packing: &Packing, planes: &[&[u64]]) -> Self {
        let per_plane = packing.rows();
        let rows = planes.len() * per_plane;
        let stride = Self::words_per_slot(rows);
        let mut words = Wiped::zeros(packing.slots * stride);
        for Run { bits, slot, row } in packing.runs() {
            for (index, plane) in planes.iter().enumerate() {
                copy(plane, bits.start, &mut words[slot * stride..], index * per_plane + row, bits.len());
            }
        }
        Self { rows, words }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub(crate) fn slots(&self) -> impl ExactSizeIterator<Item = &[Block]> {
        self.words.chunks_exact(Self::words_per_slot(self.rows)).map(bytemuck::cast_slice)
    }

    fn words_per_slot(rows: usize) -> usize {
        2 * rows.div_ceil(128).max(1)
    }
}

/// Copies `len` bits into a place that holds zeros.
fn copy(source: &[u64], from: usize, target: &mut [u64], to: usize, len: usize) {
    let mut done = 0;
    while done < len {
        let (word, shift) = ((from + done) / 64, (from + done) % 64);
        let pair = u128::from(source[word]) | u128::from(source.get(word + 1).copied().unwrap_or(0)) << 64;
        let taken = (64 - (to + done) % 64).min(len - done);
        target[(to + done) / 64] |= ((pair >> shift) as u64 & u64::MAX >> (64 - taken)) << ((to + done) % 64);
        done += taken;
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::simd::tests::on_every_level;

    fn bit(words: &[u64], at: usize) -> bool {
        words[at / 64] >> (at % 64) & 1 == 1
    }

    #[test]
    fn transposes() {
        let words: [u64; 64] = StdRng::seed_from_u64(1).random();
        let transposed = on_every_level(|| {
            let mut words = words;
            transpose(&mut words);
            words
        });
        assert!((0..4096).all(|at| bit(&words, at) == bit(&transposed, at % 64 * 64 + at / 64)));
    }

    #[test]
    fn compares() {
        let numbers: Vec<u32> = (0..150).map(|i| i * i % 7).collect();
        let words = on_every_level(|| below(&numbers, 2));
        assert!((0..192).all(|at| bit(&words, at) == numbers.get(at).is_some_and(|&number| number < 2)));
        let (words, masks) = on_every_level(|| (plane(&numbers, 1), to_masks(&plane(&numbers, 1))));
        assert!((0..192).all(|at| bit(&words, at) == numbers.get(at).is_some_and(|&number| number & 2 != 0)));
        assert!((0..192).all(|at| masks[at] == 0xff * u8::from(bit(&words, at))));
    }

    #[test]
    fn bits_keep_their_places_when_a_later_band_is_dropped() {
        let places = |bands: &[usize]| {
            let packing = Packing::new(3, bands);
            Vec::from_iter(
                packing.runs().flat_map(|run| run.bits.zip((run.row..).map(move |row| (run.slot, row)))),
            )
        };
        assert_eq!(
            places(&[4, 2]),
            [(0, (0, 0)), (1, (0, 1)), (2, (1, 0)), (3, (1, 1)), (4, (0, 2)), (5, (1, 2))]
        );
        assert_eq!(places(&[4]), places(&[4, 2])[..4]);
    }

    #[test]
    fn lays_out_planes_and_nothing_else() {
        let planes: [[u64; 8]; 3] = StdRng::seed_from_u64(2).random();
        for (slots, len) in [(1, 512), (3, 500), (7, 8), (5, 1)] {
            let rows = BitRows::new(&Packing::new(slots, [len]), &planes.each_ref().map(|plane| &plane[..]));
            let r = len.div_ceil(slots);
            for (slot, words) in rows.words.chunks(rows.words.len() / slots).enumerate() {
                for row in 0..64 * words.len() {
                    let at = slot * r + row % r;
                    assert_eq!(bit(words, row), row < 3 * r && at < len && bit(&planes[row / r], at));
                }
            }
        }
    }
}
