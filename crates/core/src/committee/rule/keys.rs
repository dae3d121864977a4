//! Turns the bit patterns of any dtype into unsigned integers of the same order, and back.
//!
//! Each pattern is first moved to the top of its word, so that every dtype has its sign in the same place.

use hushsum_math::simd::vectorized;

use crate::DType;

const SIGN: u64 = 1 << 63;

/// Replaces each bit pattern by its key of `key_bits`. Only a float's key may be shorter than the dtype.
pub fn from_bits(dtype: DType, key_bits: u32, words: &mut [u64]) {
    let (above, unused) = (64 - dtype.bits(), 64 - key_bits);
    if key_bits == dtype.bits() {
        return map(words, move |bits| ordered(dtype, bits << above) >> unused);
    }
    let kept = u64::MAX << unused;
    let largest = (dtype.largest_float_bits() << above) & kept;
    map(words, move |bits| ordered(dtype, rounded(bits << above, kept, largest)) >> unused);
}

/// Undoes [`from_bits`]. The bits that a short key lacks come back as zeros.
pub fn to_bits(dtype: DType, key_bits: u32, words: &mut [u64]) {
    let (above, unused) = (64 - dtype.bits(), 64 - key_bits);
    map(words, move |key| unordered(dtype, key << unused, u64::MAX << unused) >> above);
}

/// The float nearest to this one that has only the `kept` bits, ties to even, and in size at most `largest`.
/// Cutting the other bits off would shrink every value.
#[inline(always)]
fn rounded(bits: u64, kept: u64, largest: u64) -> u64 {
    let (size, last_kept) = (bits & !SIGN, kept.wrapping_neg());
    let nearest = size + (!kept >> 1) + u64::from(size & last_kept != 0);
    bits & SIGN | (nearest & kept).min(largest)
}

/// Flipping the sign bit puts negative numbers first. A negative float also has its other bits flipped, since a
/// larger size makes it lower.
#[inline(always)]
fn ordered(dtype: DType, bits: u64) -> u64 {
    if dtype.is_float() {
        let bits = without_negative_zero(bits);
        bits ^ ((bits as i64 >> 63) as u64 | SIGN)
    } else {
        bits ^ (u64::from(dtype.is_signed()) << 63)
    }
}

/// Undoes [`ordered`], and clears all but the `kept` bits.
#[inline(always)]
fn unordered(dtype: DType, key: u64, kept: u64) -> u64 {
    if dtype.is_float() {
        without_negative_zero((key ^ ((!key as i64 >> 63) as u64 | SIGN)) & kept)
    } else {
        ordered(dtype, key)
    }
}

#[inline(always)]
fn without_negative_zero(bits: u64) -> u64 {
    bits & u64::from(bits != SIGN).wrapping_neg()
}

/// `change` must own what it captures: a reference might point into `words`, which would keep the loop scalar.
#[inline(always)]
pub fn map(words: &mut [u64], change: impl Fn(u64) -> u64 + Copy) {
    vectorized(
        #[inline(always)]
        move || words.iter_mut().for_each(move |word| *word = change(*word)),
    );
}
