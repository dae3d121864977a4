//! A member's agreements, one for each pass, and the dealers that they have excluded.
//!
//! Where [steps overlap](crate::committee::Plan::overlaps_steps), a member can go on to the next pass before this
//! one's agreement has ended. That agreement then *trails*. Until it ends, the member deals and reports in the new
//! pass but starts no timer, because other members may still be in a dispute over the old one.

use std::collections::BTreeSet;

use hushsum_math::Wiped;
use hushsum_math::bits::BitRows;
use serde::{Deserialize, Serialize};

use super::Job;
use super::current::Current;
use crate::committee::Failure;
use crate::committee::agreement::{Agreement, Confirm, Dealer, Synchronizer, round};
use crate::committee::id::{CommitteeId, Place, SeatId};
use crate::committee::message::Kind;
use crate::committee::plan::Pass;
use crate::committee::sharing::{Columns, Context};
use crate::crypto::{Digest, Secret};
use crate::{OnExit, Time};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Agreements {
    /// The seats that have missed a round. Nothing is awaited from them, or sent to them, again.
    pub given_up: BTreeSet<SeatId>,
    /// The seats whose dealings no longer count.
    pub excluded: BTreeSet<SeatId>,
    /// The rounds of all agreements that have ended.
    pub rounds: usize,
    running: Option<Running>,
    trailing: Option<Running>,
    /// The memory of old columns, for the next dealing to overwrite. Fresh memory would cost as much as the encoding.
    #[serde(skip)]
    pub buffers: Vec<Wiped<u8>>,
}

/// An agreement, with what its context is made from.
#[derive(Debug, Serialize, Deserialize)]
struct Running {
    agreement: Agreement,
    pass: Pass,
    history: Digest,
}

impl Running {
    fn context<'a>(&self, job: &'a Job, committee: CommitteeId) -> Context<'a> {
        job.context(committee, self.pass, &self.history).expect("it began in this context")
    }

    /// Returns the outcome if there is one, and otherwise does the next thing that is due.
    fn poll(
        &mut self,
        current: &mut Current,
        context: &Context,
        committee: CommitteeId,
    ) -> Result<Option<Confirm>, Failure> {
        let outcome = self.agreement.outcome(context);
        if outcome.is_none() {
            let outgoing = self.agreement.poll(context, current.identity, current.now)?;
            current.send_for(self.pass, committee, outgoing);
        }
        Ok(outcome)
    }
}

impl Agreements {
    /// Starts this pass's agreement by dealing the `planes`, if the committee deals in this pass.
    pub fn start_pass(&mut self, current: &mut Current, place: Place, planes: &[Wiped<u64>], secret: Secret) {
        self.trailing = self.running.take();
        if let Some(Running { agreement, .. }) = &mut self.trailing {
            // It got a unanimous report, and the rounds after that need only the proofs' digests.
            self.buffers = agreement.columns.take_buffers();
            self.given_up.extend(&agreement.synchronizer.given_up);
        }
        let Some(context) = current.context(place.committee) else { return };
        let planes: Vec<&[u64]> = planes.iter().map(|plane| &plane[..]).collect();
        let dealer = Dealer { seat: place.seat, bits: BitRows::new(&current.tally.packing, &planes), secret };
        let timing = current.job.timing(context.code.members, current.pass);
        let synchronizer = Synchronizer::new(timing, self.given_up.clone(), current.now);
        let buffers = std::mem::take(&mut self.buffers);
        let (agreement, outgoing) =
            Agreement::start(&context, current.identity, dealer, synchronizer, &self.excluded, buffers);
        self.running = Some(Running { agreement, pass: current.pass, history: current.history });
        current.send(place.committee, outgoing);
    }

    /// Takes a message of the pass before, for a trailing agreement.
    pub fn handle_trailing(&mut self, current: &Current, sender: Place, kind: Kind, body: Wiped<u8>) {
        if let Some(trailing) = &mut self.trailing {
            let context = trailing.context(current.job, sender.committee);
            trailing.agreement.handle(&context, current.now, sender.seat, kind, body);
        }
    }

    /// Does the next thing that is due. Once this pass's agreement has ended, it returns the outcome and the columns.
    pub fn poll(
        &mut self,
        current: &mut Current,
        context: &Context,
        committee: CommitteeId,
    ) -> Result<Option<(Confirm, Columns)>, Failure> {
        self.poll_trailing(current, committee)?;
        let Some(running) = &mut self.running else { return Ok(None) };
        let synchronizer = &running.agreement.synchronizer;
        let has_all_dealings = synchronizer.round == round::DEAL && synchronizer.is_complete();
        if self.trailing.is_some() && !has_all_dealings {
            return Ok(None);
        }
        let Some(outcome) = running.poll(current, context, committee)? else { return Ok(None) };
        let ended = self.running.take().expect("it was just polled");
        self.exclude(current.job, committee, &ended, &outcome.excluded)?;
        Ok(Some((outcome, ended.agreement.columns)))
    }

    fn poll_trailing(&mut self, current: &mut Current, committee: CommitteeId) -> Result<(), Failure> {
        let Some(trailing) = &mut self.trailing else { return Ok(()) };
        let context = trailing.context(current.job, committee);
        let Some(outcome) = trailing.poll(current, &context, committee)? else { return Ok(()) };
        let ended = self.trailing.take().expect("it was just polled");
        self.running.iter_mut().for_each(|running| running.agreement.synchronizer.restart(current.now));
        self.exclude(current.job, committee, &ended, &outcome.excluded)?;
        // This member has followed a verdict on the columns that it held. If a hostile network made the others
        // agree on different ones, that verdict may be false.
        let is_upheld = ended.agreement.columns.proofs(&context, &[]) == Some(outcome.proofs);
        if is_upheld { Ok(()) } else { Err(Failure::Diverged) }
    }

    /// Excludes the dealers that an agreement has ended on, or fails if the plan does not allow that.
    fn exclude(
        &mut self,
        job: &Job,
        committee: CommitteeId,
        ended: &Running,
        dealers: &[SeatId],
    ) -> Result<(), Failure> {
        let (committee, tolerated) = (job.committee(committee), job.plan().tree().tolerated);
        self.given_up.extend(&ended.agreement.synchronizer.given_up);
        self.rounds += ended.agreement.synchronizer.round as usize;
        self.excluded.extend(dealers);
        if self.excluded.len() > tolerated {
            return Err(Failure::TooManyExcluded {
                parties: committee.parties_in(&self.excluded),
                tolerated,
            });
        }
        let had_counted = committee.level == 0 && ended.pass.index > 0;
        if had_counted && !dealers.is_empty() && job.plan().on_exit() == OnExit::Fail {
            return Err(Failure::Left { parties: committee.parties_in(dealers) });
        }
        Ok(())
    }

    /// This pass's agreement, until it ends.
    pub fn running(&mut self) -> Option<&mut Agreement> {
        self.running.as_mut().map(|running| &mut running.agreement)
    }

    pub fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// When the current round of the oldest agreement ends, if one is running.
    pub fn deadline(&self) -> Option<Time> {
        Some(self.trailing.as_ref().or(self.running.as_ref())?.agreement.synchronizer.deadline())
    }
}
