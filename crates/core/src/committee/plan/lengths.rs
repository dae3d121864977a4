//! The lengths of messages. They all follow from the plan, so no message ever says how long it is.
//!
//! Receivers check messages against these, and the planner adds them up to predict the traffic.

use hushsum_math::proof::Shape;
use hushsum_math::{Code, F};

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

/// A dealer's message to one member. A `seeded` member grows its column from the salt, so that is left out.
pub fn dealing(shape: Shape, members: usize, dimension: usize, seeded: bool) -> usize {
    let elements = shape.proof_len(dimension) + if seeded { 0 } else { shape.column_len() };
    size_of::<F>() * elements + SALT + size_of::<Digest>() * path_len(members) + size_of::<Signature>()
}

/// A bound on any message of a dispute. The longest holds all pieces of `tolerated` dealings, each of them signed.
pub fn dispute(shape: Shape, members: usize, tolerated: usize, dimension: usize) -> usize {
    const STATEMENT: usize = 256;
    let piece = size_of::<F>() * Code::spread_rows(dimension, dealing(shape, members, dimension, false));
    tolerated * dimension * (piece + STATEMENT) + members * STATEMENT
}
