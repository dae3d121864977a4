//! Packs elements of fewer than eight bits, so that no bit ever leaves its SIMD lane.
//!
//! A block is eight vectors. The first `bits` of them go into the message, and their spare high bits carry the
//! others. The last block has narrower vectors, so that it wastes fewer than eight elements.

use fearless_simd::prelude::*;
use fearless_simd::u8x64;

use super::{LANES, load, store};

/// Calls `$function` with `$bits` as a constant, which unrolls its loops.
macro_rules! unrolled {
    ($bits:expr, $function:ident$arguments:tt) => {
        match $bits {
            3 => $function::<_, 3>$arguments,
            4 => $function::<_, 4>$arguments,
            5 => $function::<_, 5>$arguments,
            6 => $function::<_, 6>$arguments,
            7 => $function::<_, 7>$arguments,
            _ => $function::<_, 8>$arguments,
        }
    };
}

#[inline(always)]
pub fn pack<S: Simd>(simd: S, bits: usize, elements: &[u8], out: &mut [u8]) {
    unrolled!(bits, pack_blocks(simd, elements, out));
}

/// Returns the highest of the numbers that it has read.
#[inline(always)]
pub fn unpack<S: Simd>(simd: S, bits: usize, bytes: &[u8], out: &mut [u8]) -> u8 {
    unrolled!(bits, unpack_blocks(simd, bytes, out))
}

#[inline(always)]
fn pack_blocks<S: Simd, const BITS: usize>(simd: S, elements: &[u8], out: &mut [u8]) {
    let (whole, last) = elements.as_chunks::<{ 8 * LANES }>();
    let (out, last_out) = out.split_at_mut(whole.len() * BITS * LANES);
    for (block, out) in whole.iter().zip(out.chunks_exact_mut(BITS * LANES)) {
        pack_block::<S, BITS>(simd, LANES, block, out);
    }
    pack_block::<S, BITS>(simd, last_out.len() / BITS, last, last_out);
}

#[inline(always)]
fn pack_block<S: Simd, const BITS: usize>(simd: S, width: usize, block: &[u8], out: &mut [u8]) {
    let mut vectors = [u8x64::splat(simd, 0); 8];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = load(simd, block.get(index * width..).unwrap_or(&[]));
    }
    for carrier in 0..BITS {
        let mut packed = vectors[carrier];
        for (carried, &vector) in vectors.iter().enumerate().skip(BITS) {
            packed |= (vector >> carrier as u32 & 1) << carried as u32;
        }
        store(packed, &mut out[carrier * width..][..width]);
    }
}

#[inline(always)]
fn unpack_blocks<S: Simd, const BITS: usize>(simd: S, bytes: &[u8], out: &mut [u8]) -> u8 {
    let (whole, last) = out.as_chunks_mut::<{ 8 * LANES }>();
    let (bytes, rest) = bytes.split_at(bytes.len().min(whole.len() * BITS * LANES));
    let (mut highest, width) = (u8x64::splat(simd, 0), (rest.len() / BITS).min(LANES));
    for (block, out) in bytes.chunks_exact(BITS * LANES).zip(whole) {
        highest = highest.max(unpack_block::<S, BITS>(simd, LANES, block, out));
    }
    highest.max(unpack_block::<S, BITS>(simd, width, rest, last)).reduce_max()
}

/// Returns the highest number in each lane.
#[inline(always)]
fn unpack_block<S: Simd, const BITS: usize>(simd: S, width: usize, block: &[u8], out: &mut [u8]) -> u8x64<S> {
    let (mut vectors, mut highest) = ([u8x64::splat(simd, 0); 8], u8x64::splat(simd, 0));
    for carrier in 0..BITS {
        let packed = load(simd, &block[carrier * width..][..width]);
        vectors[carrier] = packed & (u8::MAX >> (8 - BITS));
        for (carried, vector) in vectors.iter_mut().enumerate().skip(BITS) {
            *vector |= (packed >> carried as u32 & 1) << carrier as u32;
        }
    }
    for (index, vector) in vectors.into_iter().enumerate() {
        let (start, end) = (out.len().min(index * width), out.len().min((index + 1) * width));
        highest = highest.max(vector);
        store(vector, &mut out[start..end]);
    }
    highest
}
