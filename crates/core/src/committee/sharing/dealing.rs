//! A dealer's messages.
//!
//! The dealer shares its rows, commits to all columns with a Merkle tree, and proves that the rows are what they should
//! be. Each member gets its column, the column's salt, its Merkle path, the proof and the dealer's signature. Some
//! members get only part of their column or none, since they can grow the rest from the salt.

use bytemuck::Pod;
use hushsum_math::bits::BitRows;
use hushsum_math::folds::Folds;
use hushsum_math::{Code, Elements, Field, Wiped, proof, wipe};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::Context;
use super::merkle::{self, MerkleTree};
use crate::committee::id::SeatId;
use crate::committee::message::shares_body;
use crate::committee::plan::lengths::FRAME;
use crate::committee::plan::{Format, Proof};
use crate::crypto::{Digest, Secret, Signature};
use crate::{Identity, with_code};

impl Context<'_> {
    /// The hash from which the proof's challenges are drawn. It ties the proof to these columns and this dealer.
    pub(super) fn commitment(&self, dealer: SeatId, root: &Digest) -> Digest {
        blake3::keyed_hash(&self.digest, [*root, bytemuck::cast([dealer.0 as u64, 0, 0, 0])].as_flattened())
            .into()
    }
}

/// A dealing whose rows are shared, and not yet committed to.
pub struct Shared<'a> {
    context: &'a Context<'a>,
    dealer: SeatId,
    witness: Witness<'a>,
    /// Each starts with room for the column, and then has the salt.
    messages: Vec<Wiped<u8>>,
}

/// What a dealer proves from.
enum Witness<'a> {
    /// The columns are in the messages already.
    Sumcheck(proof::Witness<'a>),
    /// Every member's whole column.
    Folds(Vec<Elements>),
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
        let mut seeds = Vec::with_capacity(code.members);
        let message = |member: SeatId| {
            let (salt, column_bytes) = (secret.derive("salt", &member), context.column_bytes(dealer, member));
            let room = context.dealing_len(dealer, member) + FRAME;
            let reused = buffers.pop_if(|buffer| column_bytes > 0 && buffer.capacity() >= room);
            let mut message = reused.unwrap_or_else(|| Wiped::with_capacity(room));
            wipe(&mut message);
            message.resize(column_bytes, 0);
            message.extend(salt.expose());
            seeds.push(salt.keystream());
            message
        };
        let mut messages: Vec<Wiped<u8>> = context.seats().map(message).collect();
        let Format { shape, prime, .. } = context.format;
        let witness = match context.format.proof {
            Proof::Sumcheck => {
                let own = secret.derive("own rows", &()).keystream();
                let seeded = (0..code.members).filter(|&member| code.is_seeded(dealer.0, member));
                let seeds = Vec::from_iter(seeded.map(|member| (member, &seeds[member])));
                let witness = proof::Witness::new(code, shape, bits, &seeds, &own);
                witness.encode(sent_columns(context, dealer, &mut messages));
                Witness::Sumcheck(witness)
            }
            Proof::Folds => with_code!(*code, prime, |code| {
                Witness::Folds(
                    Folds::new(code, shape)
                        .share(dealer.0, bits, &seeds)
                        .into_iter()
                        .map(Into::into)
                        .collect(),
                )
            }),
        };
        Self { context, dealer, witness, messages }
    }

    /// The columns of the members that are sent their shares of the bits, in elements of the context's field.
    pub fn columns<E: Pod>(&mut self) -> Vec<(SeatId, &mut [E])> {
        let Self { context, dealer, witness, messages } = self;
        let columns: Vec<(usize, &mut [E])> = match witness {
            Witness::Sumcheck(_) => sent_columns(context, *dealer, messages).collect(),
            Witness::Folds(columns) => columns.iter_mut().map(Elements::view_mut).enumerate().collect(),
        };
        let sent = columns.into_iter().filter(|&(member, _)| !context.code.is_seeded(dealer.0, member));
        sent.map(|(member, column)| (SeatId(member), column)).collect()
    }

    /// Commits to the columns, and proves that they are of the rows that the format asks for.
    pub fn prove(self) -> Proved<'a> {
        with_code!(self.context.code, self.context.format.prime, |code| self.prove_in(code))
    }

    fn prove_in<K: Field>(self, code: &Code<K>) -> Proved<'a> {
        let Self { context, dealer, witness, mut messages } = self;
        let leaf = |(member, salted): (usize, &mut Wiped<u8>)| {
            if let Witness::Folds(columns) = &witness {
                let sent = &columns[member].view()
                    [..context.format.sections().sent_len(code.distance(dealer.0, member))];
                code.field.pack(sent, &mut salted[..code.field.packed_len(sent.len())]);
            }
            merkle::leaf(salted)
        };
        let least = (1 << 16) / context.format.column_bytes(0);
        let tree = MerkleTree::new(
            &messages.par_iter_mut().enumerate().with_min_len(least).map(leaf).collect::<Vec<_>>(),
        );
        let commitment = context.commitment(dealer, &tree.root());
        let proof = match witness {
            Witness::Sumcheck(witness) => bytemuck::cast_slice(&witness.prove(&commitment)).to_vec(),
            Witness::Folds(columns) => {
                let columns = Vec::from_iter(columns.iter().map(Elements::view));
                shares_body(code.field, &Folds::new(code, context.format.shape).prove(&commitment, &columns))
                    .release()
            }
        };
        Proved { context, dealer, messages, tree, commitment, proof }
    }
}

fn sent_columns<'m, E: Pod>(
    context: &Context,
    dealer: SeatId,
    messages: &'m mut [Wiped<u8>],
) -> impl Iterator<Item = (usize, &'m mut [E])> {
    let column = move |(member, message): (usize, &'m mut Wiped<u8>)| {
        (member, bytemuck::cast_slice_mut(&mut message[..context.column_bytes(dealer, SeatId(member))]))
    };
    messages.iter_mut().enumerate().map(column).filter(|(_, column): &(usize, &mut [E])| !column.is_empty())
}

/// A dealing that lacks only its signature.
pub struct Proved<'a> {
    context: &'a Context<'a>,
    dealer: SeatId,
    messages: Vec<Wiped<u8>>,
    tree: MerkleTree,
    /// The hash of the context, the dealer and all columns.
    pub commitment: Digest,
    /// The proof, as it is sent.
    pub proof: Vec<u8>,
}

impl Proved<'_> {
    /// The message for each member.
    pub fn sign(mut self, identity: &Identity) -> Vec<Wiped<u8>> {
        let proof = &self.proof;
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
