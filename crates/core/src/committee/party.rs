//! A party to a committee rule, as users run it.

use std::sync::Arc;

use hushsum_math::Wiped;
use subtle::ConstantTimeEq;

use super::member::State;
use super::{Input, Job, Member, Place, Sealed};
use crate::channel::Channels;
use crate::crypto::Digest;
use crate::repeat::Digests;
use crate::{Identity, InputError, Ledger, LedgerError, Rng, Update, saved};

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
        let me = session.roster.position(&identity.public())?;
        let input = input(&job, update)?;
        job.task().check(&input)?;
        ledger.claim_round(&session.id, 0)?;
        Digests::new(input.update(), session, |_, _, _| Ok(()))?.claim(ledger)?;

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

    /// Ends the party, and returns its state: without its update, and as secret as that. Take its
    /// messages first.
    pub fn save(self) -> Wiped<u8> {
        let Member { job, input, state, .. } = &self.inner;
        saved::save(job.digest(), state.me, &(input.as_ref().map(Input::digest), &self.ends, state))
    }

    /// Continues from [`save`](Self::save), with the same job and update, on the same clock. The ledger
    /// allows that once for each state, since two copies would reuse keys and nonces.
    pub fn restore(
        job: Arc<Job>,
        identity: Arc<Identity>,
        update: Update,
        ledger: &dyn Ledger,
        saved: &[u8],
    ) -> Result<Self, InputError> {
        let roster = job.session().roster.clone();
        let me = roster.position(&identity.public())?;
        let (digest, ends, mut state): (Option<Digest>, _, State) = saved::restore(job.digest(), me, saved)?;
        let input = input(&job, update)
            .ok()
            .filter(|input| digest.is_some_and(|digest| input.digest().ct_eq(&digest).into()))
            .ok_or(InputError::OtherUpdate)?;
        let id = &job.session().id;
        state.restores = state.restores.wrapping_add(1);
        ledger.claim_round(&format!("restore {} of {id}", state.restores), 0).map_err(
            |refusal| match refusal {
                LedgerError::IdUsed { .. } => LedgerError::IdUsed { id: id.clone() },
                other => other,
            },
        )?;
        Ok(Self { inner: Member::resume(job, identity, Some(input), state), roster, ends })
    }
}

fn input(job: &Job, update: Update) -> Result<Input, InputError> {
    job.session().layout.check_update(&update)?;
    Ok(Input::new(job.plan(), update))
}
