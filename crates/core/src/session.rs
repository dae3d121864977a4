//! What all parties to one aggregation must agree on before it starts.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::crypto::{Digest, hash};
use crate::{InputError, Layout, PublicKey, Update};

/// The version of the protocols and their messages. It is part of every session, and the first message to
/// each peer states it.
pub const PROTOCOL_VERSION: u32 = 4;

/// The parties' public keys. A party's position here is its number everywhere else.
#[derive(Debug, Clone)]
pub struct Roster {
    keys: Arc<[PublicKey]>,
    positions: Arc<HashMap<PublicKey, usize>>,
    digest: Digest,
}

impl Roster {
    /// A roster of distinct keys.
    pub fn new(keys: Vec<PublicKey>) -> Result<Self, InputError> {
        let mut positions = HashMap::with_capacity(keys.len());
        for (second, &key) in keys.iter().enumerate() {
            if let Some(first) = positions.insert(key, second) {
                return Err(InputError::DuplicateKey { first, second });
            }
        }
        Ok(Self { digest: hash("roster", &keys), keys: keys.into(), positions: positions.into() })
    }

    /// The keys, in order.
    pub fn keys(&self) -> &[PublicKey] {
        &self.keys
    }

    /// The number of the party with this key.
    pub fn position(&self, key: &PublicKey) -> Result<usize, InputError> {
        self.positions.get(key).copied().ok_or(InputError::NotInRoster)
    }

    /// The hash of the keys.
    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

/// How long parties wait for each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timeouts {
    /// The longest that computing and delivering one round's messages may take.
    pub round: Duration,
    /// The longest that may pass between the start of the first party and that of the last.
    pub join: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        Self { round: Duration::from_secs(30), join: Duration::from_secs(120) }
    }
}

/// The public facts of one aggregation. Their hash enters every key and signature,
/// so parties that disagree on any of them cannot aggregate by mistake.
#[derive(Debug, Clone)]
pub struct Session {
    /// A name that these parties use for no other aggregation.
    pub id: String,
    /// The parties.
    pub roster: Roster,
    /// The names, dtypes and shapes of every update.
    pub layout: Layout,
    /// The model that updates are taken relative to.
    pub base: Option<Update>,
    /// Anything else that all parties must have been told alike, such as training instructions.
    pub context: Vec<u8>,
    /// The randomness of a verified beacon round, for a plan that was sized for one.
    pub beacon: Option<Digest>,
    /// How long parties wait for each other.
    pub timeouts: Timeouts,
}

impl Session {
    /// A session with no base model, context or beacon, and the default timeouts.
    pub fn new(id: impl Into<String>, roster: Roster, layout: Layout) -> Self {
        let timeouts = Timeouts::default();
        Self { id: id.into(), roster, layout, base: None, context: Vec::new(), beacon: None, timeouts }
    }

    /// Checks that the facts fit each other, and hashes them with the plan.
    pub(crate) fn digest(&self, plan: &impl Serialize) -> Result<Digest, InputError> {
        check_base(&self.layout, self.base.as_ref())?;
        let base = self.base.as_ref().map(Update::digest);
        let facts =
            (&self.id, self.roster.digest(), &self.layout, base, &self.context, self.beacon, self.timeouts);
        Ok(hash("session", &(PROTOCOL_VERSION, facts, plan)))
    }

    /// The seed that seats the parties. It does not depend on the id, so nobody can try ids until the
    /// seating suits them. It does depend on the roster, whose order would otherwise pick the seats.
    pub(crate) fn seed(&self, kind: crate::Seed) -> Result<Digest, InputError> {
        match kind {
            crate::Seed::Roster => Ok(*self.roster.digest()),
            crate::Seed::Beacon => {
                let beacon = self.beacon.ok_or(InputError::NoBeacon)?;
                Ok(hash("beacon seed", &(beacon, self.roster.digest())))
            }
        }
    }
}

pub(crate) fn check_base(layout: &Layout, base: Option<&Update>) -> Result<(), InputError> {
    base.map_or(Ok(()), |base| layout.check_tensors(&base.layout()))
        .map_err(|error| InputError::Base(error.into()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{DType, Seed};

    /// Otherwise whoever orders the roster after the beacon is known would pick the seats.
    #[test]
    fn a_beacons_seed_depends_on_the_roster_and_not_on_the_id() {
        let seed = |id: &str, order: [u8; 2]| {
            let roster = Roster::new(order.map(|byte| PublicKey([byte; 32])).into()).unwrap();
            let session = Session::new(id, roster, Layout::flat(DType::Float32, 1));
            Session { beacon: Some([9; 32]), ..session }.seed(Seed::Beacon).unwrap()
        };
        assert_eq!(seed("a", [1, 2]), seed("b", [1, 2]));
        assert_ne!(seed("a", [1, 2]), seed("a", [2, 1]));
    }
}
