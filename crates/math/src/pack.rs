//! Words of any width, packed with no bits between them.
//!
//! Each whole block of 512 words is eight interleaved bit streams, one to a SIMD lane, so that no
//! bit ever crosses lanes. The words after the last whole block form one little-endian bit stream.

use crate::simd::vectorized;

const LANES: usize = 8;

/// Words in a block. A vector may be cut at any multiple of this, and its parts packed separately.
pub const BLOCK: usize = 64 * LANES;

/// The bytes that `words` words of `bits` bits take.
pub fn packed_len(words: usize, bits: u32) -> usize {
    words / 8 * bits as usize + (words % 8 * bits as usize).div_ceil(8)
}

/// Writes the low `bits` bits of each word to `out`, which must have the [`packed_len`].
pub fn pack(words: &[u64], bits: u32, out: &mut [u8]) {
    check(words.len(), bits, out.len());
    if bits == 64 {
        return out.copy_from_slice(bytemuck::cast_slice(words));
    }
    let (blocks, tail) = words.split_at(words.len() / BLOCK * BLOCK);
    let (out, tail_out) = out.split_at_mut(packed_len(blocks.len(), bits));
    vectorized(
        #[inline(always)]
        || pack_lanes::<LANES>(blocks, bits, out),
    );
    if !tail.is_empty() {
        let mut padded = [0; 8 * BLOCK];
        pack_lanes::<1>(tail, bits, &mut padded);
        tail_out.copy_from_slice(&padded[..tail_out.len()]);
    }
}

/// Undoes [`pack`]. The unused bits of the last byte are ignored.
pub fn unpack(bytes: &[u8], bits: u32, words: &mut [u64]) {
    unpack_with(bytes, bits, words, |_, packed| packed);
}

/// Adds the packed words to `sums`, modulo 2^64.
pub fn unpack_add(bytes: &[u8], bits: u32, sums: &mut [u64]) {
    unpack_with(bytes, bits, sums, u64::wrapping_add);
}

/// Adds little-endian numbers of 128 bits to `sums`, each of which is two words, the low half first.
pub fn add_doubles(bytes: &[u8], sums: &mut [[u64; 2]]) {
    check(2 * sums.len(), 64, bytes.len());
    for (sum, &term) in sums.iter_mut().zip(bytes.as_chunks().0) {
        *sum = bytemuck::cast(bytemuck::cast::<_, u128>(*sum).wrapping_add(u128::from_le_bytes(term)));
    }
}

fn check(words: usize, bits: u32, bytes: usize) {
    assert!((1..=64).contains(&bits), "a word has from 1 to 64 bits");
    assert_eq!(bytes, packed_len(words, bits), "the bytes do not match the words");
}

#[inline(always)]
fn unpack_with(bytes: &[u8], bits: u32, words: &mut [u64], merge: impl Fn(u64, u64) -> u64 + Copy) {
    check(words.len(), bits, bytes.len());
    let (blocks, tail) = words.split_at_mut(words.len() / BLOCK * BLOCK);
    let (bytes, tail_bytes) = bytes.split_at(packed_len(blocks.len(), bits));
    vectorized(
        #[inline(always)]
        || unpack_lanes::<LANES>(bytes, bits, blocks, merge),
    );
    if !tail.is_empty() {
        let mut padded = [0; 8 * BLOCK];
        padded[..tail_bytes.len()].copy_from_slice(tail_bytes);
        unpack_lanes::<1>(&padded, bits, tail, merge);
    }
}

#[inline(always)]
fn pack_lanes<const N: usize>(words: &[u64], bits: u32, out: &mut [u8]) {
    let mut out = out.as_chunks_mut::<8>().0.as_chunks_mut::<N>().0.iter_mut();
    let (low, mut pending, mut filled) = (u64::MAX >> (64 - bits), [0; N], 0);
    for row in words.as_chunks::<N>().0 {
        pending = lanes(|lane| pending[lane] | (row[lane] & low) << filled);
        filled += bits;
        if filled >= 64 {
            filled -= 64;
            *out.next().expect("the length was checked") = lanes(|lane| pending[lane].to_le_bytes());
            pending = lanes(|lane| (row[lane] & low) >> (bits - filled));
        }
    }
    if let Some(out) = out.next() {
        *out = lanes(|lane| pending[lane].to_le_bytes());
    }
}

#[inline(always)]
fn unpack_lanes<const N: usize>(bytes: &[u8], bits: u32, words: &mut [u64], merge: impl Fn(u64, u64) -> u64) {
    let packed = bytes.as_chunks::<8>().0.as_chunks::<N>().0;
    let low = u64::MAX >> (64 - bits);
    for (index, row) in words.as_chunks_mut::<N>().0.iter_mut().enumerate() {
        let start = index * bits as usize;
        let (first, last) = (packed[start / 64], packed[(start + bits as usize - 1) / 64]);
        let (shift, old) = (start % 64, *row);
        // If the word ends in `first`, whatever `last` adds lies above `low`.
        *row = lanes(|lane| {
            let (first, last) = (u64::from_le_bytes(first[lane]), u64::from_le_bytes(last[lane]));
            merge(old[lane], (first >> shift | last << 1 << (63 - shift)) & low)
        });
    }
}

/// As `array::from_fn`, but certain to be inlined into the caller's instruction set.
#[inline(always)]
fn lanes<T: bytemuck::Pod, const N: usize>(lane: impl Fn(usize) -> T) -> [T; N] {
    let mut all = [T::zeroed(); N];
    for (index, slot) in all.iter_mut().enumerate() {
        *slot = lane(index);
    }
    all
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::on_every_level;

    #[test]
    fn every_width_and_length_comes_back() {
        on_every_level(|| {
            let mut all = Vec::new();
            for (bits, len) in (1..=64).flat_map(|bits| [0, 1, 7, 511, 512, 1100].map(|len| (bits, len))) {
                let words: Vec<u64> = (1..=len).map(|i: u64| i.wrapping_mul(0x9e37_79b9_7f4a_7c15)).collect();
                let low: Vec<u64> = words.iter().map(|word| word & u64::MAX >> (64 - bits)).collect();
                let mut bytes = vec![0xff; packed_len(words.len(), bits)];
                assert_eq!(bytes.len(), (words.len() * bits as usize).div_ceil(8));
                pack(&words, bits, &mut bytes);

                let mut back = vec![u64::MAX; words.len()];
                unpack(&bytes, bits, &mut back);
                assert_eq!(back, low, "{len} words of {bits} bits");
                unpack_add(&bytes, bits, &mut back);
                assert!(back.iter().zip(low).all(|(sum, word)| *sum == word.wrapping_mul(2)));
                all.extend(bytes);
            }
            all
        });
    }

    #[test]
    fn a_short_vector_is_one_little_endian_stream() {
        let mut bytes = [0; 2];
        pack(&[0b101, 0b1000, 0b111], 3, &mut bytes);
        assert_eq!(bytes, [0b1100_0101, 0b1]);
    }
}
