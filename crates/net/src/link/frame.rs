//! The wire format inside TLS: a greeting, and then frames, each after its length in four bytes.

use std::fmt;

use hushsum::{PROTOCOL_VERSION, wire};
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};

use crate::federation::{Fingerprint, MAX_ID_LEN};
use crate::report::Missing;
use crate::terms::{MAX_TERMS, Terms};
use crate::{Difference, Reason};

/// The most bytes of a message in one [`Chunk`].
pub const CHUNK: usize = 1 << 18;

/// The longest frame, 16 MiB: a status with the longest terms.
pub const MAX_FRAME: usize = MAX_TERMS + (1 << 10);

/// The most missing parties that a server's goodbye names, beside its receiver.
pub const MAX_MISSING: usize = 4096;

/// The length of a greeting, in every release.
pub const GREETING: usize = size_of::<u32>() + size_of::<Fingerprint>();

/// Tells one attempt of a site at an aggregation from any other.
pub type AttemptId = [u8; 16];

/// A frame with a field `to` is void unless that is the receiver's current attempt.
#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    /// The aggregation that the sender is in. All later frames belong to it.
    Status(Option<Status>),
    /// The sender has started, and holds this many bytes of the receiver's messages. The first one on a
    /// connection says where to resume.
    Ack {
        to: AttemptId,
        received: u64,
    },
    Chunk(Chunk),
    /// The sender has nothing more to send, and needs nothing more. The receiver answers alike.
    Leave {
        to: AttemptId,
        goodbye: Goodbye,
    },
    /// A sign of life.
    Ping,
    /// A server says that messages flow on one of its links, so that all members' clocks slow down together.
    SlowDown,
}

/// A site's part in an aggregation. A server has no terms until it has started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Status {
    pub id: String,
    pub attempt: AttemptId,
    pub terms: Option<Terms>,
}

/// Says that its payload follows: the next `part` bytes of a message of `len` bytes.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Chunk {
    pub route: usize,
    pub len: usize,
    pub part: usize,
}

/// How a site's part ended. A member sets only `finished`, so that nobody learns why it refused to go on.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Goodbye {
    /// Whether it has a result that its input counted in.
    pub finished: bool,
    /// Why a server gave up.
    pub error: Option<String>,
    /// What a server knows of the missing parties, and how the receiver's terms differ from its own.
    #[serde(deserialize_with = "bounded")]
    pub missing: Missing,
}

/// Decoded entries take twenty times their bytes, so the length of a frame is too loose a bound.
fn bounded<'de, D: Deserializer<'de>>(input: D) -> Result<Missing, D::Error> {
    struct Bounded;
    impl<'de> Visitor<'de> for Bounded {
        type Value = Missing;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a short list of missing parties")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            match entries.size_hint() {
                Some(len) if len <= MAX_MISSING + 1 => {
                    std::iter::from_fn(|| entries.next_element().transpose()).collect()
                }
                _ => Err(de::Error::custom("too many missing parties")),
            }
        }
    }
    input.deserialize_seq(Bounded)
}

impl Frame {
    /// Appends the frame, after its length.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let bytes = wire::encode(self);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    }

    /// The length of the frame that follows these bytes.
    pub fn decode_len(prefix: [u8; 4]) -> Result<usize, Reason> {
        Some(u32::from_le_bytes(prefix) as usize).filter(|&len| len <= MAX_FRAME).ok_or(Reason::Malformed)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, Reason> {
        let is_valid = |frame: &Self| match frame {
            Self::Status(Some(status)) => status.id.len() <= MAX_ID_LEN,
            Self::Chunk(chunk) => (1..=chunk.len.min(CHUNK)).contains(&chunk.part),
            _ => true,
        };
        wire::decode(bytes).filter(is_valid).ok_or(Reason::Malformed)
    }
}

/// The protocol's version, which every release sends first, and the fingerprint of the federation file.
pub fn greeting(own: &Fingerprint) -> Vec<u8> {
    [&PROTOCOL_VERSION.to_le_bytes()[..], &wire::encode(own)].concat()
}

/// How the sender of a greeting differs from this site.
pub fn compare_greeting(own: &Fingerprint, greeting: &[u8; GREETING]) -> Option<Difference> {
    let (version, theirs) = greeting.split_first_chunk().expect("a greeting starts with a version");
    let version = u32::from_le_bytes(*version);
    match wire::decode(theirs).filter(|_| version == PROTOCOL_VERSION) {
        Some(theirs) => own.difference(&theirs).map(Difference::Federation),
        None => Some(Difference::Version(PROTOCOL_VERSION, version)),
    }
}
