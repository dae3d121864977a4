//! How a failure spreads, so that the other parties need not wait for their timeouts.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Job;
use crate::committee::Failure;
use crate::committee::id::{CommitteeId, PartyId, SeatId};
use crate::committee::plan::MAX_MEMBERS;
use crate::wire;

/// For each neighbouring committee, what its members say that they have failed with.
#[derive(Default, Serialize, Deserialize)]
pub struct Aborts(BTreeMap<CommitteeId, BTreeMap<SeatId, Failure>>);

impl Aborts {
    /// Takes a party's abort message to a member of `committee`, and fails too if it must be believed.
    ///
    /// That is so once more than `t` members of one committee give the same reason, since one of them is honest. If the
    /// reasons differ, it takes more than `2t`. Otherwise the party at fault could send a false reason, and so force
    /// a vague error that does not name it.
    pub fn handle(
        &mut self,
        job: &Job,
        committee: CommitteeId,
        party: PartyId,
        body: &[u8],
    ) -> Result<(), Failure> {
        let seating = job.seating();
        let short = Some(body).filter(|body| body.len() <= 4 * MAX_MEMBERS);
        let Some(failure) = short.and_then(wire::decode::<Failure>) else { return Ok(()) };
        for place in seating
            .places(party)
            .filter(|place| seating.neighbours(committee).any(|near| near == place.committee))
        {
            let tolerated = job.code(place.committee).tolerated;
            let aborts = self.0.entry(place.committee).or_default();
            aborts.entry(place.seat).or_insert_with(|| failure.clone());
            if aborts.values().filter(|&other| *other == failure).count() > tolerated {
                return Err(failure);
            }
            if aborts.len() > 2 * tolerated {
                return Err(Failure::OthersFailed);
            }
        }
        Ok(())
    }
}
