//! How finely each tensor's floats are resolved.
//!
//! One 64-bit word cannot hold both a weight of 10,000 and an optimizer's moment of 1e-12. A base model says
//! how large a tensor's values are, and one word is then usually enough. Where nothing says so, a value takes
//! two. The choice depends only on the base, which is public.

use crate::encoding::Baseline;
use crate::{DType, Tensor};

/// The width of a number that takes two words.
pub(super) const DOUBLE: u32 = 128;

/// A step is at most this part of a tensor's typical value, so rounding errs by under a millionth of that.
const PRECISION: f64 = 1.0 / (1 << 20) as f64;

/// How many times a step may be halved for a small tensor. Each time halves the largest change that fits.
const MOST_HALVINGS: usize = 6;

/// How many values of a tensor are read to find a typical one.
const SAMPLES: usize = 255;

/// How one tensor's values become words.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Format {
    /// The width of a value's number.
    pub bits: u32,
    /// What one unit of a float's word stands for; of its high word, if it has two.
    pub step: f64,
}

impl Format {
    /// The fixed-point format of a float tensor. `step` is that of ordinary values, and no step below `finest`
    /// leaves room for the range, if there is one.
    pub fn fixed_point(baseline: Baseline, step: f64, finest: Option<f64>) -> Self {
        let needed = match (baseline.base, finest) {
            (Some(base), _) => PRECISION * typical(base),
            // A range states the scale.
            (None, Some(_)) => step,
            (None, None) => 0.0,
        };
        // Every float16 is a multiple of its smallest.
        let exact = if baseline.spec.dtype == DType::Float16 { half::f16::from_bits(1).into() } else { 0.0 };
        let halved = std::iter::successors(Some(step), |step| Some(step / 2.0)).take(1 + MOST_HALVINGS);
        match halved.take_while(|&step| step >= finest.unwrap_or(0.0)).find(|&step| step <= needed.max(exact))
        {
            Some(step) => Self { bits: u64::BITS, step },
            None => Self { bits: DOUBLE, step },
        }
    }

    /// The words that a value takes.
    pub fn words(self) -> usize {
        self.bits.div_ceil(u64::BITS) as usize
    }
}

/// The median size of a sample of the values.
fn typical(tensor: &Tensor) -> f64 {
    let size = |sample: usize| {
        // Multiples of the golden ratio spread evenly, and follow no row or column.
        let fraction = (sample as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let spread = ((u128::from(fraction) * tensor.len() as u128) >> u64::BITS) as usize;
        let mut value = [0.0];
        tensor.read_floats(if tensor.len() <= SAMPLES { sample } else { spread }, &mut value);
        value[0].abs()
    };
    let mut sizes: Vec<f64> = (0..SAMPLES.min(tensor.len())).map(size).collect();
    let Some(last) = sizes.len().checked_sub(1) else { return 0.0 };
    *sizes.select_nth_unstable_by(last / 2, f64::total_cmp).1
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Layout, Update};

    const STEP: f64 = 1.0 / (1 << 26) as f64;

    fn format(dtype: DType, base: Option<Vec<f64>>, finest: Option<f64>) -> (usize, f64) {
        let base =
            base.map(|values| Update::from(Tensor::from_floats(dtype, &[values.len()], &values).unwrap()));
        let format =
            Format::fixed_point(Baseline::new(&Layout::flat(dtype, 1), base.as_ref(), 0), STEP, finest);
        (format.words(), STEP / format.step)
    }

    #[test]
    fn only_a_tensor_of_unknown_or_tiny_size_takes_two_words() {
        let on = |size: f64| format(DType::Float32, Some(vec![size; 1000]), None);
        assert_eq!(
            [1e6, -0.02, 1e-3, 1e-4, 0.0].map(on),
            [(1, 1.0), (1, 1.0), (1, 16.0), (2, 1.0), (2, 1.0)]
        );
        assert_eq!(format(DType::Float32, Some(vec![1e4, 1e-9, 1e-9]), None), (2, 1.0));
        assert_eq!(format(DType::Bfloat16, None, None), (2, 1.0));
        assert_eq!(format(DType::Float16, None, None), (1, 1.0));
    }

    #[test]
    fn a_range_keeps_its_room() {
        assert_eq!(format(DType::Float32, None, Some(STEP)), (1, 1.0));
        assert_eq!(format(DType::Float32, Some(vec![1e-3]), Some(STEP / 16.0)), (1, 16.0));
        assert_eq!(format(DType::Float32, Some(vec![1e-3]), Some(STEP / 8.0)), (2, 1.0));
    }
}
