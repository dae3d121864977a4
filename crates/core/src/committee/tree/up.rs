//! The totals' way up the tree: phase 2 of Giskard's Algorithm 2, its `Reshare`.
//!
//! The paper has each member verifiably share its share. Here a member only encodes: it takes its shares of `slots`
//! rows of totals, and of `t` masks, as the basis of one row for the parent committee. What a parent member gets from
//! all of them is then itself a row of the child's code. Decoding it corrects the liars, and gives that member its
//! own shares of the same totals.

use std::collections::{BTreeMap, BTreeSet};

use hushsum_math::{Code, Decoder, F, Large, Wiped, vector};
use serde::{Deserialize, Serialize};

use crate::committee::Failure;
use crate::committee::id::{CommitteeId, Place, SeatId};
use crate::committee::plan::{Sheet, lengths};
use crate::crypto::Digest;
use crate::wire;

/// A member's message to each member of the `parent`, for its shares of the `rows` of a `sheet`. The `masks` are `t`
/// shares for each block, and must never be used again.
pub fn reshare(parent: &Code, sheet: Sheet, rows: &[F], masks: &[F], claim: Claim) -> Vec<Wiped<u8>> {
    let mut basis = Wiped::zeros(parent.dimension() * sheet.blocks);
    basis[..rows.len()].copy_from_slice(rows);
    basis[parent.slots * sheet.blocks..].copy_from_slice(masks);
    let columns = parent.encode(&basis, sheet.blocks, 0..parent.members);
    columns.chunks(sheet.blocks).map(|column| claim.attach(column)).collect()
}

/// What a member says beside its shares. A parent believes it once more than `t` members of a child say the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The number of parties below whose dealings no longer count.
    pub excluded: usize,
    /// The hash of all verdicts so far.
    pub history: Digest,
}

impl Claim {
    /// The body of a message: the shares, and then this claim.
    pub fn attach(&self, column: &[F]) -> Wiped<u8> {
        let mut body = Wiped::with_capacity(size_of_val(column) + lengths::CLAIM + wire::SPARE);
        body.extend_from_slice(bytemuck::cast_slice(column));
        body.extend((self.excluded as u32).to_le_bytes().into_iter().chain(self.history));
        body
    }

    /// Takes the claim off such a body.
    pub fn detach(body: &mut Wiped<u8>) -> Option<Self> {
        let (history, excluded) = (body.pop_chunk()?, body.pop_chunk()?);
        Some(Self { excluded: u32::from_le_bytes(excluded) as usize, history })
    }
}

/// For each child, the seats that have sent a wrong share in any pass.
pub type Liars = BTreeMap<CommitteeId, BTreeSet<usize>>;

/// A parent member's sum over its children, in one pass.
#[derive(Debug, Serialize, Deserialize)]
pub struct FromChildren {
    /// The children that are not in the sum yet.
    missing: BTreeMap<CommitteeId, Child>,
    /// Those of them that have sent something since the last try at decoding.
    changed: BTreeSet<CommitteeId>,
    sum: Wiped<F>,
    excluded: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Child {
    decoder: Decoder,
    claims: BTreeMap<SeatId, Claim>,
}

impl FromChildren {
    /// Waits for all of these children, which each hold such a `sheet`.
    pub fn new(children: &[CommitteeId], sheet: Sheet) -> Self {
        let missing = children.iter().map(|&child| (child, Child::default())).collect();
        Self {
            missing,
            changed: BTreeSet::new(),
            sum: Wiped::zeros(sheet.used_slots * sheet.blocks),
            excluded: 0,
        }
    }

    /// Takes a child member's message.
    pub fn handle(&mut self, sheet: Sheet, sender: Place, mut body: Wiped<u8>) {
        if let (Some(child), Some(claim)) =
            (self.missing.get_mut(&sender.committee), Claim::detach(&mut body))
        {
            child.claims.entry(sender.seat).or_insert(claim);
            child.decoder.add(Large, sender.seat.0, &body, sheet.blocks);
            self.changed.insert(sender.committee);
        }
    }

    /// This member's shares of the sum, and the number of parties excluded from it, once *all* children are in it.
    /// A sum over some of them would reveal the totals of the others. A child with another `history` fails the run.
    pub fn poll_sum(
        &mut self,
        sheet: Sheet,
        code_of: impl Fn(CommitteeId) -> Code,
        history: &Digest,
        liars: &mut Liars,
    ) -> Result<Option<(Wiped<F>, usize)>, Failure> {
        for committee in std::mem::take(&mut self.changed) {
            let (code, child) =
                (code_of(committee), self.missing.get_mut(&committee).expect("only these change"));
            let Some(claim) = child.common_claim(&code) else { continue };
            if claim.history != *history {
                return Err(Failure::Diverged);
            }
            if let Some(shares) =
                child.decoder.decode(&code, sheet.used_slots, liars.entry(committee).or_default())
            {
                vector::add(&mut self.sum, &shares);
                self.excluded = self.excluded.saturating_add(claim.excluded);
                self.missing.remove(&committee);
            }
        }
        Ok(self.missing.is_empty().then(|| (std::mem::take(&mut self.sum), self.excluded)))
    }
}

impl Child {
    /// The claim of more than `t` members, once enough have sent their shares for a decoding.
    fn common_claim(&self, code: &Code) -> Option<Claim> {
        let is_common = |claim: &&Claim| {
            self.claims.values().filter(|other| other == claim).nth(code.tolerated).is_some()
        };
        let are_enough = self.claims.len() >= code.dimension() + code.tolerated;
        self.claims.values().filter(|_| are_enough).find(is_common).copied()
    }
}
