//! The header of every message between members, as it is inside the encrypted channels.
//!
//! The header comes *after* the body, so that a column of shares starts where its buffer does and needs no copy.

use hushsum_math::{Field, Wiped};
use serde::{Deserialize, Serialize};

use super::id::{CommitteeId, SeatId};
use crate::wire;

/// What a message is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Kind {
    /// A member's final word on whose dealings count.
    Confirm,
    /// A child member's reshared totals.
    Up,
    /// A root member's shares in one hop of an opening. The opening of layer `l` has the hops `2l` and `2l + 1`.
    Open(u16),
    /// A share of the verdict.
    Down,
    /// The [`Failure`](super::Failure) that the sender ended with.
    Abort,
    /// A round of an agreement, counted from 1.
    Round(u32),
}

impl Kind {
    /// On the wire, a round is its own number, a hop counts from the middle, and these count down from the highest.
    const SINGLE: [Self; 4] = [Self::Confirm, Self::Up, Self::Down, Self::Abort];
    const FIRST_HOP: u32 = 1 << 31;

    fn code(self) -> u32 {
        match self {
            Self::Round(round) => round,
            Self::Open(hop) => Self::FIRST_HOP + u32::from(hop),
            _ => !(Self::SINGLE.iter().position(|&kind| kind == self).expect("listed") as u32),
        }
    }

    fn from_code(code: u32) -> Self {
        let hop = u16::try_from(code.wrapping_sub(Self::FIRST_HOP)).map(Self::Open);
        Self::SINGLE.get(!code as usize).copied().or(hop.ok()).unwrap_or(Self::Round(code))
    }
}

/// Where a message belongs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Header {
    /// The committee of the seat that it is for.
    pub committee: CommitteeId,
    /// The number of its pass.
    pub pass: u32,
    /// What it is.
    pub kind: Kind,
}

impl Header {
    /// Its encoded length.
    pub const LEN: usize = 12;

    /// The message with this header and body.
    pub fn attach(self, body: Wiped<u8>) -> Vec<u8> {
        let mut body = body.with_room(Self::LEN + crate::channel::OVERHEAD);
        body.extend_from_slice(bytemuck::bytes_of(&[self.committee.0 as u32, self.pass, self.kind.code()]));
        body.release()
    }

    /// A message's header.
    pub fn peek(message: &[u8]) -> Option<Self> {
        let [committee, pass, code]: [u32; 3] = bytemuck::cast(*message.last_chunk::<{ Self::LEN }>()?);
        Some(Self { committee: CommitteeId(committee as usize), pass, kind: Kind::from_code(code) })
    }

    /// Splits a message into its header and body.
    pub fn detach(message: Vec<u8>) -> Option<(Self, Wiped<u8>)> {
        let mut body = Wiped::from(message);
        Some((Self::peek(&body.pop_chunk::<{ Self::LEN }>()?)?, body))
    }
}

// Otherwise sealing would move a message, and leave a copy behind.
const _: () = assert!(wire::SPARE >= Header::LEN + crate::channel::OVERHEAD);

/// A copy of `bytes` with room for a header and a seal.
pub fn body(bytes: &[u8]) -> Wiped<u8> {
    let mut body = Wiped::with_capacity(bytes.len() + wire::SPARE);
    body.extend_from_slice(bytes);
    body
}

/// The same for shares, which it packs.
pub fn shares_body<K: Field>(field: K, shares: &[K::Element]) -> Wiped<u8> {
    let mut body = Wiped::with_capacity(field.packed_len(shares.len()) + wire::SPARE);
    body.resize(field.packed_len(shares.len()), 0);
    field.pack(shares, &mut body);
    body
}

/// Messages for the members of one committee: the seat that each is for, its kind and its body.
pub type Outgoing = Vec<(SeatId, Kind, Wiped<u8>)>;
