//! Prime fields of 3 to 8 bits, for committees with fewer members than the field has elements.
//!
//! An element is one byte in memory, and only its bits in a message. The points are the elements themselves.

mod matrix;
mod pack;

use fearless_simd::prelude::*;
use fearless_simd::u8x64;
use serde::Serialize;

use crate::field::{elementwise, schoolbook};
use crate::simd::{dispatch, level};
use crate::{Field, Keystream, Values, Wiped, wipe};

/// The elements in a SIMD vector.
const LANES: usize = 64;

/// The largest prime of each length in bits, since it needs the fewest repetitions of a test. There is also 181, the
/// largest for which AVX2 can multiply bytes directly.
const PRIMES: [u8; 7] = [7, 13, 31, 61, 127, 181, 251];

/// The integers modulo a small prime.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(transparent)]
pub struct Small {
    prime: u8,
    /// `2^16 / prime`, for Barrett's reduction.
    #[serde(skip)]
    reciprocal: u16,
}

impl Small {
    /// All of these fields, the smallest first.
    pub fn all() -> impl Iterator<Item = Self> {
        PRIMES.into_iter().map(|prime| Self { prime, reciprocal: u16::MAX / u16::from(prime) })
    }

    /// The smallest one with at least this many elements.
    pub fn with_points(points: usize) -> Option<Self> {
        Self::all().find(|field| usize::from(field.prime) >= points)
    }

    /// The bits of an element.
    pub fn bits(self) -> u32 {
        self.prime.ilog2() + 1
    }

    #[inline(always)]
    fn mul_add(self, a: u8, b: u8, c: u8) -> u8 {
        let (wide, prime) = (u16::from(a) * u16::from(b) + u16::from(c), u16::from(self.prime));
        let rest = wide - ((u32::from(wide) * u32::from(self.reciprocal)) >> 16) as u16 * prime;
        rest.min(rest.wrapping_sub(prime)) as u8
    }

    /// For each of the `points`, the product of its differences from all `known` points but itself.
    fn differences(self, points: &[u8], known: &[u8]) -> Vec<u8> {
        let mut products = vec![1; points.len().next_multiple_of(LANES)];
        // Whole vectors are faster than a loop's tail.
        let points: Vec<u8> = points.iter().copied().chain([0; LANES]).collect();
        for &other in known {
            let pairs = products.iter_mut().zip(&points);
            elementwise!(for (product, &point) in pairs => *product = self.mul(*product, self.sub(point, other).max(1)));
        }
        products
    }

    /// Lagrange's weights, with a row for each of the `wanted` points, none of which is `known`.
    fn lagrange(self, known: &[u8], wanted: &[u8]) -> Vec<u8> {
        let (prime, mut inverses) = (usize::from(self.prime), [1; 256]);
        for x in 2..prime {
            inverses[x] = self.mul((prime - prime / x) as u8, inverses[prime % x]);
        }
        let (below, above) = (self.differences(known, known), self.differences(wanted, known));
        let row = |(&point, above): (&u8, u8)| {
            let weight = move |(&other, &below): (&u8, &u8)| {
                self.mul(above, inverses[usize::from(self.mul(below, self.sub(point, other)))])
            };
            known.iter().zip(&below).map(weight)
        };
        wanted.iter().zip(above).flat_map(row).collect()
    }

    /// Rejects the bytes whose low bits are no element. A byte modulo the prime would favour the low elements.
    /// The time taken depends only on the rejected bytes.
    #[inline(always)]
    fn sample_on<S: Simd>(self, simd: S, stream: &Keystream, mut out: &mut [u8]) {
        let (mut random, mut block) = ([[0; LANES]; 64], 0);
        while !out.is_empty() {
            let random = &mut random[..(out.len() / 32 + 1).min(64)];
            stream.fill(block, random.as_flattened_mut());
            block += (size_of_val(random) / Keystream::BLOCK) as u64;
            for bytes in random {
                let candidates = u8x64::load_array_ref(simd, bytes) & (u8::MAX >> (8 - self.bits()));
                let are_elements = candidates.simd_lt(self.prime);
                store(candidates.compress(are_elements), out);
                let filled = (are_elements.to_bitmask().count_ones() as usize).min(out.len());
                out = &mut out[filled..];
            }
        }
        wipe(&mut random);
    }
}

impl Field for Small {
    type Element = u8;
    type Domain = ();

    fn order(self) -> u32 {
        self.prime.into()
    }

    #[inline(always)]
    fn element(self, number: u32) -> u8 {
        number as u8
    }

    #[inline(always)]
    fn number(self, element: u8) -> u32 {
        element.into()
    }

    fn point(self, (): &(), point: usize) -> u8 {
        point as u8
    }

    #[inline(always)]
    fn add(self, a: u8, b: u8) -> u8 {
        self.sub(a, self.prime.wrapping_sub(b))
    }

    #[inline(always)]
    fn sub(self, a: u8, b: u8) -> u8 {
        a.wrapping_sub(b).wrapping_add(self.prime & u8::from(a < b).wrapping_neg())
    }

    #[inline(always)]
    fn mul(self, a: u8, b: u8) -> u8 {
        self.mul_add(a, b, 0)
    }

    elementwise!();

    fn sample(self, stream: &Keystream, out: &mut [u8]) {
        dispatch!(level(), simd => self.sample_on(simd, stream, out));
    }

    fn packed_len(self, len: usize) -> usize {
        len.div_ceil(8) * self.bits() as usize
    }

    fn pack(self, elements: &[u8], out: &mut [u8]) {
        assert_eq!(out.len(), self.packed_len(elements.len()));
        dispatch!(level(), simd => pack::pack(simd, self.bits() as usize, elements, out));
    }

    fn unpack(self, bytes: &[u8], out: &mut [u8]) -> Option<()> {
        assert!(bytes.len() >= self.packed_len(out.len()));
        let highest = dispatch!(level(), simd => pack::unpack(simd, self.bits() as usize, bytes, out));
        (highest < self.prime).then_some(())
    }

    fn interpolate(
        self,
        (): &(),
        known: &[usize],
        wanted: &[usize],
        inputs: &[Values<u8>],
        outputs: Vec<&mut [u8]>,
    ) {
        let (mut points, mut computed) = (Vec::new(), Vec::new());
        for (&point, out) in wanted.iter().zip(outputs) {
            match known.iter().position(|&other| other == point) {
                Some(input) => matrix::copy(inputs[input], out),
                None => {
                    points.push(point as u8);
                    computed.push(out);
                }
            }
        }
        let known: Vec<u8> = known.iter().map(|&point| point as u8).collect();
        matrix::multiply(self, &self.lagrange(&known, &points), inputs, computed);
    }

    /// The matrix is Vandermonde's.
    fn extract(self, (): &(), inputs: &[Values<u8>], outputs: Vec<&mut [u8]>) {
        let next = |powers: &Vec<u8>| Some((0..).zip(powers).map(|(x, &power)| self.mul(x, power)).collect());
        let rows = std::iter::successors(Some(vec![1; inputs.len()]), next).take(outputs.len());
        matrix::multiply(self, &Vec::from_iter(rows.flatten()), inputs, outputs);
    }

    fn combine(self, matrix: &[u8], inputs: &[&[u8]], outputs: Vec<&mut [u8]>) {
        matrix::multiply(
            self,
            matrix,
            &Vec::from_iter(inputs.iter().copied().map(Values::Elements)),
            outputs,
        );
    }

    fn fold_challenges(self, len: usize, outputs: usize) -> usize {
        matrix::fold_challenges(len, outputs)
    }

    fn fold(self, challenges: &[u8], bits: &[u8], others: &[u8], sums: &mut [u8]) {
        matrix::fold(self, challenges, bits, others, sums);
    }

    fn convolve(self, a: &[u8], b: &[u8]) -> Vec<u8> {
        schoolbook(self, a, b)
    }
}

/// The first vector of `bytes`, with zeros where they run out.
#[inline(always)]
fn load<S: Simd>(simd: S, bytes: &[u8]) -> u8x64<S> {
    #[cold]
    fn padded(bytes: &[u8]) -> [u8; LANES] {
        let mut padded = [0; LANES];
        padded[..bytes.len()].copy_from_slice(bytes);
        padded
    }
    match bytes.first_chunk() {
        Some(whole) => u8x64::load_array_ref(simd, whole),
        None => u8x64::load_array(simd, padded(bytes)),
    }
}

/// Writes as much of a vector as fits.
#[inline(always)]
fn store<S: Simd>(vector: u8x64<S>, out: &mut [u8]) {
    #[cold]
    #[inline(never)]
    fn partly(vector: [u8; LANES], out: &mut [u8]) {
        out.copy_from_slice(&vector[..out.len()]);
    }
    match out.first_chunk_mut() {
        Some(whole) => *whole = vector.to_array(),
        None => partly(vector.to_array(), out),
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::simd::tests::on_every_level;

    fn sample(field: Small, seed: [u8; 32], len: usize) -> Vec<u8> {
        let mut out = vec![0; len];
        field.sample(&Keystream::new(&seed), &mut out);
        out
    }

    /// A byte modulo 7 would give a statistic of about 360 here, and modulo 251 of about 36,000.
    #[test]
    fn samples_are_uniform() {
        for field in Small::all() {
            let (all, p) = (on_every_level(|| sample(field, [9; 32], 2_000_000)), f64::from(field.prime));
            assert_eq!(sample(field, [9; 32], 77), all[..77]);
            let mut counts = vec![0.0; field.prime.into()];
            all.iter().for_each(|&element| counts[usize::from(element)] += 1.0);
            let expected = all.len() as f64 / p;
            let chi_squared: f64 = counts.iter().map(|count| (count - expected).powi(2) / expected).sum();
            assert!(chi_squared < p + 6.0 * (2.0 * p).sqrt(), "{field:?}: {chi_squared}");
        }
    }

    /// If each output were a product of one challenge from each level, a lone error would vanish from all three
    /// with a chance of (13/49)^3, which is 750 times here.
    #[test]
    fn an_error_vanishes_from_a_fold_no_more_often_than_the_bound() {
        let (field, rng) = (Small::with_points(7).unwrap(), &mut StdRng::seed_from_u64(1));
        for places in [&[700][..], &[3, 3 + 256], &[0, 64, 256, 256 + 64]] {
            let errors = Vec::from_iter((0..1000).map(|at| u8::from(places.contains(&at))));
            let vanishes = |_: &u32| {
                let mut sums = [0; 3];
                field.fold(
                    &sample(field, rng.random(), field.fold_challenges(1000, 3)),
                    &[],
                    &errors,
                    &mut sums,
                );
                sums == [0; 3]
            };
            let bound = 40_000 * 2 / 343;
            assert!((0..40_000).filter(vanishes).count() < bound + 50, "{places:?}");
        }
    }
}
