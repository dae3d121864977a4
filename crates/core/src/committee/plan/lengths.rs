//! The lengths of messages. They all follow from the plan, so no message ever says how long it is.
//!
//! Receivers check messages against these, and the planner adds them up to predict the traffic.

use hushsum_math::folds::Sections;
use hushsum_math::proof::Shape;
use hushsum_math::{Code, F, Field, Large, Small};

use super::Size;
use crate::channel;
use crate::committee::message::Header;
use crate::crypto::{Digest, Signature};

/// The bytes around each message's body.
pub const FRAME: usize = Header::LEN + channel::OVERHEAD;

/// The random bytes that hide a column in its commitment.
pub const SALT: usize = 32;

/// What a member says beside the shares that it sends up the tree: a count and a hash.
pub const CLAIM: usize = size_of::<u32>() + size_of::<Digest>();

/// The hashes in a Merkle path, for a committee of this many members.
pub fn path_len(members: usize) -> usize {
    members.next_power_of_two().ilog2() as usize
}

/// The bytes of this many elements of a small field, or else of the large one.
pub fn packed(prime: Option<Small>, len: usize) -> usize {
    prime.map_or(Large.packed_len(len), |field| field.packed_len(len))
}

/// How a dealer shows that its rows are what they should be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Proof {
    /// [`hushsum_math::proof`]. It allows twice the slots, but only in the large field and without zero rows.
    Sumcheck,
    /// [`hushsum_math::folds`].
    Folds,
}

/// All that the lengths of a committee's dealings depend on.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    /// The committee.
    pub size: Size,
    /// Its field, if that is small.
    pub prime: Option<Small>,
    /// The rows of a dealing.
    pub shape: Shape,
    /// The proof.
    pub proof: Proof,
    /// How many masks members extract from one row of each dealer.
    pub rate: usize,
}

impl Format {
    /// The parts of a column that is proved by folds.
    pub fn sections(&self) -> Sections {
        let (Size { members, tolerated, slots }, order) =
            (self.size, self.prime.map_or(Large.order(), Small::order));
        Sections::new(self.shape, order, members, tolerated, slots)
    }

    /// The bytes of its column that a member at this `distance` from the dealer is sent. It grows the rest from the salt.
    pub fn column_bytes(&self, distance: usize) -> usize {
        let len = match self.proof {
            Proof::Sumcheck if (1..=self.size.tolerated).contains(&distance) => 0,
            Proof::Sumcheck => self.shape.column_len(),
            Proof::Folds => self.sections().sent_len(distance),
        };
        packed(self.prime, len)
    }

    /// The elements in a proof.
    pub fn proof_len(&self) -> usize {
        match self.proof {
            Proof::Sumcheck => self.shape.proof_len(self.size.dimension()),
            Proof::Folds => self.sections().proof_len(),
        }
    }

    /// A dealer's message to the member at this `distance`.
    pub fn dealing_len(&self, distance: usize) -> usize {
        let evidence = SALT + size_of::<Digest>() * path_len(self.size.members) + size_of::<Signature>();
        self.column_bytes(distance) + packed(self.prime, self.proof_len()) + evidence
    }

    /// A dealer's messages to all other members.
    pub fn all_dealings(&self) -> usize {
        // The length changes only after these distances.
        let Size { members, tolerated: t, slots: k } = self.size;
        let ends = [0, t, t + k, 2 * t + k - 1, members - 1];
        ends.windows(2).map(|run| (run[1] - run[0]) * self.dealing_len(run[1])).sum()
    }

    /// A bound on any message of a dispute. The longest holds all pieces of `t` dealings, each of them signed.
    pub fn dispute_len(&self) -> usize {
        const STATEMENT: usize = 256;
        let (Size { members, tolerated, .. }, dimension) = (self.size, self.size.dimension());
        let piece = size_of::<F>() * Code::spread_rows(dimension, self.dealing_len(0));
        tolerated * dimension * (piece + STATEMENT) + members * STATEMENT
    }
}
