//! An honest member whose messages are rewritten from outside, before its channels seal them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use hushsum::committee::message::{Header, Kind};
use hushsum::committee::{Aggregated, Context, Job, Member, Pass};
use hushsum::crypto::Digest;
use hushsum::{Envelope, Error, Identity, Machine, Time};
use hushsum_math::Wiped;
use serde::Serialize;

/// One message of a batch.
#[derive(Debug, Clone)]
pub struct Letter {
    /// The receiver's seat.
    pub seat: usize,
    /// What it claims to be.
    pub kind: Kind,
    /// What the honest member would say.
    pub body: Wiped<u8>,
    /// How long to hold it back.
    pub delay: Duration,
}

impl Letter {
    /// Replaces the body.
    pub fn write(&mut self, message: &impl Serialize) {
        self.body = hushsum::wire::encode(message).into();
    }
}

/// What a script knows about a batch of messages.
pub struct Scene<'a> {
    /// The aggregation.
    pub job: &'a Job,
    /// The puppet's identity.
    pub identity: &'a Identity,
    /// The puppet's number.
    pub me: usize,
    /// The pass that the messages belong to.
    pub pass: Pass,
    /// The committee that they are for.
    pub committee: usize,
    /// What they are.
    pub kind: Kind,
    /// The hash of the verdicts before that pass.
    pub history: Digest,
}

impl Scene<'_> {
    /// The context of that committee's dealings, for a message of its agreement.
    pub fn context(&self) -> Context<'_> {
        self.job.context(self.committee, self.pass, &self.history).expect("the committee deals in this pass")
    }

    /// The puppet's seat in that committee, for a message of its agreement.
    pub fn seat(&self) -> usize {
        self.job
            .tree()
            .places(self.me)
            .find(|place| place.committee == self.committee)
            .expect("it sits there")
            .seat
    }
}

/// A way to misbehave.
pub trait Script: Send {
    /// Alters, delays, adds or removes the messages of one kind to one committee.
    fn speak(&mut self, scene: &Scene, letters: &mut Vec<Letter>);

    /// Sees a message that has come.
    fn hear(&mut self, _from: usize, _header: Header, _body: &[u8]) {}
}

impl<F: FnMut(&Scene, &mut Vec<Letter>) + Send> Script for F {
    fn speak(&mut self, scene: &Scene, letters: &mut Vec<Letter>) {
        self(scene, letters);
    }
}

/// A member behind a [`Script`].
pub struct Puppet<'a> {
    member: Member,
    script: Box<dyn Script + 'a>,
    job: Arc<Job>,
    identity: Arc<Identity>,
    me: usize,
    /// The passes that the member has begun.
    passes: Vec<(Pass, Digest)>,
    held: BTreeMap<Time, Vec<Envelope>>,
    now: Time,
}

impl<'a> Puppet<'a> {
    /// Wraps a member that has not started, and that was made with this job and identity.
    pub fn new(member: Member, job: Arc<Job>, identity: Arc<Identity>, script: Box<dyn Script + 'a>) -> Self {
        let me = job.session().roster.position(&identity.public()).expect("the identity is in the roster");
        let (passes, held, now) = Default::default();
        Self { member, script, job, identity, me, passes, held, now }
    }
}

impl Machine for Puppet<'_> {
    type Output = Aggregated;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        for Envelope { peer, bytes } in &inbox {
            if let Some((header, body)) = Header::detach(bytes.clone()) {
                self.script.hear(*peer, header, &body);
            }
        }
        self.now = now;
        self.member.receive(now, inbox);
        self.passes
            .extend(self.member.position().filter(|(pass, _)| pass.index as usize == self.passes.len()));

        let mut batches: Vec<(Header, Vec<Letter>)> = Vec::new();
        for Envelope { peer, bytes } in self.member.send() {
            let (header, body) = Header::detach(bytes).expect("an honest member's message");
            let place = self.job.tree().places(peer).find(|place| place.committee == header.committee);
            let seat = place.expect("addressed to a member").seat;
            let letter = Letter { seat, kind: header.kind, body, delay: Duration::ZERO };
            match batches.last_mut() {
                Some((last, letters)) if *last == header => letters.push(letter),
                _ => batches.push((header, vec![letter])),
            }
        }
        for (header @ Header { committee, kind, .. }, mut letters) in batches {
            let Some(&(pass, history)) = self.passes.get(header.pass as usize) else { continue };
            let scene = Scene {
                job: &self.job,
                identity: &self.identity,
                me: self.me,
                pass,
                committee,
                kind,
                history,
            };
            self.script.speak(&scene, &mut letters);
            for Letter { seat, kind, body, delay } in letters {
                let envelope = Envelope {
                    peer: self.job.committee(committee).members[seat],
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
