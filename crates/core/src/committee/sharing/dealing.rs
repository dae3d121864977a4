//! A dealer's message to one member, and that member's check of it.
//!
//! The dealer shares its rows, commits to all columns with a Merkle tree, and proves that the secrets are bits. Each
//! member gets its column, the column's salt, its Merkle path, the proof and the dealer's signature. For `t` members
//! the column is left out, since they can grow it from the salt.

use hushsum_math::bits::BitRows;
use hushsum_math::proof::{Verifier, Witness};
use hushsum_math::{Ext, F, Keystream, Wiped, vector, wipe};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Context;
use super::merkle::{self, MerkleTree};
use crate::Identity;
use crate::committee::id::SeatId;
use crate::committee::plan::lengths::{self, FRAME, SALT};
use crate::crypto::{Digest, Secret, Signature};

impl Context<'_> {
    fn column_bytes(&self, dealer: SeatId, member: SeatId) -> usize {
        if self.is_seeded(dealer, member) { 0 } else { size_of::<F>() * self.shape.column_len() }
    }

    /// The hash from which the proof's challenges are drawn. It ties the proof to these columns and this dealer.
    fn commitment(&self, dealer: SeatId, root: &Digest) -> Digest {
        blake3::keyed_hash(&self.digest, [*root, bytemuck::cast([dealer.0 as u64, 0, 0, 0])].as_flattened())
            .into()
    }
}

/// A dealing whose rows are shared, and not yet committed to.
pub struct Shared<'a> {
    context: &'a Context<'a>,
    dealer: SeatId,
    witness: Witness<'a>,
    messages: Vec<Wiped<u8>>,
}

impl<'a> Shared<'a> {
    /// Shares the bits. The same secret gives the same dealing again, so a dealer keeps only that.
    pub fn new(context: &'a Context, dealer: SeatId, bits: &'a BitRows, secret: &Secret) -> Self {
        Self::reusing(context, dealer, bits, secret, Vec::new())
    }

    /// As [`new`](Self::new), but it overwrites old `buffers` where they are large enough.
    pub(crate) fn reusing(
        context: &'a Context,
        dealer: SeatId,
        bits: &'a BitRows,
        secret: &Secret,
        mut buffers: Vec<Wiped<u8>>,
    ) -> Self {
        let (code, secret) = (&context.code, secret.derive("dealing", &context.digest));
        let mut seeds = Vec::with_capacity(code.tolerated);
        let message = |member: SeatId| {
            let salt = secret.derive("salt", &member);
            let room = context.dealing_len(dealer, member) + FRAME;
            let reused =
                buffers.pop_if(|buffer| !context.is_seeded(dealer, member) && buffer.capacity() >= room);
            let mut message = reused.unwrap_or_else(|| Wiped::with_capacity(room));
            wipe(&mut message);
            message.resize(context.column_bytes(dealer, member), 0);
            message.extend(salt.expose());
            seeds.extend(context.is_seeded(dealer, member).then(|| (member.0, salt.keystream())));
            message
        };
        let mut messages: Vec<Wiped<u8>> = context.seats().map(message).collect();
        let witness =
            Witness::new(code, context.shape, bits, &seeds, &secret.derive("own rows", &()).keystream());
        witness.encode(columns(context, dealer, &mut messages));
        Self { context, dealer, witness, messages }
    }

    /// The columns that are sent in full, each with its member.
    pub fn columns(&mut self) -> impl Iterator<Item = (SeatId, &mut [F])> {
        columns(self.context, self.dealer, &mut self.messages)
            .map(|(member, column)| (SeatId(member), column))
    }

    /// Commits to the columns, and proves that the secrets are bits.
    pub fn prove(self) -> Proved<'a> {
        let Self { context, dealer, witness, messages } = self;
        let least = (1 << 14) / context.shape.column_len();
        let leaves: Vec<Digest> =
            messages.par_iter().with_min_len(least).map(|salted| merkle::leaf(salted)).collect();
        let tree = MerkleTree::new(&leaves);
        let commitment = context.commitment(dealer, &tree.root());
        Proved { context, dealer, messages, tree, commitment, proof: witness.prove(&commitment) }
    }
}

fn columns<'m>(
    context: &Context,
    dealer: SeatId,
    messages: &'m mut [Wiped<u8>],
) -> impl Iterator<Item = (usize, &'m mut [F])> {
    let column = move |(member, message): (usize, &'m mut Wiped<u8>)| {
        (member, bytemuck::cast_slice_mut(&mut message[..context.column_bytes(dealer, SeatId(member))]))
    };
    messages.iter_mut().enumerate().map(column).filter(|(_, column): &(usize, &mut [F])| !column.is_empty())
}

/// A dealing that lacks only its signature.
pub struct Proved<'a> {
    context: &'a Context<'a>,
    dealer: SeatId,
    messages: Vec<Wiped<u8>>,
    tree: MerkleTree,
    /// The hash of the context, the dealer and all columns.
    pub commitment: Digest,
    /// The proof.
    pub proof: Vec<[Ext; 2]>,
}

impl Proved<'_> {
    /// The message for each member.
    pub fn sign(mut self, identity: &Identity) -> Vec<Wiped<u8>> {
        let proof: &[u8] = bytemuck::cast_slice(&self.proof);
        let digest = blake3::keyed_hash(&self.commitment, proof).into();
        let signature = Signed::new(self.context, self.dealer, digest, identity).signature;
        for (member, message) in self.messages.iter_mut().enumerate() {
            self.tree.path(member).for_each(|sibling| message.extend(sibling));
            message.extend(proof);
            message.extend(signature.0.as_flattened());
        }
        self.messages
    }
}

/// The digest of a whole proof, and what claims to be its dealer's signature.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Signed {
    /// The dealer's seat.
    pub dealer: SeatId,
    /// The hash of the commitment and the proof.
    pub digest: Digest,
    /// The signature.
    pub signature: Signature,
}

impl Signed {
    /// Signs a digest.
    pub fn new(context: &Context, dealer: SeatId, digest: Digest, identity: &Identity) -> Self {
        Self { dealer, digest, signature: context.sign(identity, "dealing", &(dealer, digest)) }
    }

    /// Whether the dealer signed it.
    pub fn is_valid(&self, context: &Context) -> bool {
        context.signed(self.dealer, "dealing", &(self.dealer, self.digest), &self.signature)
    }
}

/// A dealing that passed its member's check. Its signature matters only in a dispute, and is not checked.
#[derive(Debug, Serialize, Deserialize)]
pub struct Checked {
    /// The proof's digest.
    pub signed: Signed,
    /// The column and its salt.
    salted: Wiped<u8>,
}

impl Checked {
    pub(crate) fn read<R>(&self, context: &Context, read: impl FnOnce(&[F]) -> R) -> R {
        with_column(context, &self.salted, read)
    }

    /// Takes the buffer of a column that came in full. Only the proof's digest stays.
    pub(super) fn take_buffer(&mut self) -> Option<Wiped<u8>> {
        Some(std::mem::take(&mut self.salted)).filter(|salted| salted.len() > SALT)
    }
}

/// One member's check of dealings.
pub struct Checker<'a> {
    context: &'a Context<'a>,
    member: SeatId,
    verifier: Verifier,
}

impl<'a> Checker<'a> {
    /// The check of the member in this seat.
    pub fn new(context: &'a Context, member: SeatId) -> Self {
        Self { context, member, verifier: Verifier::new(&context.code, context.shape, member.0) }
    }

    /// Checks a dealer's message.
    pub fn check(&self, dealer: SeatId, message: Wiped<u8>) -> Option<Checked> {
        self.check_and(dealer, message, |_| {})
    }

    /// As [`check`](Self::check), and shows a good column to `accept` while it is in the cache.
    pub(crate) fn check_and(
        &self,
        dealer: SeatId,
        mut message: Wiped<u8>,
        accept: impl FnOnce(&[F]),
    ) -> Option<Checked> {
        let Self { context, member, .. } = *self;
        if message.len() != context.dealing_len(dealer, member) {
            return None;
        }
        let (salted, rest) = message.split_at(context.column_bytes(dealer, member) + SALT);
        let (path, rest) = rest.split_at(size_of::<Digest>() * lengths::path_len(context.code.members));
        let (proof, signature) = rest.split_last_chunk::<{ size_of::<Signature>() }>()?;

        let commitment =
            context.commitment(dealer, &merkle::root(merkle::leaf(salted), member.0, path.as_chunks().0));
        F::slice(&salted[..salted.len() - SALT])?;
        let elements = bytemuck::cast_slice(F::slice(proof)?);
        with_column(context, salted, |column| {
            self.verifier.accepts(&commitment, column, elements).then(|| accept(column))
        })?;

        let digest = blake3::keyed_hash(&commitment, proof).into();
        let (signed, len) =
            (Signed { dealer, digest, signature: Signature(bytemuck::cast(*signature)) }, salted.len());
        message.truncate(len);
        Some(Checked { signed, salted: message })
    }
}

fn with_column<R>(context: &Context, salted: &[u8], read: impl FnOnce(&[F]) -> R) -> R {
    match salted.split_last_chunk().expect("a column has a salt") {
        ([], seed) => read(&vector::sample(&Keystream::new(seed), context.shape.column_len())),
        (column, _) => read(bytemuck::cast_slice(column)),
    }
}
