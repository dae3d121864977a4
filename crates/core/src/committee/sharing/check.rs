//! A member's check of a dealer's message.

use hushsum_math::folds::{self, Folds};
use hushsum_math::{Code, F, Field, Keystream, Wiped, proof};
use serde::{Deserialize, Serialize};

use super::{Context, Signed, merkle};
use crate::committee::id::SeatId;
use crate::committee::plan::Proof;
use crate::committee::plan::lengths::{self, SALT};
use crate::crypto::{Digest, Signature};
use crate::with_code;

/// A dealing that passed its member's check. Its signature matters only in a dispute, and is not checked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked {
    /// The proof's digest.
    pub signed: Signed,
    /// The part of the column that was sent, and the salt.
    salted: Wiped<u8>,
}

impl Checked {
    /// The shares of the first bit rows. This needs no context, so it works in later passes too.
    pub(super) fn first_rows<K: Field>(&self, field: K, rows: usize) -> Wiped<K::Element> {
        let sent = if self.salted.len() > SALT { rows } else { 0 };
        column(field, &self.salted, sent, rows).expect("it was checked")
    }

    /// Takes the buffer of a column that was sent. Only the proof's digest stays.
    pub(super) fn take_buffer(&mut self) -> Option<Wiped<u8>> {
        Some(std::mem::take(&mut self.salted)).filter(|salted| salted.len() > SALT)
    }
}

/// Checks one dealer's message to one member.
pub fn check(context: &Context, member: SeatId, dealer: SeatId, message: Wiped<u8>) -> Option<Checked> {
    with_code!(context.code, context.format.prime, |code| Checker::new(context, code, member).check(
        dealer,
        message,
        |_| {}
    ))
}

/// One member's check of dealings.
pub struct Checker<'a, K: Field> {
    context: &'a Context<'a>,
    field: K,
    member: SeatId,
    verifier: Verifier<'a, K>,
    trusts_itself: bool,
}

enum Verifier<'a, K: Field> {
    Sumcheck(proof::Verifier),
    Folds(folds::Verifier<'a, K>),
}

impl<'a, K: Field> Checker<'a, K> {
    /// The check of the member in this seat. The `code` is the context's, over the format's field.
    pub fn new(context: &'a Context, code: &'a Code<K>, member: SeatId) -> Self {
        let verifier = match context.format.proof {
            Proof::Sumcheck => {
                Verifier::Sumcheck(proof::Verifier::new(&context.code, context.format.shape, member.0))
            }
            Proof::Folds => Verifier::Folds(Folds::new(code, context.format.shape).verifier(member.0)),
        };
        Self { context, field: code.field, member, verifier, trusts_itself: false }
    }

    /// The same check, for the member's own use. It skips the proof of the member's own dealing.
    pub(super) fn trusting_itself(self) -> Self {
        Self { trusts_itself: true, ..self }
    }

    /// Checks a dealer's message, and shows a good column to `accept` while it is in the cache.
    pub fn check(
        &self,
        dealer: SeatId,
        mut message: Wiped<u8>,
        accept: impl FnOnce(&[K::Element]),
    ) -> Option<Checked> {
        let Self { context, member, .. } = *self;
        if message.len() != context.dealing_len(dealer, member) {
            return None;
        }
        let (salted, rest) = message.split_at(context.column_bytes(dealer, member) + SALT);
        let (path, rest) = rest.split_at(size_of::<Digest>() * lengths::path_len(context.code.members));
        let (packed_proof, signature) = rest.split_last_chunk::<{ size_of::<Signature>() }>()?;
        let root = merkle::root(merkle::leaf(salted), member.0, path.as_chunks().0);
        let (commitment, mut proof) =
            (context.commitment(dealer, &root), Wiped::zeros(context.format.proof_len()));
        self.field.unpack(packed_proof, &mut proof)?;

        let is_sound = |column: &[K::Element]| match &self.verifier {
            _ if self.trusts_itself && dealer == member => true,
            Verifier::Sumcheck(verifier) => {
                verifier.accepts(&commitment, bytemuck::cast_slice(column), bytemuck::cast_slice(&proof))
            }
            Verifier::Folds(verifier) => verifier.accepts(&commitment, column, &proof),
        };
        self.with_column(dealer, salted, |column| is_sound(column).then(|| accept(column)))??;

        let digest = blake3::keyed_hash(&commitment, packed_proof).into();
        let (signed, len) =
            (Signed { dealer, digest, signature: Signature(bytemuck::cast(*signature)) }, salted.len());
        message.truncate(len);
        Some(Checked { signed, salted: message })
    }

    /// Shows the whole column of a dealing of this pass to `read`.
    pub fn read(&self, dealing: &Checked, read: impl FnOnce(&[K::Element])) {
        self.with_column(dealing.signed.dealer, &dealing.salted, read).expect("it was checked");
    }

    fn with_column<R>(
        &self,
        dealer: SeatId,
        salted: &[u8],
        read: impl FnOnce(&[K::Element]) -> R,
    ) -> Option<R> {
        let (format, distance) = (self.context.format, self.context.code.distance(dealer.0, self.member.0));
        let (sent, len) = match (format.proof, &salted[..salted.len() - SALT]) {
            (Proof::Sumcheck, []) => (0, format.shape.column_len()),
            // A whole column of the large field is read where it lies.
            (Proof::Sumcheck, whole) => return Some(read(bytemuck::cast_slice(F::slice(whole)?))),
            (Proof::Folds, _) => (format.sections().sent_len(distance), format.sections().column_len()),
        };
        Some(read(&column(self.field, salted, sent, len)?))
    }
}

/// A column of `len` elements, of which the first were `sent` and the rest grow from the salt.
fn column<K: Field>(field: K, salted: &[u8], sent: usize, len: usize) -> Option<Wiped<K::Element>> {
    let ((packed, salt), mut column) = (salted.split_last_chunk()?, Wiped::zeros(len));
    field.unpack(packed, &mut column[..sent])?;
    field.sample(&Keystream::new(salt), &mut column[sent..]);
    Some(column)
}
