//! The dealer's side of the sumcheck.
//!
//! The first three rounds run on the bits themselves, eight rows at a time. The rest run on a table
//! of extension elements that halves in each round.

use fearless_simd::Simd;
use rayon::prelude::*;

use super::challenge::{LANE_BITS, RowWeights, eq_table};
use crate::bits::{BitRows, Block};
use crate::large::lanes::{LANES, Lanes, Packed};
use crate::simd::{dispatch, level};
use crate::{Ext, F, Wiped};

/// The rounds that run on bits.
const BIT_ROUNDS: usize = 3;

/// The fewest vectors that are worth handing to another thread.
const TASK: usize = 512;

/// Runs all rounds. `send` takes a round's linear and square coefficients and returns its challenge;
/// `blinding` gives a slot's value in the row that the last round mixes in. Returns the folded slots.
pub(super) fn prove(
    bits: &BitRows,
    tau: &[Ext],
    beta: Ext,
    blinding: impl Fn(&RowWeights, usize) -> Ext,
    mut send: impl FnMut([Ext; 2]) -> Ext,
) -> Vec<Ext> {
    let slots: Vec<&[Block]> = bits.slots().collect();
    let slot_weights: Vec<Ext> = beta.powers().take(slots.len()).collect();
    let (vector_tau, lane_tau) = tau[..tau.len() - 1].split_at(tau.len() - 1 - LANE_BITS);
    let lane_weights = eq_table(lane_tau, LANES);
    let mut point = Vec::with_capacity(tau.len());

    let block_weights = eq_table(&vector_tau[BIT_ROUNDS..], slots[0].len());
    let distances = distances(&slots, &slot_weights, &block_weights, &lane_weights);
    for round in 0..BIT_ROUNDS {
        point.push(send(bit_round(&distances, &point, &tau[round + 1..BIT_ROUNDS])));
    }

    let strips = fold_bits(&slots, &eq_table(&point, 8));
    let mut table = Table { strips, strip_weights: slot_weights.clone(), lane_weights };
    point
        .extend((BIT_ROUNDS..vector_tau.len()).map(|round| table.round(&vector_tau[round + 1..], &mut send)));

    // One vector is left of each slot. Transposing them lets the same kernel bind the lanes.
    let transpose = |group: &[Wiped<Ext<Lanes>>]| {
        let vectors = (0..LANES).map(|lane| Ext::gather(group.iter().map(|strip| strip[0].lane(lane))));
        vectors.collect::<Vec<_>>().into()
    };
    let mut table = Table {
        strips: table.strips.chunks(LANES).map(transpose).collect(),
        strip_weights: slot_weights.iter().step_by(LANES).copied().collect(),
        lane_weights: slot_weights.iter().take(LANES).copied().collect(),
    };
    point.extend((0..LANE_BITS).map(|round| table.round(&lane_tau[round + 1..], &mut send)));

    let weights = RowWeights::new(&point, 1 << point.len());
    for (group, strip) in table.strips.iter_mut().enumerate() {
        let members = (group * LANES..slots.len()).take(LANES);
        *strip = vec![strip[0], Ext::gather(members.map(|slot| blinding(&weights, slot)))].into();
    }
    table.round(&[], &mut send);
    (0..slots.len()).map(|slot| table.strips[slot / LANES][0].lane(slot % LANES)).collect()
}

/// The pairs among the eight rows that the first rounds fold into one.
fn pairs() -> impl Iterator<Item = (usize, usize)> {
    (0..8).flat_map(|j| (0..j).map(move |i| (i, j)))
}

/// For each of the [`pairs`], the total weight of the places in which its two bits differ.
fn distances(
    slots: &[&[Block]],
    slot_weights: &[Ext],
    block_weights: &[Ext],
    lane_weights: &[Ext],
) -> Wiped<Ext> {
    let tasks = slots.par_iter().zip(slot_weights).with_min_len(TASK / block_weights.len());
    let parts = tasks.flat_map(|(blocks, &slot_weight)| {
        blocks.par_chunks(TASK).zip(block_weights.par_chunks(TASK)).map(move |(blocks, weights)| {
            let mut sums = Wiped::<Ext<Lanes>>::with_capacity(28);
            dispatch!(level(), simd => for (i, j) in pairs() {
                let mut sum = Ext::splat(simd, Ext::ZERO);
                for (block, &weight) in blocks.iter().zip(weights) {
                    sum = sum + Ext::splat(simd, weight).only(block[i] ^ block[j]);
                }
                sums.push((sum * Ext::splat(simd, slot_weight)).lanes());
            });
            sums
        })
    });
    let sums = parts.reduce_with(add).expect("there is a slot");
    sums.iter().map(|sum| sum.weigh(lane_weights)).collect::<Vec<_>>().into()
}

fn add(mut sums: Wiped<Ext<Lanes>>, terms: Wiped<Ext<Lanes>>) -> Wiped<Ext<Lanes>> {
    crate::vector::add(bytemuck::cast_slice_mut(&mut sums), bytemuck::cast_slice(&terms));
    sums
}

/// A round on bits. If `v` mixes bits `b` with weights `w` that sum to one, then `v * (1 - v)` is the
/// sum over pairs of `w[i] * w[j] * (b[i] xor b[j])`.
fn bit_round(distances: &[Ext], bound: &[Ext], tau: &[Ext]) -> [Ext; 2] {
    let at = |x: Ext| -> Ext {
        let mix = eq_table(&[bound, &[x]].concat(), 2 << bound.len());
        let outer = eq_table(tau, 1 << tau.len());
        let together = pairs().zip(distances).filter(|((i, j), _)| i / mix.len() == j / mix.len());
        together
            .map(|((i, j), &distance)| {
                outer[i / mix.len()] * mix[i % mix.len()] * mix[j % mix.len()] * distance
            })
            .sum()
    };
    // These are the polynomial's values, negated.
    let (minus_one, zero, one) = (at(Ext::ZERO - Ext::ONE), at(Ext::ZERO), at(Ext::ONE));
    let half = F::new(2).inverse();
    [(minus_one - one) * half, zero - (minus_one + one) * half]
}

/// Folds each block's eight vectors of bits into one vector of elements.
fn fold_bits(slots: &[&[Block]], weights: &[Ext]) -> Vec<Wiped<Ext<Lanes>>> {
    let fold = |blocks: &&[Block]| {
        let mut strip = Wiped::zeros(blocks.len());
        strip.par_chunks_mut(TASK).zip(blocks.par_chunks(TASK)).for_each(|(out, blocks)| {
            dispatch!(level(), simd => for (out, block) in out.iter_mut().zip(blocks) {
                let mut sum = Ext::splat(simd, Ext::ZERO);
                for (&bits, &weight) in block.iter().zip(weights) {
                    sum = sum + Ext::splat(simd, weight).only(bits);
                }
                *out = sum.lanes();
            });
        });
        strip
    };
    slots.par_iter().with_min_len(TASK / slots[0].len()).map(fold).collect()
}

/// The values that are left. A round folds neighbouring vectors of each strip; missing ones are zero.
struct Table {
    strips: Vec<Wiped<Ext<Lanes>>>,
    strip_weights: Vec<Ext>,
    lane_weights: Vec<Ext>,
}

impl Table {
    /// Runs a round, in which `tau` weighs the pairs, and returns its challenge.
    fn round(&mut self, tau: &[Ext], send: &mut impl FnMut([Ext; 2]) -> Ext) -> Ext {
        let len = self.strips[0].len();
        let weights = eq_table(tau, len.div_ceil(2));
        let strips = self.strips.par_iter().zip(&self.strip_weights).with_min_len(TASK / len);
        let parts = strips.flat_map(|(strip, &strip_weight)| {
            let tasks = strip.par_chunks(TASK).zip(weights.par_chunks(TASK / 2));
            tasks.map(move |(vectors, weights)| dispatch!(level(), simd => coefficients(simd, vectors, weights, strip_weight)))
        });
        let sums = parts.reduce_with(add).expect("there is a strip");
        let challenge = send([sums[0].weigh(&self.lane_weights), sums[1].weigh(&self.lane_weights)]);

        self.strips.par_iter_mut().with_min_len(TASK / len).for_each(|strip| {
            let mut folded = Wiped::zeros(weights.len());
            folded.par_chunks_mut(TASK / 2).zip(strip.par_chunks(TASK)).for_each(|(out, vectors)| {
                dispatch!(level(), simd => for (out, pair) in out.iter_mut().zip(vectors.chunks(2)) {
                    let (start, slope) = line(simd, pair);
                    *out = (start + slope * Ext::splat(simd, challenge)).lanes();
                });
            });
            *strip = folded;
        });
        challenge
    }
}

/// The linear and square coefficients of the weighted sum of `v * (v - 1)`, lane by lane.
#[inline(always)]
fn coefficients<S: Simd>(simd: S, vectors: &[Ext<Lanes>], weights: &[Ext], factor: Ext) -> Wiped<Ext<Lanes>> {
    let (mut linear, mut square) = (Ext::splat(simd, Ext::ZERO), Ext::splat(simd, Ext::ZERO));
    for (pair, &weight) in vectors.chunks(2).zip(weights) {
        let (start, slope) = line(simd, pair);
        let weighted = slope * Ext::splat(simd, weight * factor);
        linear = linear + weighted * (start + start - Ext::splat(simd, Ext::ONE));
        square = square + weighted * slope;
    }
    vec![linear.lanes(), square.lanes()].into()
}

/// The line through a pair of vectors, as its value at zero and its slope.
#[inline(always)]
fn line<S: Simd>(simd: S, pair: &[Ext<Lanes>]) -> (Ext<Packed<S>>, Ext<Packed<S>>) {
    let start = Ext::load(simd, &pair[0]);
    let end = if let Some(end) = pair.get(1) { Ext::load(simd, end) } else { Ext::splat(simd, Ext::ZERO) };
    (start, end - start)
}
