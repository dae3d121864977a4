//! An honest server, with clients that combine cheats at random.

use hushsum::sum::message::{Members, ToClient};
use hushsum::sum::{Aggregate, Server};
use hushsum::{Error, Threat, Time};
use hushsum_sim::network::{Network, Transit};
use hushsum_sim::sum::{Cheat, SimulatedParty};
use rand::prelude::*;
use strum::VariantArray;

use super::audit::Audit;
use super::fixture::{Fixture, input};
use crate::common::sweep::Paths;
use crate::common::weather::Weather;
use crate::driver::to_client;

pub fn timely(seed: u64) -> Paths {
    schedule(true, &mut StdRng::seed_from_u64(seed))
}

pub fn hostile(seed: u64) -> Paths {
    schedule(false, &mut StdRng::seed_from_u64(!seed))
}

/// A few cheats, in an order in which none meets a message that another has made unreadable.
fn cheats(fixture: &Fixture, spoiling: bool, rng: &mut StdRng) -> Vec<Cheat> {
    let count = rng.random_range(1..=3);
    let ways = Cheat::VARIANTS.iter().copied().filter(|cheat| match cheat {
        Cheat::Mixed | Cheat::FalseDropout | Cheat::LyingServer => false,
        // A client can spoil a sum with its upload, with a bad dealing if it then leaves, and with bad shares
        // where they have no commitments.
        Cheat::BadUpload | Cheat::BadDealing => spoiling,
        Cheat::BadShares => spoiling || fixture.job.plan().threat() != Threat::Curious,
        _ => true,
    });
    let mut cheats = ways.sample(rng, count);
    cheats.sort_by_key(|&cheat| cheat == Cheat::Garbage);
    cheats
}

fn schedule(is_timely: bool, rng: &mut StdRng) -> Paths {
    let fixture = Fixture::pick(Threat::VARIANTS, rng);
    let (job, parties, server) = (&fixture.job, fixture.parties(), fixture.job.server());
    let (plan, timeouts) = (job.plan(), job.session().timeouts);
    let count = if is_timely { plan.dropouts() } else { rng.random_range(0..=plan.dropouts()) };
    let cheaters = (0..parties).sample(rng, count);
    let cheats: Vec<Vec<Cheat>> = cheaters.iter().map(|_| cheats(fixture, !is_timely, rng)).collect();

    // A round is the server's message and the answer to it.
    let mut weather = Weather::timely(parties + 1, timeouts.round / 2, rng);
    weather.keeps_order = true;
    if !is_timely {
        weather = weather.stormy(4, 10);
    }
    let (mut network, latest) = (Network::default(), if rng.random() { timeouts.join } else { Time::ZERO });
    for party in 0..parties {
        let client = weather.doorstep(latest).before(fixture.client(party, fixture.site(party)));
        network.add(party, || Ok(SimulatedParty::honest(client, |()| None)));
    }
    let machine = weather.doorstep(latest).before(Server::new(job.clone()));
    network.add(server, || Ok(SimulatedParty::honest(machine, Some)));

    let colluders = &cheaters[..count.min(plan.colluders())];
    let (mut audit, mut sharers) = (Audit::new(fixture, colluders), Members::default());
    let mut link = |transit: Transit| {
        if transit.from != server {
            audit.observe(transit.from, transit.bytes, &sharers);
        } else if let ToClient::Sharers { list, .. } = to_client(transit.bytes) {
            sharers = Members::decode(list, parties).unwrap();
        }
        for (_, cheats) in cheaters.iter().zip(&cheats).filter(|(party, _)| **party == transit.from) {
            *transit.bytes =
                cheats.iter().try_fold(transit.bytes.clone(), |bytes, cheat| cheat.rewrite(&bytes))?;
        }
        weather.carry(&transit)
    };
    let outcomes = network.run(&mut link, &mut |_| true).outcomes;
    let outcomes: Vec<Result<Option<Aggregate>, Error>> =
        outcomes.into_iter().map(|outcome| outcome.expect("a party never ended")).collect();

    let mut paths = Paths::default();
    let readable = audit.check(&mut paths);
    let honest = || (0..parties).filter(|party| !cheaters.contains(party));
    if is_timely {
        assert!(honest().chain([server]).all(|party| outcomes[party].is_ok()), "{cheats:?}: {outcomes:?}");
    }
    let Ok(Some(Aggregate { value, weight, included, absent })) = &outcomes[server] else { return paths };
    assert_eq!(*value, vec![included.iter().map(|&party| input(party)).sum::<i64>()].into());
    assert!(*weight == included.len() as u64 && included.len() >= plan.minimum_cohort());
    assert!(included.iter().filter(|party| !colluders.contains(party)).eq(&readable));
    let is_blamed = |party| !included.contains(&party) || absent.iter().any(|absent| absent.0 == party);
    assert!(!is_timely || !honest().any(is_blamed), "blamed {absent:?}");
    paths.note("honest client left out", honest().any(|party| !included.contains(&party)));
    paths.note("cheater left out", cheaters.iter().any(|party| !included.contains(party)));
    paths
}
