//! Every rule works on *keys*: unsigned integers in the same order as the values that they stand for.
//! Keys are held in the top bits of a word, so that all dtypes are bisected alike.

use serde::Serialize;

use super::tally::limb_bits;
use crate::encoding::{BLOCK, Frame, Grid};
use crate::noise::Noise;
use crate::{DType, InputError, Options, Rule, Setting, Tensor};

/// How a rule turns values into keys.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case", tag = "kind")]
pub enum Keys {
    /// The float search: a value's own representation, rounded to its leading bits or whole.
    Float {
        /// The most bits to keep of a float.
        bits: u32,
    },
    /// The linear search: the cell of a grid that a float lies in.
    Linear(Grid),
    /// Whether a value is negative, zero or positive.
    Sign,
    /// A point of a grid, rounded at random so that the mean has no bias.
    Mean(Grid),
}

/// What one party needs to make its keys.
pub(super) struct Source<'a> {
    pub clip: bool,
    pub dither: Option<&'a Noise>,
}

impl Keys {
    /// The bounded mean's sums must fit a word.
    const MAX_MEAN_BITS: u32 = 32;

    /// The middles of its cells are -1, 0 and 1.
    const SIGNS: Grid = Grid { bits: 2, range: 2.0 };

    pub(super) fn new(rule: Rule, parties: usize, options: &Options) -> Result<Self, InputError> {
        match rule {
            Rule::Median | Rule::Quantile => Self::for_search(options),
            Rule::Sign => Ok(Self::Sign),
            Rule::BoundedMean => Self::for_mean(parties, options),
            Rule::Sum | Rule::Mean => {
                Err(InputError::setting(Setting::Rule, rule, "it runs through a server"))
            }
        }
    }

    fn for_search(options: &Options) -> Result<Self, InputError> {
        match (options.bits, options.range) {
            // Zero and a cell on either side of it take two bits.
            (Some(1), Some(range)) => Ok(Self::Linear(Grid::new(2, range)?)),
            (Some(bits), Some(range)) => Ok(Self::Linear(Grid::new(bits, range)?)),
            (None, Some(_)) => Err(InputError::Needs { setting: Setting::Range, needs: Setting::Bits }),
            _ if options.clip => Err(InputError::Needs { setting: Setting::Clip, needs: Setting::Range }),
            (Some(bits @ (0 | 65..)), _) => {
                Err(InputError::setting(Setting::Bits, bits, "it must be from 1 to 64"))
            }
            (bits, None) => Ok(Self::Float { bits: bits.unwrap_or(64) }),
        }
    }

    /// By default a key fits one limb, so that nothing but the sum is opened.
    fn for_mean(parties: usize, options: &Options) -> Result<Self, InputError> {
        let (bits, most) = (options.bits.unwrap_or(limb_bits(parties).min(24)), Self::MAX_MEAN_BITS);
        if !(1..=most).contains(&bits) {
            return Err(InputError::setting(
                Setting::Bits,
                bits,
                format!("the bounded mean takes 1 to {most}"),
            ));
        }
        Ok(Self::Mean(Grid::new(bits, options.range.unwrap_or(1.0))?))
    }

    /// The bits of a key, if keys are added up in one step and not searched.
    pub fn summed_bits(self) -> Option<u32> {
        match self {
            Self::Mean(grid) => Some(grid.bits),
            Self::Float { .. } | Self::Linear(_) | Self::Sign => None,
        }
    }

    /// The bits that a party deals for a coordinate in one step.
    pub(super) fn planes(self) -> usize {
        self.summed_bits().unwrap_or(1) as usize
    }

    /// The bits in a key. A search finds integers exactly, since a counter's leading bits are all zero.
    pub fn width(self, dtype: DType) -> u32 {
        match self {
            Self::Sign => Self::SIGNS.bits,
            Self::Mean(grid) => grid.bits,
            Self::Float { .. } | Self::Linear(_) if !dtype.is_float() => dtype.bits(),
            Self::Float { bits } => bits.min(dtype.bits()),
            Self::Linear(grid) => grid.bits,
        }
    }

    /// Whether a key is the whole value. The base model can then be left alone, because adding it to
    /// all values adds it to their median.
    pub fn is_exact(self, dtype: DType) -> bool {
        match self {
            Self::Float { bits } => !dtype.is_float() || bits >= dtype.bits(),
            Self::Linear(_) => !dtype.is_float(),
            Self::Sign | Self::Mean(_) => false,
        }
    }

    /// The keys of a block of `tensor` from `start` on.
    pub(super) fn encode(
        self,
        source: &Source,
        frame: Frame,
        tensor: &Tensor,
        start: usize,
        keys: &mut [u64],
    ) -> Result<(), InputError> {
        let dtype = tensor.dtype();
        let values = &mut [0.0; BLOCK][..keys.len()];
        frame.read(tensor, start, values)?;
        let mut unused = 64 - self.width(dtype);
        match self {
            Self::Linear(grid) if dtype.is_float() => {
                frame.confine(start, values, grid.range, source.clip)?;
                grid.cells(values, keys);
            }
            Self::Mean(grid) => {
                frame.confine(start, values, grid.range, source.clip)?;
                grid.round_randomly(
                    values,
                    source.dither.expect("a mean has a dither"),
                    (frame.index, start),
                    keys,
                );
            }
            Self::Sign => Self::SIGNS.cells(values, keys),
            Self::Float { .. } | Self::Linear(_) => {
                if self.is_exact(dtype) || frame.base.is_none() {
                    dtype.read_bits(tensor.bytes_from(start), keys);
                } else {
                    let rounded = &mut [0; 8 * BLOCK][..keys.len() * dtype.size()];
                    dtype
                        .write_floats(values, rounded)
                        .map_err(|at| frame.overflow(start + at, values[at]))?;
                    dtype.read_bits(rounded, keys);
                    hushsum_math::wipe(rounded);
                }
                let (kept, above) = (u64::MAX << unused, 64 - dtype.bits());
                if self.is_exact(dtype) {
                    map(keys, move |bits| ordered(dtype, bits << above) & kept);
                } else {
                    let largest = (dtype.largest_float_bits() << above) & kept;
                    map(keys, move |bits| ordered(dtype, rounded(bits << above, kept, largest)) & kept);
                }
                unused = 0;
            }
        }
        map(keys, move |key| key << unused);
        hushsum_math::wipe(values);
        Ok(())
    }

    /// Writes the values that a search's keys stand for, or the sums of `counted` parties' keys. A key's
    /// bits past its width are ignored.
    pub(super) fn decode(
        self,
        frame: Frame,
        start: usize,
        (keys, counted): (&mut [u64], usize),
        out: &mut [u8],
    ) -> Result<(), InputError> {
        let dtype = frame.spec.dtype;
        let unused = 64 - self.width(dtype);
        let values = &mut [0.0; BLOCK][..keys.len()];
        let pairs = values.iter_mut().zip(&*keys);
        match self {
            Self::Linear(grid) if dtype.is_float() => {
                pairs.for_each(|(value, key)| *value = grid.middle(key >> unused))
            }
            Self::Sign => pairs.for_each(|(value, key)| *value = Self::SIGNS.middle(key >> unused)),
            Self::Mean(grid) => {
                pairs.for_each(|(value, sum)| *value = grid.value(*sum as f64 / counted as f64))
            }
            Self::Float { .. } | Self::Linear(_) => {
                let (kept, above) = (u64::MAX << unused, 64 - dtype.bits());
                map(keys, move |key| unordered(dtype, key, kept) >> above);
                dtype.write_bits(keys, out);
                if self.is_exact(dtype) || frame.base.is_none() {
                    return Ok(());
                }
                dtype.read_floats(out, values);
            }
        }
        frame.write_nearest(start, values, out)
    }
}

const TOP: u64 = 1 << 63;

/// The float nearest to this one that has only the `kept` bits, ties to even, and in size at most `largest`.
/// Cutting the other bits off would shrink every value.
#[inline(always)]
fn rounded(bits: u64, kept: u64, largest: u64) -> u64 {
    let (size, last_kept) = (bits & !TOP, kept.wrapping_neg());
    let nearest = size + (!kept >> 1) + u64::from(size & last_kept != 0);
    bits & TOP | (nearest & kept).min(largest)
}

/// The key of a bit pattern in the top of a word. Both zeros get the key of the positive one.
#[inline(always)]
fn ordered(dtype: DType, bits: u64) -> u64 {
    if dtype.is_float() {
        let bits = bits & u64::from(bits != TOP).wrapping_neg();
        bits ^ ((bits as i64 >> 63) as u64 | TOP)
    } else {
        bits ^ (u64::from(dtype.is_signed()) << 63)
    }
}

/// Undoes [`ordered`]. The bits that were not `kept` come back as zeros.
#[inline(always)]
fn unordered(dtype: DType, key: u64, kept: u64) -> u64 {
    if dtype.is_float() {
        let bits = (key ^ ((!key as i64 >> 63) as u64 | TOP)) & kept;
        bits & u64::from(bits != TOP).wrapping_neg()
    } else {
        ordered(dtype, key & kept)
    }
}

/// `change` must own what it captures: a reference might point into `words`, which keeps the loop scalar.
#[inline(always)]
fn map(words: &mut [u64], change: impl Fn(u64) -> u64 + Copy) {
    hushsum_math::simd::vectorized(
        #[inline(always)]
        move || words.iter_mut().for_each(move |word| *word = change(*word)),
    );
}
