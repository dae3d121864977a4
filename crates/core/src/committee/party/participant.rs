//! One party's whole run: its lanes side by side, and how it ends.

use std::collections::BTreeSet;
use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};

use super::aborts::Aborts;
use super::current::Message;
use super::lane::{Common, Lane};
use super::{Aggregated, Job};
use crate::committee::Failure;
use crate::committee::id::{PartyId, Place};
use crate::committee::message::{Header, Kind};
use crate::committee::plan::Pass;
use crate::committee::rule::{Input, Voter};
use crate::crypto::Digest;
use crate::{AggregationError, Envelope, Error, Identity, Machine, OnExit, Rng, Time, wire};

/// A party without its channels: its messages are not encrypted. A [`Party`](super::Party) adds those.
pub struct Participant {
    pub(super) job: Arc<Job>,
    identity: Arc<Identity>,
    pub(super) input: Option<Input>,
    pub(super) state: State,
    outbox: Vec<(PartyId, Wiped<u8>)>,
    error: Option<Error>,
}

/// All that changes as a party runs, and so all that it saves.
#[derive(Serialize, Deserialize)]
pub(super) struct State {
    pub me: PartyId,
    /// How often this state was saved and restored.
    pub restores: u64,
    rng: Rng,
    phase: Phase,
    /// The one in the leaf first.
    places: Vec<Place>,
    lanes: Vec<Lane>,
    voter: Voter,
    aborts: Aborts,
}

#[derive(Serialize, Deserialize)]
enum Phase {
    Running,
    /// The result is there to be taken.
    Finished,
    /// The error is there to be taken. Only a committee's failure is kept in a saved state.
    Failed(Option<Failure>),
    Ended,
}

impl Participant {
    /// The party `me`, in these of its `places`. Only a leaf seat needs an input.
    pub fn new(
        job: Arc<Job>,
        identity: Arc<Identity>,
        me: PartyId,
        places: &[Place],
        input: Option<Input>,
        rng: Rng,
    ) -> Self {
        let lanes = job.plan().schedule().firsts().map(|first| Lane::new(&job, places, first)).collect();
        let (voter, aborts) = (Voter::new(&job.session().layout), Aborts::default());
        let state = State {
            me,
            restores: 0,
            rng,
            phase: Phase::Running,
            places: places.into(),
            lanes,
            voter,
            aborts,
        };
        Self::resume(job, identity, input, state)
    }

    pub(super) fn resume(job: Arc<Job>, identity: Arc<Identity>, input: Option<Input>, state: State) -> Self {
        Self { job, identity, input, state, outbox: Vec::new(), error: None }
    }

    /// Each lane's current pass, and the hash of the verdicts before it.
    pub fn positions(&self) -> impl Iterator<Item = (Pass, Digest)> {
        self.state.lanes.iter().filter_map(|lane| Some((lane.pass?, lane.history)))
    }

    /// Gives each lane its messages.
    fn run(&mut self, now: Time, inbox: Vec<Message>) -> Result<(), Error> {
        let (job, State { me, rng, places, lanes, voter, aborts, .. }) = (&*self.job, &mut self.state);
        let mut inboxes = Vec::from_iter((0..job.plan().schedule().lanes()).map(|_| Vec::new()));
        for (party, header, body) in inbox {
            if header.kind != Kind::Abort {
                let lane = header.pass as usize % inboxes.len();
                inboxes[lane].push((party, header, body));
            } else if places.iter().any(|place| place.committee == header.committee) {
                aborts.handle(job, header.committee, party, &body).map_err(AggregationError::from)?;
            }
        }
        let (identity, input, outbox) = (&*self.identity, self.input.as_ref(), &mut self.outbox);
        let mut common = Common { job, identity, me: *me, input, rng, voter, outbox };
        lanes.iter_mut().zip(inboxes).try_for_each(|(lane, inbox)| lane.run(&mut common, now, inbox))?;
        if self.positions().all(|(pass, _)| !self.job.plan().schedule().is_first(pass)) {
            self.check_lanes().map_err(AggregationError::from)?;
        }
        if self.positions().next().is_none() {
            self.state.phase = Phase::Finished;
        }
        Ok(())
    }

    /// Each lane has its own agreements, so a party may count in some lanes only. That is as if it had left.
    fn check_lanes(&self) -> Result<(), Failure> {
        let (mut parties, tolerated) = (self.excluded(), self.job.plan().tree().tolerated);
        if parties.len() > tolerated {
            return Err(Failure::TooManyExcluded { parties, tolerated });
        }
        parties.retain(|party| self.state.lanes.iter().any(|lane| !self.excluded_in(lane).contains(party)));
        let may_go_on = parties.is_empty() || self.job.plan().on_exit() == OnExit::Continue;
        if may_go_on { Ok(()) } else { Err(Failure::Left { parties }) }
    }

    /// The parties of this party's first committee that any lane has left out.
    fn excluded(&self) -> Vec<usize> {
        BTreeSet::from_iter(self.state.lanes.iter().flat_map(|lane| self.excluded_in(lane)))
            .into_iter()
            .collect()
    }

    fn excluded_in(&self, Lane { members, .. }: &Lane) -> Vec<usize> {
        self.job.committee(members[0].place.committee).parties_in(&members[0].agreements.excluded)
    }

    fn result(&mut self) -> Aggregated {
        let (excluded, plan, lanes) = (self.excluded(), self.job.plan(), &self.state.lanes);
        // A tree has one lane, whose verdicts count for all leaves.
        let missing = if plan.tree().top() == 0 {
            excluded.len()
        } else {
            lanes.iter().map(|lane| lane.excluded).sum()
        };
        let rounds =
            lanes.iter().map(|lane| lane.members[0].agreements.rounds + lane.rounds).max().unwrap_or(0);
        let value = self.state.voter.finish(&self.job.session().layout);
        Aggregated { value, counted: plan.parties().saturating_sub(missing), excluded, rounds: 1 + rounds }
    }

    /// Ends with an error. If that is the committees' failure, the neighbours are told.
    fn fail(&mut self, error: Error) {
        self.state.phase = Phase::Failed(None);
        if let Error::Aggregation(AggregationError::Committee(failure)) = &error {
            self.state.phase = Phase::Failed(Some(failure.clone()));
            for committee in
                self.state.places.iter().flat_map(|place| self.job.seating().neighbours(place.committee))
            {
                let bytes =
                    Header { committee, pass: 0, kind: Kind::Abort }.attach(wire::encode(failure).into());
                let others =
                    self.job.committee(committee).members.iter().filter(|&&party| party != self.state.me);
                self.outbox.extend(others.map(|&peer| (peer, bytes.clone().into())));
            }
        }
        self.error = Some(error);
    }

    /// Wipes the secrets now, since a caller may keep a party that has ended.
    fn end(&mut self) {
        (self.state.phase, self.input, self.state.voter) = (Phase::Ended, None, Voter::default());
        self.state.lanes.clear();
    }
}

impl Machine for Participant {
    type Output = Aggregated;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let parse = |Envelope { peer, bytes }| {
            Header::detach(bytes).map(|(header, body)| (PartyId(peer), header, body))
        };
        if matches!(self.state.phase, Phase::Running)
            && let Err(error) = self.run(now, inbox.into_iter().filter_map(parse).collect())
        {
            self.fail(error);
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        self.outbox
            .drain(..)
            .map(|(PartyId(peer), bytes)| Envelope { peer, bytes: bytes.release() })
            .collect()
    }

    fn deadline(&self) -> Option<Time> {
        self.state
            .lanes
            .iter()
            .filter_map(Lane::deadline)
            .min()
            .filter(|_| matches!(self.state.phase, Phase::Running))
    }

    fn progress(&self) -> f64 {
        let slowest = self
            .positions()
            .map(|(pass, _)| pass.index)
            .min()
            .filter(|_| matches!(self.state.phase, Phase::Running));
        slowest.map_or(1.0, |index| (f64::from(index) / self.job.plan().passes() as f64).min(1.0))
    }

    fn outcome(&mut self) -> Option<Result<Aggregated, Error>> {
        let outcome = match &mut self.state.phase {
            _ if !self.outbox.is_empty() => return None,
            Phase::Running | Phase::Ended => return None,
            Phase::Finished => Ok(self.result()),
            Phase::Failed(failure) => {
                let saved = failure.take().map_or(AggregationError::NoResult(self.state.me.0), Into::into);
                Err(self.error.take().unwrap_or(saved.into()))
            }
        };
        self.end();
        Some(outcome)
    }
}
