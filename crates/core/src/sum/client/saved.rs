//! Stops a client between two steps, and starts it again, perhaps in another process.

use std::sync::Arc;

use hushsum_math::Wiped;
use subtle::ConstantTimeEq;

use super::{Client, Data, Site, State};
use crate::sum::Job;
use crate::{InputError, Update, saved};

impl Client {
    /// The client's state, without its update. It is as secret as the update.
    ///
    /// Restoring it twice is safe with the same ledger, which lets only one of the copies answer each round.
    pub fn save(&self) -> Wiped<u8> {
        saved::save(&self.job.digest, self.data.party, &self.data)
    }

    /// Whether [`restore`](Self::restore) would still need the update.
    pub fn needs_update(&self) -> bool {
        matches!(self.data.state, State::AdvertisedKeys(_) | State::SharedKeys(_) | State::Uploading(_))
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
        let data = saved::restore(&job.digest, party, saved)?;
        Self::resume(job, site, update, data)
    }

    pub(super) fn resume(
        job: Arc<Job>,
        site: Site,
        update: Option<Update>,
        data: Data,
    ) -> Result<Self, InputError> {
        let mut client = Self { job, site, update: None, dither: None, data, failure: None };
        if client.needs_update() {
            let same = |update: &Update| {
                client.job.session.layout.check_update(update).is_ok()
                    && update.digest().ct_eq(client.data.digests.of_bytes()).into()
            };
            client.update = Some(update.filter(same).ok_or(InputError::OtherUpdate)?);
        }
        Ok(client)
    }
}
