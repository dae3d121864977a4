//! What both protocols do to a value on its way in and out: take the difference from the base
//! model, check or clip it, put it on a grid, and add the base back.

use hushsum_math::simd::vectorized;
use hushsum_math::wipe;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::noise::Noise;
use crate::tensor::{find, nearest};
use crate::{DType, InputError, Layout, Setting, Tensor, TensorSpec, Update};

/// The most values that the functions here take at once; they fit the first-level cache.
pub(crate) const BLOCK: usize = 1024;

/// One tensor of the layout, with its part of the base model, if there is one.
#[derive(Clone, Copy)]
pub struct Baseline<'a> {
    /// The tensor's place in the layout.
    pub index: usize,
    /// Its name, dtype and shape.
    pub spec: &'a TensorSpec,
    /// The same tensor in the base model.
    pub base: Option<&'a Tensor>,
}

impl<'a> Baseline<'a> {
    /// The tensor at this place in the layout.
    pub fn new(layout: &'a Layout, base: Option<&'a Update>, index: usize) -> Self {
        Self { index, spec: &layout.tensors()[index], base: base.map(|base| &base.tensors()[index]) }
    }

    /// Reads a block of `tensor` from `start` on, less the base, and refuses what is not finite.
    pub fn read(&self, tensor: &Tensor, start: usize, out: &mut [f64]) -> Result<(), InputError> {
        tensor.read_floats(start, out);
        self.subtract_base(tensor, start, out)
    }

    /// Takes the base off a block that was read from `tensor`, and refuses what is not finite then. A value with
    /// the base's own bits gives zero, so a frozen infinite buffer passes.
    pub fn subtract_base(&self, tensor: &Tensor, start: usize, values: &mut [f64]) -> Result<(), InputError> {
        match (self.base, tensor.dtype()) {
            (None, _) => {}
            (Some(_), DType::Int64 | DType::Uint64) => self.subtract_halves(tensor, start, values),
            (Some(base), _) => {
                let bases = &mut [0.0; BLOCK][..values.len()];
                base.read_floats(start, bases);
                vectorized(
                    #[inline(always)]
                    || {
                        for (value, base) in values.iter_mut().zip(bases) {
                            let moved = u64::from(value.to_bits() != base.to_bits()).wrapping_neg();
                            *value = f64::from_bits((*value - *base).to_bits() & moved);
                        }
                    },
                );
            }
        }
        match find(values, |value| !value.is_finite()) {
            Some(at) => {
                Err(InputError::NotFinite { tensor: self.name(), index: start + at, value: values[at] })
            }
            None => Ok(()),
        }
    }

    /// A float64 would round a 64-bit integer, but it holds each half of one.
    fn subtract_halves(&self, tensor: &Tensor, start: usize, out: &mut [f64]) {
        let (dtype, bases) = (tensor.dtype(), self.base_bits(start, out.len()));
        let halves = |bits: u64| [(bits ^ dtype.sign_bit()) >> 32, bits].map(|half| f64::from(half as u32));
        dtype.read_bits(tensor.bytes_from(start), bytemuck::cast_slice_mut(out));
        for (value, base) in out.iter_mut().zip(bases) {
            let ([high, low], [base_high, base_low]) = (halves(value.to_bits()), halves(base));
            *value = (high - base_high) * 2f64.powi(32) + (low - base_low);
        }
    }

    /// The bit patterns of `len` values of the base model from `start` on, or zeros.
    pub fn base_bits(&self, start: usize, len: usize) -> [u64; BLOCK] {
        let mut bits = [0; BLOCK];
        if let Some(base) = self.base {
            base.dtype().read_bits(base.bytes_from(start), &mut bits[..len]);
        }
        bits
    }

    /// Clamps a block to `±range` if `clip` is set, and otherwise refuses a value beyond it.
    pub fn confine(
        &self,
        start: usize,
        values: &mut [f64],
        range: f64,
        clip: bool,
    ) -> Result<(), InputError> {
        if clip {
            vectorized(
                #[inline(always)]
                || values.iter_mut().for_each(|value| *value = value.max(-range).min(range)),
            );
        } else if let Some(at) = find(values, |value| value.abs() > range) {
            return Err(InputError::OutOfRange {
                tensor: self.name(),
                index: start + at,
                value: values[at],
                range,
            });
        }
        Ok(())
    }

    /// Adds the base to a block of results from `start` on, and rounds them into `out`.
    pub fn write(&self, start: usize, values: &mut [f64], out: &mut [u8]) -> Result<(), InputError> {
        self.add_base(start, values);
        self.spec.dtype.write_floats(values, out).map_err(|at| self.overflow(start + at, values[at]))
    }

    /// As [`write`](Self::write), but a result beyond the dtype stops at its end. Otherwise a cheater could
    /// fail a robust rule by dragging it there, and no unsigned tensor would survive a sign vote.
    pub fn write_nearest(&self, start: usize, values: &mut [f64], out: &mut [u8]) -> Result<(), InputError> {
        if !self.spec.dtype.is_float() {
            return self.write_nearest_integers(start, values, out);
        }
        self.add_base(start, values);
        let (lowest, highest) = self.spec.dtype.limits();
        vectorized(
            #[inline(always)]
            || {
                for value in values.iter_mut() {
                    *value = if value.is_finite() { value.max(lowest).min(highest) } else { *value };
                }
            },
        );
        Self { base: None, ..*self }.write(start, values, out)
    }

    /// As [`write_nearest`](Self::write_nearest), with the `change` from the base that each outcome stands for.
    pub fn write_changes(
        &self,
        start: usize,
        outcomes: &[u64],
        change: impl Fn(u64) -> f64,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        let changes = &mut [0.0; BLOCK][..outcomes.len()];
        changes.iter_mut().zip(outcomes).for_each(|(value, &outcome)| *value = change(outcome));
        self.write_nearest(start, changes, out)
    }

    /// Adds in integers, since a float64 would move a large counter that nobody changed.
    fn write_nearest_integers(&self, start: usize, values: &[f64], out: &mut [u8]) -> Result<(), InputError> {
        let dtype = self.spec.dtype;
        let (lowest, highest) = dtype.integers().into_inner();
        let sum = |(value, base): (&f64, u64)| {
            // The base's last bit goes with the value, so that a tie rounds the whole sum to even.
            let (even, odd) = (dtype.integer(base & !1), (base & 1) as f64);
            even.saturating_add((value + odd).round_ties_even() as i128).clamp(lowest, highest)
        };
        let sums = values.iter().zip(self.base_bits(start, values.len())).map(sum);
        dtype.write_integers(sums, out).map_err(|at| self.overflow(start + at, values[at]))
    }

    fn add_base(&self, start: usize, values: &mut [f64]) {
        if let Some(base) = self.base {
            let bases = &mut [0.0; BLOCK][..values.len()];
            base.read_floats(start, bases);
            values.iter_mut().zip(bases).for_each(|(value, base)| *value += *base);
        }
    }

    /// The error for a result that the dtype cannot hold.
    pub fn overflow(&self, index: usize, value: f64) -> InputError {
        InputError::ResultOverflow { tensor: self.name(), index, value, dtype: self.spec.dtype }
    }

    fn name(&self) -> String {
        self.spec.name.clone()
    }
}

/// The `2^bits` evenly spaced points of `(-range, range]`, numbered from 0. Zero is one of them.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Grid {
    /// Bits in a point's number.
    pub bits: u32,
    /// The highest point.
    pub range: f64,
}

impl Grid {
    /// The most bits that a grid may have; float64 resolves no finer rounding.
    pub const MAX_BITS: u32 = 48;

    pub(crate) fn new(bits: u32, range: f64) -> Result<Self, InputError> {
        if !(1..=Self::MAX_BITS).contains(&bits) {
            let expected = format!("with a range, it must be from 1 to {}", Self::MAX_BITS);
            return Err(InputError::setting(Setting::Bits, bits, expected));
        }
        Ok(Self { bits, range })
    }

    /// The distance between points.
    pub fn step(&self) -> f64 {
        self.range / self.half()
    }

    /// The value at `position`, which may lie between points, as the mean of several does.
    pub(crate) fn value(&self, position: f64) -> f64 {
        (position + 1.0 - self.half()) * self.step()
    }

    /// The number of the cell that each value lies in, for a search.
    ///
    /// A cell is the stretch between two points, but zero has one to itself, so that what nobody changed stays as it
    /// is. To make room for it, the outermost cell on either side is twice as wide.
    pub(crate) fn cells(&self, values: &[f64], cells: &mut [u64]) {
        let (outermost, step) = (self.half() - 1.0, self.step());
        vectorized(
            #[inline(always)]
            || {
                for (cell, value) in cells.iter_mut().zip(values) {
                    let from_zero = (value / step).abs().ceil().min(outermost).copysign(*value);
                    *cell = nearest(outermost + from_zero);
                }
            },
        );
    }

    /// The middle of one of the [`cells`](Self::cells).
    pub(crate) fn middle(&self, cell: u64) -> f64 {
        let outermost = self.half() - 1.0;
        let from_zero = (cell as f64 - outermost).min(outermost);
        let is_whole = from_zero == 0.0 || from_zero.abs() == outermost;
        (from_zero - if is_whole { 0.0 } else { 0.5f64.copysign(from_zero) }) * self.step()
    }

    /// One of the two points around each value of a confined block, such that the expected point is
    /// the value. Values below the lowest point, within one step of `-range`, always round up.
    /// The block lies in this `tensor`, from `start` on.
    pub(crate) fn round_randomly(
        &self,
        values: &[f64],
        dither: &Noise,
        (tensor, start): (usize, usize),
        points: &mut [u64],
    ) {
        /// Adding this leaves a small whole number in the low bits, without a slow conversion.
        const SHIFT: f64 = (1u64 << 52) as f64;
        let (half, step) = (self.half(), self.step());
        let noise = &mut [0; BLOCK][..values.len()];
        dither.fill(tensor, start, noise);
        vectorized(
            #[inline(always)]
            || {
                for ((point, value), &noise) in points.iter_mut().zip(values).zip(&*noise) {
                    let (exact, noise) = (value / step, f64::from(noise) / 2f64.powi(32));
                    // Subtracting the noise from a large position would round it away.
                    let position = exact.ceil() - f64::from(noise > 1.0 - (exact.ceil() - exact));
                    let number = (position + half - 1.0).max(0.0).min(2.0 * half - 1.0);
                    *point = (number + SHIFT).to_bits() - SHIFT.to_bits();
                }
            },
        );
        wipe(noise);
    }

    fn half(&self) -> f64 {
        (1u64 << (self.bits - 1)) as f64
    }
}

/// The same error, however the threads are scheduled.
pub(crate) fn first_error(
    results: impl ParallelIterator<Item = Result<(), InputError>>,
) -> Result<(), InputError> {
    results.find_map_first(Result::err).map_or(Ok(()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zero_has_a_cell_and_the_others_mirror_each_other() {
        let grid = Grid::new(3, 4.0).unwrap();
        let mut cells = [0; 9];
        grid.cells(&[-4.0, -2.1, -1.2, -1e-300, -0.0, 1e-300, 1.2, 2.1, 4.0], &mut cells);
        assert_eq!(cells.map(|cell| grid.middle(cell)), [-3.0, -3.0, -1.5, -0.5, 0.0, 0.5, 1.5, 3.0, 3.0]);
    }

    #[test]
    fn random_rounding_has_no_bias() {
        let (grid, dither) = (Grid::new(8, 1.0).unwrap(), Noise::dither(&vec![0f32].into(), &[1; 32]));
        let mut total = 0.0;
        for block in 0..10 {
            let mut points = [0; 1000];
            grid.round_randomly(&[0.3 * grid.step(); 1000], &dither, (0, 1000 * block), &mut points);
            total += points.iter().map(|&point| grid.value(point as f64)).sum::<f64>();
        }
        assert!((total / 10_000.0 / grid.step() - 0.3).abs() < 0.02);
    }
}
