//! Simulates the committee rules.

pub mod bracket;
mod cheat;
mod emulator;
pub mod forge;
pub(crate) mod sampled;
mod script;

use std::collections::BTreeSet;
use std::sync::Arc;

use hushsum::committee::internals::{Input, PartyId};
use hushsum::committee::{Aggregated, Failure, Job, Party, Plan};
use hushsum::{AggregationError, Error, Identity, InputError, MemoryLedger, Rng, Update};
use rayon::prelude::*;

pub use cheat::{Cheat, Cheater, extreme};
pub use sampled::Sample;
pub use script::{Batch, Outbound, Script, Scripted};

use crate::network::{Network, Usage, instant};
use crate::{Finished, Setup};

/// How a party behaves.
pub enum Role<'a> {
    /// It follows the protocol.
    Honest,
    /// It opens its channels, and says nothing in them.
    Absent,
    /// It cheats in one of the usual ways.
    Cheat(Cheat),
    /// It cheats as the script says.
    Script(Box<dyn Script + 'a>),
}

/// Adds the party with this identity, which must be the next of the roster, to the network.
pub fn join<'a>(
    network: &mut Network<'a, Aggregated>,
    job: &Arc<Job>,
    identity: Identity,
    update: &Update,
    role: Role<'a>,
    mut rng: Rng,
) {
    let me = job.session().roster.position(&identity.public()).expect("the identity is in the roster");
    let group = job.seating().places(PartyId(me)).next().expect("everyone has a leaf seat").committee.0;
    let update = if let Role::Cheat(Cheat::Extreme | Cheat::Mixed) = role {
        extreme(job, update)
    } else {
        update.clone()
    };
    let script: Option<Box<dyn Script>> = match role {
        Role::Honest => None,
        Role::Absent => Some(Box::new(|_: &Batch, messages: &mut Vec<Outbound>| messages.clear())),
        Role::Cheat(cheat) => Some(Box::new(Cheater::new(cheat, &rng.secret()))),
        Role::Script(script) => Some(script),
    };
    let (job, identity) = (job.clone(), Arc::new(identity));
    let start = {
        let (job, identity) = (job.clone(), identity.clone());
        move || Ok::<_, Error>(Party::new(job, identity, update, &MemoryLedger::default(), rng)?)
    };
    let Some(script) = script else { return network.add(group, start) };
    network.add(group, move || Ok(start()?.wrap(|member| Scripted::new(member, job, identity, script))));
}

/// The parties that cheat: those named, or as many of the first as the plan tolerates.
pub(crate) fn cheaters(setup: &Setup, plan: &Plan) -> BTreeSet<usize> {
    let scenario = setup.scenario;
    if scenario.cheat.is_none() || !scenario.cheaters.is_empty() {
        return scenario.cheaters.iter().copied().collect();
    }
    let absent: BTreeSet<usize> = scenario.drop.iter().copied().collect();
    (0..plan.parties())
        .filter(|party| !absent.contains(party))
        .take(plan.faulty().saturating_sub(absent.len()))
        .collect()
}

/// Finds a bad input before anything runs, where on a network the others would go on without it.
pub(crate) fn check_inputs(job: &Job, updates: &[Update]) -> Result<(), InputError> {
    let fault = |(party, update): (usize, &Update)| {
        let input = Input::new(job.plan().definition(), update.clone());
        job.codec().check(&input).err().map(|error| error.of_party(party))
    };
    updates.par_iter().enumerate().find_map_first(fault).map_or(Ok(()), Err)
}

pub(crate) fn run(plan: Plan, setup: Setup) -> Result<Finished, Error> {
    let (cheat, cheaters) = (setup.scenario.cheat::<Cheat>()?, cheaters(&setup, &plan));
    let Setup { scenario, inputs, session, identities, mut rng, progress } = setup;
    let job = Job::new(plan, session)?;

    let (mut network, mut honest) = (Network::default(), Vec::new());
    for (party, (identity, update)) in identities.into_iter().zip(inputs.updates).enumerate() {
        let role = match cheat.filter(|_| cheaters.contains(&party)) {
            _ if scenario.drop.contains(&party) => Role::Absent,
            Some(cheat) => Role::Cheat(cheat),
            None => Role::Honest,
        };
        honest.extend(matches!(role, Role::Honest).then_some(party));
        join(&mut network, &job, identity, update, role, rng.fork());
    }
    network.prepare()?;
    if honest.is_empty() {
        return Err(AggregationError::from(Failure::TooFew {
            stayed: 0,
            members: inputs.updates.len(),
            needed: inputs.updates.len() - job.plan().faulty(),
        })
        .into());
    }
    let mut run = network.run(&mut instant, progress);
    if run.interrupted {
        return Err(AggregationError::Interrupted.into());
    }

    let outcome =
        |&party: &usize| run.outcomes[party].take().unwrap_or(Err(AggregationError::NoResult(party).into()));
    let results: Vec<Aggregated> = honest.iter().map(outcome).collect::<Result<_, _>>()?;
    let honest: Vec<&Update> = honest.iter().map(|&party| &inputs.updates[party]).collect();
    finish(&job, &honest, results, run.usage)
}

/// Checks that the honest parties' results are one and the same, and measures it against their inputs.
pub(crate) fn finish(
    job: &Job,
    honest: &[&Update],
    results: Vec<Aggregated>,
    parties: Vec<Usage>,
) -> Result<Finished, Error> {
    let value = results[0].value.clone();
    if results.iter().any(|result| result.value != value) {
        return Err(AggregationError::from(Failure::Diverged).into());
    }
    let excluded: BTreeSet<usize> =
        results.iter().flat_map(|result| result.excluded.iter().copied()).collect();
    Ok(Finished {
        max_error: bracket::distance(job.plan(), honest, job.session().base.as_ref(), &value),
        value,
        rounds: results.iter().map(|result| result.rounds).max().unwrap_or(0),
        included: (0..job.plan().parties()).filter(|party| !excluded.contains(party)).collect(),
        parties,
        server: Usage::default(),
    })
}
