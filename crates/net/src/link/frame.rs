//! What two sites say inside TLS: a greeting, and then frames, each after its length.

use std::{fmt, io};

use hushsum::{PROTOCOL_VERSION, wire};
use serde::de::{self, Deserializer, SeqAccess, Visitor};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::federation::Fingerprint;
use crate::{Difference, Reason};

/// The most bytes of a message in one [`Frame::Chunk`].
pub const CHUNK: usize = 1 << 18;

/// The longest frame. The names and shapes of 100,000 tensors fit.
pub const MAX_FRAME: usize = 1 << 24;

/// The most missing parties that a server's farewell names, beside its receiver.
pub const MOST_NAMED: usize = 4096;

/// Tells one attempt of a site at an aggregation from any other.
pub type Attempt = [u8; 16];

#[derive(Debug, Serialize, Deserialize)]
pub enum Frame {
    /// The aggregation that the sender is in. All later frames belong to it.
    Status(Option<Presence<serde_bytes::ByteBuf>>),
    /// The sender has started, and holds this many bytes of the receiver's messages. The first one on a
    /// connection says where to resume.
    Ack { to: Attempt, received: u64 },
    /// The next `part` bytes of a message of `len` bytes follow.
    Chunk { route: usize, len: usize, part: usize },
    /// The sender has nothing more to say, and needs nothing more. The receiver answers alike.
    Leave { to: Attempt, farewell: Farewell },
    /// A sign of life.
    Ping,
    /// A server tells that messages flow on one of its links, so that all members' clocks slow down together.
    Headway,
}

/// A site's part in an aggregation. A server has no terms until it has started.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Presence<T> {
    pub id: String,
    pub attempt: Attempt,
    pub terms: Option<T>,
}

/// A site's last word. A member's is only `finished`, so its refusals stay with it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Farewell {
    /// Whether it has a result that its input counted in.
    pub finished: bool,
    /// Why a server gave up.
    pub complaint: Option<String>,
    /// What a server knows of the missing parties, and what it holds against the receiver.
    #[serde(deserialize_with = "few")]
    pub missing: Vec<(usize, Reason)>,
}

/// Decoded entries take twenty times their bytes, so the length of a frame is too loose a bound.
fn few<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<(usize, Reason)>, D::Error> {
    struct Few;
    impl<'de> Visitor<'de> for Few {
        type Value = Vec<(usize, Reason)>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a short list of missing parties")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            match entries.size_hint() {
                Some(len) if len <= MOST_NAMED + 1 => {
                    std::iter::from_fn(|| entries.next_element().transpose()).collect()
                }
                _ => Err(de::Error::custom("too many missing parties")),
            }
        }
    }
    input.deserialize_seq(Few)
}

impl Frame {
    pub fn append_to(&self, out: &mut Vec<u8>) {
        let bytes = wire::encode(self);
        out.extend((bytes.len() as u32).to_le_bytes());
        out.extend(bytes);
    }

    pub async fn read(input: &mut (impl AsyncRead + Unpin)) -> Result<Self, Reason> {
        let len = input.read_u32_le().await? as usize;
        if len > MAX_FRAME {
            return Err(Reason::Malformed);
        }
        let mut bytes = Vec::new();
        read_more(input, &mut bytes, len).await?;
        wire::decode(&bytes).ok_or(Reason::Malformed)
    }
}

/// Appends exactly `len` bytes, with no need to zero the space first.
pub async fn read_more(
    input: &mut (impl AsyncRead + Unpin),
    out: &mut Vec<u8>,
    len: usize,
) -> io::Result<()> {
    out.reserve(len);
    let mut input = input.take(len as u64);
    while input.limit() > 0 {
        if input.read_buf(out).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

/// Every release greets with its version first, and at this length.
pub fn greeting(own: &Fingerprint) -> Vec<u8> {
    [&PROTOCOL_VERSION.to_le_bytes()[..], &wire::encode(own)].concat()
}

/// Exchanges versions and fingerprints, and returns how they differ.
pub async fn greet(
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
    own: &Fingerprint,
) -> io::Result<Option<Difference>> {
    stream.write_all(&greeting(own)).await?;
    stream.flush().await?;
    let version = stream.read_u32_le().await?;
    let mut theirs = [0; size_of::<Fingerprint>()];
    stream.read_exact(&mut theirs).await?;
    Ok(match wire::decode(&theirs).filter(|_| version == PROTOCOL_VERSION) {
        Some(theirs) => own.difference(&theirs).map(Difference::Federation),
        None => Some(Difference::Version(PROTOCOL_VERSION, version)),
    })
}

/// A connection that fails in mid-conversation is simply lost.
impl From<io::Error> for Reason {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}
