//! The rows of one pass: those that each party deals, those that hold the totals at each level, and those that
//! the root opens.
//!
//! Where totals are opened, members shrink the sum of the dealt rows while it is still shared. They weight a
//! number's planes by powers of two, so that nobody ever sees the count of a single bit. And counts are small, so
//! several go in one element of the large field.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use hushsum_math::bits::{Packing, Run};
use hushsum_math::simd::vectorized;
use hushsum_math::{F, Field, Wiped};

use super::{Opening, Pass, Plan};
use crate::committee::circuit::Circuit;
use crate::committee::rule::{Band, Limb, Verdict, count_bits, limb_bits};

/// The sizes of one pass, and the arithmetic from dealt bits to totals.
///
/// A party deals its planes for each pivot, then its spare vote, and then its coins, if the pass has those.
#[derive(Debug, Clone)]
pub struct Tally {
    /// The coordinates in the pass.
    pub values: usize,
    /// The bits of the number that each party deals for a coordinate and pivot.
    pub planes: usize,
    /// The bits of the outcome that the pass settles, if it is a search's.
    pub width: u32,
    /// The root's rows band by band, each with how many of those bits lie beyond the end of its keys.
    pub extra_bits: Vec<(Range<usize>, u32)>,
    /// Whether each party deals a spare vote, for a stand-in in later steps.
    pub has_spare_vote: bool,
    /// Whether each party deals random bits, for a stand-in in this step.
    pub has_coins: bool,
    /// Where each coordinate's bit goes in the rows of a plane.
    pub packing: Packing,
    /// The words of the verdict, and the bits of each.
    pub verdict_size: (usize, u32),
    /// How the root compares the totals, unless it opens them.
    pub circuit: Option<Arc<Circuit>>,
    /// One opening for each layer of the circuit, or else the one of the totals.
    pub openings: Vec<Opening>,
    /// The totals at each level.
    pub sheets: Vec<Sheet>,
    parties: usize,
    /// The bits that one total takes in its element.
    total_bits: usize,
}

/// The rows of totals that a committee holds.
#[derive(Debug, Clone, Copy)]
pub struct Sheet {
    /// The number of rows.
    pub rows: usize,
    /// The first slots, beyond which there is no total.
    pub used_slots: usize,
    /// The elements that a member reshares to each member of its parent. Each hides a row for every slot there.
    pub blocks: usize,
}

impl Tally {
    pub(super) fn new(plan: &Plan, pass: Pass) -> Self {
        let (tree, reduction) = (&plan.tree, plan.definition.reduction());
        let segment = plan.schedule.segment(pass.segment);
        let (bands, width) = (segment.active(pass.step), segment.places(pass.step).len() as u32);
        let (values, planes) = (bands.iter().sum(), reduction.planes());
        let (words, word_bits) = reduction.verdict_size(values);
        let circuit = plan.circuits.as_ref().map(|circuits| circuits[usize::from(pass.has_stand_in)].clone());
        let shares_elements = planes == 1 && circuit.is_none() && tree.prime.is_none();
        let mut tally = Self {
            values,
            planes,
            width,
            extra_bits: Vec::new(),
            // With one slot, members can pick what a stand-in needs from the votes themselves.
            has_spare_vote: plan.has_stand_in(pass.segment)
                && tree.slots > 1
                && pass.step + 1 < segment.steps(),
            has_coins: pass.has_stand_in,
            packing: Packing::new(tree.slots, bands),
            verdict_size: (words * width as usize, word_bits),
            circuit,
            openings: Vec::new(),
            sheets: Vec::with_capacity(tree.levels.len()),
            parties: tree.parties,
            total_bits: if shares_elements { count_bits(tree.parties) } else { F::BITS } as usize,
        };
        // Resharing trades each secret's slot for its row in the block.
        let (mut rows, mut used_slots) =
            (tally.limbs().count() * tally.limb_rows(), tally.packing.used_slots());
        for level in 0..tree.levels.len() {
            let slots_above = tree.size(level + 1).slots;
            let blocks = rows.div_ceil(slots_above);
            tally.sheets.push(Sheet { rows, used_slots, blocks });
            (rows, used_slots) = (used_slots * blocks, rows.min(slots_above));
        }
        let (root, Sheet { rows, used_slots, .. }) = (tree.size(tree.top()), tally.root());
        let dimension = if tally.circuit.is_some() { root.product_dimension() } else { root.dimension() };
        let last = Opening { rows, dimension, public_slots: Some(used_slots), relayed_rows: None };
        let layers = tally.circuit.iter().flat_map(|circuit| &circuit.layers[..circuit.layers.len() - 1]);
        let products = layers.map(|gates| Opening {
            rows: gates.len() * tally.pivots() * rows,
            public_slots: None,
            ..last
        });
        let chosen = |opening: Opening| opening.relayed_if_cheaper(root, tree.prime, plan.hop_bytes);
        let (mut start, end) = (0, segment.places(pass.step).end);
        let band = |&Band { len, steps }: &Band| {
            let band = start..start + len.div_ceil(tree.slots);
            start = band.end;
            Some((band, end.saturating_sub(steps))).filter(|&(_, extra_bits)| extra_bits < width)
        };
        let extra_bits =
            if width > 1 { segment.bands.iter().map_while(band).collect() } else { vec![(0..rows, 0)] };
        Self { extra_bits, openings: products.chain([last]).map(chosen).collect(), ..tally }
    }

    /// The pivots that the pass asks about.
    pub fn pivots(&self) -> usize {
        (1 << self.width) - 1
    }

    /// The bit rows of a dealing that hold the party's votes.
    pub fn vote_rows(&self) -> usize {
        self.planes * self.pivots() * self.packing.rows()
    }

    /// All bit rows of a dealing.
    pub fn bit_rows(&self) -> usize {
        self.vote_rows()
            + (usize::from(self.has_spare_vote) + usize::from(self.has_coins)) * self.packing.rows()
    }

    /// The totals at the root.
    pub fn root(&self) -> Sheet {
        self.sheets[self.sheets.len() - 1]
    }

    /// The random rows and the zero rows that the root's circuit uses up.
    pub fn root_masks(&self) -> [usize; 2] {
        let zero = self.circuit.iter().flat_map(|_| &self.openings).map(|opening| opening.rows).sum();
        [usize::saturating_sub(zero, self.root().rows), zero]
    }

    /// The hops from the root's shares to its verdict.
    pub fn hops(&self) -> usize {
        self.openings.iter().flat_map(|opening| opening.hops()).count()
    }

    /// The elements in a message of this hop, if the pass has it.
    pub fn hop_len(&self, hop: u16) -> Option<usize> {
        self.openings.get(usize::from(hop / 2))?.hops().nth(usize::from(hop % 2))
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

    fn limb_rows(&self) -> usize {
        self.packing.rows().div_ceil(F::BITS as usize / self.total_bits)
    }

    /// Turns shares of the summed votes into shares of the leaf's rows of totals, for one pivot after another.
    pub fn compress<K: Field>(&self, field: K, mut sums: Wiped<K::Element>) -> Wiped<K::Element> {
        let (plane_rows, limb_rows) = (self.packing.rows(), self.limb_rows());
        if self.planes == 1 && limb_rows == plane_rows {
            sums.truncate(self.vote_rows());
            return sums;
        }
        let mut rows = Wiped::zeros(self.sheets[0].rows);
        for (planes, limb) in self.limbs().zip(rows.chunks_mut(limb_rows)) {
            let planes = sums[planes.start * plane_rows..planes.end * plane_rows].chunks(plane_rows);
            for (place, plane) in planes.enumerate() {
                for (part, counts) in plane.chunks(limb_rows).enumerate() {
                    field.add_scaled(limb, counts, field.element(1 << (place + part * self.total_bits)));
                }
            }
        }
        rows
    }

    /// Where a leaf's secrets lie at a higher `level`. Both are listed slot by slot.
    pub fn reshared<T: Pod>(&self, leaf: Wiped<T>, level: usize) -> Wiped<T> {
        self.sheets[..=level].windows(2).fold(leaf, |secrets, pair| {
            let mut above = Wiped::zeros(pair[1].used_slots * pair[1].rows);
            moves(pair).for_each(|(from, to)| above[to..][..from.len()].copy_from_slice(&secrets[from]));
            above
        })
    }

    /// Where one number for each coordinate lies at the root, if each total there has an element of its own.
    pub fn at_root(&self, numbers: &[u32]) -> Wiped<u32> {
        let Sheet { rows, used_slots, .. } = self.sheets[0];
        let mut leaf = Wiped::zeros(used_slots * rows);
        for Run { bits, slot, row } in self.packing.runs().filter(|run| !run.bits.is_empty()) {
            leaf[slot * rows + row..][..bits.len()].copy_from_slice(&numbers[bits]);
        }
        self.reshared(leaf, self.sheets.len() - 1)
    }

    /// Each coordinate's total, from the numbers that the root has opened, listed slot by slot.
    pub fn totals(&self, opened: Wiped<u32>) -> Vec<Limb> {
        let opened = self.sheets.windows(2).rev().fold(opened, |above, pair| {
            let mut below = Wiped::zeros(pair[0].used_slots * pair[0].rows);
            moves(pair).for_each(|(to, from)| below[to.clone()].copy_from_slice(&above[from..][..to.len()]));
            below
        });
        let (rows, limb_rows, bits) = (self.sheets[0].rows, self.limb_rows(), self.total_bits);
        let limb = |(index, planes): (usize, Range<usize>)| {
            let mut totals = Wiped::with_capacity(self.values);
            for Run { bits: run, slot, row } in self.packing.runs().filter(|run| !run.bits.is_empty()) {
                let (elements, end) =
                    (&opened[slot * rows + index * limb_rows..][..limb_rows], row + run.len());
                // Each part of the elements holds the totals of `limb_rows` consecutive rows.
                for part in row / limb_rows..end.div_ceil(limb_rows) {
                    let first = part * limb_rows;
                    let elements = &elements[row.saturating_sub(first)..limb_rows.min(end - first)];
                    let total = move |element: &u32| element >> (part * bits) & ((1 << bits) - 1);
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

/// The runs of secrets in the first of two sheets, each with its start in the second.
fn moves(pair: &[Sheet]) -> impl Iterator<Item = (Range<usize>, usize)> {
    let (Sheet { rows, used_slots, blocks }, rows_above) = (pair[0], pair[1].rows);
    (0..used_slots).flat_map(move |slot| {
        let run = move |(above, row): (usize, usize)| {
            (slot * rows + row..slot * rows + rows.min(row + blocks), above * rows_above + slot * blocks)
        };
        (0..rows).step_by(blocks).enumerate().map(run)
    })
}
