//! What ties a dealing, and every statement about it, to one committee in one pass of one aggregation.

use hushsum_math::Code;
use serde::Serialize;

use crate::committee::id::{PartyId, SeatId};
use crate::committee::plan::Format;
use crate::crypto::{Digest, Signature};
use crate::{Identity, Roster};

/// Runs generic code with a `$large` code taken over a small `$prime` field, or as it is if there is none.
#[doc(hidden)]
#[macro_export]
macro_rules! with_code {
    ($large:expr, $prime:expr, |$code:ident| $body:expr) => {
        match (&$large, $prime) {
            ($code, None) => $body,
            (large, Some(field)) => {
                let $code = &large.over(field);
                $body
            }
        }
    };
}

/// The public facts of one committee's dealings in one pass.
pub struct Context<'a> {
    /// All parties' keys.
    pub roster: &'a Roster,
    /// The party in each seat.
    pub members: &'a [PartyId],
    /// The committee's code over the large field. Shares use the same over the format's field; see [`with_code`](crate::with_code).
    pub code: Code,
    /// The rows of a dealing, its field and its proof.
    pub format: Format,
    /// The hash of the session, the plan, the committee, the pass and all verdicts before it.
    pub digest: Digest,
}

impl Context<'_> {
    /// The committee's seats.
    pub fn seats(&self) -> impl Iterator<Item = SeatId> + use<> {
        SeatId::all(self.members.len())
    }

    /// The bytes of its column that a member is sent by a dealer. It grows the rest from a seed.
    pub fn column_bytes(&self, dealer: SeatId, member: SeatId) -> usize {
        self.format.column_bytes(self.code.distance(dealer.0, member.0))
    }

    /// The length of a dealer's message to a member.
    pub fn dealing_len(&self, dealer: SeatId, member: SeatId) -> usize {
        self.format.dealing_len(self.code.distance(dealer.0, member.0))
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
