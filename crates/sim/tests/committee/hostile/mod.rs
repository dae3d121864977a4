//! Seeded schedules in which `t` members of every committee combine cheats at random, in league with the
//! network.

mod audit;
mod columns;
mod moves;
mod paths;
mod sums;
mod verdicts;

use std::sync::Arc;

use hushsum::committee::internals::Pass;
use hushsum::committee::{Aggregated, Failure, Party};
use hushsum::{AggregationError, Error, MemoryLedger, OnExit, Options, Reveal, Rng, Rule, Time};
use hushsum_sim::committee::{Script, Scripted};
use hushsum_sim::network::{Network, Run, Transit};
use rand::prelude::*;

use crate::common::sweep::{Paths, sweep};
use crate::common::weather::Weather;
use crate::fixture::{Fixture, Tuning, identity, short_search};
use crate::tap::{Chain, Tap};
use audit::Audit;
use moves::Plan;

/// Parties, `t`, leaf committees, and how often to pick them. Four leaf committees make three levels.
const SIZES: [(usize, usize, usize, usize); 13] = [
    (4, 1, 1, 40),
    (5, 1, 1, 70),
    (7, 1, 1, 16),
    (7, 2, 1, 24),
    (8, 2, 1, 4),
    (9, 2, 1, 12),
    (10, 3, 1, 2),
    (11, 2, 1, 2),
    (8, 1, 2, 22),
    (10, 1, 2, 5),
    (13, 1, 3, 4),
    (16, 1, 4, 4),
    (14, 2, 2, 2),
];

/// The values in a segment. The parties differ in the first few only, so that few verdicts are open to a cheater's vote.
const VALUES: usize = 48;
const CONTESTED: usize = 5;

struct Trial {
    fixture: Fixture,
    cheaters: Vec<usize>,
    is_timely: bool,
}

impl Trial {
    fn new(seed: u64, is_timely: bool, rng: &mut StdRng) -> Self {
        let sizes: Vec<_> = SIZES.iter().flat_map(|size| vec![size; size.3]).collect();
        let &&(parties, faulty, committees, _) = sizes.choose(rng).unwrap();
        let rule = if rng.random_ratio(1, 8) { Rule::BoundedMean } else { Rule::Median };
        let on_exit = if rng.random() { OnExit::Fail } else { OnExit::Continue };
        // With too few members to correct a product, cheaters can stop most runs at once.
        let hides = if parties > 4 * faulty { rng.random_ratio(5, 6) } else { rng.random_ratio(1, 4) };
        let (segments, steps) = match rng.random_range(0..10) {
            0..2 => (2, 2),
            2..4 if hides && committees == 1 && rule == Rule::Median => (1, 7),
            _ => (1, rng.random_range(2..=3)),
        };
        let options = Options {
            committees: Some(committees),
            fanout: (committees > 1).then_some(if committees == 4 { 2 } else { 3 }),
            on_exit: Some(on_exit),
            reveal: (rule == Rule::Median && !hides).then_some(Reveal::Counts),
            bits: Some(steps),
            ..short_search(faulty)
        };
        let (large_field, two_hops) = (rng.random_ratio(1, 4), rng.random());
        let tuning =
            Tuning { most_slots: true, large_field, two_hops, extra_width: rng.random_ratio(1, 4).into() };
        let shared: Vec<f32> = (0..segments * VALUES).map(|_| rng.random_range(-0.99..0.99)).collect();
        let update = |_| {
            let own =
                |(at, &value)| if at % VALUES < CONTESTED { rng.random_range(-0.99..0.99) } else { value };
            Vec::<f32>::from_iter(shared.iter().enumerate().map(own)).into()
        };
        let fixture = Fixture::tuned(rule, (0..parties).map(update).collect(), &options, tuning, seed);
        let fixture = fixture.in_segments(VALUES, rng.random_range(1..=segments));
        let mut order: Vec<usize> = (0..parties).collect();
        // The first seats are the first kings.
        if rng.random_ratio(2, 3) {
            order.shuffle(rng);
        }
        let mut cheaters = fixture.crowd(order);
        // Fewer cheaters leave room for honest parties to be left out of a run that finishes.
        cheaters.truncate(if !is_timely && rng.random_ratio(1, 5) { cheaters.len() / 2 } else { parties });
        Self { fixture, cheaters, is_timely }
    }

    fn honest(&self) -> impl Iterator<Item = usize> {
        (0..self.fixture.updates.len()).filter(|party| !self.cheaters.contains(party))
    }

    fn run(&self, tap: &Tap, is_sealed: bool, rng: &mut StdRng) -> Run<Aggregated> {
        let (job, parties) = (&self.fixture.job, self.fixture.updates.len());
        let timeouts = job.session().timeouts;
        let mut weather = Weather::timely(parties, timeouts.round, rng);
        if rng.random_ratio(3, 4) {
            weather.allies = self.cheaters.clone();
        }
        if !self.is_timely {
            let passes = job.plan().passes() as u32;
            let hops = job.tally(Pass::default()).hops() as u32;
            weather = weather.stormy((7 + hops) * passes, (5 + hops) * passes);
        }
        let (common_plan, ambush) = (Plan::of_cheater(job, rng), Plan::of_network(job, self.is_timely, rng));
        let latest = if rng.random_ratio(1, 4) { timeouts.join } else { Time::ZERO };

        let mut network = Network::default();
        for party in 0..parties {
            let cheats = self.cheaters.contains(&party);
            let plan = match cheats {
                true if rng.random_ratio(1, 3) => &Plan::of_cheater(job, rng),
                true => &common_plan,
                false => &ambush,
            };
            let script: Box<dyn Script> = Box::new(Chain(plan.scripts(tap, rng)));
            let (doorstep, coins) = (weather.doorstep(latest), Rng::insecure_from_seed(rng.random()));
            // One party runs at a time, and cheaters after the others, so that they hear them first.
            let turn = party + parties * (rng.random_range(0..parties) + usize::from(cheats) * parties);
            if is_sealed {
                let (job, identity) = (job.clone(), Arc::new(identity(party)));
                let update = self.fixture.updates[party].clone();
                let sealed =
                    Party::new(job.clone(), identity.clone(), update, &MemoryLedger::default(), coins);
                let sealed = sealed.unwrap().wrap(|member| Scripted::new(member, job, identity, script));
                network.add(turn, || Ok(doorstep.before(sealed)));
            } else {
                let bare = self.fixture.bare(party, script, coins);
                network.add(turn, || Ok(doorstep.before(bare)));
            }
        }

        let (alters, mut past) = (is_sealed && !self.is_timely, Vec::new());
        let mut link = |transit: Transit| {
            // A relay can also cut a sealed message short, or put one from any link in its place.
            past.extend(alters.then(|| transit.bytes.clone()));
            match rng.random_range(0..if alters { 600 } else { 1 }) {
                1 => *transit.bytes = past.choose(rng).unwrap().clone(),
                2 => transit.bytes.truncate(rng.random_range(0..transit.bytes.len())),
                _ => {}
            }
            weather.carry(&transit)
        };
        network.run(&mut link, &mut |_| true)
    }

    /// While the network keeps time, cheaters can fail a run only as the plan says: by an exit, or where a
    /// product cannot be corrected.
    fn verify(&self, run: &Run<Aggregated>) {
        let failures: Vec<&Failure> = self.honest().filter_map(|party| failure(run, party)).collect();
        let plan = self.fixture.job.plan();
        if !failures.is_empty() && plan.spare_root_members() < plan.tree().size(plan.tree().top()).tolerated {
            let finished =
                run.outcomes.iter().enumerate().filter(|(party, _)| !self.cheaters.contains(party));
            let mut left_out = finished
                .flat_map(|(_, outcome)| outcome.iter().flatten())
                .flat_map(|result| &result.excluded);
            return assert!(
                left_out.all(|party| self.cheaters.contains(party)),
                "a result lacks an honest party"
            );
        }
        if failures.is_empty() || self.fixture.job.plan().on_exit() == OnExit::Continue {
            self.fixture.verify(run, &self.cheaters);
            return;
        }
        assert_eq!(failures.len(), self.honest().count(), "some finished, and some failed: {failures:?}");
        let leavers = |failure: &Failure| match failure {
            Failure::Left { parties } => parties.clone(),
            // Several leavers in a tree give mixed reasons.
            Failure::OthersFailed if self.fixture.job.seating().committees.len() > 1 => Vec::new(),
            _ => panic!("the network kept time: {failures:?}"),
        };
        let named: Vec<usize> = failures.iter().copied().flat_map(leavers).collect();
        assert!(!named.is_empty() && named.iter().all(|party| self.cheaters.contains(party)), "{failures:?}");
    }
}

fn failure(run: &Run<Aggregated>, party: usize) -> Option<&Failure> {
    match run.outcomes[party].as_ref().expect("a party never ended") {
        Ok(_) => None,
        Err(Error::Aggregation(AggregationError::Committee(failure))) => Some(failure),
        Err(error) => panic!("party {party} ended with {error}"),
    }
}

fn schedule(seed: u64, is_timely: bool) -> Paths {
    let rng = &mut StdRng::seed_from_u64(2 * seed + u64::from(is_timely));
    let (trial, tap) = (Trial::new(seed, is_timely, rng), Tap::default());
    let is_sealed = rng.random_ratio(1, 10);
    let run = trial.run(&tap, is_sealed, rng);
    let job = &trial.fixture.job;
    let mut paths = match job.plan().tree().prime {
        Some(field) => {
            Audit::new(&trial, tap.take(), &|committee| job.code(committee).over(field)).check(&run)
        }
        None => Audit::new(&trial, tap.take(), &|committee| job.code(committee)).check(&run),
    };
    let mut values =
        trial.honest().filter_map(|party| Some(&run.outcomes[party].as_ref()?.as_ref().ok()?.value));
    assert!(values.next().is_none_or(|first| values.all(|value| value == first)), "two results");
    if is_timely {
        trial.verify(&run);
    }
    paths.note("sealed channels", is_sealed);
    paths
}

fn timely(seed: u64) -> Paths {
    schedule(seed, true)
}

fn hostile(seed: u64) -> Paths {
    schedule(seed, false)
}

#[test]
fn a_timely_network_withstands_any_mix_of_cheats() {
    sweep(timely, 0..500, &paths::IN_TIME);
}

#[test]
fn a_hostile_network_can_only_stop_a_run() {
    sweep(hostile, 0..500, &[&paths::IN_TIME[..], &paths::OUT_OF_TIME].concat());
}

#[test]
#[ignore = "takes minutes"]
fn many_schedules() {
    sweep(timely, 0..50_000, &[]);
    sweep(hostile, 0..50_000, &[]);
}
