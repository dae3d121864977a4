//! The sum's rounds and messages.
//!
//! Long fields are plain bytes, whose length the reader checks against the plan before it allocates.
//! Most of them are [`slots`]: at most one item for each of the client's neighbours.

use serde::{Deserialize, Serialize};

use crate::crypto::{Digest, Signature, hash};

/// One exchange: a message from each client, and the server's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Round {
    /// Clients announce fresh keys.
    Keys = 1,
    /// They share their seeds among their neighbours.
    Shares,
    /// They upload their masked updates.
    Upload,
    /// Witnesses sign who shared and who uploaded. The threat model `curious` skips this.
    Consistency,
    /// Clients release what removes the masks from the sum.
    Unmask,
    /// Witnesses sign the result, if the server hands it out.
    Result,
}

impl Round {
    /// About how much of a sum's work is done when this round is open.
    pub(super) fn progress(self) -> f64 {
        [0.05, 0.4, 0.75, 0.8, 0.9, 1.0][self as usize - 1]
    }
}

/// Starts every message. A reader ignores a message of another aggregation, and reports one from a party
/// with other settings or another release. `id` and `version` keep their places in every release.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Header {
    /// The start of a hash of the aggregation's id.
    pub id: [u8; 8],
    /// The [`PROTOCOL_VERSION`](crate::PROTOCOL_VERSION), in little-endian order.
    pub version: [u8; 4],
    /// The start of the session's digest.
    pub session: [u8; 12],
}

/// What follows the [`Header`] in a client's message.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum ToServer<'a> {
    /// Advertises the client's fresh public keys.
    Keys {
        /// The X25519 keys for masks and for channels.
        keys: [[u8; 32]; 2],
        /// The identity's signature on them, if the server may be malicious from the start.
        signature: Option<Signature>,
    },
    /// Deals shares of the client's two seeds.
    Shares {
        /// A commitment to the seed of the self mask.
        seed: [u8; 16],
        /// Slots: a share of both seeds, encrypted.
        #[serde(with = "serde_bytes")]
        sealed: &'a [u8],
        /// Slots: a commitment to each of the two shares.
        #[serde(with = "serde_bytes")]
        commitments: &'a [u8],
    },
    /// A part of the upload.
    Segment {
        /// Its number; segments come in order.
        index: usize,
        /// The masked words, packed.
        #[serde(with = "serde_bytes")]
        words: &'a [u8],
    },
    /// The end of the upload.
    Uploaded {
        /// Slots: a MAC on the list that the client masked against.
        #[serde(with = "serde_bytes")]
        macs: &'a [u8],
    },
    /// A witness's signature on both lists.
    Witness(Signature),
    /// Reveals what the server needs to remove the masks.
    Unmask {
        /// The seed of the client's self mask.
        seed: [u8; 20],
        /// Slots: a share of a survivor's self mask, or of a dropout's mask key.
        #[serde(with = "serde_bytes")]
        shares: &'a [u8],
    },
    /// A witness's signature on the survivors and the result.
    Signed(Signature),
}

/// What follows the [`Header`] in the server's message.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum ToClient<'a> {
    /// Closes [`Round::Keys`].
    Keys {
        /// Slots: the neighbours' keys.
        #[serde(with = "serde_bytes")]
        keys: &'a [u8],
        /// Slots: their signatures.
        #[serde(with = "serde_bytes")]
        signatures: &'a [u8],
    },
    /// Closes [`Round::Shares`].
    Sharers {
        /// The [`Members`] who sent shares.
        #[serde(with = "serde_bytes")]
        list: &'a [u8],
        /// Slots: the shares for this client.
        #[serde(with = "serde_bytes")]
        sealed: &'a [u8],
    },
    /// Closes [`Round::Upload`].
    Survivors {
        /// The [`Members`] who uploaded.
        #[serde(with = "serde_bytes")]
        list: &'a [u8],
        /// Slots: the MACs for this client.
        #[serde(with = "serde_bytes")]
        macs: &'a [u8],
    },
    /// Closes [`Round::Consistency`].
    Quorum {
        /// Slots, one for each witness: a quorum of signatures.
        #[serde(with = "serde_bytes")]
        signatures: &'a [u8],
    },
    /// The server goes on without this client, or has given up.
    Dismissed,
    /// Asks a witness to sign the result.
    Sign {
        /// The hash of the result's values.
        digest: Digest,
    },
    /// Closes [`Round::Result`]. The values follow.
    Certificate {
        /// The [`Members`] who are in the result.
        #[serde(with = "serde_bytes")]
        list: &'a [u8],
        /// The hash of the result's values.
        digest: Digest,
        /// Slots, one for each witness: a quorum of signatures.
        #[serde(with = "serde_bytes")]
        signatures: &'a [u8],
    },
    /// A part of the result.
    Values {
        /// The tensor's place in the layout.
        tensor: usize,
        /// The place of the first byte in that tensor; parts come in order.
        start: usize,
        /// The values.
        #[serde(with = "serde_bytes")]
        bytes: &'a [u8],
    },
}

impl ToServer<'_> {
    /// The round that this belongs to.
    pub fn round(&self) -> Round {
        match self {
            Self::Keys { .. } => Round::Keys,
            Self::Shares { .. } => Round::Shares,
            Self::Segment { .. } | Self::Uploaded { .. } => Round::Upload,
            Self::Witness(_) => Round::Consistency,
            Self::Unmask { .. } => Round::Unmask,
            Self::Signed(_) => Round::Result,
        }
    }
}

/// Leaves the contents out, since one message holds seeds and shares.
impl std::fmt::Debug for ToServer<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "[a message of the {} round]", self.round())
    }
}

/// A subset of `0..len`, as a bitmap.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members(#[serde(with = "serde_bytes")] Vec<u8>);

impl Members {
    /// Reads a subset of `0..len`. Each subset has one encoding.
    pub fn decode(bytes: &[u8], len: usize) -> Option<Self> {
        let exact =
            bytes.len() == len.div_ceil(8) && (len.is_multiple_of(8) || bytes[len / 8] >> (len % 8) == 0);
        exact.then(|| Self(bytes.into()))
    }

    /// The encoding.
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// Whether `index` is a member.
    pub fn contains(&self, index: usize) -> bool {
        self.0[index / 8] >> (index % 8) & 1 == 1
    }

    /// The number of members.
    pub fn count(&self) -> usize {
        self.0.iter().map(|byte| byte.count_ones() as usize).sum()
    }

    /// The members, in order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..8 * self.0.len()).filter(|&index| self.contains(index))
    }

    pub(super) fn digest(&self) -> Digest {
        hash("sum list", self)
    }

    pub(super) fn is_subset(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(own, other)| own & !other == 0)
    }
}

/// Takes, for each index in turn, whether it is a member.
impl FromIterator<bool> for Members {
    fn from_iter<I: IntoIterator<Item = bool>>(members: I) -> Self {
        let mut bytes = Vec::new();
        for (index, member) in members.into_iter().enumerate() {
            bytes.resize(index / 8 + 1, 0);
            bytes[index / 8] |= u8::from(member) << (index % 8);
        }
        Self(bytes)
    }
}

/// A known number of optional items: the [`Members`] that are present, and then their bytes. With no
/// item present, there are no bytes at all.
pub mod slots {
    use bytemuck::Pod;

    use super::Members;

    /// Writes one slot for each item.
    pub fn encode<T: Pod>(items: impl Iterator<Item = Option<T>> + Clone) -> Vec<u8> {
        let present: Members = items.clone().map(|item| item.is_some()).collect();
        let mut bytes = Vec::with_capacity(len::<T>(8 * present.0.len(), present.count()));
        if present.count() > 0 {
            bytes.extend(present.0);
            items.flatten().for_each(|item| bytes.extend(bytemuck::bytes_of(&item)));
        }
        bytes
    }

    /// Reads exactly `slots` slots.
    pub fn decode<T: Pod>(bytes: &[u8], slots: usize) -> Option<Vec<Option<T>>> {
        if bytes.is_empty() {
            return Some(vec![None; slots]);
        }
        let (present, items) = bytes.split_at_checked(slots.div_ceil(8))?;
        let present = Members::decode(present, slots)?;
        let mut items = items.chunks_exact(size_of::<T>()).map(bytemuck::pod_read_unaligned);
        (bytes.len() == len::<T>(slots, present.count()))
            .then(|| (0..slots).map(|slot| present.contains(slot).then(|| items.next())?).collect())
    }

    pub(crate) fn len<T>(slots: usize, present: usize) -> usize {
        if present == 0 { 0 } else { slots.div_ceil(8) + present * size_of::<T>() }
    }
}
