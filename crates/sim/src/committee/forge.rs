//! Dealings and statements that no honest party would make.

use hushsum::committee::internals::{Accusation, Context, Evidence, Proof, SeatId, Shared, Signed};
use hushsum::crypto::{ExchangeKey, Secret};
use hushsum::with_code;
use hushsum_math::bits::{BitRows, Packing};
use hushsum_math::proof::Challenge;
use hushsum_math::{Ext, F, Field, Wiped};

use super::Batch;

/// Bit rows of the context's shape that hold one bit everywhere.
pub fn constant_bits(context: &Context, bit: bool) -> BitRows {
    let len = context.code.slots * context.format.shape.bit_rows;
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
    with_code!(context.code, context.format.prime, |code| {
        let columns = shared.columns().into_iter().filter(|(member, _)| victims.contains(&member.0));
        columns.for_each(|(_, column)| code.field.add_to(column, &[code.field.element(1)]));
    });
    shared.prove().sign(batch.identity)
}

/// A dealing whose masks are not what they should be: one random row has too high a degree, or one zero row is not
/// zero. Without masks it is flawless.
pub fn bad_masks(batch: &Batch, spoils_zero: bool, secret: &Secret) -> Vec<Wiped<u8>> {
    let context = batch.context();
    let (bits, shape) = (constant_bits(&context, false), context.format.shape);
    let mut shared = Shared::new(&context, batch.seat(), &bits, secret);
    let spoils_zero = spoils_zero && shape.zero_rows > 0;
    let row = if spoils_zero { context.format.sections().zero_rows().start } else { shape.bit_rows };
    with_code!(context.code, context.format.prime, |code| {
        // The error is zero at the members that grow this row from a seed, and of the least degree for a zero row.
        let seeded = if spoils_zero { code.product_dimension() - code.slots } else { code.dimension() };
        let zeros =
            (1..=seeded).map(|distance| (code.point((batch.seat().0 + distance) % code.members), &[][..]));
        let one = [code.field.element((shape.random_rows > 0).into())];
        let errors =
            code.interpolate(zeros.chain([(0, &one[..])]), code.point(0)..code.point(code.members), 1);
        shared
            .columns()
            .into_iter()
            .for_each(|(member, column)| code.field.add_to(&mut column[row..], &[errors[member.0]]));
    });
    shared.prove().sign(batch.identity)
}

/// A dealing of `votes` in place of each bit. It is well shared, and the polynomials that it publishes are the true
/// ones, so only the test for bits can tell.
pub fn non_bits(batch: &Batch, votes: u32, secret: &Secret) -> Vec<Wiped<u8>> {
    let context = batch.context();
    let (zeros, ones) = (constant_bits(&context, false), constant_bits(&context, true));
    let [mut shared, mut of_ones] =
        [&zeros, &ones].map(|bits| Shared::new(&context, batch.seat(), bits, secret));
    with_code!(context.code, context.format.prime, |code| {
        let field = code.field;
        for ((_, column), (_, one)) in shared.columns().into_iter().zip(of_ones.columns()) {
            // The two dealings differ by a sharing of ones in which every seeded share is zero.
            field.add_scaled(one, column, field.neg(field.element(1)));
            field.add_scaled(column, one, field.element(votes));
        }
    });
    if context.format.proof == Proof::Folds {
        return shared.prove().sign(batch.identity);
    }
    let columns =
        Vec::from_iter(shared.columns::<F>().into_iter().map(|(member, column)| (member.0, column.to_vec())));
    let mut proved = shared.prove();
    let (messages, basis) = bytemuck::cast_slice_mut::<_, [Ext; 2]>(&mut proved.proof)
        .split_at_mut(context.format.shape.rounds());
    let challenge = Challenge::new(context.format.shape, &proved.commitment, messages);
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
