//! Simulates the sum protocol.

mod cheat;
mod reference;

use std::sync::{Arc, OnceLock};

use hushsum::sum::{Aggregate, Client, Job, Plan, Server, Site};
use hushsum::{AggregationError, Envelope, Error, InputError, Machine, MemoryLedger, Time};

pub use cheat::Cheat;

use crate::network::{Network, instant};
use crate::{Finished, Stage};
use cheat::{Casting, Conduct};

/// The bytes of uploads that the clients of one group may hold together.
const GROUP_BYTES: u128 = 1 << 25;

pub(crate) fn run(plan: Plan, stage: Stage) -> Result<Finished, Error> {
    let Stage { scenario, inputs, session, identities, mut rng, progress } = stage;
    let casting = Casting::new(scenario, &plan)?;
    let (parties, cost) = (plan.parties(), plan.cost());
    let job = Job::new(plan, session)?;
    // The server drains each group before the next one runs.
    let group_size = (GROUP_BYTES / cost.bytes.party_max).min(64).max(rayon::current_num_threads() as u128);

    let refused = OnceLock::new();
    let mut network = Network::default();
    for (party, identity) in identities.into_iter().enumerate() {
        let site = Site { identity: identity.into(), ledger: Arc::new(MemoryLedger::default()) };
        let (job, rng, conduct, refused) = (job.clone(), rng.fork(), casting.client(party), &refused);
        network.add(1 + party / group_size as usize, move || {
            let client = Client::new(job, site, inputs.updates[party].clone(), inputs.weight(party), rng);
            let machine =
                client.map_err(|error| error.of_party(party)).inspect_err(|_| _ = refused.set(()))?;
            Ok(Actor { machine, conduct, result: |()| None })
        });
    }
    network
        .add(0, || Ok(Actor { machine: Server::new(job.clone()), conduct: casting.server(), result: Some }));

    let mut interrupted = false;
    let mut run = network.run(&mut instant, &mut |done| {
        interrupted = !progress(done);
        !interrupted && refused.get().is_none()
    });
    let served = run.outcomes.pop().flatten();
    let refusal = |outcome| match outcome {
        Some(Err(Error::Input(error @ InputError::Party { .. }))) => Some(error),
        _ => None,
    };
    if let Some(error) = run.outcomes.into_iter().find_map(refusal) {
        return Err(error.into());
    }
    if interrupted {
        return Err(AggregationError::Interrupted.into());
    }
    let Aggregate { value, included, .. } =
        served.transpose()?.flatten().ok_or(AggregationError::NoResult(parties))?;
    let max_error = reference::max_error(scenario, inputs, &included, &value);
    let server = run.usage.pop().expect("the server comes last");
    Ok(Finished { value, rounds: cost.rounds, included, max_error, parties: run.usage, server })
}

/// An honest machine, behind whatever its conduct does to its messages.
struct Actor<M: Machine> {
    machine: M,
    conduct: Conduct,
    result: fn(M::Output) -> Option<Aggregate>,
}

impl<M: Machine> Machine for Actor<M> {
    type Output = Option<Aggregate>;

    fn receive(&mut self, now: Time, mut inbox: Vec<Envelope>) {
        inbox.retain(|envelope| self.conduct.hears(envelope));
        self.machine.receive(now, inbox);
    }

    fn send(&mut self) -> Vec<Envelope> {
        loop {
            let batch = self.machine.send();
            if batch.is_empty() {
                return batch;
            }
            let sent: Vec<Envelope> =
                batch.into_iter().filter_map(|envelope| self.conduct.says(envelope)).collect();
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
