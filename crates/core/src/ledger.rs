//! The record that makes each aggregation id, and each vector, single-use.

use std::collections::HashSet;
use std::fmt;
use std::sync::Mutex;

use crate::crypto::Digest;

/// What a party has already done, kept outside any state that could be copied or rolled back.
///
/// Two answers to one round, or two aggregations of one vector, can give away a private input. A
/// party therefore records each before it acts, by an atomic create-if-absent.
pub trait Ledger: Send + Sync {
    /// Records that this party answers `round` of the aggregation `id`, or refuses if it did before.
    fn claim_round(&self, id: &str, round: u8) -> Result<(), LedgerError>;

    /// Records that the vector with this digest enters an aggregation, or refuses if it did before.
    /// The digest is secret: a ledger on disk stores a keyed hash of it.
    fn claim_vector(&self, digest: &Digest) -> Result<(), LedgerError>;
}

/// A ledger's refusal.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum LedgerError {
    #[error(
        "this party has already taken part in the aggregation {id:?}; each id is used once, so take a new one"
    )]
    IdUsed { id: String },
    #[error(
        "this update has already entered an aggregation, and two results over it can give it away; \
         pass {} to send it anyway",
        crate::Setting::AllowRepeat
    )]
    VectorUsed,
    #[error("the ledger cannot be written: {cause}")]
    Storage { cause: String },
}

/// A ledger that lasts as long as the process.
#[derive(Default)]
pub struct MemoryLedger {
    rounds: Mutex<HashSet<(String, u8)>>,
    vectors: Mutex<HashSet<Digest>>,
}

/// The digests are secret.
impl fmt::Debug for MemoryLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLedger").finish_non_exhaustive()
    }
}

impl Ledger for MemoryLedger {
    fn claim_round(&self, id: &str, round: u8) -> Result<(), LedgerError> {
        let new = self.rounds.lock().expect("inserting does not panic").insert((id.into(), round));
        new.then_some(()).ok_or_else(|| LedgerError::IdUsed { id: id.into() })
    }

    fn claim_vector(&self, digest: &Digest) -> Result<(), LedgerError> {
        let new = self.vectors.lock().expect("inserting does not panic").insert(*digest);
        new.then_some(()).ok_or(LedgerError::VectorUsed)
    }
}
