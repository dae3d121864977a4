//! Shamir sharing of short seeds. No branch or address depends on a secret.

use bytemuck::{Pod, Zeroable};
use hushsum_math::simd::vectorized;
use hushsum_math::{F, Wiped, vector};
use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

use crate::Rng;
use crate::crypto::Secret;

/// Field elements in a seed: 154 bits.
const LIMBS: usize = 5;

/// A seed, or one share of it. It is only bytes until [`limbs`](Self::limbs) has checked it.
#[derive(Clone, Copy, Pod, Zeroable, Zeroize, Serialize, Deserialize)]
#[repr(transparent)]
pub(super) struct Share(#[serde(with = "serde_bytes")] [u8; 4 * LIMBS]);

impl Share {
    pub fn random(rng: &mut Rng) -> Self {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&vector::sample(&rng.secret().keystream(), LIMBS)))
    }

    /// A key for each label and context.
    pub fn derive(&self, label: &str, context: &impl Serialize) -> Secret {
        Secret::new(std::array::from_fn(|at| self.0.get(at).copied().unwrap_or(0))).derive(label, context)
    }

    pub fn limbs(&self) -> Option<&[F]> {
        F::slice(&self.0)
    }
}

/// A holder has the same point for every dealer, so that Lagrange weights serve many secrets.
fn points(holders: &[usize]) -> Vec<F> {
    holders.iter().map(|&holder| F::new(holder as u32 + 1)).collect()
}

/// One share for each holder; any `threshold` of them give the seed, and fewer say nothing about it.
pub(super) fn deal(seed: &Share, threshold: usize, holders: &[usize], rng: &mut Rng) -> Wiped<Share> {
    let points = points(holders);
    let (mut shares, mut values) = (Wiped::<Share>::zeros(holders.len()), Wiped::<F>::zeros(holders.len()));
    for (limb, constant) in bytemuck::cast::<Share, [F; LIMBS]>(*seed).iter().enumerate() {
        let coefficients = vector::sample(&rng.secret().keystream(), threshold - 1);
        values.fill(F::ZERO);
        vectorized(
            #[inline(always)]
            || {
                for &coefficient in coefficients.iter().chain([constant]) {
                    for (value, &point) in values.iter_mut().zip(&points) {
                        *value = *value * point + coefficient;
                    }
                }
            },
        );
        for (share, &value) in shares.iter_mut().zip(values.iter()) {
            bytemuck::cast_mut::<Share, [F; LIMBS]>(share)[limb] = value;
        }
    }
    shares
}

/// Rebuilds seeds, and keeps its Lagrange weights while the holders stay the same.
#[derive(Default)]
pub(super) struct Reconstructor {
    holders: Vec<usize>,
    weights: Vec<F>,
}

impl Reconstructor {
    /// The seed behind the checked shares of these distinct holders.
    pub fn reconstruct(&mut self, holders: Vec<usize>, shares: &[&Share]) -> Share {
        if holders != self.holders {
            (self.weights, self.holders) = (weights_at_zero(&points(&holders)), holders);
        }
        let mut seed = [F::ZERO; LIMBS];
        for (&share, &weight) in shares.iter().zip(&self.weights) {
            let limbs: &[F; LIMBS] = bytemuck::cast_ref(share);
            seed.iter_mut().zip(limbs).for_each(|(sum, &limb)| *sum += limb * weight);
        }
        bytemuck::cast(seed)
    }
}

fn weights_at_zero(points: &[F]) -> Vec<F> {
    let mut denominators = vec![F::ONE; points.len()];
    vectorized(
        #[inline(always)]
        || {
            for &other in points {
                for (product, &own) in denominators.iter_mut().zip(points) {
                    *product = *product * if own == other { own } else { other - own };
                }
            }
        },
    );
    let numerator = points.iter().fold(F::ONE, |product, &point| product * point);
    denominators.into_iter().map(|denominator| numerator * denominator.inverse()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_threshold_gives_the_seed_and_one_less_does_not() {
        let (mut rng, mut reconstructor) = (Rng::insecure_from_seed(1), Reconstructor::default());
        let holders: Vec<usize> = (0..50).map(|i| i * 331).collect();
        for (threshold, first) in [(1, 0), (2, 7), (33, 0), (33, 17), (50, 0)] {
            let seed = Share::random(&mut rng);
            let shares = deal(&seed, threshold, &holders, &mut rng);
            let mut from = |count: usize| {
                let chosen: Vec<&Share> = shares[first..][..count].iter().collect();
                reconstructor.reconstruct(holders[first..][..count].to_vec(), &chosen).0
            };
            assert_eq!(from(threshold), seed.0);
            assert!(from(threshold - 1).chunks(4).zip(seed.0.chunks(4)).all(|(a, b)| a != b));
        }
    }
}
