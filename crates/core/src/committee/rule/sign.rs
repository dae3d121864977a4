//! The rule `sign`: the sign of the median, which is -1, 0 or 1.

use super::{Definition, Description, Input, Reduction, Resolution, Search};
use crate::encoding::{Baseline, Grid};
use crate::{DType, InputError};

/// Its three cells hold the negative values, zero and the positive values, and their middles are -1, 0 and 1.
const SIGNS: Grid = Grid { bits: 2, range: 2.0 };

#[derive(Debug)]
pub struct Sign(Search);

impl Sign {
    pub fn new(parties: usize) -> Self {
        Self(Search::median(parties))
    }
}

impl Definition for Sign {
    fn reduction(&self) -> &dyn Reduction {
        &self.0
    }

    fn key_bits(&self, _: DType) -> u32 {
        SIGNS.bits
    }

    fn encode(
        &self,
        _: &Input,
        _: Baseline,
        _: usize,
        differences: &mut [f64],
        keys: &mut [u64],
    ) -> Result<(), InputError> {
        SIGNS.cells(differences, keys);
        Ok(())
    }

    fn decode(
        &self,
        baseline: Baseline,
        start: usize,
        cells: &mut [u64],
        _: usize,
        out: &mut [u8],
    ) -> Result<(), InputError> {
        baseline.write_changes(start, cells, |cell| SIGNS.middle(cell), out)
    }

    fn resolution(&self) -> Resolution {
        Resolution { kind: "sign", bits: None, range: None }
    }

    fn describe(&self, faulty: usize) -> Description {
        Description {
            method: "a search for the sign of the median".into(),
            promise: format!("is the sign of a value {}: -1, 0 or 1", self.0.describe_bracket(faulty)),
            reveals: "how many values are positive and, where most are not, how many are negative",
        }
    }
}
