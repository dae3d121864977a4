//! The 31-bit KoalaBear field, and its extension of degree 4. No operation branches on a value.

use std::ops::{Add, AddAssign, Mul, Sub};

use bytemuck::{Pod, Zeroable};
use serde::{Deserialize, Serialize};

/// The modulus, `2^31 - 2^24 + 1`.
pub const P: u32 = 0x7f00_0001;

/// The inverse of [`P`] modulo 2^32.
pub(crate) const P_INVERSE: u32 = 0x8100_0001;

/// A field element `x`, held and sent in Montgomery form: the little-endian residue of `x * 2^32`.
///
/// It has no alignment, so that the bytes of a message can be used as elements without a copy.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable, Serialize, Deserialize)]
#[repr(transparent)]
pub struct F([u8; 4]);

impl F {
    /// Zero.
    pub const ZERO: Self = Self::new(0);
    /// One.
    pub const ONE: Self = Self::new(1);
    /// An element holds any number of this many bits.
    pub const BITS: u32 = 30;

    /// `value` modulo [`P`].
    pub const fn new(value: u32) -> Self {
        Self::from_residue((((value as u64) << 32) % P as u64) as u32)
    }

    /// The number in `0..P` that this element stands for.
    #[inline(always)]
    pub fn value(self) -> u32 {
        Self::reduce(self.residue().into()).residue()
    }

    /// The element that is stored as `residue`, which must be below [`P`].
    #[inline(always)]
    pub const fn from_residue(residue: u32) -> Self {
        Self(residue.to_le_bytes())
    }

    /// The stored form.
    #[inline(always)]
    pub const fn residue(self) -> u32 {
        u32::from_le_bytes(self.0)
    }

    /// Views untrusted bytes as elements, if they are whole and canonical.
    pub fn slice(bytes: &[u8]) -> Option<&[Self]> {
        let elements: &[Self] = bytemuck::try_cast_slice(bytes).ok()?;
        let highest = crate::simd::vectorized(
            #[inline(always)]
            || elements.iter().fold(0, |highest, element| element.residue().max(highest)),
        );
        (highest < P).then_some(elements)
    }

    /// This element to a public power.
    fn pow(self, exponent: usize) -> Self {
        let bits = (0..usize::BITS - exponent.leading_zeros()).rev();
        bits.fold(
            Self::ONE,
            |power, bit| if exponent >> bit & 1 == 1 { power * power * self } else { power * power },
        )
    }

    /// The inverse; zero for zero.
    pub fn inverse(self) -> Self {
        self.pow(P as usize - 2)
    }

    /// A generator of the subgroup of this order, a power of two up to 2^24.
    pub(crate) fn root_of_unity(order: usize) -> Self {
        Self::new(3).pow((P as usize - 1) / order)
    }

    /// Montgomery reduction of a sum of up to four products.
    #[inline(always)]
    fn reduce(wide: u64) -> Self {
        let multiple = u64::from((wide as u32).wrapping_mul(P_INVERSE)) * u64::from(P);
        Self::below_twice_p((wide >> 32) as u32) - Self::from_residue((multiple >> 32) as u32)
    }

    #[inline(always)]
    fn below_twice_p(residue: u32) -> Self {
        Self::above_minus_p(residue.wrapping_sub(P))
    }

    #[inline(always)]
    fn above_minus_p(residue: u32) -> Self {
        Self::from_residue(residue.wrapping_add(P & (residue as i32 >> 31) as u32))
    }
}

impl Add for F {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::below_twice_p(self.residue() + other.residue())
    }
}

impl AddAssign for F {
    #[inline(always)]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for F {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self::above_minus_p(self.residue().wrapping_sub(other.residue()))
    }
}

impl Mul for F {
    type Output = Self;

    #[inline(always)]
    fn mul(self, other: Self) -> Self {
        Self::reduce(u64::from(self.residue()) * u64::from(other.residue()))
    }
}

/// One element, or a vector of them: what the extension's arithmetic is built on.
pub trait Limb: Copy + Add<Output = Self> + Sub<Output = Self> {
    /// A sum of four products, reduced once.
    fn dot(a: [Self; 4], b: [Self; 4]) -> Self;
}

impl Limb for F {
    #[inline(always)]
    fn dot(a: [Self; 4], b: [Self; 4]) -> Self {
        let product = |i: usize| u64::from(a[i].residue()) * u64::from(b[i].residue());
        Self::reduce(product(0) + product(1) + product(2) + product(3))
    }
}

/// An element of `F[x] / (x^4 - 3)`, a field of about 2^124 elements, from which challenges are drawn.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Ext<T = F>(pub [T; 4]);

impl Ext {
    /// Zero.
    pub const ZERO: Self = Self([F::ZERO; 4]);
    /// One.
    pub const ONE: Self = Self([F::ONE, F::ZERO, F::ZERO, F::ZERO]);

    /// A nearly uniform element, from uniform bytes.
    pub(crate) fn from_hash(bytes: [u8; 32]) -> Self {
        let words: [u64; 4] = bytemuck::cast(bytes);
        Self(words.map(|word| F::from_residue((word % u64::from(P)) as u32)))
    }

    /// The sum of the products of two sequences.
    pub(crate) fn dot(a: &[Self], b: &[Self]) -> Self {
        a.iter().zip(b).map(|(&a, &b)| a * b).sum()
    }

    /// `1, self, self^2` and so on.
    pub(crate) fn powers(self) -> impl Iterator<Item = Self> {
        std::iter::successors(Some(Self::ONE), move |&power| Some(power * self))
    }
}

impl<T: Limb> Add for Ext<T> {
    type Output = Self;

    #[inline(always)]
    fn add(self, Self(b): Self) -> Self {
        let a = self.0;
        Self([a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]])
    }
}

impl<T: Limb> Sub for Ext<T> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, Self(b): Self) -> Self {
        let a = self.0;
        Self([a[0] - b[0], a[1] - b[1], a[2] - b[2], a[3] - b[3]])
    }
}

impl<T: Limb> Mul for Ext<T> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, Self([b0, b1, b2, b3]): Self) -> Self {
        // Terms of degree 4 and up wrap around with a factor of 3.
        let (w1, w2, w3) = (b1 + b1 + b1, b2 + b2 + b2, b3 + b3 + b3);
        Self([
            T::dot(self.0, [b0, w3, w2, w1]),
            T::dot(self.0, [b1, b0, w3, w2]),
            T::dot(self.0, [b2, b1, b0, w3]),
            T::dot(self.0, [b3, b2, b1, b0]),
        ])
    }
}

impl Mul<F> for Ext {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: F) -> Self {
        Self(self.0.map(|limb| limb * factor))
    }
}

impl std::iter::Sum for Ext {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use rand::prelude::*;

    use super::*;

    /// Random elements, a quarter of them at the edges of the range.
    pub fn elements(rng: &mut StdRng, len: usize) -> Vec<F> {
        let mut residue = || match rng.random_ratio(1, 4) {
            true => [0, 1, P - 2, P - 1][rng.random_range(0..4)],
            false => rng.random_range(0..P),
        };
        (0..len).map(|_| F::from_residue(residue())).collect()
    }

    #[test]
    fn agrees_with_integers_modulo_p() {
        let p = u64::from(P);
        for pair in elements(&mut StdRng::seed_from_u64(1), 4000).chunks(2) {
            let (a, b) = (pair[0], pair[1]);
            let (x, y) = (u64::from(a.value()), u64::from(b.value()));
            let values = [a + b, a - b, a * b].map(|result| u64::from(result.value()));
            assert_eq!(values, [(x + y) % p, (x + p - y) % p, x * y % p]);
            assert_eq!(F::new(a.value()), a);
            assert_eq!(a * a.inverse() * a, a);
        }
    }

    #[test]
    fn the_extension_is_a_field() {
        // As 4 divides p - 1, x^4 - 3 is irreducible exactly if 3 is not a square.
        assert_eq!(F::root_of_unity(2), F::ZERO - F::ONE);
        for limbs in elements(&mut StdRng::seed_from_u64(2), 4000).chunks(8) {
            let mut expected = [F::ZERO; 4];
            for (i, j) in (0..16).map(|at| (at / 4, at % 4)) {
                expected[(i + j) % 4] += limbs[i] * limbs[4 + j] * F::new(if i + j < 4 { 1 } else { 3 });
            }
            let pair: &[Ext] = bytemuck::cast_slice(limbs);
            assert_eq!(pair[0] * pair[1], Ext(expected));
        }
    }

    #[test]
    fn only_whole_canonical_elements_are_read() {
        assert!(F::slice(&(P - 1).to_le_bytes()).is_some());
        assert!(F::slice(&P.to_le_bytes()).is_none());
        assert!(F::slice(&[0; 5]).is_none());
    }
}
