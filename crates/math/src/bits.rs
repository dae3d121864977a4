//! Vectors of bits, 64 to a word, lowest first. No branch or address depends on a bit.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;

use crate::Wiped;
use crate::packed::LANES;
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
    let (whole, rest) = numbers.as_chunks::<64>();
    let mut words = vec![0; numbers.len().div_ceil(64)];
    dispatch!(level(), simd => for (word, numbers) in words.iter_mut().zip(whole) {
        for (quarter, numbers) in numbers.as_chunks().0.iter().enumerate() {
            *word |= u32x16::load_array_ref(simd, numbers).simd_lt(limit).to_bitmask() << (LANES * quarter);
        }
    });
    for (bit, &number) in rest.iter().enumerate() {
        words[whole.len()] |= u64::from(number < limit) << bit;
    }
    words
}

/// 128 consecutive rows of one slot, as eight vectors' worth of bits.
pub(crate) type Block = [u16; 8];

/// The secrets of a dealing: a bit in each slot of each row.
#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct BitRows {
    rows: usize,
    /// Slot after slot, each padded with zeros to whole blocks.
    words: Wiped<u64>,
}

impl BitRows {
    /// Lays out `len` bits of each plane. With `r = ceil(len / slots)`, bit `i` of plane `p` goes to
    /// slot `i / r` of row `p * r + i % r`.
    pub fn new(slots: usize, planes: &[&[u64]], len: usize) -> Self {
        let per_plane = len.div_ceil(slots);
        let rows = planes.len() * per_plane;
        let stride = Self::words_per_slot(rows);
        let mut words = Wiped::zeros(slots * stride);
        for (slot, out) in words.chunks_exact_mut(stride).enumerate() {
            let start = slot * per_plane;
            for (index, plane) in planes.iter().enumerate() {
                copy(plane, start, out, index * per_plane, per_plane.min(len.saturating_sub(start)));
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
    }

    #[test]
    fn lays_out_planes_and_nothing_else() {
        let planes: [[u64; 8]; 3] = StdRng::seed_from_u64(2).random();
        for (slots, len) in [(1, 512), (3, 500), (7, 8), (5, 1)] {
            let rows = BitRows::new(slots, &planes.each_ref().map(|plane| &plane[..]), len);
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
