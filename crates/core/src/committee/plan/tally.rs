//! The rows of one pass: those that each party deals, and the fewer ones that hold the totals.
//!
//! Members shrink the sum of the dealt rows while it is still shared. They weight a number's planes by powers of
//! two, so that nobody ever sees the count of a single bit. And counts are small, so several go in one element.

use std::ops::Range;

use hushsum_math::bits::{Packing, Run};
use hushsum_math::simd::vectorized;
use hushsum_math::{F, Wiped, vector};

use super::TreeShape;
use crate::committee::rule::{Limb, Reduction, Verdict, count_bits, limb_bits};

/// The sizes of one pass, and the arithmetic from dealt bits to totals.
#[derive(Debug, Clone)]
pub struct Tally {
    /// The coordinates in the pass.
    pub values: usize,
    /// The bits that each party deals for a coordinate.
    pub planes: usize,
    /// Where each coordinate's bit goes in the rows of a plane.
    pub packing: Packing,
    /// The [`Reduction::verdict_size`].
    pub verdict_size: (usize, u32),
    parties: usize,
    slots: usize,
    levels: usize,
}

impl Tally {
    /// A pass over bands of these lengths.
    pub(super) fn new(reduction: &dyn Reduction, shape: &TreeShape, bands: Vec<usize>) -> Self {
        let values = bands.iter().sum();
        Self {
            values,
            planes: reduction.planes(),
            packing: Packing::new(shape.slots, bands),
            verdict_size: reduction.verdict_size(values),
            parties: shape.parties,
            slots: shape.slots,
            levels: shape.levels.len(),
        }
    }

    /// The bit rows of a dealing.
    pub fn bit_rows(&self) -> usize {
        self.planes * self.packing.rows()
    }

    /// The rows of totals, which go up the tree and are opened. In a tree they come in whole blocks of `slots`.
    pub fn rows(&self) -> usize {
        let rows = self.limbs().count() * self.limb_rows();
        if self.levels == 1 { rows } else { rows.next_multiple_of(self.slots) }
    }

    /// The elements that a member reshares to each member of its parent.
    pub fn blocks(&self) -> usize {
        self.rows() / self.slots
    }

    /// The length of an encoded verdict.
    pub fn verdict_len(&self) -> usize {
        Verdict::encoded_len(self.verdict_size)
    }

    /// The planes of each limb. The short limb is the lowest: at the top, it would count the positive values.
    fn limbs(&self) -> impl Iterator<Item = Range<usize>> {
        let most = limb_bits(self.parties) as usize;
        (1..=self.planes).rev().step_by(most).map(move |end| end.saturating_sub(most)..end)
    }

    /// The bits that one total takes in its element. A count takes few, and a limb of a sum all of them.
    fn total_bits(&self) -> usize {
        (if self.planes == 1 { count_bits(self.parties) } else { F::BITS }) as usize
    }

    fn limb_rows(&self) -> usize {
        self.packing.rows().div_ceil(F::BITS as usize / self.total_bits())
    }

    /// Turns shares of the summed bit rows into shares of the rows of totals.
    pub fn compress(&self, sums: &[F]) -> Wiped<F> {
        let (mut rows, plane_rows, limb_rows) =
            (Wiped::zeros(self.rows()), self.packing.rows(), self.limb_rows());
        for (planes, limb) in self.limbs().zip(rows.chunks_mut(limb_rows)) {
            let planes = sums[planes.start * plane_rows..planes.end * plane_rows].chunks(plane_rows);
            for (place, plane) in planes.enumerate() {
                for (field, counts) in plane.chunks(limb_rows).enumerate() {
                    vector::add_scaled(limb, counts, F::new(1 << (place + field * self.total_bits())));
                }
            }
        }
        rows
    }

    /// Where secrets, listed slot by slot, lie after they have been reshared some `times`. Each time trades a
    /// secret's slot for its row in the block, so two of them cancel.
    pub fn reshared(&self, secrets: Wiped<F>, times: usize) -> Wiped<F> {
        if times.is_multiple_of(2) {
            return secrets;
        }
        let runs: Vec<&[F]> = secrets.chunks(self.blocks()).collect();
        let mut moved = Wiped::with_capacity(secrets.len());
        (0..runs.len()).for_each(|at| moved.extend(runs[at % self.slots * self.slots + at / self.slots]));
        moved
    }

    /// Each coordinate's total, from the secrets that the root has opened, listed slot by slot.
    pub fn totals(&self, opened: Wiped<F>) -> Vec<Limb> {
        let opened = self.reshared(opened, self.levels - 1);
        let (rows, limb_rows, bits) = (self.rows(), self.limb_rows(), self.total_bits());
        let limb = |(index, planes): (usize, Range<usize>)| {
            let mut totals = Wiped::with_capacity(self.values);
            for Run { bits: run, slot, row } in self.packing.runs() {
                let (elements, end) =
                    (&opened[slot * rows + index * limb_rows..][..limb_rows], row + run.len());
                // Each field of the elements holds the totals of `limb_rows` consecutive rows.
                for field in row / limb_rows..end.div_ceil(limb_rows) {
                    let first = field * limb_rows;
                    let elements = &elements[row.saturating_sub(first)..limb_rows.min(end - first)];
                    let total = move |element: &F| element.value() >> (field * bits) & ((1 << bits) - 1);
                    vectorized(
                        #[inline(always)]
                        || totals.extend(elements.iter().map(total)),
                    );
                }
            }
            Limb { shift: planes.start, totals }
        };
        self.limbs().enumerate().map(limb).collect()
    }
}
