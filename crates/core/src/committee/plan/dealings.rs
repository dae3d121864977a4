//! Which committees deal when, and what.
//!
//! A leaf deals in every step. A committee above the leaves deals only masks, and those for several steps at once.

use hushsum_math::proof::Shape;

use super::{Format, Pass, Plan, Proof, Size, Tally};

impl Plan {
    /// The format of a pass's dealings in a committee of this `level` and this many `members`, if it deals then.
    pub(crate) fn dealing(&self, level: usize, members: usize, pass: Pass) -> Option<Format> {
        let stride = self.stride(level, pass.segment).filter(|&stride| pass.step.is_multiple_of(stride))?;
        Some(self.format(level, members, &self.tally(pass), stride))
    }

    /// The steps of a segment that one dealing at this `level` lasts for. A root that only opens totals needs none.
    pub(super) fn stride(&self, level: usize, segment: usize) -> Option<u32> {
        let steps = self.schedule.steps(segment);
        match level {
            0 => Some(1),
            _ if level < self.tree.top() => Some(steps),
            _ => {
                self.circuits.as_ref()?;
                // A mask is held as it was dealt, as its dealer's part, and as it is extracted.
                let bytes = 3
                    * 4
                    * self.tally(Pass { segment, ..Pass::default() }).root_masks().iter().sum::<usize>();
                let dealings = steps.div_ceil((self.column_bytes / bytes).clamp(1, steps as usize) as u32);
                Some(steps.div_ceil(dealings))
            }
        }
    }

    /// The format of dealings that last for `stride` steps, of which the first has this `tally`.
    pub(super) fn format(&self, level: usize, members: usize, tally: &Tally, stride: u32) -> Format {
        let (tree, size) = (&self.tree, Size { members, ..self.tree.size(level) });
        let (proof, to_parent) =
            (self.proof(level), tree.size(level + 1).tolerated * tally.sheets[level].blocks);
        let masks = if level == tree.top() { tally.root_masks() } else { [to_parent, 0] };
        // The large field extracts by interpolation, and so needs a spare point for each mask.
        let spare_points = if tree.prime.is_some() { members } else { self.domain_size(level) - members };
        let rate = size.surely_honest().min(spare_points);
        let [random_rows, zero_rows] = masks.map(|rows| (stride as usize * rows).div_ceil(rate));
        let shape = Shape { bit_rows: if level == 0 { tally.bit_rows() } else { 0 }, random_rows, zero_rows };
        Format { size, prime: tree.prime, shape, proof, rate }
    }

    pub(super) fn proof(&self, level: usize) -> Proof {
        let has_zero_rows = level == self.tree.top() && self.circuits.is_some();
        if has_zero_rows || self.tree.prime.is_some() { Proof::Folds } else { Proof::Sumcheck }
    }

    /// The points that the large field needs for the committees of a level.
    pub(crate) fn domain_size(&self, level: usize) -> usize {
        let is_multiplying = self.proof(level) == Proof::Folds && self.tree.prime.is_none();
        let size = self.tree.size(if is_multiplying { level } else { 0 });
        (size.members + if is_multiplying { size.surely_honest() } else { size.slots }).next_power_of_two()
    }
}
