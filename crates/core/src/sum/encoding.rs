//! Turns weighted values into signed words whose sum cannot wrap, and sums back into values.

use hushsum_math::simd::vectorized;
use hushsum_math::wipe;
use serde::Serialize;

use super::format::{DOUBLE, Format};
use crate::crypto::Digest;
use crate::encoding::{BLOCK, Baseline, Grid};
use crate::noise::Noise;
use crate::tensor::{find, nearest};
use crate::{DType, InputError, Options, Rule, Setting, Tensor, Update};

/// The binary places of a value in one word, unless a range or the base model moves the point.
const FRACTION_BITS: i32 = 26;

/// The units of a low word in one unit of a high word.
const LOW_UNITS: f64 = (1u128 << 64) as f64;

#[derive(Debug, Clone, Serialize)]
pub(super) struct Encoding {
    #[serde(rename = "kind")]
    name: &'static str,
    /// The width of a float's word.
    word_bits: u32,
    /// The bits of a value on the grid of the compact encoding.
    value_bits: Option<u32>,
    /// What one unit of a float's word stands for, unless its tensor's [`Format`] is finer.
    step: f64,
    range: Option<f64>,
    clip: bool,
    max_weight: Option<u64>,
    /// The most that a 64-bit word may hold, either side of zero.
    #[serde(skip)]
    word_limit: u64,
}

/// Up to [`BLOCK`] consecutive values of one tensor.
pub(super) struct TensorBlock<'a> {
    pub baseline: Baseline<'a>,
    pub format: Format,
    /// The index of its first value in the tensor.
    pub start: usize,
}

impl Encoding {
    pub fn new(parties: usize, options: &Options) -> Result<Self, InputError> {
        let Options { range, clip, max_weight, .. } = *options;
        let word_limit = i64::MAX as u64 / parties as u64;
        let heaviest = max_weight.unwrap_or(1);
        if !(1..=word_limit).contains(&heaviest) {
            let expected = format!("with {parties} clients it must be from 1 to {word_limit}");
            return Err(InputError::setting(Setting::MaxWeight, heaviest, expected));
        }
        let step = 0.5f64.powi(FRACTION_BITS);
        let fixed = Self {
            name: "fixed-point",
            word_bits: 64,
            value_bits: None,
            step,
            range,
            clip,
            max_weight,
            word_limit,
        };
        match (options.bits, range) {
            (Some(_), None) => Err(InputError::Needs { setting: Setting::Bits, needs: Setting::Range }),
            (None, None) if clip => Err(InputError::Needs { setting: Setting::Clip, needs: Setting::Range }),
            (None, None) => Ok(fixed),
            (None, Some(range)) => {
                // A range below 1 allows a finer step. A large one coarsens the step only as far as it
                // must. Any bits to spare leave room for weights, if no limit was set for them.
                let mut step = step;
                while step > range * fixed.step {
                    step /= 2.0;
                }
                while range * (heaviest as f64 / step) > fixed.float_limit() {
                    step *= 2.0;
                }
                Ok(Self { step, ..fixed })
            }
            (Some(bits), Some(range)) => {
                let step = Grid::new(bits, range)?.step();
                let carry = (parties as u64 * heaviest).next_power_of_two().ilog2();
                if bits + carry > 64 {
                    let expected =
                        format!("{parties} clients of weight up to {heaviest} leave room for {}", 64 - carry);
                    return Err(InputError::setting(Setting::Bits, bits, expected));
                }
                let (value_bits, max_weight) = (Some(bits), Some(heaviest));
                Ok(Self { name: "compact", word_bits: bits + carry, value_bits, step, max_weight, ..fixed })
            }
        }
    }

    pub fn describe(&self) -> String {
        let (step, beyond) = (self.step, if self.clip { "clipped" } else { "refused" });
        let rounding = match self.grid() {
            Some(_) => format!("Floats are rounded at random, without bias, to multiples of {step:.1e}"),
            None => format!(
                "Each float times its weight is rounded to a multiple of {step:.1e}, or of less in a small \
                 tensor, or of {:.1e} if it takes two words",
                step / LOW_UNITS
            ),
        };
        let bound = match self.range {
            Some(range) => format!("a float beyond ±{range:?}"),
            None => {
                format!("a product beyond ±{:.1e}, or less in a small tensor,", self.float_limit() * step)
            }
        };
        format!("{rounding}; {bound} is {beyond} on its own client. Integers are exact.")
    }

    /// How a tensor's values become words.
    pub fn format(&self, baseline: Baseline) -> Format {
        if self.value_bits.is_some() || !baseline.spec.dtype.is_float() {
            return Format { bits: self.bits(baseline.spec.dtype), step: self.step };
        }
        let finest = self.range.map(|range| range * self.max_weight.unwrap_or(1) as f64 / self.float_limit());
        Format::fixed_point(baseline, self.step, finest.map(|finest| finest.min(self.step)))
    }

    /// The noise for an update with this `digest`, if it is rounded at random.
    pub fn dither(&self, update: &Update, digest: impl FnOnce() -> Digest) -> Option<Noise> {
        self.grid().map(|_| Noise::dither(update, &digest()))
    }

    /// The width of a single word of this dtype.
    fn bits(&self, dtype: DType) -> u32 {
        match self.value_bits {
            Some(bits) if !dtype.is_float() => (dtype.bits() + self.word_bits - bits).min(64),
            _ => self.word_bits,
        }
    }

    pub fn check_weight(&self, weight: u64) -> Result<(), InputError> {
        match self.max_weight {
            Some(limit) if weight > limit => Err(InputError::TooHeavy { weight, limit }),
            None if weight > self.word_limit => {
                let expected = format!("the limit is {}; scale all weights down", self.word_limit);
                Err(InputError::setting(Setting::Weight, weight, expected))
            }
            _ => Ok(()),
        }
    }

    fn grid(&self) -> Option<Grid> {
        Some(Grid { bits: self.value_bits?, range: self.range? })
    }

    /// A whole number that is at most the limit of a word.
    fn float_limit(&self) -> f64 {
        (self.word_limit as f64).next_down().floor()
    }

    /// Refuses a block with these `differences` from the base if it does not fit its words. It may clip them.
    pub fn check(
        &self,
        block: &TensorBlock,
        (tensor, weight): (&Tensor, u64),
        differences: &mut [f64],
    ) -> Result<(), InputError> {
        let TensorBlock { baseline, format, start } = *block;
        if !tensor.dtype().is_float() {
            return self.encode_integers(block, tensor, weight, bytemuck::cast_slice_mut(differences));
        }
        if let Some(range) = self.range {
            baseline.confine(start, differences, range, self.clip)?;
        }
        let (factor, limit) = (weight as f64 * format.step.recip(), self.float_limit());
        if self.grid().is_none()
            && let Some(at) = find(differences, |value| (value * factor).abs() > limit)
        {
            let (tensor, index, limit) = (baseline.spec.name.clone(), start + at, limit / factor);
            return Err(InputError::TooLargeToSum { tensor, index, value: differences[at], weight, limit });
        }
        Ok(())
    }

    /// Encodes a block. The compact encoding needs the update's `dither`.
    pub fn encode(
        &self,
        block: &TensorBlock,
        (tensor, weight): (&Tensor, u64),
        dither: Option<&Noise>,
        words: &mut [u64],
    ) -> Result<(), InputError> {
        let TensorBlock { baseline, format, start } = *block;
        if !tensor.dtype().is_float() {
            return self.encode_integers(block, tensor, weight, words);
        }
        // Read the floats into `words`, which the caller wipes, so that no other buffer holds them.
        let len = words.len() / format.words();
        let values = bytemuck::cast_slice_mut(&mut words[..len]);
        baseline.read(tensor, start, values)?;
        self.check(block, (tensor, weight), values)?;
        if let Some(grid) = self.grid() {
            let dither = dither.expect("the compact encoding has a dither");
            from_copy(words, len, |values, words| {
                grid.round_randomly(values, dither, (baseline.index, start), words)
            });
            let middle = 1 << (grid.bits - 1);
            vectorized(
                #[inline(always)]
                || words.iter_mut().for_each(|word| *word = word.wrapping_sub(middle).wrapping_mul(weight)),
            );
            return Ok(());
        }
        let factor = weight as f64 * format.step.recip();
        match format.bits {
            DOUBLE => from_copy(words, len, |values, words| {
                let numbers = words.as_chunks_mut().0.iter_mut().zip(values);
                vectorized(
                    #[inline(always)]
                    || numbers.for_each(|(number, value)| *number = to_double(value * factor)),
                )
            }),
            _ => vectorized(
                #[inline(always)]
                || words.iter_mut().for_each(|word| *word = nearest(f64::from_bits(*word) * factor)),
            ),
        }
        Ok(())
    }

    fn encode_integers(
        &self,
        block: &TensorBlock,
        tensor: &Tensor,
        weight: u64,
        words: &mut [u64],
    ) -> Result<(), InputError> {
        let dtype = tensor.dtype();
        let origins = &self.origins(block, words.len())[..words.len()];
        dtype.read_bits(tensor.bytes_from(block.start), words);
        // With the sign bit flipped, bit patterns are as far apart as the integers that they stand for.
        let flip = dtype.sign_bit();
        let distance = |(word, origin): (&u64, &u64)| (word ^ flip).abs_diff(origin ^ flip);
        let farthest = vectorized(
            #[inline(always)]
            || words.iter().zip(origins).fold(0, |farthest, pair| distance(pair).max(farthest)),
        );
        if !self.is_centred(dtype)
            && u128::from(farthest) * u128::from(weight.max(1)) > self.word_limit.into()
        {
            let limit = self.word_limit / weight.max(1);
            let at = words.iter().zip(origins).take_while(|&pair| distance(pair) <= limit).count();
            let (tensor, index) = (block.baseline.spec.name.clone(), block.start + at);
            let value = dtype.integer(words[at]) - dtype.integer(origins[at]);
            return Err(InputError::IntegerTooLargeToSum { tensor, index, value, weight, limit });
        }
        vectorized(
            #[inline(always)]
            || {
                for (word, origin) in words.iter_mut().zip(origins) {
                    *word = (*word ^ flip).wrapping_sub(origin ^ flip).wrapping_mul(weight);
                }
            },
        );
        Ok(())
    }

    /// Whether integers are encoded as offsets from the middle of their dtype's range. A word below 64 bits
    /// has room for any such offset. A 64-bit word may not, so it holds the offset from the base model.
    fn is_centred(&self, dtype: DType) -> bool {
        self.bits(dtype) < 64
    }

    /// The bit patterns of the integers that a block's words count from.
    fn origins(&self, block: &TensorBlock, len: usize) -> [u64; BLOCK] {
        let dtype = block.baseline.spec.dtype;
        let middle = (1 << (dtype.bits() - 1)) ^ dtype.sign_bit();
        if self.is_centred(dtype) { [middle; BLOCK] } else { block.baseline.base_bits(block.start, len) }
    }

    /// Writes the result for a block, from the sums of its words and a positive or, for a sum, zero weight.
    pub fn decode(
        &self,
        rule: Rule,
        block: &TensorBlock,
        sums: &[i64],
        weight: i64,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        let dtype = block.baseline.spec.dtype;
        if dtype.is_float() {
            // The middle of the grid's numbers is one step above zero.
            let offset = if self.grid().is_some() { weight } else { 0 };
            let (step, divisor) = (block.format.step, if rule == Rule::Mean { weight as f64 } else { 1.0 });
            let values = &mut [0.0; BLOCK][..sums.len() / block.format.words()];
            vectorized(
                #[inline(always)]
                || match block.format.bits {
                    DOUBLE => values
                        .iter_mut()
                        .zip(sums.as_chunks().0)
                        .for_each(|(value, &sum)| *value = from_double(sum) * step / divisor),
                    _ => values
                        .iter_mut()
                        .zip(sums)
                        .for_each(|(value, sum)| *value = sum.saturating_add(offset) as f64 * step / divisor),
                },
            );
            return block.baseline.write(block.start, values, out);
        }
        let (bases, origins) =
            (block.baseline.base_bits(block.start, sums.len()), self.origins(block, sums.len()));
        let result = |at: usize| {
            let (base, origin) = (dtype.integer(bases[at]), dtype.integer(origins[at]));
            match rule {
                Rule::Mean => add_quotient(origin, sums[at], weight),
                _ => base + i128::from(sums[at]) + i128::from(weight) * (origin - base),
            }
        };
        let written = dtype.write_integers((0..sums.len()).map(result), out);
        written.map_err(|at| block.baseline.overflow(block.start + at, result(at) as f64))
    }
}

/// Lets `encode` overwrite `words`, from a copy of the `len` floats that they start with.
fn from_copy(words: &mut [u64], len: usize, encode: impl FnOnce(&[f64], &mut [u64])) {
    let copy = &mut [0.0; BLOCK][..len];
    copy.copy_from_slice(bytemuck::cast_slice(&words[..len]));
    encode(copy, words);
    wipe(copy);
}

/// A value with 64 binary places, as the low and the high half of one signed number.
///
/// The halves are masked and added as one. Added apart, the sum of the high halves would reveal more than the
/// total.
#[inline(always)]
fn to_double(value: f64) -> [u64; 2] {
    let whole = value.round_ties_even();
    let fraction = ((value - whole) * LOW_UNITS).round_ties_even();
    [nearest(fraction), nearest(whole).wrapping_sub(u64::from(fraction < 0.0))]
}

/// Undoes [`to_double`]. Taking the low half as signed keeps the digits of a tiny negative value.
#[inline(always)]
fn from_double([low, high]: [i64; 2]) -> f64 {
    high.saturating_add(i64::from(low < 0)) as f64 + low as f64 / LOW_UNITS
}

/// The integer nearest to `origin + total / divisor`, ties to even.
#[inline]
fn add_quotient(origin: i128, total: i64, divisor: i64) -> i128 {
    let (floor, remainder) = (origin + i128::from(total.div_euclid(divisor)), total.rem_euclid(divisor));
    floor + i128::from(remainder + (floor & 1) as i64 > divisor - remainder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_double_word_is_the_nearest_multiple_of_its_unit() {
        let spread = (-300..290).map(|power| 1.16f64.powi(power));
        for value in spread.chain([0.0, 0.5, 1.5, 0.5 / LOW_UNITS, 1.0f64.next_down()]).flat_map(|x| [x, -x])
        {
            let units = (value * LOW_UNITS).round_ties_even();
            assert_eq!(bytemuck::cast::<_, i128>(to_double(value)), units as i128, "{value}");
            assert_eq!(from_double(bytemuck::cast(to_double(value))), units / LOW_UNITS);
        }
    }

    #[test]
    fn rounding_matches_the_standard_library() {
        let top = (i64::MAX as f64).next_down();
        let spread = (0..1998).map(|i| 1.0221f64.powi(i) - 1.0);
        for value in spread.chain([0.5, 1.5, 2.5, 2147483648.5, 4294967295.5, top]).flat_map(|x| [x, -x]) {
            assert_eq!(nearest(value) as i64, value.round_ties_even() as i64, "{value}");
        }
        assert_eq!([-5, -3, -1, 1, 3, 5, 4].map(|total| add_quotient(0, total, 2)), [-2, -2, 0, 0, 2, 2, 2]);
        assert_eq!([-1, 1, 2].map(|total| add_quotient(3, total, 2)), [2, 4, 4]);
    }
}
