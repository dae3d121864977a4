//! Verifiable sharing in any field, by a linear and a quadratic test.
//!
//! A dealer shares *bit rows* and *random rows* with the code's degree `d`, and *zero rows* with degree `2d` and
//! zero in every slot. Once it has committed to all columns, it publishes random combinations of them, its *folds*:
//!
//! - of the bit and random rows. That must have degree `d`.
//! - of `v * (v - 1)` for each bit row `v`, and the zero rows. That must have degree `2d`, and zero in every slot.
//!
//! One more random row or zero row *blinds* each fold, so that it reveals nothing. A member checks that its own column
//! folds to its point on each. If `2d + 1` honest members accept, their shares are of the rows that were promised,
//! but for a chance of 2^-128 for each hash that the dealer tries. In the large field, that holds only for a set of
//! members that is fixed in advance, such as all honest ones.

use std::ops::Range;

use rayon::prelude::*;

use crate::bits::BitRows;
use crate::proof::Shape;
use crate::{Code, Field, Keystream, Values, Wiped};

/// Where each kind of row lies in a column: the bit rows, the random rows, their blinds, the zero rows and theirs.
#[derive(Debug, Clone, Copy)]
pub struct Sections {
    shape: Shape,
    repetitions: usize,
    tolerated: usize,
    slots: usize,
}

impl Sections {
    /// For dealings of this `shape`, in a field of this `order`.
    pub fn new(shape: Shape, order: u32, members: usize, tolerated: usize, slots: usize) -> Self {
        // On a hostile network, the dealer can pick which members count as accepting. A small field pays a bit
        // for each member to cover every such set. The large committees of the large field cannot afford that.
        let bits = 129 + if order < 256 { members } else { 0 };
        // In eighths of a bit and rounded down, since machines may round a logarithm differently.
        let eighths = if order < 256 { u64::from(order).pow(8).ilog2() } else { 8 * order.ilog2() };
        Self { shape, repetitions: (8 * bits).div_ceil(eighths as usize), tolerated, slots }
    }

    /// The random rows, without their blinds.
    pub fn random_rows(self) -> Range<usize> {
        self.shape.bit_rows..self.shape.bit_rows + self.shape.random_rows
    }

    /// The zero rows, without their blinds.
    pub fn zero_rows(self) -> Range<usize> {
        let start = self.random_rows().end + self.repetitions;
        start..start + self.shape.zero_rows
    }

    /// The elements in a column.
    pub fn column_len(self) -> usize {
        self.zero_rows().end + self.repetitions
    }

    /// How many members' shares fix a bit row, a random row and a zero row, each with the end of those rows.
    pub fn free_shares(self) -> [(usize, usize); 3] {
        let Self { tolerated: t, slots: k, .. } = self;
        [(t, self.shape.bit_rows), (t + k, self.zero_rows().start), (2 * t + k - 1, self.column_len())]
    }

    /// The start of a column that a member at this `distance` from the dealer must be sent. The rest grows from its seed.
    pub fn sent_len(self, distance: usize) -> usize {
        let last_sent = self.free_shares().into_iter().rfind(|&(free, _)| distance == 0 || distance > free);
        last_sent.map_or(0, |(_, end)| end)
    }

    /// The elements in a proof: the folds of as many first members' columns as fix each polynomial.
    pub fn proof_len(self) -> usize {
        let [_, (linear, _), (quadratic, _)] = self.free_shares();
        self.repetitions * (linear + quadratic)
    }
}

/// One committee's way to deal and to check dealings of one shape.
pub struct Folds<'a, K: Field> {
    code: &'a Code<K>,
    /// The parts of a column.
    pub sections: Sections,
}

impl<'a, K: Field> Folds<'a, K> {
    /// The code must have room for products.
    pub fn new(code: &'a Code<K>, shape: Shape) -> Self {
        assert!(code.members >= code.product_dimension() + code.tolerated);
        let sections = Sections::new(shape, code.field.order(), code.members, code.tolerated, code.slots);
        Self { code, sections }
    }

    /// Every member's column, from the `bits` and each member's seed.
    pub fn share(&self, dealer: usize, bits: &BitRows, seeds: &[Keystream]) -> Vec<Wiped<K::Element>> {
        let Self { code, sections } = *self;
        let grow = |(member, seed)| {
            let mut column = Wiped::zeros(sections.column_len());
            code.field.sample(seed, &mut column[sections.sent_len(code.distance(dealer, member))..]);
            column
        };
        let least = (1 << 16) / sections.column_len();
        let mut columns: Vec<_> = seeds.par_iter().enumerate().with_min_len(least).map(grow).collect();

        // The secrets of random rows follow from the seeds, and those of zero rows are missing values.
        let bits = bits.slots().map(|blocks| Values::Bits(blocks.as_flattened())).collect();
        let (secrets, mut start) = ([bits, Vec::new(), vec![Values::Elements(&[]); code.slots]], 0);
        for (mut inputs, (free, end)) in secrets.into_iter().zip(sections.free_shares()) {
            let (mut known, mut wanted, mut outputs) =
                (Vec::from_iter(0..inputs.len()), Vec::new(), Vec::new());
            for (member, column) in columns.iter_mut().enumerate() {
                if (1..=free).contains(&code.distance(dealer, member)) {
                    known.push(code.point(member));
                    inputs.push(Values::Elements(&column[start..end]));
                } else {
                    wanted.push(code.point(member));
                    outputs.push(&mut column[start..end]);
                }
            }
            code.field.interpolate(&code.domain, &known, &wanted, &inputs, outputs);
            start = end;
        }
        columns
    }

    /// The proof, from all members' `columns`. The `commitment` must bind those and the whole context.
    pub fn prove(&self, commitment: &[u8; 32], columns: &[&[K::Element]]) -> Vec<K::Element> {
        let (challenges, [_, (linear, _), (quadratic, _)]) =
            (self.challenges(commitment), self.sections.free_shares());
        let least = (1 << 14) / self.sections.column_len();
        let first = |count: usize| columns[..count].par_iter().with_min_len(least);
        let linear = first(linear).flat_map_iter(|column| self.linear(&challenges, column).release());
        linear
            .chain(first(quadratic).flat_map_iter(|column| self.quadratic(&challenges, column).release()))
            .collect()
    }

    /// The check of one member.
    pub fn verifier(self, member: usize) -> Verifier<'a, K> {
        let (code, [_, (linear, _), (quadratic, _)]) = (self.code, self.sections.free_shares());
        // Interpolating the unit vectors gives Lagrange's weights.
        let weights = |zeros: usize, count: usize| {
            let mut units = vec![code.field.element(0); 2 * count];
            units[count] = code.field.element(1);
            let members = (0..count).map(|member| (code.point(member), &units[count - member..][..count]));
            let known = (0..zeros).map(|slot| (slot, &[][..])).chain(members);
            code.interpolate(known, [code.point(member)], count).release()
        };
        Verifier { weights: [weights(0, linear), weights(code.slots, quadratic)], folds: self }
    }

    /// Both tests may use the same challenges, since a union bound needs no independence.
    pub fn challenges(&self, commitment: &[u8; 32]) -> Vec<K::Element> {
        let (field, Sections { shape, repetitions, .. }) = (self.code.field, self.sections);
        let longest = shape.bit_rows + shape.random_rows.max(shape.zero_rows);
        let mut challenges = vec![field.element(0); field.fold_challenges(longest, repetitions)];
        field.sample(&Keystream::new(blake3::keyed_hash(commitment, b"folds").as_bytes()), &mut challenges);
        challenges
    }

    /// A column's point on each linear fold.
    pub fn linear(&self, challenges: &[K::Element], column: &[K::Element]) -> Wiped<K::Element> {
        let (rows, blinds) =
            column[..self.sections.zero_rows().start].split_at(self.sections.random_rows().end);
        let mut sums = Wiped::from(blinds.to_vec());
        self.code.field.fold(challenges, &[], rows, &mut sums);
        sums
    }

    /// A column's point on each quadratic fold.
    pub fn quadratic(&self, challenges: &[K::Element], column: &[K::Element]) -> Wiped<K::Element> {
        let zeros = self.sections.zero_rows();
        let mut sums = Wiped::from(column[zeros.end..].to_vec());
        self.code.field.fold(challenges, &column[..self.sections.shape.bit_rows], &column[zeros], &mut sums);
        sums
    }
}

/// One member's check of the dealings that it gets.
pub struct Verifier<'a, K: Field> {
    folds: Folds<'a, K>,
    /// For each test, the weights that take the published points to this member's.
    weights: [Vec<K::Element>; 2],
}

impl<K: Field> Verifier<'_, K> {
    /// Whether the proof holds for this whole column, which the caller has found in the `commitment`.
    #[must_use]
    pub fn accepts(&self, commitment: &[u8; 32], column: &[K::Element], proof: &[K::Element]) -> bool {
        let (Self { folds, weights }, challenges) = (self, self.folds.challenges(commitment));
        let published = Vec::from_iter(proof.chunks(folds.sections.repetitions));
        let (linear, quadratic) = published.split_at(weights[0].len());
        let is_on = |own: Wiped<K::Element>, weights: &[K::Element], points: &[&[K::Element]]| {
            let mut expected = own.to_vec();
            folds.code.field.combine(weights, points, vec![&mut expected]);
            *own == expected
        };
        is_on(folds.linear(&challenges, column), &weights[0], linear)
            & is_on(folds.quadratic(&challenges, column), &weights[1], quadratic)
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::bits::Packing;
    use crate::{Domain, Small};

    const SHAPE: Shape = Shape { bit_rows: 300, random_rows: 70, zero_rows: 90 };

    /// How many members accept a dealing after `error` was added to one of its rows, as a polynomial that takes
    /// these values at the first points.
    fn acceptors<K: Field>(code: &Code<K>, row: usize, error: &[u32], rng: &mut StdRng) -> usize {
        let (folds, field) = (Folds::new(code, SHAPE), code.field);
        let plane: Vec<u64> = rng.random_iter().take(SHAPE.bit_rows).collect();
        let bits = BitRows::new(&Packing::new(code.slots, [code.slots * SHAPE.bit_rows]), &[&plane]);
        let seeds = Vec::from_iter((0..code.members).map(|_| Keystream::new(&rng.random())));
        let mut columns = folds.share(rng.random_range(0..code.members), &bits, &seeds);

        let (error, members) = (field.elements(error), (0..code.members).map(|member| code.point(member)));
        let errors = code.interpolate(error.chunks(1).enumerate(), members, 1);
        columns
            .iter_mut()
            .zip(errors.chunks(1))
            .for_each(|(column, error)| field.add_to(&mut column[row..], error));
        let (commitment, columns) = (rng.random(), Vec::from_iter(columns.iter().map(|column| &column[..])));
        let proof = folds.prove(&commitment, &columns);
        assert_eq!(proof.len(), folds.sections.proof_len());
        let accepts = |&member: &usize| {
            Folds::new(code, SHAPE).verifier(member).accepts(&commitment, columns[member], &proof)
        };
        (0..code.members).filter(accepts).count()
    }

    fn only_true_dealings_pass<K: Field>(code: &Code<K>) {
        let (rng, sections) = (&mut StdRng::seed_from_u64(1), Folds::new(code, SHAPE).sections);
        let (random, zero) = (sections.random_rows(), sections.zero_rows());
        // Zero at this many first points, and then not.
        let beyond = |zeros: usize| [vec![0; zeros], vec![1]].concat();
        let (d, double) = (code.dimension(), code.product_dimension());
        for (row, error) in
            [(0, vec![0]), (0, beyond(d - 1)), (random.start, vec![5]), (zero.start, beyond(double - 1))]
        {
            assert_eq!(acceptors(code, row, &error, rng), code.members, "{row} {error:?}");
        }
        for (what, row, error) in [
            ("no bit", 299, vec![2]),
            ("a bit row's degree", 0, beyond(d)),
            ("a random row's degree", random.end - 1, beyond(d)),
            ("a blind's degree", random.end, beyond(d)),
            ("a zero row's degree", zero.start, beyond(double)),
            ("no zero", zero.end - 1, vec![1]),
            ("no zero in a blind", zero.end, vec![1]),
        ] {
            assert!(acceptors(code, row, &error, rng) < double, "{what}");
        }
    }

    #[test]
    fn only_true_dealings_pass_in_both_fields() {
        for (members, tolerated, slots) in [(4, 1, 1), (5, 1, 1), (11, 2, 2), (40, 5, 10)] {
            let code = Code::new(&Domain::new(members + slots), members, tolerated, slots);
            only_true_dealings_pass(&code);
            only_true_dealings_pass(&code.over(Small::with_points(members + slots).unwrap()));
        }
    }

    #[test]
    fn the_repetitions_cover_every_set_of_members() {
        for field in Small::all() {
            let (order, members) = (field.order(), field.order() as usize - 2);
            let repetitions = Sections::new(SHAPE, order, members, 1, 1).repetitions;
            assert!(repetitions as f64 * f64::from(order).log2() >= (129 + members) as f64);
        }
    }
}
