//! The field of 31 bits. It has points for any committee, holds the count of any tree, and has fast transforms.

pub(crate) mod element;
pub(crate) mod interpolate;
pub(crate) mod lanes;

use std::sync::Arc;

use fearless_simd::prelude::*;
use fearless_simd::u32x16;
use rayon::prelude::*;

use element::{F, P};
use interpolate::{Domain, Interpolator};
use lanes::LANES;

use crate::field::{elementwise, schoolbook};
use crate::simd::{dispatch, level, vectorized};
use crate::{Field, Keystream, Values, Wiped, wipe};

/// The field whose elements are [`F`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Large;

impl Large {
    #[inline(always)]
    fn mul_add(self, a: F, b: F, c: F) -> F {
        a * b + c
    }
}

impl Field for Large {
    type Element = F;
    type Domain = Arc<Domain>;

    fn order(self) -> u32 {
        P
    }

    #[inline(always)]
    fn element(self, number: u32) -> F {
        // Multiplying by the element of 2^32 gives Montgomery's form without a division.
        F::from_residue(number) * const { F::new(F::ONE.residue()) }
    }

    #[inline(always)]
    fn number(self, element: F) -> u32 {
        element.value()
    }

    fn point(self, domain: &Arc<Domain>, point: usize) -> F {
        domain.element(point)
    }

    #[inline(always)]
    fn add(self, a: F, b: F) -> F {
        a + b
    }

    #[inline(always)]
    fn sub(self, a: F, b: F) -> F {
        a - b
    }

    #[inline(always)]
    fn mul(self, a: F, b: F) -> F {
        a * b
    }

    elementwise!();

    fn sample(self, stream: &Keystream, out: &mut [F]) {
        /// Each tile reads its own part of the stream, so tiles can be made side by side.
        const TILE: usize = 1 << 16;
        out.par_chunks_mut(TILE).enumerate().for_each(
            |(tile, out)| dispatch!(level(), simd => sample_tile(simd, stream, (tile as u64) << 32, out)),
        );
    }

    fn packed_len(self, len: usize) -> usize {
        size_of::<F>() * len
    }

    fn pack(self, elements: &[F], out: &mut [u8]) {
        out.copy_from_slice(bytemuck::cast_slice(elements));
    }

    fn unpack(self, bytes: &[u8], out: &mut [F]) -> Option<()> {
        F::slice(&bytes[..size_of_val(out)]).map(|elements| out.copy_from_slice(elements))
    }

    fn interpolate(
        self,
        domain: &Arc<Domain>,
        known: &[usize],
        wanted: &[usize],
        inputs: &[Values<F>],
        outputs: Vec<&mut [F]>,
    ) {
        Interpolator::new(domain, known, wanted.iter().copied()).apply(inputs, outputs);
    }

    /// The matrix is Cauchy's, so the domain needs a point for each input and each output.
    fn extract(self, domain: &Arc<Domain>, inputs: &[Values<F>], outputs: Vec<&mut [F]>) {
        let points = Vec::from_iter(0..inputs.len() + outputs.len());
        assert!(points.len() <= domain.size());
        self.interpolate(domain, &points[..inputs.len()], &points[inputs.len()..], inputs, outputs);
    }

    fn combine(self, matrix: &[F], inputs: &[&[F]], outputs: Vec<&mut [F]>) {
        outputs.into_par_iter().zip(matrix.par_chunks(inputs.len())).for_each(|(out, weights)| {
            out.fill(F::ZERO);
            elementwise!(for (terms, &weight) in inputs.iter().zip(weights) => {
                out.iter_mut().zip(*terms).for_each(|(sum, &term)| *sum += term * weight)
            });
        });
    }

    fn fold_challenges(self, len: usize, outputs: usize) -> usize {
        len + outputs
    }

    /// The matrix is Toeplitz: each row is the one before, moved on by one challenge.
    fn fold(self, challenges: &[F], bits: &[F], others: &[F], sums: &mut [F]) {
        let mut elements = Wiped::from([bits, others].concat());
        self.bit_defects(bits, &mut elements);
        for (row, sum) in sums.iter_mut().enumerate() {
            let products =
                elements.iter().zip(&challenges[row..]).map(|(&a, &b)| u64::from((a * b).residue()));
            let total: u64 = vectorized(
                #[inline(always)]
                || products.sum(),
            );
            *sum += F::from_residue((total % u64::from(P)) as u32);
        }
    }

    fn convolve(self, a: &[F], b: &[F]) -> Vec<F> {
        let len = a.len() + b.len() - 1;
        if a.len().min(b.len()) <= 128 {
            return schoolbook(self, a, b);
        }
        // The field has no transform this long.
        if len > 1 << 24 {
            let (long, short) = if a.len() > b.len() { (a, b) } else { (b, a) };
            let (low, high) = long.split_at(long.len() / 2);
            let mut product = self.convolve(low, short);
            product.resize(len, F::ZERO);
            self.add_to(&mut product[low.len()..], &self.convolve(high, short));
            return product;
        }
        let (size, mut product) = (len.next_power_of_two(), vec![F::ZERO; len.next_power_of_two()]);
        let root = F::root_of_unity(size);
        let [a, b] = [a, b].map(|factor| transform([factor, &product[factor.len()..]].concat(), root));
        self.add_products(&mut product, &a, &b);
        let scale = F::new(size as u32).inverse();
        transform(product, root.inverse()).into_iter().take(len).map(|term| term * scale).collect()
    }
}

/// A polynomial's values at all powers of `root`, by Pease's form of the fast transform, whose layers are all alike.
fn transform(mut values: Vec<F>, root: F) -> Vec<F> {
    let (size, mut next) = (values.len(), values.clone());
    let mut twiddles =
        Vec::from_iter(std::iter::successors(Some(F::ONE), |&power| Some(power * root)).take(size / 2));
    for layer in 0..size.ilog2() {
        twiddles.chunks_mut(1 << layer).for_each(|run| run.fill(run[0]));
        let (low, high) = values.split_at(size / 2);
        let butterflies = next.as_chunks_mut().0.iter_mut().zip(low.iter().zip(high).zip(&twiddles));
        elementwise!(for (out, ((&a, &b), &twiddle)) in butterflies => *out = [a + b, (a - b) * twiddle]);
        std::mem::swap(&mut values, &mut next);
    }
    (0..size).map(|at| values[at.reverse_bits() >> (usize::BITS - size.ilog2())]).collect()
}

/// Exactly uniform elements, by rejection. The time taken depends only on the rejected words.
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
    wipe(&mut random);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::tests::on_every_level;
    use crate::vector::sample;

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
