//! What ties a dealing, and every statement about it, to one committee in one pass of one aggregation.

use hushsum_math::Code;
use hushsum_math::proof::Shape;
use serde::Serialize;

use crate::committee::id::{PartyId, SeatId};
use crate::committee::plan::lengths;
use crate::crypto::{Digest, Signature};
use crate::{Identity, Roster};

/// The public facts of one committee's dealings in one pass.
pub struct Context<'a> {
    /// All parties' keys.
    pub roster: &'a Roster,
    /// The party in each seat.
    pub members: &'a [PartyId],
    /// The committee's secret sharing.
    pub code: Code,
    /// The rows of a dealing.
    pub shape: Shape,
    /// The hash of the session, the plan, the committee, the pass and all verdicts before it.
    pub digest: Digest,
}

impl Context<'_> {
    /// The committee's seats.
    pub fn seats(&self) -> impl Iterator<Item = SeatId> + use<> {
        SeatId::all(self.members.len())
    }

    /// Whether a member gets only a seed from this dealer, and grows its column from that.
    pub fn is_seeded(&self, dealer: SeatId, member: SeatId) -> bool {
        self.code.is_seeded(dealer.0, member.0)
    }

    /// The length of a dealer's message to a member.
    pub fn dealing_len(&self, dealer: SeatId, member: SeatId) -> usize {
        lengths::dealing(self.shape, self.code.members, self.code.dimension(), self.is_seeded(dealer, member))
    }

    /// Signs a statement in this context.
    pub fn sign(&self, identity: &Identity, label: &str, statement: &impl Serialize) -> Signature {
        identity.sign(label, &(self.digest, statement))
    }

    /// Whether there is such a seat, and its holder signed the statement in this context.
    pub fn signed(
        &self,
        seat: SeatId,
        label: &str,
        statement: &impl Serialize,
        signature: &Signature,
    ) -> bool {
        let key = self.members.get(seat.0).map(|party| self.roster.keys()[party.0]);
        key.is_some_and(|key| key.signed(label, &(self.digest, statement), signature))
    }
}
