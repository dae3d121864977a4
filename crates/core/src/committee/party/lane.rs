//! A party's way through the passes of one lane: the loop of Giskard's Algorithm 2, as one party sees it.
//!
//! A party has one seat in a leaf and at most one more above. A lane runs a [`Member`] for each, routes messages to
//! them, and starts the next pass once both have the verdict. Lanes share nothing but the party's update and result.

use std::collections::BTreeMap;

use hushsum_math::Wiped;
use serde::{Deserialize, Serialize};

use super::Job;
use super::current::{Current, Message};
use super::member::{Ending, Member};
use crate::committee::Failure;
use crate::committee::agreement::round;
use crate::committee::id::{PartyId, Place};
use crate::committee::message::{Header, Kind};
use crate::committee::plan::Pass;
use crate::committee::rule::{Input, Verdict, Voter};
use crate::committee::sharing::Context;
use crate::crypto::Digest;
use crate::{AggregationError, Error, Identity, Rng, Time};

/// The parts of a party that all its lanes use.
pub struct Common<'a> {
    pub job: &'a Job,
    pub identity: &'a Identity,
    pub me: PartyId,
    pub input: Option<&'a Input>,
    pub rng: &'a mut Rng,
    pub voter: &'a mut Voter,
    pub outbox: &'a mut Vec<(PartyId, Wiped<u8>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Lane {
    /// It is `None` once the last pass has ended.
    pub pass: Option<Pass>,
    has_begun: bool,
    /// The hash of all verdicts so far.
    pub history: Digest,
    /// The one in the leaf first.
    pub members: Vec<Member>,
    /// The number of parties that the last verdict gave as excluded.
    pub excluded: usize,
    /// The rounds so far outside agreements, and the root's hops in the last pass.
    pub rounds: usize,
    last_hops: usize,
    /// Messages that came for the next pass: the first of each kind from each sender.
    early: BTreeMap<(PartyId, Header), Wiped<u8>>,
    /// When to stop waiting for a verdict. It is set once no agreement is running.
    verdict_deadline: Option<Time>,
}

impl Lane {
    pub fn new(job: &Job, places: &[Place], first: Pass) -> Self {
        let members = places.iter().map(|&place| Member::new(job, place)).collect();
        let (has_begun, history, excluded, rounds, last_hops, early, verdict_deadline) = Default::default();
        Self {
            pass: Some(first),
            has_begun,
            history,
            members,
            excluded,
            rounds,
            last_hops,
            early,
            verdict_deadline,
        }
    }

    /// When it must run again, even if no message comes.
    pub fn deadline(&self) -> Option<Time> {
        self.pass?;
        self.members
            .iter()
            .filter_map(|member| member.agreements.deadline())
            .chain(self.verdict_deadline)
            .min()
    }

    /// Goes through as many passes as the messages allow.
    pub fn run(&mut self, common: &mut Common, now: Time, mut inbox: Vec<Message>) -> Result<(), Error> {
        if inbox.is_empty() && self.deadline().is_some_and(|deadline| now < deadline) {
            return Ok(());
        }
        while let Some(pass) = self.pass {
            let mut current = Current::new(common.job, common.identity, pass, self.history, now);
            if !std::mem::replace(&mut self.has_begun, true) {
                self.start_pass(common, &mut current)?;
                let early = std::mem::take(&mut self.early).into_iter();
                inbox.splice(..0, early.map(|((sender, header), body)| (sender, header, body)));
            }
            let polled = self.poll_members(common, &mut current, std::mem::take(&mut inbox));
            // What a member queued before the party failed may still let the others finish.
            common.flush(&mut current);
            polled.map_err(AggregationError::from)?;
            if !self.end_pass(common, &current)? {
                return Ok(self.await_verdict(&current).map_err(AggregationError::from)?);
            }
        }
        Ok(())
    }

    fn start_pass(&mut self, common: &mut Common, current: &mut Current) -> Result<(), Error> {
        let Current { job, segment, pass, tally, .. } = &*current;
        let mut planes = common.voter.vote(job.codec(), common.input, segment, pass.step)?;
        if tally.has_spare_vote {
            planes.push(common.voter.spare_vote(segment, &planes[0]));
        }
        if tally.has_coins {
            let mut coins = Wiped::zeros(planes[0].len());
            common.rng.secret().keystream().fill(0, bytemuck::cast_slice_mut(&mut coins));
            planes.push(coins);
        }
        for member in &mut self.members {
            member.start_pass(current, &planes, common.rng.secret(), self.last_hops);
        }
        Ok(())
    }

    /// Gives the members their messages, and those that they send to this party, until none has more to send.
    fn poll_members(
        &mut self,
        common: &mut Common,
        current: &mut Current,
        mut inbox: Vec<Message>,
    ) -> Result<(), Failure> {
        let contexts: Vec<Option<Context>> =
            self.members.iter().map(|member| current.context(member.place.committee)).collect();
        inbox.extend(common.flush(current));
        loop {
            inbox.into_iter().for_each(|message| self.route(current, &contexts, message));
            for (member, context) in self.members.iter_mut().zip(&contexts) {
                member.poll(current, context.as_ref())?;
            }
            if current.outbox.is_empty() {
                return Ok(());
            }
            inbox = common.flush(current);
        }
    }

    /// Gives a message to the member that it is for, if its sender may send it and it is timely.
    fn route(&mut self, current: &Current, contexts: &[Option<Context>], (party, header, body): Message) {
        let mut members = self.members.iter_mut().zip(contexts);
        let Some((member, context)) = members.find(|(member, _)| member.place.committee == header.committee)
        else {
            return;
        };
        let Some(sender) = member.sender(current.job, party, header.kind) else { return };
        match header.pass.wrapping_sub(current.pass.index) as usize / current.job.plan().schedule().lanes() {
            0 => member.handle(current, context.as_ref(), sender, header.kind, body),
            // Only these two kinds can honestly arrive a pass early.
            1 if matches!(header.kind, Kind::Round(round::DEAL) | Kind::Up) => {
                self.early.entry((party, header)).or_insert(body);
            }
            _ => {}
        }
    }

    /// Follows the verdict and moves on, if every member is done with the pass.
    fn end_pass(&mut self, common: &mut Common, current: &Current) -> Result<bool, Error> {
        let (Current { job, segment, pass, tally, .. }, schedule) = (current, current.job.plan().schedule());
        let Some(endings) = self.members.iter().map(Member::ending).collect::<Option<Vec<_>>>() else {
            return Ok(false);
        };
        (self.pass, self.last_hops) = match endings[0] {
            Ending::Again => (Some(schedule.again(*pass)), 0),
            Ending::Verdict(encoded) => {
                let Verdict { excluded, words } = Verdict::decode(encoded, tally.verdict_size);
                (self.history, self.excluded) = (Verdict::extend(&self.history, encoded), excluded);
                let voters = job.plan().parties().saturating_sub(excluded).max(1);
                common.voter.follow(job.codec(), segment, pass.step, &words, voters)?;
                (schedule.next(*pass), tally.hops())
            }
        };
        self.rounds += self.last_hops + 2 * job.plan().tree().top();
        (self.has_begun, self.verdict_deadline) = (false, None);
        Ok(true)
    }

    /// Bounds the wait for a verdict. In a tree, another committee's slowest agreement may hold it up.
    fn await_verdict(&mut self, Current { job, pass, tally, now, .. }: &Current) -> Result<(), Failure> {
        if self.members.iter().any(|member| member.agreements.running.is_some()) {
            return Ok(());
        }
        let deadline = *self.verdict_deadline.get_or_insert_with(|| {
            let tree = job.plan().tree();
            let timings = [0, tree.top()]
                .map(|level| job.timing(tree.size(level), *pass, self.last_hops.max(tally.hops())));
            let slowest = timings.iter().map(|timing| timing.worst_case()).max().filter(|_| tree.top() > 0);
            *now + 2 * timings[0].first_wait + slowest.unwrap_or_default()
        });
        if *now < deadline { Ok(()) } else { Err(Failure::NoVerdict) }
    }
}

impl Common<'_> {
    /// Moves the members' messages to the outbox, and returns those that are for this party itself.
    fn flush(&mut self, current: &mut Current) -> Vec<Message> {
        let own = current.outbox.extract_if(.., |(party, ..)| *party == self.me).collect();
        self.outbox
            .extend(current.outbox.drain(..).map(|(peer, header, body)| (peer, header.attach(body).into())));
        own
    }
}
