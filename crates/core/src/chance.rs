//! Seeded shuffles, and the odds that one puts too many faulty parties together.

use crate::Seed;
use crate::crypto::{Digest, Secret};

/// The most parties that a plan may have.
pub const MAX_PARTIES: usize = 1 << 24;

impl Seed {
    /// A plan is unsafe for a share of at most `2^-security_bits` of all seeds. Whoever can grind
    /// the seed is granted 2^64 tries, which leaves 2^-40.
    pub fn security_bits(self) -> u32 {
        match self {
            Self::Beacon => 40,
            Self::Roster => 104,
        }
    }

    /// The share of all seeds for which a plan may be unsafe.
    pub fn risk(self) -> f64 {
        0.5f64.powi(self.security_bits() as i32)
    }
}

/// The first `take` parties of a uniform shuffle of `0..parties`; each `purpose` gives another.
pub(crate) fn shuffle(seed: &Digest, purpose: (&str, usize), parties: usize, take: usize) -> Vec<usize> {
    let mut random = vec![0u128; take];
    Secret::new(*seed).derive("shuffle", &purpose).keystream().fill(0, bytemuck::cast_slice_mut(&mut random));
    let mut order: Vec<usize> = (0..parties).collect();
    for (at, random) in random.into_iter().enumerate() {
        // Reducing 128 bits leaves a bias of at most 2^-104 of each choice's own probability.
        order.swap(at, at + (random % (parties - at) as u128) as usize);
    }
    order.truncate(take);
    order
}

/// The number of marked parties in a uniform sample without replacement.
#[derive(Debug, Clone, Copy)]
pub struct Hypergeometric {
    /// The parties to draw from.
    pub parties: usize,
    /// How many of them are marked.
    pub marked: usize,
    /// How many are drawn.
    pub drawn: usize,
}

impl Hypergeometric {
    /// The probability of more than `most` marked parties.
    pub fn above(self, most: usize) -> f64 {
        let (tail, total) = self.weights().fold((0.0, 0.0), |(tail, total), (count, weight)| {
            (if count > most { tail + weight } else { tail }, total + weight)
        });
        tail / total
    }

    /// The least count that is exceeded with probability at most `risk`.
    pub fn most(self, risk: f64) -> usize {
        let weights: Vec<(usize, f64)> = self.weights().collect();
        let allowed = risk * weights.iter().map(|(_, weight)| weight).sum::<f64>();
        let mut tail = 0.0;
        let last = weights.iter().find(|(_, weight)| {
            tail += weight;
            tail > allowed
        });
        last.map_or(0, |&(count, _)| count)
    }

    /// Each count, from the highest down, with its probability relative to the likeliest one. Ratios
    /// of neighbours are exact to rounding; counts below 10^-300 of the likeliest are left out.
    fn weights(self) -> impl Iterator<Item = (usize, f64)> {
        let Self { parties, marked, drawn } = self;
        let (lowest, highest) = ((drawn + marked).saturating_sub(parties), drawn.min(marked));
        let next_over_this = move |count: usize| {
            let ways_up = (marked - count) as f64 * (drawn - count) as f64;
            ways_up / ((count + 1) as f64 * (parties + count + 1 - marked - drawn) as f64)
        };
        let likeliest = ((drawn as u64 + 1) * (marked as u64 + 1) / (parties as u64 + 2)) as usize;
        let (mut top, mut weight) = (likeliest, 1.0);
        while top < highest && weight > 1e-300 {
            (top, weight) = (top + 1, weight * next_over_this(top));
        }
        std::iter::successors(Some((top, weight)), move |&(count, weight)| {
            let matters = count > lowest && (count > likeliest || weight > 1e-300);
            matters.then(|| (count - 1, weight / next_over_this(count - 1)))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shuffle_is_a_fair_permutation() {
        let mut first = [0; 5];
        for purpose in 0..5000 {
            let mut order = shuffle(&[0; 32], ("test", purpose), 5, 5);
            first[order[0]] += 1;
            order.sort();
            assert_eq!(order, [0, 1, 2, 3, 4]);
        }
        assert!(first.iter().all(|count| (900..1100).contains(count)), "{first:?}");
    }

    #[test]
    fn small_tails_are_those_counted_by_hand() {
        // Of the 120 ways to draw 3 from 10, 4 hold three of the 4 marked, and 36 hold two.
        let draw = Hypergeometric { parties: 10, marked: 4, drawn: 3 };
        assert!((draw.above(1) - 40.0 / 120.0).abs() < 1e-15);
        assert_eq!(draw.above(3), 0.0);
        assert_eq!([0.01, 0.04, 0.4].map(|risk| draw.most(risk)), [3, 2, 1]);
        assert_eq!(Hypergeometric { parties: 10, marked: 4, drawn: 10 }.most(1e-30), 4);
    }
}
