//! What the members of a committee send each other in an agreement.

use serde::{Deserialize, Serialize};

use super::{Accusation, Answer};
use crate::committee::id::SeatId;
use crate::committee::sharing::Signed;
use crate::crypto::Digest;

/// The rounds of an agreement, each with its message. Every member sends every other one a message in each.
pub mod round {
    /// A dealing.
    pub const DEAL: u32 = 1;
    /// The hash of all proofs if every dealing checked, as an `Option<Digest>`.
    pub const REPORT: u32 = 2;
    /// Whether everyone reported my hash, as a `bool`.
    pub const VOTE: u32 = 3;
    /// An [`Accuse`](super::Accuse).
    pub const ACCUSE: u32 = 4;
    /// The accusations against the receiver, as a `Vec<Accusation>`.
    pub const ASK: u32 = 5;
    /// The answers to the receiver's question, as a `Vec<Answer>`.
    pub const ANSWER: u32 = 6;
    /// A [`Forward`](super::Forward).
    pub const FORWARD: u32 = 7;
    /// A `Vec<Evidence>`.
    pub const CONVICT: u32 = 8;
    /// The first round of the phase king; each is a `Vec<Option<bool>>` with an entry for each dealer.
    pub const AGREE: u32 = 9;
}

/// A member's final word on whose dealings count.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Confirm {
    /// The dealers that stop counting in this pass, in rising order.
    pub excluded: Vec<SeatId>,
    /// The hash of the proofs of all that do count.
    pub proofs: Digest,
}

/// The message of the round [`round::ACCUSE`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Accuse {
    /// The validly signed digests that the sender holds.
    pub digests: Vec<Signed>,
    /// Its accusation of each dealer whose dealing was missing, wrong or badly signed.
    pub accusations: Vec<Accusation>,
}

/// The message of the round [`round::FORWARD`].
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Forward {
    /// The answers that the sender got to the receiver's accusations.
    pub answers: Vec<Answer>,
    /// For each dealer, whether the sender vouches for it.
    pub vouched: Vec<bool>,
}
