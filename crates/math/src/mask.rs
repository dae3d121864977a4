//! Adds many pseudorandom masks to a vector, one cache-sized block at a time.

use bytemuck::Pod;

use crate::simd::vectorized;
use crate::{Keystream, wipe};

/// Words in a block. Each block has a part of the keystream to itself, whatever the width of its words.
pub const BLOCK: usize = 1024;

/// A pseudorandom vector, and its sign.
pub struct Mask {
    /// The vector's words, little-endian: 32, 64 or 128 bits each, whichever is enough.
    pub stream: Keystream,
    /// Whether it is subtracted. This is public.
    pub subtract: bool,
}

/// Adds the masks to the low `bits` bits of `words`, which start at block `first` of the vector.
/// Higher bits are left undefined. With 128 bits, each two words are one number, the low half first.
pub fn apply(masks: &[Mask], bits: u32, first: usize, words: &mut [u64]) {
    for (words, block) in words.chunks_mut(BLOCK).zip(first..) {
        match bits {
            ..=32 => add(masks, block, words, u32::wrapping_add, u32::wrapping_sub),
            33..=64 => add(masks, block, words, u64::wrapping_add, u64::wrapping_sub),
            _ => add_double(masks, block, words.as_chunks_mut().0),
        }
    }
}

/// Aligned so that no vector load straddles two cache lines.
#[repr(align(64))]
struct Block<T>(T);

/// The counter at which the keystream of this word starts.
fn counter(block: usize, word: usize) -> u64 {
    (block as u64 * BLOCK as u64 + word as u64) / (Keystream::BLOCK / size_of::<u64>()) as u64
}

#[inline(always)]
fn add<W: Pod + Into<u64>>(
    masks: &[Mask],
    block: usize,
    words: &mut [u64],
    plus: impl Fn(W, W) -> W,
    minus: impl Fn(W, W) -> W,
) {
    let total = &mut Block([W::zeroed(); BLOCK]).0[..words.len()];
    for mask in masks {
        match mask.subtract {
            false => mask.stream.merge(counter(block, 0), total, &plus),
            true => mask.stream.merge(counter(block, 0), total, &minus),
        }
    }
    vectorized(
        #[inline(always)]
        || words.iter_mut().zip(&*total).for_each(|(word, &total)| *word = word.wrapping_add(total.into())),
    );
    wipe(total);
}

/// Masks 128-bit numbers. The block's keystream holds all low halves and then all high ones, so that no carry
/// crosses SIMD lanes.
fn add_double(masks: &[Mask], block: usize, numbers: &mut [[u64; 2]]) {
    let mut scratch = Block([[0u64; BLOCK / 2]; 3]);
    let [lows, highs, random] = scratch.0.each_mut().map(|words| &mut words[..numbers.len()]);
    vectorized(
        #[inline(always)]
        || {
            numbers
                .iter()
                .zip(&mut *lows)
                .zip(&mut *highs)
                .for_each(|((&number, low), high)| [*low, *high] = number)
        },
    );
    for Mask { stream, subtract } in masks {
        stream.fill(counter(block, 0), bytemuck::cast_slice_mut(random));
        match subtract {
            false => stream.merge(counter(block, BLOCK / 2), highs, u64::wrapping_add),
            true => stream.merge(counter(block, BLOCK / 2), highs, u64::wrapping_sub),
        }
        let halves = lows.iter_mut().zip(&mut *highs).zip(&*random);
        vectorized(
            #[inline(always)]
            || match subtract {
                false => halves.for_each(|((low, high), &random)| {
                    (*low, *high) = (low.wrapping_add(random), high.wrapping_add(u64::from(*low > !random)));
                }),
                true => halves.for_each(|((low, high), &random)| {
                    (*low, *high) = (low.wrapping_sub(random), high.wrapping_sub(u64::from(*low < random)));
                }),
            },
        );
    }
    vectorized(
        #[inline(always)]
        || {
            numbers
                .iter_mut()
                .zip(&*lows)
                .zip(&*highs)
                .for_each(|((number, &low), &high)| *number = [low, high])
        },
    );
    wipe(&mut scratch.0);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::on_every_level;

    fn masked(seeds: &[([u8; 32], bool)], bits: u32, first: usize, len: usize) -> Vec<u64> {
        let mask =
            |(seed, subtract): &([u8; 32], bool)| Mask { stream: Keystream::new(seed), subtract: *subtract };
        let mut words = vec![0; len];
        apply(&seeds.iter().map(mask).collect::<Vec<_>>(), bits, first, &mut words);
        words.iter().map(|word| word & u64::MAX >> (64 - bits.min(64))).collect()
    }

    #[test]
    fn a_mask_is_its_keystream() {
        let mut stream = vec![0u64; 3 * BLOCK];
        Keystream::new(&[1; 32]).fill(0, bytemuck::cast_slice_mut(&mut stream));
        assert_eq!(on_every_level(|| masked(&[([1; 32], false)], 64, 1, 1500)), stream[BLOCK..][..1500]);
        let halves = bytemuck::cast_slice::<u64, u32>(&stream[2 * BLOCK..]).iter();
        let negated: Vec<u64> = halves.take(77).map(|half| half.wrapping_neg().into()).collect();
        assert_eq!(on_every_level(|| masked(&[([1; 32], true)], 32, 2, 77)), negated);
    }

    #[test]
    fn double_words_carry_from_the_low_half() {
        let double = |seeds| bytemuck::pod_collect_to_vec::<u64, u128>(&masked(seeds, 128, 0, 2000));
        let seeds = [([1; 32], false), ([2; 32], true)];
        let apart = double(&seeds[..1]).into_iter().zip(double(&seeds[1..]));
        assert_eq!(double(&seeds), Vec::from_iter(apart.map(|(first, second)| first.wrapping_add(second))));
    }

    #[test]
    fn opposite_masks_cancel_at_every_width() {
        for bits in [1, 26, 32, 33, 64, 128] {
            let seeds = [([1; 32], false), ([2; 32], true), ([1; 32], true)];
            assert_eq!(masked(&seeds, bits, 0, 2100), masked(&seeds[1..2], bits, 0, 2100));
        }
    }
}
