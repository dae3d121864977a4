//! Field arithmetic on sixteen SIMD lanes. The width is the same on every instruction set, so all of them
//! compute the same bytes.

use std::ops::{Add, Sub};

use fearless_simd::prelude::*;
use fearless_simd::{mask32x16, u32x16, u64x8};

use crate::large::element::{Ext, F, Limb, P, P_INVERSE};

/// Elements in a vector.
pub const LANES: usize = 16;

/// A vector in memory.
pub type Lanes = [F; LANES];

/// A vector in registers.
#[derive(Clone, Copy)]
pub struct Packed<S: Simd>(u32x16<S>);

impl<S: Simd> Packed<S> {
    #[inline(always)]
    pub fn splat(simd: S, element: F) -> Self {
        Self(u32x16::splat(simd, element.residue()))
    }

    #[inline(always)]
    pub fn load(simd: S, lanes: &Lanes) -> Self {
        Self(u32x16::load_array(simd, bytemuck::cast(*lanes)))
    }

    #[inline(always)]
    pub fn lanes(self) -> Lanes {
        bytemuck::cast(self.0.to_array())
    }

    /// Keeps the lanes whose bit is set, and zeroes the others.
    #[inline(always)]
    pub fn only(self, bits: u16) -> Self {
        let simd = self.0.simd;
        Self(mask32x16::from_bitmask(simd, bits.into()).select(self.0, u32x16::splat(simd, 0)))
    }

    /// Shoup's multiplication, which is cheaper than Montgomery's where a factor is reused.
    #[inline(always)]
    pub fn scale(self, factor: Factor) -> Self {
        let Wide { even, odd } = Wide::product(self, Self(u32x16::splat(self.0.simd, factor.quotient)));
        Self::below_twice_p(self.0 * factor.value - high_halves(even, odd) * P)
    }

    /// `(self - other) * factor`, with one reduction less.
    #[inline(always)]
    pub fn scale_difference(self, other: Self, factor: Factor) -> Self {
        Self(self.0 - other.0 + P).scale(factor)
    }

    #[inline(always)]
    fn below_twice_p(residues: u32x16<S>) -> Self {
        Self(residues.min(residues - P))
    }
}

impl<S: Simd> Add for Packed<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self::below_twice_p(self.0 + other.0)
    }
}

impl<S: Simd> Sub for Packed<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        let difference = self.0 - other.0;
        Self(difference.min(difference + P))
    }
}

impl<S: Simd> Limb for Packed<S> {
    #[inline(always)]
    fn dot(a: [Self; 4], b: [Self; 4]) -> Self {
        let low = Wide::product(a[0], b[0]).plus(Wide::product(a[1], b[1]));
        low.plus_two([a[2], a[3]], [b[2], b[3]]).reduce()
    }
}

impl<S: Simd> Ext<Packed<S>> {
    #[inline(always)]
    pub(crate) fn splat(simd: S, Ext([a, b, c, d]): Ext) -> Self {
        Self([Packed::splat(simd, a), Packed::splat(simd, b), Packed::splat(simd, c), Packed::splat(simd, d)])
    }

    #[inline(always)]
    pub(crate) fn load(simd: S, Ext([a, b, c, d]): &Ext<Lanes>) -> Self {
        Self([Packed::load(simd, a), Packed::load(simd, b), Packed::load(simd, c), Packed::load(simd, d)])
    }

    #[inline(always)]
    pub(crate) fn lanes(self) -> Ext<Lanes> {
        let [a, b, c, d] = self.0;
        Ext([a.lanes(), b.lanes(), c.lanes(), d.lanes()])
    }

    #[inline(always)]
    pub(crate) fn only(self, bits: u16) -> Self {
        let [a, b, c, d] = self.0;
        Self([a.only(bits), b.only(bits), c.only(bits), d.only(bits)])
    }
}

impl Ext<Lanes> {
    /// Up to sixteen elements, followed by zeros.
    pub(crate) fn gather(elements: impl IntoIterator<Item = Ext>) -> Self {
        let mut limbs = [[F::ZERO; LANES]; 4];
        for (lane, element) in elements.into_iter().enumerate() {
            (0..4).for_each(|limb| limbs[limb][lane] = element.0[limb]);
        }
        Self(limbs)
    }

    pub(crate) fn lane(&self, lane: usize) -> Ext {
        Ext(std::array::from_fn(|limb| self.0[limb][lane]))
    }

    /// The sum of the lanes, each times its weight.
    pub(crate) fn weigh(&self, weights: &[Ext]) -> Ext {
        weights.iter().enumerate().map(|(lane, &weight)| self.lane(lane) * weight).sum()
    }
}

/// A constant, prepared for [`Packed::scale`].
#[derive(Debug, Clone, Copy)]
pub struct Factor {
    value: u32,
    quotient: u32,
}

impl From<F> for Factor {
    fn from(element: F) -> Self {
        let value = element.value();
        Self { value, quotient: ((u64::from(value) << 32) / u64::from(P)) as u32 }
    }
}

/// Sixteen sums of products, each kept below `P * 2^32`.
#[derive(Clone, Copy)]
pub struct Wide<S: Simd> {
    even: u64x8<S>,
    odd: u64x8<S>,
}

impl<S: Simd> Wide<S> {
    #[inline(always)]
    pub fn zero(simd: S) -> Self {
        Self { even: u64x8::splat(simd, 0), odd: u64x8::splat(simd, 0) }
    }

    /// Adds two products, which is as many as fit before the sums must be cut back.
    #[inline(always)]
    pub fn plus_two(self, a: [Packed<S>; 2], b: [Packed<S>; 2]) -> Self {
        #[inline(always)]
        fn cut_back<S: Simd>(sums: u64x8<S>) -> u64x8<S> {
            let less = sums - (u64::from(P) << 32);
            sums.bitcast::<u32x16<S>>().min(less.bitcast::<u32x16<S>>()).bitcast()
        }
        let Self { even, odd } = self.plus(Self::product(a[0], b[0]).plus(Self::product(a[1], b[1])));
        Self { even: cut_back(even), odd: cut_back(odd) }
    }

    /// Montgomery reduction.
    #[inline(always)]
    pub fn reduce(self) -> Packed<S> {
        #[inline(always)]
        fn multiple_of_p<S: Simd>(sums: u64x8<S>) -> u64x8<S> {
            let quotient = multiply_low_halves(sums, u64x8::splat(sums.simd, P_INVERSE.into()));
            multiply_low_halves(quotient, u64x8::splat(sums.simd, P.into()))
        }
        let multiples = high_halves(multiple_of_p(self.even), multiple_of_p(self.odd));
        Packed(high_halves(self.even, self.odd)) - Packed(multiples)
    }

    #[inline(always)]
    fn product(a: Packed<S>, b: Packed<S>) -> Self {
        let (a, b): (u64x8<S>, u64x8<S>) = (a.0.bitcast(), b.0.bitcast());
        Self { even: multiply_low_halves(a, b), odd: multiply_low_halves(a >> 32, b >> 32) }
    }

    #[inline(always)]
    fn plus(self, other: Self) -> Self {
        Self { even: self.even + other.even, odd: self.odd + other.odd }
    }
}

#[inline(always)]
fn high_halves<S: Simd>(even: u64x8<S>, odd: u64x8<S>) -> u32x16<S> {
    (even >> 32 | odd & !LOW_HALF).bitcast()
}

const LOW_HALF: u64 = u32::MAX as u64;

/// Each form compiles to its architecture's one widening multiplication.
#[inline(always)]
fn multiply_low_halves<S: Simd>(a: u64x8<S>, b: u64x8<S>) -> u64x8<S> {
    let simd = a.simd;
    if cfg!(target_arch = "aarch64") {
        simd.widening_mul_u32x16(simd.narrow_u64x8(a, a), simd.narrow_u64x8(b, b)).0
    } else {
        (a & LOW_HALF) * (b & LOW_HALF)
    }
}

/// Up to sixteen elements, followed by zeros.
#[inline(always)]
pub fn padded(elements: &[F]) -> Lanes {
    elements.first_chunk().copied().unwrap_or_else(|| {
        let mut lanes = [F::ZERO; LANES];
        lanes[..elements.len()].copy_from_slice(elements);
        lanes
    })
}
