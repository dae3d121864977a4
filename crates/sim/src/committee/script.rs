//! An honest member whose messages are rewritten from outside, before its channels seal them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hushsum::committee::internals::{CommitteeId, Context, Header, Kind, Participant, PartyId, Pass, SeatId};
use hushsum::committee::{Aggregated, Job};
use hushsum::crypto::Digest;
use hushsum::{Envelope, Error, Identity, Machine, Time};
use hushsum_math::Wiped;
use serde::Serialize;

/// One message of a batch.
#[derive(Debug, Clone)]
pub struct Outbound {
    /// The receiver's seat.
    pub seat: usize,
    /// What it claims to be.
    pub kind: Kind,
    /// What the honest member would say.
    pub body: Wiped<u8>,
    /// How long to hold it back.
    pub delay: Duration,
}

impl Outbound {
    /// Replaces the body.
    pub fn write(&mut self, body: &impl Serialize) {
        self.body = hushsum::wire::encode(body).into();
    }
}

/// What a script knows about a batch of messages.
pub struct Batch<'a> {
    /// The aggregation.
    pub job: &'a Job,
    /// The scripted member's identity.
    pub identity: &'a Identity,
    /// The scripted member's number.
    pub me: usize,
    /// The pass that the messages belong to.
    pub pass: Pass,
    /// The committee that they are for.
    pub committee: CommitteeId,
    /// What they are.
    pub kind: Kind,
    /// The hash of the verdicts before that pass.
    pub history: Digest,
}

impl Batch<'_> {
    /// The context of that committee's dealings, for a message of its agreement.
    pub fn context(&self) -> Context<'_> {
        self.job.context(self.committee, self.pass, &self.history).expect("the committee deals in this pass")
    }

    /// The scripted member's seat in that committee, for a message of its agreement.
    pub fn seat(&self) -> SeatId {
        let mut places = self.job.seating().places(PartyId(self.me));
        places.find(|place| place.committee == self.committee).expect("it sits there").seat
    }

    /// The party in each seat of that committee.
    pub fn members(&self) -> &[PartyId] {
        &self.job.committee(self.committee).members
    }
}

/// A way to misbehave.
pub trait Script: Send {
    /// Alters, delays, adds or removes the messages of one kind to one committee.
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>);

    /// Sees a message that has come.
    fn observe(&mut self, _from: usize, _header: Header, _body: &[u8]) {}
}

impl<F: FnMut(&Batch, &mut Vec<Outbound>) + Send> Script for F {
    fn rewrite(&mut self, batch: &Batch, messages: &mut Vec<Outbound>) {
        self(batch, messages);
    }
}

/// A member behind a [`Script`].
pub struct Scripted<'a> {
    member: Participant,
    script: Box<dyn Script + 'a>,
    job: Arc<Job>,
    identity: Arc<Identity>,
    me: usize,
    /// The passes that the member has begun.
    passes: BTreeMap<u32, (Pass, Digest)>,
    held: BTreeMap<Time, Vec<Envelope>>,
    now: Time,
}

impl<'a> Scripted<'a> {
    /// Wraps a member that has not started, and that was made with this job and identity.
    pub fn new(
        member: Participant,
        job: Arc<Job>,
        identity: Arc<Identity>,
        script: Box<dyn Script + 'a>,
    ) -> Self {
        let me = job.session().roster.position(&identity.public()).expect("the identity is in the roster");
        let (passes, held, now) = Default::default();
        Self { member, script, job, identity, me, passes, held, now }
    }
}

impl Machine for Scripted<'_> {
    type Output = Aggregated;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        for Envelope { peer, bytes } in &inbox {
            if let Some((header, body)) = Header::detach(bytes.clone()) {
                self.script.observe(*peer, header, &body);
            }
        }
        self.now = now;
        self.member.receive(now, inbox);
        self.passes.extend(self.member.positions().map(|position| (position.0.index, position)));

        let mut batches: Vec<(Header, Vec<Outbound>)> = Vec::new();
        for Envelope { peer, bytes } in self.member.send() {
            let (header, body) = Header::detach(bytes).expect("an honest member's message");
            let place =
                self.job.seating().places(PartyId(peer)).find(|place| place.committee == header.committee);
            let seat = place.expect("addressed to a member").seat.0;
            let message = Outbound { seat, kind: header.kind, body, delay: Duration::ZERO };
            match batches.last_mut() {
                Some((last, messages)) if *last == header => messages.push(message),
                _ => batches.push((header, vec![message])),
            }
        }
        for (header @ Header { committee, kind, .. }, mut messages) in batches {
            let Some(&(pass, history)) = self.passes.get(&header.pass) else { continue };
            let batch = Batch {
                job: &self.job,
                identity: &self.identity,
                me: self.me,
                pass,
                committee,
                kind,
                history,
            };
            self.script.rewrite(&batch, &mut messages);
            for Outbound { seat, kind, body, delay } in messages {
                let envelope = Envelope {
                    peer: self.job.committee(committee).members[seat].0,
                    bytes: Header { kind, ..header }.attach(body),
                };
                self.held.entry(now + delay).or_default().push(envelope);
            }
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        self.held
            .first_entry()
            .filter(|due| *due.key() <= self.now)
            .map(|due| due.remove())
            .unwrap_or_default()
    }

    fn deadline(&self) -> Option<Time> {
        self.member.deadline().into_iter().chain(self.held.keys().next().copied()).min()
    }

    fn progress(&self) -> f64 {
        self.member.progress()
    }

    fn outcome(&mut self) -> Option<Result<Aggregated, Error>> {
        if self.held.is_empty() { self.member.outcome() } else { None }
    }
}
