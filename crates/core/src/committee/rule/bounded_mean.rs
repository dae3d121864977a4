//! The rule `bounded-mean`: the mean of values that are proved to lie in a range.
//!
//! A value's key is a point of a grid, chosen at random so that the mean has no bias.

use super::{Definition, Description, Input, Reduction, Resolution, Sum, limb_bits};
use crate::encoding::{Baseline, Grid};
use crate::{DType, InputError, Options, Setting};

/// The sums must fit a word.
const MAX_BITS: u32 = 32;

#[derive(Debug)]
pub struct BoundedMean {
    sum: Sum,
    grid: Grid,
    clip: bool,
}

impl BoundedMean {
    pub fn new(parties: usize, options: &Options) -> Result<Self, InputError> {
        // By default a key fits one limb, so that nothing but the sum is opened.
        let bits = options.bits.unwrap_or(limb_bits(parties).min(24));
        if !(1..=MAX_BITS).contains(&bits) {
            return Err(InputError::setting(
                Setting::Bits,
                bits,
                format!("the bounded mean takes 1 to {MAX_BITS}"),
            ));
        }
        let grid = Grid::new(bits, options.range.unwrap_or(1.0))?;
        Ok(Self { sum: Sum { parties, key_bits: bits }, grid, clip: options.clip })
    }
}

impl Definition for BoundedMean {
    fn reduction(&self) -> &dyn Reduction {
        &self.sum
    }

    fn key_bits(&self, _: DType) -> u32 {
        self.grid.bits
    }

    fn encode(
        &self,
        input: &Input,
        baseline: Baseline,
        start: usize,
        differences: &mut [f64],
        keys: &mut [u64],
    ) -> Result<(), InputError> {
        baseline.confine(start, differences, self.grid.range, self.clip)?;
        self.grid.round_randomly(differences, input.dither(), (baseline.index, start), keys);
        Ok(())
    }

    fn decode(
        &self,
        baseline: Baseline,
        start: usize,
        sums: &mut [u64],
        voters: usize,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        baseline.write_changes(start, sums, |sum| self.grid.value(sum as f64 / voters as f64), out)
    }

    fn rounds_randomly(&self) -> bool {
        true
    }

    fn resolution(&self) -> Resolution {
        Resolution { kind: "mean", bits: Some(self.grid.bits), range: Some(self.grid.range) }
    }

    fn describe(&self, faulty: usize) -> Description {
        let (Grid { bits, range }, step) = (self.grid, self.grid.step());
        Description {
            method: format!("a sum of {bits}-bit values within ±{range:?}"),
            promise: format!(
                "is the mean of the honest values and of at most {faulty} more within ±{range}, to a step of {step:.1e}"
            ),
            reveals: match bits <= limb_bits(self.sum.parties) {
                true => "the exact sums",
                false => "the sums of the values' high and low parts",
            },
        }
    }
}
