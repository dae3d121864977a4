//! A run too large for one machine, sampled along one path of its tree.
//!
//! The committees from one leaf to the root run the real protocol, and the [emulator](super::emulator) plays
//! their other children. The path is picked so that it holds both seats of one of the busiest parties.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use hushsum::channel::Channels;
use hushsum::committee::internals::{
    CommitteeId, Encrypted, Header, Input, Kind, Participant, PartyId, Place,
};
use hushsum::committee::{Aggregated, Job, Plan};
use hushsum::{AggregationError, Envelope, Error, InputError, Machine, Time, Update};
use serde::Serialize;

use super::emulator::Emulator;
use crate::network::{Network, instant};
use crate::{Finished, Setup};

/// What was real in a sampled run. The report's bytes and CPU time cover the `measured` parties alone.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Sample {
    /// The committees that ran the real protocol: one in each level.
    pub real_committees: usize,
    /// The committees that were emulated, with all that lies below them.
    pub stand_in_committees: usize,
    /// The parties whose bits were counted in the clear.
    pub counted_in_the_clear: usize,
    /// The parties that held real seats only.
    pub measured: usize,
}

/// A party with its real seats, if any, and those that it holds in emulated committees.
struct SampledParty<'a> {
    me: usize,
    member: Option<Participant>,
    emulated: Vec<Place>,
    emulator: &'a Mutex<Emulator>,
    /// The number of passes that it has reshared, or `None` after the last.
    reshared: Option<u32>,
    outbox: Vec<Envelope>,
    error: Option<Error>,
}

impl SampledParty<'_> {
    fn emulate(&mut self, shares: Vec<Envelope>) -> Result<Vec<Envelope>, InputError> {
        let mut emulator = self.emulator.lock().expect("the emulator does not panic");
        for Envelope { peer, bytes } in shares {
            Header::detach(bytes)
                .map_or(Ok(()), |(header, share)| emulator.handle(PartyId(peer), header, share))?;
        }
        let due = emulator.pass().filter(|pass| Some(pass.index) == self.reshared);
        self.reshared = emulator.pass().map(|pass| pass.index + 1);
        Ok(due
            .iter()
            .flat_map(|&pass| {
                self.emulated.iter().flat_map(|&place| emulator.reshare(pass, place)).collect::<Vec<_>>()
            })
            .collect())
    }
}

impl Machine for SampledParty<'_> {
    type Output = Option<Aggregated>;

    fn receive(&mut self, now: Time, mut inbox: Vec<Envelope>) {
        if !self.emulated.is_empty() {
            let is_emulated = |header: Header| {
                header.kind == Kind::Down
                    && self.emulated.iter().any(|place| place.committee == header.committee)
            };
            let shares = inbox
                .extract_if(.., |message| Header::peek(&message.bytes).is_some_and(is_emulated))
                .collect();
            match self.emulate(shares) {
                Ok(sent) => sent.into_iter().for_each(|sent| {
                    if sent.peer == self.me { inbox.push(sent) } else { self.outbox.push(sent) }
                }),
                Err(error) => self.error = Some(error.into()),
            }
        }
        if let Some(member) = &mut self.member {
            member.receive(now, inbox);
            self.outbox.extend(member.send());
        }
    }

    fn send(&mut self) -> Vec<Envelope> {
        std::mem::take(&mut self.outbox)
    }

    fn deadline(&self) -> Option<Time> {
        self.member.as_ref()?.deadline()
    }

    fn progress(&self) -> f64 {
        self.member.as_ref().map_or(0.0, Participant::progress)
    }

    fn outcome(&mut self) -> Option<Result<Self::Output, Error>> {
        self.error.take().map(Err).or_else(|| match &mut self.member {
            Some(member) => Some(member.outcome()?.map(Some)),
            None => self.reshared.is_none().then_some(Ok(None)),
        })
    }
}

/// The committees from a leaf one up to the root.
fn ancestry(job: &Job, base: CommitteeId) -> impl Iterator<Item = CommitteeId> {
    std::iter::successors(Some(base), |&committee| job.committee(committee).parent)
}

/// The leaf committee of the busiest party whose two seats lie on one path.
fn leaf(job: &Job) -> CommitteeId {
    let seats = |party: PartyId| job.seating().places(party).map(|place| place.committee).collect::<Vec<_>>();
    let upper = job.seating().committees.iter().filter(|committee| committee.level > 0);
    let on_one_path = upper
        .flat_map(|committee| &committee.members)
        .map(|&party| seats(party))
        .filter(|seats| ancestry(job, seats[0]).any(|above| above == seats[1]));
    let busiest_level = job.plan().busiest_level();
    let load = |seats: &Vec<CommitteeId>| {
        let (base, upper) = (job.committee(seats[0]), job.committee(seats[1]));
        (upper.level == busiest_level, upper.children.len(), base.members.len())
    };
    on_one_path.max_by_key(load).map_or(CommitteeId(0), |seats| seats[0])
}

pub(crate) fn run(plan: Plan, setup: Setup) -> Result<(Finished, Sample), Error> {
    let Setup { inputs, session, identities, mut rng, progress, .. } = setup;
    let job = Job::new(plan, session)?;
    super::check_inputs(&job, inputs.updates)?;
    let path: Vec<CommitteeId> = ancestry(&job, leaf(&job)).collect();
    let children = path.iter().flat_map(|&committee| job.committee(committee).children.clone());
    let emulated: Vec<CommitteeId> = children.filter(|child| !path.contains(child)).collect();
    let emulator = Mutex::new(Emulator::new(&job, &emulated, inputs.updates, rng.fork())?);

    let (mut network, mut roles) = (Network::default(), BTreeMap::new());
    for (me, identity) in identities.into_iter().enumerate() {
        let among = |committees: &[CommitteeId]| {
            job.seating().places(PartyId(me)).filter(|place| committees.contains(&place.committee)).collect()
        };
        let (real, emulated): (Vec<Place>, Vec<Place>) = (among(&path), among(&emulated));
        let Some(first) = real.first().or(emulated.first()) else {
            network.skip();
            continue;
        };
        let group = if real.is_empty() { 1 + first.committee.0 } else { 0 };
        roles.extend((!real.is_empty()).then_some((me, emulated.is_empty())));
        let (job, emulator, mut rng, update) = (job.clone(), &emulator, rng.fork(), &inputs.updates[me]);
        network.add(group, move || {
            let parents = emulated.iter().filter_map(|place| job.committee(place.committee).parent);
            let mut peers: BTreeSet<usize> = job.seating().peers(real.iter().copied());
            peers.extend(parents.flat_map(|parent| &job.committee(parent).members).map(|party| party.0));
            let channels = Channels::new(*job.digest(), me, &identity, peers, &mut rng);
            let input = real
                .first()
                .filter(|place| job.committee(place.committee).level == 0)
                .map(|_| Input::new(job.plan().definition(), update.clone()));
            let member = (!real.is_empty())
                .then(|| Participant::new(job.clone(), Arc::new(identity), PartyId(me), &real, input, rng));
            let party = SampledParty {
                me,
                member,
                emulated,
                emulator,
                reshared: Some(0),
                outbox: Vec::new(),
                error: None,
            };
            Ok(Encrypted::around(party, channels, job.session().roster.clone(), job.join_wait()))
        });
    }
    let passes = job.plan().passes() as f64;
    let reached = || {
        emulator
            .lock()
            .expect("the emulator does not panic")
            .pass()
            .map_or(1.0, |pass| f64::from(pass.index) / passes)
    };
    let mut run = network.run(&mut instant, &mut |_| progress(reached()));
    if run.interrupted {
        return Err(AggregationError::Interrupted.into());
    }

    let outcome = |&party: &usize| {
        run.outcomes[party]
            .take()
            .and_then(Result::transpose)
            .unwrap_or(Err(AggregationError::NoResult(party).into()))
    };
    let results: Vec<Aggregated> = roles.keys().map(outcome).collect::<Result<_, _>>()?;
    let measured: Vec<_> =
        roles.iter().filter(|&(_, &only_real)| only_real).map(|(&party, _)| run.usage[party]).collect();
    let sample = Sample {
        real_committees: path.len(),
        stand_in_committees: emulated.len(),
        counted_in_the_clear: inputs.updates.len() - job.committee(path[0]).members.len(),
        measured: measured.len(),
    };
    let everyone: Vec<&Update> = inputs.updates.iter().collect();
    Ok((super::finish(&job, &everyone, results, measured)?, sample))
}
