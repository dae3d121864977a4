//! Dealings and statements that no honest party would make.

use hushsum::committee::internals::{Accusation, Context, Evidence, SeatId, Shared, Signed};
use hushsum::crypto::{ExchangeKey, Secret};
use hushsum_math::bits::{BitRows, Packing};
use hushsum_math::proof::Challenge;
use hushsum_math::{Ext, F, Wiped, vector};

use super::Batch;

/// Bit rows of the context's shape that hold one bit everywhere.
pub fn constant_bits(context: &Context, bit: bool) -> BitRows {
    let len = context.code.slots * context.shape.bit_rows;
    BitRows::new(
        &Packing::new(context.code.slots, [len]),
        &[&vec![u64::from(bit).wrapping_neg(); len.div_ceil(64)]],
    )
}

/// A flawless dealing of one bit everywhere.
pub fn valid(batch: &Batch, bit: bool, secret: &Secret) -> Vec<Wiped<u8>> {
    off_the_polynomial(batch, bit, secret, &[])
}

/// A dealing that commits to a wrong share for each of the `victims` who gets a column in full.
pub fn off_the_polynomial(batch: &Batch, bit: bool, secret: &Secret, victims: &[usize]) -> Vec<Wiped<u8>> {
    let context = batch.context();
    let bits = constant_bits(&context, bit);
    let mut shared = Shared::new(&context, batch.seat(), &bits, secret);
    shared
        .columns()
        .filter(|(member, _)| victims.contains(&member.0))
        .for_each(|(_, column)| column[0] += F::ONE);
    shared.prove().sign(batch.identity)
}

/// A dealing of `votes` in place of each bit. It is well shared and its folded polynomials are the true
/// ones, so only the sumcheck can tell.
pub fn non_bits(batch: &Batch, votes: u32, secret: &Secret) -> Vec<Wiped<u8>> {
    let context = batch.context();
    let (zeros, ones) = (constant_bits(&context, false), constant_bits(&context, true));
    let [mut shared, mut of_ones] =
        [&zeros, &ones].map(|bits| Shared::new(&context, batch.seat(), bits, secret));
    let mut columns = Vec::new();
    for ((member, column), (_, one)) in shared.columns().zip(of_ones.columns()) {
        // The two dealings differ by a sharing of ones in which every seeded share is zero.
        vector::add_scaled(one, column, F::ZERO - F::ONE);
        vector::add_scaled(column, one, F::new(votes));
        columns.push((member.0, column.to_vec()));
    }
    let mut proved = shared.prove();
    let (messages, basis) = proved.proof.split_at_mut(context.shape.rounds());
    let challenge = Challenge::new(context.shape, &proved.commitment, messages);
    let folded: Vec<(usize, [Ext; 2])> =
        columns.iter().map(|(member, column)| (*member, challenge.fold(column))).collect();
    let folded: Vec<(usize, &[F])> =
        folded.iter().map(|(member, pair)| (*member, bytemuck::cast_slice(pair))).collect();
    basis.copy_from_slice(bytemuck::cast_slice(&context.code.rebuild(&folded[..context.code.dimension()])));
    proved.sign(batch.identity)
}

/// The eighth round's message of a dealer that convicts itself.
pub fn two_proofs(batch: &Batch) -> Vec<Evidence> {
    let signed = |digest| Signed::new(&batch.context(), batch.seat(), digest, batch.identity);
    vec![Evidence::TwoProofs([[0; 32], [1; 32]].map(signed))]
}

/// A validly signed accusation of any dealer, under the key with this secret.
pub fn accusation(batch: &Batch, dealer: usize, key: &Secret) -> Accusation {
    Accusation::new(
        &batch.context(),
        batch.seat(),
        SeatId(dealer),
        ExchangeKey::from_secret(key).public(),
        batch.identity,
    )
}
