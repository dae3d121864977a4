//! The verifier's side of the sumcheck: Fiat-Shamir challenges, and folding a column by them.
//!
//! A round's polynomial is `eq(tau_i, X) * q(X)` with `q` quadratic. The claim so far fixes the
//! constant term of `q`, so the dealer sends the other two, `c1` and `c2`, and the claim moves on by
//! `c1 * (r - tau_i) + c2 * (r^2 - tau_i)`. It starts at zero, so it is linear in the messages.

use fearless_simd::Simd;

use super::Shape;
use crate::large::lanes::{LANES, Lanes, Packed, Wide, padded};
use crate::simd::{dispatch, level};
use crate::{Ext, F};

/// The bits of a row number that pick a lane. They are bound after the others.
pub(super) const LANE_BITS: usize = LANES.ilog2() as usize;

/// The challenges so far.
pub(super) struct Transcript {
    shape: Shape,
    state: [u8; 32],
    /// The point of the zero check. Its last coordinate is zero, which leaves out all but the bit rows.
    pub tau: Vec<Ext>,
    pub beta: Ext,
    point: Vec<Ext>,
}

impl Transcript {
    pub fn new(shape: Shape, commitment: &[u8; 32]) -> Self {
        let mut hashes = vec![[0; 32]; shape.rounds() + 1];
        blake3::Hasher::new_keyed(commitment)
            .update(b"bit proof")
            .finalize_xof()
            .fill(hashes.as_flattened_mut());
        let tau = hashes[2..].iter().map(|&hash| Ext::from_hash(hash)).chain([Ext::ZERO]).collect();
        Self {
            shape,
            state: hashes[0],
            tau,
            beta: Ext::from_hash(hashes[1]),
            point: Vec::with_capacity(shape.rounds()),
        }
    }

    /// Hashes a round's message into the transcript, and returns the round's challenge.
    pub fn absorb(&mut self, message: &[Ext; 2]) -> Ext {
        self.state = blake3::keyed_hash(&self.state, bytemuck::bytes_of(message)).into();
        self.point.push(Ext::from_hash(self.state));
        self.point[self.point.len() - 1]
    }

    pub fn finish(self) -> Challenge {
        let (&mix, row_point) = self.point.split_last().expect("there is a last round");
        let gamma = self.point.iter().zip(&self.tau).flat_map(|(&r, &tau)| [r - tau, r * r - tau]).collect();
        let rows = RowWeights::new(row_point, self.shape.bit_rows.max(self.shape.random_rows));
        Challenge { shape: self.shape, beta: self.beta, rows, mix, gamma }
    }
}

/// All challenges of one proof.
pub struct Challenge {
    shape: Shape,
    pub(super) beta: Ext,
    rows: RowWeights,
    /// The last round's challenge.
    mix: Ext,
    /// The weight of each message in the last claim.
    gamma: Vec<Ext>,
}

impl Challenge {
    /// Replays the sumcheck's messages.
    pub fn new(shape: Shape, commitment: &[u8; 32], messages: &[[Ext; 2]]) -> Self {
        let mut transcript = Transcript::new(shape, commitment);
        messages.iter().for_each(|message| _ = transcript.absorb(message));
        transcript.finish()
    }

    /// A column's point on the folded rows, and on the folded pads.
    pub fn fold(&self, column: &[F]) -> [Ext; 2] {
        let (bits, tail) = column.split_at(self.shape.bit_rows);
        let (random, blinding, pads) = self.shape.split_tail(tail);
        let bits = self.rows.fold(bits);
        [bits + self.mix * (blinding + self.rows.fold(random) - bits), self.fold_pads(pads)]
    }

    pub(super) fn fold_pads(&self, pads: &[Ext]) -> Ext {
        Ext::dot(&self.gamma, pads)
    }
}

/// `eq(point, j)` for each `j` below `len`; the point's first coordinate belongs to the lowest bit.
pub(super) fn eq_table(point: &[Ext], len: usize) -> Vec<Ext> {
    let mut table = Vec::with_capacity(len + 1);
    table.push(Ext::ONE);
    for (bit, &coordinate) in point.iter().enumerate().rev() {
        let needed = len.div_ceil(1 << bit);
        table.resize(needed.next_multiple_of(2), Ext::ZERO);
        for j in (0..needed.div_ceil(2)).rev() {
            let set = table[j] * coordinate;
            (table[2 * j], table[2 * j + 1]) = (table[j] - set, set);
        }
    }
    table.truncate(len);
    table
}

/// `eq(point, row)` as a product of three short tables, since the full one would cost more to build
/// than to use.
pub(super) struct RowWeights {
    lanes: Vec<Ext>,
    vectors: Vec<Ext>,
    tiles: Vec<Ext>,
}

impl RowWeights {
    const TILE_BITS: usize = 6;
    const TILE: usize = LANES << Self::TILE_BITS;

    pub fn new(point: &[Ext], rows: usize) -> Self {
        let (high, low) = point.split_at(point.len() - LANE_BITS);
        let (middle, high) = high.split_at(high.len().min(Self::TILE_BITS));
        Self {
            lanes: eq_table(low, rows.min(LANES)),
            vectors: eq_table(middle, rows.min(Self::TILE).div_ceil(LANES).next_multiple_of(2)),
            tiles: eq_table(high, rows.div_ceil(Self::TILE)),
        }
    }

    /// The sum of the values, each times its row's weight.
    pub fn fold(&self, values: &[F]) -> Ext {
        let sums = dispatch!(level(), simd => self.fold_lanes(simd, values));
        sums.weigh(&self.lanes[..self.lanes.len().min(values.len())])
    }

    #[inline(always)]
    fn fold_lanes<S: Simd>(&self, simd: S, values: &[F]) -> Ext<Lanes> {
        let mut total = Ext::splat(simd, Ext::ZERO);
        for (tile, &tile_weight) in values.chunks(Self::TILE).zip(&self.tiles) {
            let mut sums = [Wide::zero(simd); 4];
            let (whole, rest) = tile.as_chunks::<{ 2 * LANES }>();
            let last = [padded(rest), padded(rest.get(LANES..).unwrap_or(&[]))];
            let last = (!rest.is_empty()).then_some(&last);
            let pairs = bytemuck::cast_slice::<_, [Lanes; 2]>(whole).iter().chain(last);
            for ([a, b], [Ext(u), Ext(v)]) in pairs.zip(self.vectors.as_chunks().0) {
                let pair = [Packed::load(simd, a), Packed::load(simd, b)];
                for (limb, sum) in sums.iter_mut().enumerate() {
                    *sum = sum.plus_two(pair, [Packed::splat(simd, u[limb]), Packed::splat(simd, v[limb])]);
                }
            }
            let [a, b, c, d] = sums;
            total =
                total + Ext([a.reduce(), b.reduce(), c.reduce(), d.reduce()]) * Ext::splat(simd, tile_weight);
        }
        total.lanes()
    }
}
