//! One real party in mid-run, to which everyone else may send anything. On committees the messages go in
//! behind the channels, as from peers that hold their keys.
//!
//! An input is three bytes that pick a case, a party and a step, and then messages, each after the byte
//! of its sender. An empty message ends a batch.

use hushsum::committee::Party;
use hushsum::committee::internals::Participant;
use hushsum::{Envelope, Error, Machine, Protocol, Time, channel, sum};

use super::{BREAK, cases, parts, pick};
use crate::record::HOP;
use crate::{Case, Step};

/// In place of a sender: the batch comes when the party's time is up.
const LATE: u8 = 255;

/// The steps that a seed spans.
const SPAN: usize = 2;

/// The honest parties to start from. In a tree, they are one from each level and the first.
fn victims(case: &Case) -> Vec<usize> {
    let Protocol::Committee(job) = case.job.protocol() else { return vec![1] };
    let committees = &job.seating().committees;
    let levels = committees.chunk_by(|a, b| a.level == b.level);
    let mut victims: Vec<usize> = levels.map(|level| level[0].members.iter().max().unwrap().0).collect();
    victims.push(1);
    victims
}

/// The case, the party, its steps up to the chosen one, and the rest of the input.
fn choose<'a>(cases: &[&'static Case], input: &'a [u8]) -> Option<(&'static Case, usize, usize, &'a [u8])> {
    let (&[case, party, step], rest) = input.split_first_chunk()?;
    let case = *pick(cases, case);
    Some((case, *pick(&victims(case), party), step.into(), rest))
}

fn step(case: &'static Case, party: usize, step: usize) -> &'static Step {
    let steps = &case.record().steps[party];
    &steps[step % steps.len()]
}

/// One seed for each step of each victim. `rest` gets its steps from there on.
fn seeds(cases: &[&Case], rest: impl Fn(&Case, usize, usize) -> Option<Vec<u8>>) -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (at, case) in (0..).zip(cases) {
        for (which, party) in (0..).zip(victims(case)) {
            let seed = |step: u8| Some([vec![at, which, step], rest(case, party, step.into())?].concat());
            seeds.extend((0..24).map_while(seed));
        }
    }
    seeds
}

/// The inboxes of a few steps, as the rest of an input.
fn encode_inboxes(steps: &[Step], from: usize, read: impl Fn(&Step) -> Vec<Envelope>) -> Option<Vec<u8>> {
    let batch = |step| {
        let messages =
            read(step).into_iter().map(|Envelope { peer, bytes }| [vec![peer as u8], bytes].concat());
        messages.chain([Vec::new()])
    };
    (from < steps.len())
        .then(|| steps[from..].iter().take(SPAN).flat_map(batch).collect::<Vec<_>>().join(BREAK))
}

/// Feeds the messages, and then leaves the machine alone. It must end, and never send a message longer than a
/// transport would carry.
fn run_to_end(mut machine: impl Machine, mut now: Time, input: &[u8], longest: usize) {
    let parts = parts(input);
    let mut batches = parts.split(|part| part.is_empty());
    for _ in 0..parts.len() + 1000 {
        let batch = batches.next().unwrap_or(&[&[LATE]]);
        now =
            if batch.contains(&&[LATE][..]) { machine.deadline().unwrap_or(now).max(now) } else { now + HOP };
        let envelope = |part: &&[u8]| Envelope { peer: part[0].into(), bytes: part[1..].into() };
        machine.receive(now, batch.iter().map(envelope).collect());
        assert!(machine.send_all().iter().all(|envelope| envelope.bytes.len() <= longest));
        assert!((0.0..=1.0).contains(&machine.progress()));
        if let Some(outcome) = machine.outcome() {
            return drop(outcome.map_err(|error| error.to_string()));
        }
    }
    panic!("it never ends");
}

fn sums() -> Vec<&'static Case> {
    cases(Case::has_server)
}

pub fn client(input: &[u8]) {
    let Some((case, party, at, rest)) = choose(&sums(), input) else { return };
    let Step { now, saved, .. } = step(case, party, at);
    run_to_end(case.restore_client(party, saved).unwrap(), *now, rest, case.sum().plan().max_message_len());
}

pub fn client_seeds() -> Vec<Vec<u8>> {
    seeds(&sums(), |case, party, at| {
        encode_inboxes(&case.record().steps[party], at, |step| step.inbox.clone())
    })
}

/// A server cannot be saved, so its earlier steps are replayed.
pub fn server(input: &[u8]) {
    let Some((case, _, at, rest)) = choose(&sums(), input) else { return };
    let (steps, mut server) = (&case.record().steps[case.parties()], sum::Server::new(case.sum()));
    let at = at % steps.len();
    steps[..at].iter().for_each(|step| server.receive(step.now, step.inbox.clone()));
    run_to_end(server, steps[at].now, rest, case.sum().plan().max_message_len());
}

pub fn server_seeds() -> Vec<Vec<u8>> {
    seeds(&sums(), |case, _, at| {
        encode_inboxes(&case.record().steps[case.parties()], at, |step| step.inbox.clone())
    })
}

fn committees() -> Vec<&'static Case> {
    cases(|case| !case.has_server())
}

pub fn member(input: &[u8]) {
    let Some((case, party, at, rest)) = choose(&committees(), input) else { return };
    let Step { now, saved, .. } = step(case, party, at);
    let (member, _) = unseal(case.restore_party(party, saved).unwrap(), *now, Vec::new());
    run_to_end(member, *now, rest, case.committees().plan().max_message_len() - channel::OVERHEAD);
}

pub fn member_seeds() -> Vec<Vec<u8>> {
    seeds(&committees(), |case, party, at| {
        let read = |step: &Step| {
            unseal(case.restore_party(party, &step.saved).unwrap(), step.now, step.inbox.clone()).1
        };
        encode_inboxes(&case.record().steps[party], at, read)
    })
}

/// Takes the member out of its channels, and lets them open an inbox.
fn unseal(party: Party, now: Time, inbox: Vec<Envelope>) -> (Participant, Vec<Envelope>) {
    let (mut inner, mut opened) = (None, Vec::new());
    let tap = Tap(&mut opened);
    let mut channels = party.wrap(|member| {
        inner = Some(member);
        tap
    });
    channels.receive(now, inbox);
    drop(channels);
    (inner.unwrap(), opened)
}

struct Tap<'a>(&'a mut Vec<Envelope>);

impl Machine for Tap<'_> {
    type Output = ();

    fn receive(&mut self, _: Time, inbox: Vec<Envelope>) {
        *self.0 = inbox;
    }

    fn send(&mut self) -> Vec<Envelope> {
        Vec::new()
    }

    fn deadline(&self) -> Option<Time> {
        None
    }

    fn progress(&self) -> f64 {
        0.0
    }

    fn outcome(&mut self) -> Option<Result<(), Error>> {
        None
    }
}

/// Only a state that the party really saved is restored. Even under a forged checksum, reading one is safe.
pub fn saved(input: &[u8]) {
    let Some((case, party, _, saved)) = choose(&cases(|_| true), input) else { return };
    let is_genuine = case.record().steps[party].iter().any(|step| step.saved == saved);
    assert_eq!(case.restore(party, saved).is_ok(), is_genuine);

    let digest = case.job.digest();
    let state = &saved[..saved.len().saturating_sub(blake3::OUT_LEN)];
    let checksum = blake3::keyed_hash(digest, &[&(party as u64).to_le_bytes(), state].concat());
    let forged = case.restore(party, &[state, checksum.as_bytes()].concat());
    assert!(forged.is_ok() || !is_genuine);
}

pub fn saved_seeds() -> Vec<Vec<u8>> {
    seeds(&cases(|_| true), |case, party, at| Some(case.record().steps[party].get(at)?.saved.clone()))
}
