//! Simulates the sum protocol.

mod cheat;
mod reference;

use std::sync::Arc;
use std::time::Duration;

use hushsum::sum::message::{Header, ToClient};
use hushsum::sum::{Aggregate, Client, Job, Plan, Server, Site};
use hushsum::{AggregationError, Envelope, Error, Machine, MemoryLedger, Time, wire};

pub use cheat::Cheat;

use crate::network::{Network, Transit};
use crate::{Finished, Setup};
use cheat::{Behaviour, Cheaters};

/// The clients that each core runs before the server takes their messages.
const GROUP: usize = 32;

/// The bytes of uploads that a core makes before the server takes them. Keeping this small reuses memory,
/// and allocating it afresh would take longer than masking.
const BATCH_BYTES: u128 = 1 << 21;

/// An upload above this size is made alone, on all cores.
const LARGE_UPLOAD: u128 = 1 << 25;

pub(crate) fn run(plan: Plan, setup: Setup) -> Result<Finished, Error> {
    let Setup { scenario, inputs, session, identities, mut rng, progress } = setup;
    let assigned = Cheaters::new(scenario, &plan)?;
    let (parties, cost) = (plan.parties(), plan.cost());
    let job = Job::new(plan, session)?;
    let cores = rayon::current_num_threads();
    let side_by_side = match cost.bytes.party_max {
        ..=LARGE_UPLOAD => cores * (BATCH_BYTES / cost.bytes.party_max).max(1) as usize,
        _ => 1,
    };
    // The message that opens the upload round reaches a few clients at a time, so that
    // the server never holds all uploads.
    let mut staggered = |Transit { from, to, bytes, .. }: Transit| {
        let opens_upload = from == parties
            && matches!(wire::decode::<(Header, _)>(bytes), Some((_, ToClient::Sharers { .. })));
        Some(Duration::from_nanos(if opens_upload { (to / side_by_side) as u64 } else { 0 }))
    };

    let mut network = Network::default();
    for (party, identity) in identities.into_iter().enumerate() {
        let site = Site { identity: identity.into(), ledger: Arc::new(MemoryLedger::default()) };
        let (job, rng, behaviour) = (job.clone(), rng.fork(), assigned.client(party));
        network.add(1 + party / (cores * GROUP), move || {
            let machine = Client::new(job, site, inputs.updates[party].clone(), inputs.weight(party), rng)?;
            Ok(SimulatedParty { machine, behaviour, result: |()| None })
        });
    }
    network.add(0, || {
        Ok(SimulatedParty { machine: Server::new(job.clone()), behaviour: assigned.server(), result: Some })
    });

    network.prepare()?;
    let mut run = network.run(&mut staggered, progress);
    let served = run.outcomes.pop().flatten();
    if run.interrupted {
        return Err(AggregationError::Interrupted.into());
    }
    let Aggregate { value, included, .. } =
        served.transpose()?.flatten().ok_or(AggregationError::NoResult(parties))?;
    let max_error = reference::max_error(scenario, inputs, &included, &value);
    let server = run.usage.pop().expect("the server comes last");
    Ok(Finished { value, rounds: cost.rounds, included, max_error, parties: run.usage, server })
}

/// A client or the server: an honest machine, whose messages a cheat may drop or rewrite.
pub struct SimulatedParty<M: Machine> {
    machine: M,
    behaviour: Behaviour,
    result: fn(M::Output) -> Option<Aggregate>,
}

impl<M: Machine> SimulatedParty<M> {
    /// A party that changes no message. `result` gives clients and the server one kind of outcome, so that
    /// they can share a [`Network`].
    pub fn honest(machine: M, result: fn(M::Output) -> Option<Aggregate>) -> Self {
        Self { machine, behaviour: Behaviour::Honest, result }
    }
}

impl<M: Machine> Machine for SimulatedParty<M> {
    type Output = Option<Aggregate>;

    fn receive(&mut self, now: Time, mut inbox: Vec<Envelope>) {
        inbox.retain(|envelope| self.behaviour.receives(envelope));
        self.machine.receive(now, inbox);
    }

    fn send(&mut self) -> Vec<Envelope> {
        loop {
            let batch = self.machine.send();
            if batch.is_empty() {
                return batch;
            }
            let sent: Vec<Envelope> =
                batch.into_iter().filter_map(|envelope| self.behaviour.rewrite(envelope)).collect();
            if !sent.is_empty() {
                return sent;
            }
        }
    }

    fn deadline(&self) -> Option<Time> {
        self.machine.deadline()
    }

    fn progress(&self) -> f64 {
        self.machine.progress()
    }

    fn outcome(&mut self) -> Option<Result<Self::Output, Error>> {
        Some(self.machine.outcome()?.map(self.result))
    }
}
