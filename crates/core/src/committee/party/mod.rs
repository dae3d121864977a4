//! One party to a committee rule. From the outside in:
//!
//! - [`Party`] is what users run. It checks the update, and uses the ledger.
//! - [`Encrypted`] seals all messages from end to end.
//! - [`Participant`] holds the party's votes and result.
//! - A `Lane` goes through the passes of some of the segments.
//! - A `Member` does the work of one of its seats.

mod aborts;
mod agreements;
mod current;
mod encrypted;
mod job;
mod lane;
mod member;
mod participant;

use std::sync::Arc;

use hushsum_math::Wiped;
use subtle::ConstantTimeEq;

pub use encrypted::Encrypted;
pub use job::Job;
pub use participant::Participant;
use participant::State;

use super::id::{PartyId, Place};
use super::rule::Input;
use crate::channel::Channels;
use crate::crypto::Digest;
use crate::repeat::Digests;
use crate::{Identity, InputError, Ledger, LedgerError, Rng, Update, saved};

/// A party to a committee rule. Drive it as a [`Machine`](crate::Machine).
pub type Party = Encrypted<Participant>;

/// What a party ends with.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Aggregated {
    /// The result.
    pub value: crate::Update,
    /// The number of parties whose inputs counted to the end.
    pub counted: usize,
    /// The parties of this party's leaf committee that were left out, for being absent or for cheating.
    pub excluded: Vec<usize>,
    /// The rounds that it played.
    pub rounds: usize,
}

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
        job.codec().check(&input)?;
        ledger.claim_round(&session.id, 0)?;
        Digests::new(input.update(), session, |_, _, _| Ok(()))?.claim(ledger)?;

        let places: Vec<Place> = job.seating().places(PartyId(me)).collect();
        let channels = Channels::new(
            *job.digest(),
            me,
            &identity,
            job.seating().peers(places.iter().copied()),
            &mut rng,
        );
        let (roster, patience) = (session.roster.clone(), job.join_wait());
        Ok(Self::around(
            Participant::new(job, identity, PartyId(me), &places, Some(input), rng),
            channels,
            roster,
            patience,
        ))
    }

    /// Ends the party, and returns its state. That omits the update, but must be kept just as secret. Call `send`
    /// until it has nothing more first.
    pub fn save(self) -> Wiped<u8> {
        let Participant { job, input, state, .. } = &self.inner;
        saved::save(job.digest(), state.me.0, &(input.as_ref().map(Input::digest), &self.links, state))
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
        let (digest, links, mut state): (Option<Digest>, _, State) = saved::restore(job.digest(), me, saved)?;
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
        Ok(Self { inner: Participant::resume(job, identity, Some(input), state), roster, links })
    }
}

fn input(job: &Job, update: Update) -> Result<Input, InputError> {
    job.session().layout.check_update(&update)?;
    Ok(Input::new(job.plan().definition(), update))
}
