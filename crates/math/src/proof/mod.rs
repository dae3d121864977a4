//! Verifiable sharing, with a zero-knowledge proof that the secrets are bits.
//!
//! A dealer shares *bit rows*, *random rows*, one *blinding row* and two *pad rows* for each round of
//! a sumcheck; the last two kinds live in the extension field. Once it has committed to all columns,
//! it proves that `sum over rows and slots of eq(tau, row) * beta^slot * v * (v - 1)` is zero. Each
//! round binds one bit of the row number, and the last one mixes in the blinding and random rows.
//! Every message is sent plus a pad. The dealer ends by publishing two polynomials: all rows folded
//! at the sumcheck's point, and the pads folded as the messages are. A member checks that its column
//! folds to its point on both, and that they satisfy the sumcheck's last equation.
//!
//! If all honest members accept one proof, their columns lie on rows of the right degree, and the
//! bit rows hold bits, but for a chance of about `(slots + 4 * rounds) / 2^124` for each hash that the
//! dealer tries.

mod challenge;
mod sumcheck;
#[cfg(test)]
mod tests;

use std::borrow::Borrow;

use rayon::prelude::*;

pub use challenge::Challenge;
use challenge::Transcript;

use crate::bits::BitRows;
use crate::large::interpolate::Interpolator;
use crate::{Code, Ext, F, Keystream, Values, Wiped, vector};

/// The numbers of rows in a dealing.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    /// Rows that must hold bits.
    pub bit_rows: usize,
    /// Rows that may hold anything.
    pub random_rows: usize,
    /// Rows of twice the degree that must hold zeros. Only [`folds`](crate::folds) can prove those.
    pub zero_rows: usize,
}

impl Shape {
    /// Rounds of the sumcheck. The kernels work on blocks of 128 rows. One row number stays without
    /// a random row, or errors in all of them could cancel one in the blinding row.
    pub fn rounds(self) -> usize {
        self.bit_rows.max(self.random_rows + 1).max(128).next_power_of_two().ilog2() as usize + 1
    }

    /// Elements in a column.
    pub fn column_len(self) -> usize {
        self.bit_rows + self.random_rows + 4 * (1 + 2 * self.rounds())
    }

    /// Elements in a proof, for a code of this dimension.
    pub fn proof_len(self, dimension: usize) -> usize {
        8 * (self.rounds() + dimension)
    }

    /// The random rows, the blinding row and the pad rows, of what follows a column's bit rows.
    fn split_tail(self, tail: &[F]) -> (&[F], Ext, &[Ext]) {
        let (random, extension) = tail.split_at(self.random_rows);
        let extension: &[Ext] = bytemuck::cast_slice(extension);
        (random, extension[0], &extension[1..])
    }
}

/// What a dealer publishes: the sumcheck's padded messages, and then the basis of the two folded
/// polynomials, side by side.
pub type Proof = [[Ext; 2]];

/// Everything that a dealer knows.
pub struct Witness<'a> {
    code: &'a Code,
    shape: Shape,
    bits: &'a BitRows,
    /// For each slot, its secrets in the rows after the bit rows.
    tails: Wiped<F>,
    /// The slots' points, and then those of the seeded members.
    known: Vec<usize>,
    seeded: Vec<Wiped<F>>,
}

impl<'a> Witness<'a> {
    /// `seeds` holds the `t` members whose columns are pseudorandom, and `own` fills the rows that are
    /// not bits.
    pub fn new(
        code: &'a Code,
        shape: Shape,
        bits: &'a BitRows,
        seeds: &[(usize, impl Borrow<Keystream> + Sync)],
        own: &Keystream,
    ) -> Self {
        assert_eq!(
            (bits.rows(), bits.slots().len(), seeds.len()),
            (shape.bit_rows, code.slots, code.tolerated)
        );
        let tails = vector::sample(own, code.slots * (shape.column_len() - shape.bit_rows));
        let known = (0..code.slots).chain(seeds.iter().map(|&(member, _)| code.point(member))).collect();
        let seeded =
            seeds.par_iter().map(|(_, seed)| vector::sample(seed.borrow(), shape.column_len())).collect();
        Self { code, shape, bits, tails, known, seeded }
    }

    /// Fills the given members' columns.
    pub fn encode<'b>(&self, columns: impl IntoIterator<Item = (usize, &'b mut [F])>) {
        let split = |(member, column): (usize, &'b mut [F])| {
            (self.code.point(member), column.split_at_mut(self.shape.bit_rows))
        };
        let (wanted, (heads, tails)): (Vec<_>, (Vec<_>, Vec<_>)) = columns.into_iter().map(split).unzip();
        let encoder = Interpolator::new(&self.code.domain, &self.known, wanted);
        let seeded = |from: usize| self.seeded.iter().map(move |column| Values::Elements(&column[from..]));

        let bits = self.bits.slots().map(|blocks| Values::Bits(blocks.as_flattened()));
        encoder.apply(&bits.chain(seeded(0)).collect::<Vec<_>>(), heads);
        let secrets = self.slot_tails().map(Values::Elements);
        encoder.apply(&secrets.chain(seeded(self.shape.bit_rows)).collect::<Vec<_>>(), tails);
    }

    /// The proof. `commitment` must bind every column and the whole context.
    pub fn prove(&self, commitment: &[u8; 32]) -> Vec<[Ext; 2]> {
        let tails: Vec<_> = self.slot_tails().map(|tail| self.shape.split_tail(tail)).collect();
        let mut transcript = Transcript::new(self.shape, commitment);
        let mut proof = Vec::new();
        let mut pads = tails[0].2.as_chunks().0.iter();
        let (tau, beta) = (transcript.tau.clone(), transcript.beta);
        let send = |[linear, square]: [Ext; 2]| {
            let [first, second] = *pads.next().expect("two pads for each round");
            proof.push([linear + first, square + second]);
            transcript.absorb(&proof[proof.len() - 1])
        };
        let blinding =
            |weights: &challenge::RowWeights, slot: usize| tails[slot].1 + weights.fold(tails[slot].0);
        let folded_slots = sumcheck::prove(self.bits, &tau, beta, blinding, send);

        let challenge = transcript.finish();
        let slots =
            folded_slots.iter().zip(&tails).map(|(&rows, (.., pads))| [rows, challenge.fold_pads(pads)]);
        let seeded: Vec<[Ext; 2]> = self.seeded.par_iter().map(|column| challenge.fold(column)).collect();
        let folded: Vec<[Ext; 2]> = slots.chain(seeded).collect();
        let inputs: Vec<Values<F>> = bytemuck::cast_slice(&folded).chunks(8).map(Values::Elements).collect();
        let basis = Interpolator::new(&self.code.domain, &self.known, self.code.basis()).collect(&inputs, 8);
        proof.extend_from_slice(bytemuck::cast_slice(&basis));
        proof
    }

    fn slot_tails(&self) -> impl Iterator<Item = &[F]> {
        self.tails.chunks(self.shape.column_len() - self.shape.bit_rows)
    }
}

/// One member's check of the dealings that it gets.
pub struct Verifier {
    shape: Shape,
    slots: usize,
    /// The weights that take a row's basis to this member's share.
    lagrange: Vec<F>,
}

impl Verifier {
    /// The check of `member`.
    pub fn new(code: &Code, shape: Shape, member: usize) -> Self {
        Self { shape, slots: code.slots, lagrange: code.domain.lagrange(&code.basis(), code.point(member)) }
    }

    /// Whether the proof holds for this column, which the caller has found in the `commitment`.
    #[must_use]
    pub fn accepts(&self, commitment: &[u8; 32], column: &[F], proof: &Proof) -> bool {
        if column.len() != self.shape.column_len() || proof.len() != self.shape.rounds() + self.lagrange.len()
        {
            return false;
        }
        let (messages, basis) = proof.split_at(self.shape.rounds());
        let challenge = Challenge::new(self.shape, commitment, messages);
        let share =
            |which: usize| basis.iter().zip(&self.lagrange).map(|(pair, &weight)| pair[which] * weight).sum();

        let claim = challenge.fold_pads(messages.as_flattened()) - basis[0][1];
        let horner = |sum: Ext, &[v, _]: &[Ext; 2]| sum * challenge.beta + v * (v - Ext::ONE);
        let zero_check = basis[..self.slots].iter().rev().fold(Ext::ZERO, horner);
        claim == zero_check && challenge.fold(column) == [share(0), share(1)]
    }
}
