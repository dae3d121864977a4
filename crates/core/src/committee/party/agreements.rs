//! A member's agreements, one for each pass in which its committee deals, and the dealers that they have excluded.

use std::collections::BTreeSet;

use hushsum_math::Wiped;
use hushsum_math::bits::BitRows;
use serde::{Deserialize, Serialize};

use super::current::Current;
use crate::committee::Failure;
use crate::committee::agreement::{Agreement, Confirm, Dealer, Synchronizer};
use crate::committee::id::{CommitteeId, Place, SeatId};
use crate::committee::sharing::{Columns, Context};
use crate::crypto::Secret;
use crate::{OnExit, Time};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agreements {
    /// The seats that have missed a round. Nothing is awaited from them, or sent to them, again.
    pub given_up: BTreeSet<SeatId>,
    /// The seats whose dealings no longer count.
    pub excluded: BTreeSet<SeatId>,
    /// The rounds of all agreements that have ended.
    pub rounds: usize,
    /// This pass's agreement, until it ends.
    pub running: Option<Agreement>,
    /// The memory of old columns, for the next dealing to overwrite. Fresh memory would cost as much as the encoding.
    #[serde(skip)]
    pub buffers: Vec<Wiped<u8>>,
}

impl Agreements {
    /// Starts this pass's agreement by dealing the `planes`, if the committee deals in this pass. In the pass
    /// before, the root took this many `hops`.
    pub fn start_pass(
        &mut self,
        current: &mut Current,
        place: Place,
        planes: &[Wiped<u64>],
        secret: Secret,
        hops: usize,
    ) {
        let Some(context) = current.context(place.committee) else { return };
        let planes: Vec<&[u64]> = planes.iter().map(|plane| &plane[..]).collect();
        let dealer = Dealer { seat: place.seat, bits: BitRows::new(&current.tally.packing, &planes), secret };
        let timing = current.job.timing(context.format.size, current.pass, hops);
        let synchronizer = Synchronizer::new(timing, self.given_up.clone(), current.now);
        let buffers = std::mem::take(&mut self.buffers);
        let (agreement, outgoing) =
            Agreement::start(&context, current.identity, dealer, synchronizer, &self.excluded, buffers);
        self.running = Some(agreement);
        current.send(place.committee, outgoing);
    }

    /// Does the next thing that is due. Once this pass's agreement has ended, it returns the outcome and the columns.
    pub fn poll(
        &mut self,
        current: &mut Current,
        context: &Context,
        committee: CommitteeId,
    ) -> Result<Option<(Confirm, Columns)>, Failure> {
        let Some(running) = &mut self.running else { return Ok(None) };
        let Some(outcome) = running.outcome(context) else {
            let outgoing = running.poll(context, current.identity, current.now)?;
            current.send(committee, outgoing);
            return Ok(None);
        };
        let Agreement { synchronizer, columns, .. } = self.running.take().expect("it was just polled");
        self.given_up.extend(synchronizer.given_up);
        self.rounds += synchronizer.round as usize;
        self.excluded.extend(&outcome.excluded);

        let (plan, committee, tolerated) =
            (current.job.plan(), current.job.committee(committee), context.code.tolerated);
        if self.excluded.len() > tolerated {
            return Err(Failure::TooManyExcluded {
                parties: committee.parties_in(&self.excluded),
                tolerated,
            });
        }
        let had_counted = committee.level == 0 && !plan.schedule().is_first(current.pass);
        if had_counted && !outcome.excluded.is_empty() && plan.on_exit() == OnExit::Fail {
            return Err(Failure::Left { parties: committee.parties_in(&outcome.excluded) });
        }
        Ok(Some((outcome, columns)))
    }

    /// When the agreement's current round ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.running.as_ref()?.synchronizer.deadline())
    }
}
