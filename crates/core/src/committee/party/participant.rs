//! A party's way through all passes: the whole of Giskard's Algorithm 2, as one party sees it.
//!
//! A party has one seat in a leaf and at most one more above. It runs a [`Member`] for each, routes messages to
//! them, and starts the next pass once both have the verdict.

use std::collections::BTreeMap;
use std::sync::Arc;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};

use super::aborts::Aborts;
use super::current::{Current, Message};
use super::member::Member;
use super::{Aggregated, Job};
use crate::committee::Failure;
use crate::committee::agreement::round;
use crate::committee::id::{PartyId, Place};
use crate::committee::message::{Header, Kind};
use crate::committee::plan::Pass;
use crate::committee::rule::{Input, Verdict, Voter};
use crate::committee::sharing::Context;
use crate::crypto::Digest;
use crate::{AggregationError, Envelope, Error, Identity, Machine, Rng, Time, wire};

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
    /// The hash of all verdicts so far.
    history: Digest,
    /// The leaf member first.
    members: Vec<Member>,
    voter: Voter,
    /// The number of parties that the last verdict gave as excluded.
    excluded: usize,
    /// Messages that came for the next pass: the first of each kind from each sender.
    early: BTreeMap<(PartyId, Header), Wiped<u8>>,
    aborts: Aborts,
    /// When to stop waiting for a verdict. It is set once no agreement is running.
    verdict_deadline: Option<Time>,
}

#[derive(Serialize, Deserialize)]
enum Phase {
    Unstarted,
    Running(Pass),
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
        let members = places.iter().map(|&place| Member::new(&job, place)).collect();
        let (phase, voter) = (Phase::Unstarted, Voter::new(&job.session().layout));
        let (restores, history, excluded, early, aborts, verdict_deadline) = Default::default();
        let state = State {
            me,
            restores,
            rng,
            phase,
            history,
            members,
            voter,
            excluded,
            early,
            aborts,
            verdict_deadline,
        };
        Self::resume(job, identity, input, state)
    }

    pub(super) fn resume(job: Arc<Job>, identity: Arc<Identity>, input: Option<Input>, state: State) -> Self {
        Self { job, identity, input, state, outbox: Vec::new(), error: None }
    }

    /// The current pass, and the hash of the verdicts before it.
    pub fn position(&self) -> Option<(Pass, Digest)> {
        if let Phase::Running(pass) = self.state.phase { Some((pass, self.state.history)) } else { None }
    }

    /// Goes through as many passes as the messages allow.
    fn run(&mut self, now: Time, mut inbox: Vec<Message>) -> Result<(), Error> {
        let (job, identity) = (self.job.clone(), self.identity.clone());
        let (mut next, mut is_new) = match self.state.phase {
            Phase::Unstarted => (job.plan().schedule().first(), true),
            Phase::Running(pass) => (Some(pass), false),
            Phase::Finished | Phase::Failed(_) | Phase::Ended => return Ok(()),
        };
        while let Some(pass) = next {
            let mut current = Current::new(&job, &identity, pass, self.state.history, now);
            if is_new {
                self.start_pass(&mut current)?;
                let early = std::mem::take(&mut self.state.early).into_iter();
                inbox.splice(..0, early.map(|((sender, header), body)| (sender, header, body)));
            }
            let polled = self.poll_members(&mut current, std::mem::take(&mut inbox));
            // What a member queued before the party failed may still let the others finish.
            self.flush(&mut current);
            polled.map_err(AggregationError::from)?;
            if !self.end_pass(&current)? {
                return Ok(self.await_verdict(&current).map_err(AggregationError::from)?);
            }
            (next, is_new) = (job.plan().schedule().next(pass), true);
        }
        self.state.phase = Phase::Finished;
        Ok(())
    }

    fn start_pass(&mut self, current: &mut Current) -> Result<(), Error> {
        let state = &mut self.state;
        (state.phase, state.verdict_deadline) = (Phase::Running(current.pass), None);
        let planes = state.voter.vote(
            current.job.codec(),
            self.input.as_ref(),
            &current.segment,
            current.pass.step,
        )?;
        for member in &mut state.members {
            member.start_pass(current, &planes, state.rng.secret());
        }
        Ok(())
    }

    /// Gives the members their messages, and those that they send to this party, until none has more to send.
    fn poll_members(&mut self, current: &mut Current, mut inbox: Vec<Message>) -> Result<(), Failure> {
        let contexts: Vec<Option<Context>> =
            self.state.members.iter().map(|member| current.context(member.place.committee)).collect();
        inbox.extend(self.flush(current));
        loop {
            inbox.into_iter().try_for_each(|message| self.route(current, &contexts, message))?;
            for (member, context) in self.state.members.iter_mut().zip(&contexts) {
                member.poll(current, context.as_ref())?;
            }
            if current.outbox.is_empty() {
                return Ok(());
            }
            inbox = self.flush(current);
        }
    }

    /// Moves the members' messages to the outbox, and returns those that are for this party itself.
    fn flush(&mut self, current: &mut Current) -> Vec<Message> {
        let own = current.outbox.extract_if(.., |(party, ..)| *party == self.state.me).collect();
        self.outbox
            .extend(current.outbox.drain(..).map(|(peer, header, body)| (peer, header.attach(body).into())));
        own
    }

    /// Gives a message to the member that it is for, if its sender may send it and it is timely.
    fn route(
        &mut self,
        current: &Current,
        contexts: &[Option<Context>],
        (party, header, body): Message,
    ) -> Result<(), Failure> {
        let mut members = self.state.members.iter_mut().zip(contexts);
        let Some((member, context)) = members.find(|(member, _)| member.place.committee == header.committee)
        else {
            return Ok(());
        };
        if header.kind == Kind::Abort {
            return self.state.aborts.handle(current.job, header.committee, party, &body);
        }
        let Some(sender) = member.sender(current.job, party, header.kind) else { return Ok(()) };
        match i64::from(header.pass) - i64::from(current.pass.index) {
            0 => member.handle(current, context.as_ref(), sender, header.kind, body),
            -1 => member.agreements.handle_trailing(current, sender, header.kind, body),
            // Only these two kinds can honestly arrive a pass early.
            1 if matches!(header.kind, Kind::Round(round::DEAL) | Kind::Up) => {
                self.state.early.entry((party, header)).or_insert(body);
            }
            _ => {}
        }
        Ok(())
    }

    /// Follows the verdict, if every member is done with the pass.
    fn end_pass(&mut self, current: &Current) -> Result<bool, Error> {
        let (state, Current { job, segment, pass, tally, .. }) = (&mut self.state, current);
        let Some(verdicts) =
            state.members.iter().map(|member| member.verdict(current)).collect::<Option<Vec<_>>>()
        else {
            return Ok(false);
        };
        let Verdict { excluded, words } = Verdict::decode(verdicts[0], tally.verdict_size);
        (state.history, state.excluded) = (Verdict::extend(&state.history, verdicts[0]), excluded);
        let voters = job.plan().parties().saturating_sub(excluded).max(1);
        state.voter.follow(job.codec(), segment, pass.step, &words, voters)?;
        Ok(true)
    }

    /// Bounds the wait for a verdict. In a tree, another committee's slowest agreement may hold it up.
    fn await_verdict(&mut self, current: &Current) -> Result<(), Failure> {
        if self.state.members.iter().any(|member| member.agreements.deadline().is_some()) {
            return Ok(());
        }
        let deadline = *self.state.verdict_deadline.get_or_insert_with(|| {
            let (timing, is_tree) =
                (current.job.timing(0, current.pass), current.job.plan().tree().levels.len() > 1);
            current.now + 2 * timing.first_wait + if is_tree { timing.worst_case() } else { Time::ZERO }
        });
        if current.now < deadline { Ok(()) } else { Err(Failure::NoVerdict) }
    }

    fn result(&mut self) -> Aggregated {
        let (job, state) = (&self.job, &mut self.state);
        let Member { place, agreements, .. } = &state.members[0];
        let through_the_tree = job.plan().passes() * (2 * job.plan().tree().levels.len() - 1);
        Aggregated {
            value: state.voter.finish(&job.session().layout),
            counted: job.plan().parties().saturating_sub(state.excluded),
            excluded: job.committee(place.committee).parties_in(&agreements.excluded),
            rounds: 1 + agreements.rounds + through_the_tree,
        }
    }

    /// Ends with an error. If that is the committees' failure, the neighbours are told.
    fn fail(&mut self, error: Error) {
        self.state.phase = Phase::Failed(None);
        if let Error::Aggregation(AggregationError::Committee(failure)) = &error {
            self.state.phase = Phase::Failed(Some(failure.clone()));
            for committee in self
                .state
                .members
                .iter()
                .flat_map(|member| self.job.seating().neighbours(member.place.committee))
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
        self.state.members.clear();
        self.state.early.clear();
    }
}

impl Machine for Participant {
    type Output = Aggregated;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let parse = |Envelope { peer, bytes }| {
            Header::detach(bytes).map(|(header, body)| (PartyId(peer), header, body))
        };
        if let Err(error) = self.run(now, inbox.into_iter().filter_map(parse).collect()) {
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
        self.position()?;
        self.state
            .members
            .iter()
            .filter_map(|member| member.agreements.deadline())
            .chain(self.state.verdict_deadline)
            .min()
    }

    fn progress(&self) -> f64 {
        match self.state.phase {
            Phase::Unstarted => 0.0,
            Phase::Running(pass) => f64::from(pass.index) / self.job.plan().passes() as f64,
            Phase::Finished | Phase::Failed(_) | Phase::Ended => 1.0,
        }
    }

    fn outcome(&mut self) -> Option<Result<Aggregated, Error>> {
        let outcome = match &mut self.state.phase {
            _ if !self.outbox.is_empty() => return None,
            Phase::Unstarted | Phase::Running(_) | Phase::Ended => return None,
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
