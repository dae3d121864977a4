//! Operations on long vectors of field elements.

use fearless_simd::prelude::*;
use fearless_simd::u32x16;
use rayon::prelude::*;

use crate::field::{F, P};
use crate::lanes::LANES;
use crate::simd::{dispatch, level, vectorized};
use crate::{Keystream, Wiped};

/// Adds `terms` to the start of `sums`.
pub fn add(sums: &mut [F], terms: &[F]) {
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term),
    );
}

/// Adds `factor` times `terms` to the start of `sums`.
pub fn add_scaled(sums: &mut [F], terms: &[F], factor: F) {
    vectorized(
        #[inline(always)]
        || sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum += term * factor),
    );
}

/// Whether two vectors of one length are equal. No branch depends on a single element.
pub fn equal(a: &[F], b: &[F]) -> bool {
    vectorized(
        #[inline(always)]
        || a.iter().zip(b).fold(0, |differ, (a, b)| differ | (a.residue() ^ b.residue())) == 0,
    )
}

/// Exactly uniform elements, by rejection. The time taken depends only on the rejected words.
pub fn sample(stream: &Keystream, len: usize) -> Wiped<F> {
    /// Each tile reads its own part of the stream, so tiles can be made side by side.
    const TILE: usize = 1 << 16;
    let mut elements = Wiped::zeros(len);
    let tiles = elements.par_chunks_mut(TILE).enumerate();
    tiles.for_each(
        |(tile, out)| dispatch!(level(), simd => sample_tile(simd, stream, (tile as u64) << 32, out)),
    );
    elements
}

#[inline(always)]
fn sample_tile<S: Simd>(simd: S, stream: &Keystream, mut block: u64, mut out: &mut [F]) {
    let mut random = [[0u32; LANES]; 64];
    while !out.is_empty() {
        let random = &mut random[..(out.len() / LANES + 1).min(64)];
        stream.fill(block, bytemuck::cast_slice_mut(random));
        block += (size_of_val(random) / Keystream::BLOCK) as u64;
        for words in random {
            let candidates = u32x16::load_array_ref(simd, words) >> 1;
            let below_p = candidates.simd_lt(P);
            let kept: [F; LANES] = bytemuck::cast(candidates.compress(below_p).to_array());
            match out.first_chunk_mut() {
                Some(room) => *room = kept,
                None => out.copy_from_slice(&kept[..out.len()]),
            }
            let filled = (below_p.to_bitmask().count_ones() as usize).min(out.len());
            out = &mut out[filled..];
        }
    }
    crate::wiped::wipe(&mut random);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::on_every_level;

    #[test]
    fn sampling_keeps_exactly_the_words_below_p() {
        let stream = Keystream::new(&[9; 32]);
        let mut words = vec![0u32; 6000];
        stream.fill(0, bytemuck::cast_slice_mut(&mut words));
        let expected: Vec<F> =
            words.iter().map(|word| word >> 1).filter(|&word| word < P).map(F::from_residue).collect();
        assert!(expected.len() < words.len());
        for len in [0, 1, 16, 17, 1024, 5000] {
            assert_eq!(*on_every_level(|| sample(&stream, len)), expected[..len]);
        }
        let long = sample(&stream, 70_000);
        assert_ne!(long[1 << 16..][..100], long[..100]);
    }
}
