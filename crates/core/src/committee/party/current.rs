//! What a party's members work with while they handle one event: the pass, the time, and the messages to send.

use hushsum_math::Wiped;

use super::Job;
use crate::committee::id::{CommitteeId, PartyId};
use crate::committee::message::{Header, Outgoing};
use crate::committee::plan::{Pass, Tally};
use crate::committee::rule::Segment;
use crate::committee::sharing::Context;
use crate::crypto::Digest;
use crate::{Identity, Time};

/// A message, with the party that it comes from or goes to.
pub type Message = (PartyId, Header, Wiped<u8>);

pub struct Current<'a> {
    pub job: &'a Job,
    pub identity: &'a Identity,
    pub pass: Pass,
    pub segment: Segment,
    pub tally: Tally,
    /// The hash of all verdicts before this pass.
    pub history: Digest,
    pub now: Time,
    pub outbox: Vec<Message>,
}

impl<'a> Current<'a> {
    pub fn new(job: &'a Job, identity: &'a Identity, pass: Pass, history: Digest, now: Time) -> Self {
        let segment = job.plan().schedule().segment(pass.segment);
        Self { job, identity, pass, segment, tally: job.tally(pass), history, now, outbox: Vec::new() }
    }

    /// Queues messages for the members of a committee.
    pub fn send(&mut self, committee: CommitteeId, outgoing: Outgoing) {
        let members = &self.job.committee(committee).members;
        for (seat, kind, body) in outgoing {
            self.outbox.push((members[seat], Header { committee, pass: self.pass.index, kind }, body));
        }
    }

    /// The context of a committee's dealings, unless it deals nothing in this pass.
    pub fn context(&self, committee: CommitteeId) -> Option<Context<'a>> {
        self.job.context(committee, self.pass, &self.history)
    }
}
