//! The rules `median` and `quantile`: the value of a given rank.
//!
//! Keys have the same order as the values that they stand for, so the key of that rank stands for the result.
//! Integers are always their own keys, since a counter's leading bits would all be zero.

use hushsum_math::wipe;

use super::{Definition, Description, Input, Reduction, Resolution, Search, keys};
use crate::encoding::{BLOCK, Baseline, Grid};
use crate::{DType, InputError, Options, Setting};

#[derive(Debug)]
pub struct Quantile {
    search: Search,
    floats: Floats,
}

/// What the key of a float is.
#[derive(Debug, Clone, Copy)]
enum Floats {
    /// The *float search*: its own representation, rounded to at most this many leading bits.
    Leading(u32),
    /// The *linear search*, as in Giskard: the cell of a grid that it lies in.
    Cell { grid: Grid, clip: bool },
}

impl Quantile {
    pub fn new(search: Search, options: &Options) -> Result<Self, InputError> {
        let floats = match (options.bits, options.range) {
            // Zero and a cell on either side of it take two bits.
            (Some(1), Some(range)) => Floats::Cell { grid: Grid::new(2, range)?, clip: options.clip },
            (Some(bits), Some(range)) => Floats::Cell { grid: Grid::new(bits, range)?, clip: options.clip },
            (None, Some(_)) => {
                return Err(InputError::Needs { setting: Setting::Range, needs: Setting::Bits });
            }
            _ if options.clip => {
                return Err(InputError::Needs { setting: Setting::Clip, needs: Setting::Range });
            }
            (Some(bits @ (0 | 65..)), None) => {
                return Err(InputError::setting(Setting::Bits, bits, "it must be from 1 to 64"));
            }
            (bits, None) => Floats::Leading(bits.unwrap_or(64)),
        };
        Ok(Self { search, floats })
    }

    /// How this dtype's values are cut short, unless their keys are exact.
    fn shortening(&self, dtype: DType) -> Option<Floats> {
        let is_whole = matches!(self.floats, Floats::Leading(bits) if bits >= dtype.bits());
        (dtype.is_float() && !is_whole).then_some(self.floats)
    }
}

impl Definition for Quantile {
    fn reduction(&self) -> &dyn Reduction {
        &self.search
    }

    fn key_bits(&self, dtype: DType) -> u32 {
        match self.shortening(dtype) {
            None => dtype.bits(),
            Some(Floats::Leading(bits) | Floats::Cell { grid: Grid { bits, .. }, .. }) => bits,
        }
    }

    fn encode(
        &self,
        input: &Input,
        baseline: Baseline,
        start: usize,
        differences: &mut [f64],
        keys: &mut [u64],
    ) -> Result<(), InputError> {
        let dtype = baseline.spec.dtype;
        match self.shortening(dtype) {
            // An exact search can leave the base alone: adding it to all values adds it to their median.
            None => {
                dtype.read_bits(input.update().tensors()[baseline.index].bytes_from(start), keys);
                keys::from_bits(dtype, dtype.bits(), keys);
            }
            Some(Floats::Leading(bits)) => {
                let bytes = &mut [0; 8 * BLOCK][..keys.len() * dtype.size()];
                dtype
                    .write_floats(differences, bytes)
                    .map_err(|at| baseline.overflow(start + at, differences[at]))?;
                dtype.read_bits(bytes, keys);
                wipe(bytes);
                keys::from_bits(dtype, bits, keys);
            }
            Some(Floats::Cell { grid, clip }) => {
                baseline.confine(start, differences, grid.range, clip)?;
                grid.cells(differences, keys);
            }
        }
        Ok(())
    }

    fn decode(
        &self,
        baseline: Baseline,
        start: usize,
        found: &mut [u64],
        _: usize,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        let dtype = baseline.spec.dtype;
        let shortening = self.shortening(dtype);
        if let Some(Floats::Cell { grid, .. }) = shortening {
            return baseline.write_changes(start, found, |cell| grid.middle(cell), out);
        }
        keys::to_bits(dtype, self.key_bits(dtype), found);
        dtype.write_bits(found, out);
        if shortening.is_none() {
            return Ok(());
        }
        let differences = &mut [0.0; BLOCK][..found.len()];
        dtype.read_floats(out, differences);
        baseline.write_nearest(start, differences, out)
    }

    fn resolution(&self) -> Resolution {
        match self.floats {
            Floats::Leading(bits) => Resolution { kind: "float", bits: Some(bits), range: None },
            Floats::Cell { grid, .. } => {
                Resolution { kind: "linear", bits: Some(grid.bits), range: Some(grid.range) }
            }
        }
    }

    fn describe(&self, faulty: usize) -> Description {
        let (rank, bracket) = (self.search.describe_rank(), self.search.describe_bracket(faulty));
        let (method, promise) = match self.floats {
            Floats::Leading(64) => {
                (format!("an exact search for {rank}, bit by bit"), format!("lies {bracket}"))
            }
            Floats::Leading(bits) => (
                format!("a search for the leading {bits} bits of the value of {rank}"),
                format!("lies {bracket}, with floats rounded to their leading {bits} bits"),
            ),
            Floats::Cell { grid, .. } => (
                format!("a search for {rank} within ±{:?}, to {} bits", grid.range, grid.bits),
                format!(
                    "lies {bracket}, give or take {:.1e}, or twice that at the ends of the range",
                    grid.step() / 2.0
                ),
            ),
        };
        Description { method, promise, reveals: "how many values lie below each pivot of the search" }
    }
}
