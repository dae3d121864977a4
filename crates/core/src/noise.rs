//! Pseudorandom numbers for the values of an update: the dither of random rounding, and the coins that break ties.

use hushsum_math::{Keystream, Wiped, wipe};
use rayon::prelude::*;

use crate::crypto::{Digest, Secret, hash};
use crate::encoding::BLOCK;
use crate::{Layout, Update};

/// One number for each value of each tensor.
///
/// Tensors with equal contents get the same numbers. So tied weights stay equal even if they come as separate
/// copies, as they do from Flower.
pub(crate) struct Noise {
    stream: Keystream,
    /// For each tensor, the block of the stream at which its numbers start.
    starts: Wiped<u64>,
}

impl Noise {
    /// The private noise with which a party rounds the update that has this `digest`.
    ///
    /// It is unrelated between updates, and a run without cryptography can repeat it. If it also depended on
    /// the party, a sum would show who sent an update that is known.
    pub fn dither(update: &Update, digest: &Digest) -> Self {
        Self { stream: Secret::new(*digest).derive("dither", &()).keystream(), starts: by_contents(update) }
    }

    /// The public coins of the aggregation `id`, which every party draws alike.
    pub fn coins(id: &str, layout: &Layout, base: Option<&Update>) -> Self {
        let by_position = || Vec::from_iter((0..layout.tensors().len() as u64).map(|at| at << 38)).into();
        let starts = base.map_or_else(by_position, by_contents);
        Self { stream: Secret::new(hash("coins", &id)).keystream(), starts }
    }

    /// The numbers for at most a block of one tensor, from its value `start` on.
    pub fn fill(&self, tensor: usize, start: usize, numbers: &mut [u32]) {
        const PER_BLOCK: usize = Keystream::BLOCK / size_of::<u32>();
        let skipped = start % PER_BLOCK;
        let drawn = &mut [0; BLOCK + PER_BLOCK][..skipped + numbers.len()];
        self.stream.fill(self.starts[tensor] + (start / PER_BLOCK) as u64, bytemuck::cast_slice_mut(drawn));
        numbers.copy_from_slice(&drawn[skipped..]);
        wipe(drawn);
    }
}

impl std::fmt::Debug for Noise {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Noise").finish_non_exhaustive()
    }
}

/// A place in the first half of the stream for each tensor. The stream is so long that no two overlap.
fn by_contents(update: &Update) -> Wiped<u64> {
    update.tensors().par_iter().map(|tensor| tensor.checksum() as u64 >> 1).collect::<Vec<_>>().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Tensor;

    #[test]
    fn a_values_number_depends_on_its_tensors_contents_and_not_on_the_cut() {
        let tensors = [("a", 1f32), ("b", 1.0), ("c", 2.0)].map(|(name, x)| (name, Tensor::from(vec![x; 9])));
        let noise = Noise::dither(&Update::new(tensors).unwrap(), &[0; 32]);
        let numbers = |tensor, start| {
            let mut numbers = vec![0; 9 - start];
            noise.fill(tensor, start, &mut numbers);
            numbers
        };
        assert_eq!(numbers(0, 0)[5..], numbers(1, 5));
        assert_ne!(numbers(0, 0), numbers(2, 0));
    }
}
