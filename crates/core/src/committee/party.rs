//! A party to a committee rule, as users run it.

use std::sync::Arc;

use hushsum_math::Wiped;

use super::{Input, Job, Member, Place};
use crate::channel::{Channels, Sealed};
use crate::{Identity, InputError, Ledger, Rng, Update, wire};

/// A party to a committee rule: a [`Member`] behind encrypted channels. Drive it as a
/// [`Machine`](crate::Machine).
pub type Party = Sealed<Member>;

impl Party {
    /// Checks the update, and records in the ledger that it and the session's id are now used.
    pub fn new(
        job: Arc<Job>,
        identity: Arc<Identity>,
        update: Update,
        ledger: &dyn Ledger,
        mut rng: Rng,
    ) -> Result<Self, InputError> {
        let session = job.session();
        let (me, digest) = (session.roster.position(&identity.public())?, update.digest());
        let input = input(&job, update, me)?;
        job.task().check(&input)?;
        ledger.claim_round(&session.id, 0)?;
        ledger.claim_vector(&digest)?;

        let places: Vec<Place> = job.tree().places(me).collect();
        let channels =
            Channels::new(*job.digest(), me, &identity, job.tree().peers(places.iter().copied()), &mut rng);
        let (roster, patience) = (session.roster.clone(), job.join_wait());
        Ok(Self::around(
            Member::new(job, identity, me, &places, Some(input), rng),
            channels,
            roster,
            patience,
        ))
    }

    /// The party's whole state, secrets included. Take its messages first.
    pub fn save(self) -> Wiped<u8> {
        wire::encode(&(self.inner.job.digest(), &self.ends, &self.inner.state)).into()
    }

    /// Goes on from a saved state, with the same update. The state must come from a place that nobody
    /// else can read or write, and be restored only once: two copies would reuse secrets.
    pub fn restore(
        job: Arc<Job>,
        identity: Arc<Identity>,
        update: Update,
        saved: &[u8],
    ) -> Result<Self, InputError> {
        let state =
            wire::decode(saved).filter(|(digest, ..): &(crate::crypto::Digest, _, _)| digest == job.digest());
        let (_, ends, state) = state.ok_or(InputError::BadState)?;
        let roster = job.session().roster.clone();
        let input = input(&job, update, roster.position(&identity.public())?)?;
        Ok(Self { inner: Member::resume(job, identity, Some(input), state), roster, ends })
    }
}

fn input(job: &Job, update: Update, me: usize) -> Result<Input, InputError> {
    job.session().layout.check(&update.layout())?;
    Ok(Input::new(job.plan(), update, me))
}
