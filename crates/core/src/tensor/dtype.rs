//! Dtypes, and SIMD conversions between their bytes and the float64s and integers that the protocols use.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use hushsum_math::simd::vectorized;
use hushsum_math::wipe;
use serde::{Deserialize, Serialize};

/// The type of a tensor's values, under its NumPy name.
#[derive(
    Debug,
    Clone,
    Copy,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[allow(missing_docs, reason = "the names say it all")]
pub enum DType {
    Bool,
    Uint8,
    Uint16,
    Uint32,
    Uint64,
    Int8,
    Int16,
    Int32,
    Int64,
    Float16,
    Bfloat16,
    Float32,
    Float64,
}

impl DType {
    /// The number of bytes in a value.
    pub fn size(self) -> usize {
        match self {
            Self::Bool | Self::Uint8 | Self::Int8 => 1,
            Self::Uint16 | Self::Int16 | Self::Float16 | Self::Bfloat16 => 2,
            Self::Uint32 | Self::Int32 | Self::Float32 => 4,
            Self::Uint64 | Self::Int64 | Self::Float64 => 8,
        }
    }

    /// The number of significant bits in a value: 1 for a bool.
    pub fn bits(self) -> u32 {
        if self == Self::Bool { 1 } else { 8 * self.size() as u32 }
    }

    /// Whether this is a floating-point type.
    pub fn is_float(self) -> bool {
        matches!(self, Self::Float16 | Self::Bfloat16 | Self::Float32 | Self::Float64)
    }

    /// Whether values can be negative.
    pub fn is_signed(self) -> bool {
        self.is_float() || matches!(self, Self::Int8 | Self::Int16 | Self::Int32 | Self::Int64)
    }

    /// The bit that a negative value has set, or zero if there are none.
    pub(crate) fn sign_bit(self) -> u64 {
        u64::from(self.is_signed()) << (self.bits() - 1)
    }

    /// The values of an integer type, or of bool.
    pub fn integers(self) -> std::ops::RangeInclusive<i128> {
        let low = if self.is_signed() { -1 << (self.bits() - 1) } else { 0 };
        low..=low + ((1 << self.bits()) - 1)
    }

    /// Reads the bit patterns of `out.len()` values.
    pub(crate) fn read_bits(self, bytes: &[u8], out: &mut [u64]) {
        match self.size() {
            1 => read(bytes, out, |[byte]| byte.into()),
            2 => read(bytes, out, |bytes| u16::from_le_bytes(bytes).into()),
            4 => read(bytes, out, |bytes| u32::from_le_bytes(bytes).into()),
            _ => read(bytes, out, u64::from_le_bytes),
        }
    }

    /// Undoes [`read_bits`](Self::read_bits).
    pub(crate) fn write_bits(self, bits: &[u64], out: &mut [u8]) {
        self.write_as_bits(bits, out, |bits| bits);
    }

    #[inline(always)]
    fn write_as_bits<T: Copy>(self, values: &[T], out: &mut [u8], bits: impl Fn(T) -> u64) {
        match self.size() {
            1 => write(values, out, |value| [bits(value) as u8]),
            2 => write(values, out, |value| (bits(value) as u16).to_le_bytes()),
            4 => write(values, out, |value| (bits(value) as u32).to_le_bytes()),
            _ => write(values, out, |value| bits(value).to_le_bytes()),
        }
    }

    /// Reads `out.len()` values of any dtype; only integers beyond 2^53 are rounded.
    pub(crate) fn read_floats(self, bytes: &[u8], out: &mut [f64]) {
        match self {
            Self::Bool | Self::Uint8 => read(bytes, out, |[byte]| byte.into()),
            Self::Uint16 => read(bytes, out, |bytes| u16::from_le_bytes(bytes).into()),
            Self::Uint32 => read(bytes, out, |bytes| u32::from_le_bytes(bytes).into()),
            Self::Uint64 => read(bytes, out, |bytes| u64::from_le_bytes(bytes) as f64),
            Self::Int8 => read(bytes, out, |bytes| i8::from_le_bytes(bytes).into()),
            Self::Int16 => read(bytes, out, |bytes| i16::from_le_bytes(bytes).into()),
            Self::Int32 => read(bytes, out, |bytes| i32::from_le_bytes(bytes).into()),
            Self::Int64 => read(bytes, out, |bytes| i64::from_le_bytes(bytes) as f64),
            Self::Bfloat16 => read(bytes, out, |[low, high]| f32::from_le_bytes([0, 0, low, high]).into()),
            Self::Float32 => read(bytes, out, |bytes| f32::from_le_bytes(bytes).into()),
            Self::Float64 => read(bytes, out, f64::from_le_bytes),
            Self::Float16 => {
                // The slice conversion uses the processor's instruction, but wants aligned input.
                let mut aligned = [f16::ZERO; 256];
                for (bytes, out) in bytes.chunks(size_of_val(&aligned)).zip(out.chunks_mut(aligned.len())) {
                    let halves = &mut aligned[..out.len()];
                    read(bytes, halves, f16::from_le_bytes);
                    halves.convert_to_f64_slice(out);
                }
                wipe(&mut aligned);
            }
        }
    }

    /// Rounds values to this dtype, ties to even. Fails with the index of a value that does not fit;
    /// one that is not finite to begin with fits every float type.
    pub(crate) fn write_floats(self, values: &[f64], out: &mut [u8]) -> Result<(), usize> {
        // Half a unit above the largest value, where rounding starts to give infinity.
        let overflow = match self {
            Self::Float16 => 65520.0,
            Self::Bfloat16 => f32::from_bits(0x7f7f_8000).into(),
            Self::Float32 => f64::from(f32::MAX) + 2f64.powi(103),
            Self::Float64 => f64::INFINITY,
            _ => {
                let (lowest, highest) = self.limits();
                let fits = |whole: f64| (lowest <= whole) & (whole <= highest);
                if let Some(index) = find(values, |value| !fits(value.round_ties_even())) {
                    return Err(index);
                }
                self.write_as_bits(values, out, nearest);
                return Ok(());
            }
        };
        if let Some(index) = find(values, |value| (value.abs() >= overflow) & value.is_finite()) {
            return Err(index);
        }
        match self {
            Self::Float16 => {
                let (mut singles, mut halves) = ([0.0; 256], [f16::ZERO; 256]);
                for (values, out) in values.chunks(halves.len()).zip(out.chunks_mut(size_of_val(&halves))) {
                    let (singles, halves) = (&mut singles[..values.len()], &mut halves[..values.len()]);
                    write(values, bytemuck::cast_slice_mut(singles), |value| {
                        round_to_odd(value).to_le_bytes()
                    });
                    halves.convert_from_f32_slice(singles);
                    write(halves, out, f16::to_le_bytes);
                }
                wipe(&mut singles);
                wipe(&mut halves);
            }
            Self::Bfloat16 => write(values, out, |value| to_bfloat16(round_to_odd(value)).to_le_bytes()),
            Self::Float32 => write(values, out, |value| (value as f32).to_le_bytes()),
            _ => write(values, out, f64::to_le_bytes),
        }
        Ok(())
    }

    /// The lowest and the highest finite float64 that this dtype holds.
    pub(crate) fn limits(self) -> (f64, f64) {
        let highest = match self {
            Self::Float16 => f16::MAX.into(),
            Self::Bfloat16 => bf16::MAX.into(),
            Self::Float32 => f32::MAX.into(),
            Self::Float64 => f64::MAX,
            _ => {
                let (lowest, highest) = self.integers().into_inner();
                return (lowest as f64, ((highest + 1) as f64).next_down().floor());
            }
        };
        (-highest, highest)
    }

    /// The bit pattern of the highest finite value of a float type.
    pub(crate) fn largest_float_bits(self) -> u64 {
        match self {
            Self::Float16 => f16::MAX.to_bits().into(),
            Self::Bfloat16 => bf16::MAX.to_bits().into(),
            Self::Float32 => f32::MAX.to_bits().into(),
            _ => f64::MAX.to_bits(),
        }
    }

    /// The value of an integer or bool with this bit pattern.
    #[inline]
    pub(crate) fn integer(self, bits: u64) -> i128 {
        let unused = 64 - self.bits();
        if self.is_signed() { (((bits << unused) as i64) >> unused).into() } else { bits.into() }
    }

    /// Writes integers or bools, or fails with the index of one that does not fit.
    pub(crate) fn write_integers(
        self,
        values: impl Iterator<Item = i128>,
        out: &mut [u8],
    ) -> Result<(), usize> {
        let (allowed, mut values) = (self.integers(), values.enumerate());
        let mut bits = [0; 256];
        for out in out.chunks_mut(bits.len() * self.size()) {
            let bits = &mut bits[..out.len() / self.size()];
            for (bits, (index, value)) in bits.iter_mut().zip(&mut values) {
                *bits = allowed.contains(&value).then_some(value as u64).ok_or(index)?;
            }
            self.write_bits(bits, out);
        }
        Ok(())
    }
}

/// The nearest integer, ties to even, modulo 2^64, for a value under 2^64. A cast would not vectorise:
/// this rounds each half by adding a constant that leaves it in the low bits.
#[inline(always)]
pub(crate) fn nearest(value: f64) -> u64 {
    const UNITS: f64 = (3u64 << 51) as f64;
    const HIGH: f64 = UNITS * (1u64 << 32) as f64;
    let high = value + HIGH;
    let low = value - (high - HIGH) + UNITS;
    (high.to_bits() << 32).wrapping_add(low.to_bits().wrapping_sub(UNITS.to_bits()))
}

/// Narrows so that a second rounding, to half precision, gives what a single one would.
#[inline(always)]
fn round_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let (overshot, inexact) = (f64::from(nearest).abs() > value.abs(), f64::from(nearest) != value);
    f32::from_bits((nearest.to_bits() - u32::from(overshot)) | u32::from(inexact))
}

/// The nearest bfloat16, ties to even. The library's conversion branches on the value.
#[inline(always)]
fn to_bfloat16(value: f32) -> u16 {
    let bits = value.to_bits();
    let rounded = bits.wrapping_add(0x7fff + (bits >> 16 & 1));
    (if value.is_nan() { bits | 0x40_0000 } else { rounded } >> 16) as u16
}

/// The index of the first value that is `bad`. If none is, no branch depends on any single value.
#[inline(always)]
pub(crate) fn find(values: &[f64], bad: impl Fn(f64) -> bool) -> Option<usize> {
    let any = vectorized(
        #[inline(always)]
        || values.iter().fold(false, |any, &value| any | bad(value)),
    );
    any.then(|| values.iter().position(|&value| bad(value)))?
}

#[inline(always)]
fn read<const N: usize, T>(bytes: &[u8], out: &mut [T], convert: impl Fn([u8; N]) -> T) {
    let values = &bytes.as_chunks().0[..out.len()];
    vectorized(
        #[inline(always)]
        || out.iter_mut().zip(values).for_each(|(out, &value)| *out = convert(value)),
    );
}

#[inline(always)]
fn write<const N: usize, T: Copy>(values: &[T], out: &mut [u8], convert: impl Fn(T) -> [u8; N]) {
    let out = &mut out.as_chunks_mut().0[..values.len()];
    vectorized(
        #[inline(always)]
        || out.iter_mut().zip(values).for_each(|(out, &value)| *out = convert(value)),
    );
}

/// A Rust type that tensors are made of. A bool tensor is made with
/// [`Tensor::from_bytes`](super::Tensor::from_bytes).
pub trait Element: Pod + Send {
    /// The matching dtype.
    const DTYPE: DType;
}

macro_rules! elements {
    ($($type:ty: $dtype:ident),*) => {$(
        impl Element for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(u8: Uint8, u16: Uint16, u32: Uint32, u64: Uint64, i8: Int8, i16: Int16, i32: Int32, i64: Int64);
elements!(f16: Float16, bf16: Bfloat16, f32: Float32, f64: Float64);

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::Tensor;

    fn rounded(dtype: DType, value: f64) -> Option<f64> {
        Tensor::from_floats(dtype, &[], &[value]).map(|tensor| tensor.to_floats()[0])
    }

    #[test]
    fn every_dtype_keeps_small_values() {
        for &dtype in DType::VARIANTS {
            let values: Vec<f64> = (0..1000).map(|i| f64::from(i % 3 % 2)).collect();
            assert_eq!(Tensor::from_floats(dtype, &[10, 100], &values).unwrap().to_floats(), values);
            assert_eq!(rounded(dtype, -3.0), dtype.is_signed().then_some(-3.0));
        }
    }

    #[test]
    fn rounding_is_to_nearest_even_and_refuses_overflow() {
        assert_eq!(rounded(DType::Int8, 2.5), Some(2.0));
        assert_eq!(rounded(DType::Int8, 127.5), None);
        assert_eq!(rounded(DType::Bool, 2.0), None);
        assert_eq!(rounded(DType::Int32, f64::NAN), None);
        for (dtype, end) in [(DType::Uint64, 2f64.powi(64)), (DType::Int64, 2f64.powi(63))] {
            assert_eq!(
                [end.next_down(), end].map(|value| rounded(dtype, value)),
                [Some(end.next_down()), None]
            );
        }
        assert_eq!(rounded(DType::Int64, i64::MIN as f64), Some(i64::MIN as f64));
        assert_eq!(rounded(DType::Float16, 65519.9999), Some(65504.0));
        assert_eq!(rounded(DType::Float16, 65520.0), None);
        assert_eq!(rounded(DType::Float32, 1e39), None);
        // Through float32, this would become a tie and round down.
        assert_eq!(rounded(DType::Float16, 2049.00001), Some(2050.0));
        assert_eq!(rounded(DType::Bfloat16, -257.000001), Some(-258.0));
    }

    #[test]
    fn bfloat16_rounds_as_the_library_does() {
        for upper in 0..=u32::from(u16::MAX) {
            for value in
                [0, 1, 0x7fff, 0x8000, 0x8001, 0xffff].map(|lower| f32::from_bits(upper << 16 | lower))
            {
                assert_eq!(to_bfloat16(value), bf16::from_f32(value).to_bits());
            }
        }
    }
}
