//! Stops a client between two steps, and starts it again, perhaps in another process.

use std::sync::Arc;

use hushsum_math::Wiped;

use super::{Client, Site, Stage, State};
use crate::crypto::Digest;
use crate::sum::Job;
use crate::{InputError, Update, wire};

/// The version of the saved form: this byte, the state, and a checksum.
const VERSION: u8 = 1;

/// Ties the bytes to their job, and detects damage. It does not stop whoever can rewrite them.
fn checksum(job: &Job, bytes: &[u8]) -> Digest {
    blake3::keyed_hash(&job.digest, bytes).into()
}

impl Client {
    /// The client's state, without its update. It is as secret as the update.
    ///
    /// Restoring it twice is safe: the ledger lets only one of the copies answer each round.
    pub fn save(&self) -> Wiped<u8> {
        let mut bytes = Wiped::from(wire::encode(&(VERSION, &self.state)));
        let checksum = checksum(&self.job, &bytes);
        bytes.extend(checksum);
        bytes
    }

    /// Whether [`restore`](Self::restore) would still need the update.
    pub fn needs_update(&self) -> bool {
        matches!(self.state.stage, Stage::Announced(_) | Stage::Shared(_) | Stage::Uploading(_))
    }

    /// Continues from [`save`](Self::save), with the same job and site, on the same clock. Any update
    /// but the first is refused, since two uploads under the same masks give away their difference.
    pub fn restore(
        job: Arc<Job>,
        site: Site,
        update: Option<Update>,
        saved: &[u8],
    ) -> Result<Self, InputError> {
        let party = job.session.roster.position(&site.identity.public())?;
        let intact = saved.split_last_chunk().filter(|(bytes, found)| checksum(&job, bytes) == **found);
        let state = match intact.and_then(|(bytes, _)| wire::decode::<(u8, State)>(bytes)) {
            Some((VERSION, state)) if state.party == party => state,
            _ => return Err(InputError::SavedState),
        };
        let mut client = Self { job, site, update: None, state, failure: None };
        if client.needs_update() {
            let same = |update: &Update| {
                update.layout() == client.job.session.layout && update.digest() == *client.state.update_digest
            };
            client.update = Some(update.filter(same).ok_or(InputError::OtherUpdate)?);
        }
        Ok(client)
    }
}
