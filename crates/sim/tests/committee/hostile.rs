//! Seeded runs in which `t` members of every committee combine cheats at random, in league with the network.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use hushsum::committee::message::round::DEAL;
use hushsum::committee::message::{Confirm, Kind};
use hushsum::committee::{Aggregated, Failure, Job};
use hushsum::crypto::Secret;
use hushsum::{AggregationError, Error, OnExit, Options, Rule, Update, wire};
use hushsum_math::{F, vector};
use hushsum_sim::committee::{Cheat, Cheater, Letter, Scene, Script, bracket};
use hushsum_sim::network::{Link, Run, Transit};
use rand::prelude::*;
use strum::VariantArray;

use crate::stage::{Stage, short_search};
use crate::tap::{Chain, Said, Tap, basis};

struct Trial {
    stage: Stage,
    cheaters: Vec<usize>,
    tap: Tap,
}

impl Trial {
    fn new(seed: u64, on_exit: OnExit, rng: &mut StdRng) -> Self {
        let sizes =
            [(4, 1, 1), (5, 1, 1), (7, 2, 1), (7, 2, 1), (8, 2, 1), (10, 3, 1), (4, 1, 1), (12, 1, 3)];
        let (parties, faulty, committees) = match rng.random_range(0..40) {
            0..3 => (16, 1, 4),
            3 => (21, 2, 3),
            pick => sizes[pick % sizes.len()],
        };
        let fanout = (committees > 1).then_some(if committees == 4 { 2 } else { 3 });
        let options =
            Options { committees: Some(committees), fanout, on_exit: Some(on_exit), ..short_search(faulty) };
        let rule = if rng.random_ratio(1, 6) { Rule::BoundedMean } else { Rule::Median };
        let stage = Stage::new(rule, parties, 60, &options, seed);
        let mut order: Vec<usize> = (0..parties).collect();
        order.shuffle(rng);
        let cheaters = stage.crowd(order);
        Self { stage, cheaters, tap: Tap::default() }
    }

    fn run(&self, rng: &mut StdRng, link: &mut Link) -> Run<Aggregated> {
        let round = self.stage.job.session().timeouts.round;
        let role = |party| {
            let mut scripts = vec![self.tap.listen()];
            if self.cheaters.contains(&party) {
                // In this order, no cheat meets a message that another has made unreadable.
                let count = rng.random_range(1..=3);
                let mut cheats = (1..Cheat::VARIANTS.len() - 1).sample(rng, count);
                cheats.sort();
                for cheat in cheats.into_iter().map(|at| Cheat::VARIANTS[at]) {
                    scripts.push(Box::new(Cheater::new(cheat, &Secret::new(rng.random()))));
                    scripts.extend((cheat != Cheat::Garbage).then(|| self.tap.listen()));
                }
            }
            scripts.push(replay(StdRng::from_rng(rng), round));
            Chain(scripts).role()
        };
        self.stage.run(role, link)
    }

    fn honest(&self, kind: Kind) -> Vec<Said> {
        self.tap.find(|said| said.kind == kind && !self.cheaters.contains(&said.party))
    }

    /// What must hold however the network behaves.
    fn check(&self, run: &Run<Aggregated>) {
        let job = &*self.stage.job;
        assert!(run.outcomes.iter().all(Option::is_some), "a party never ended");

        let (mut confirmers, mut confirms) = (BTreeSet::new(), BTreeMap::new());
        for Said { party, pass, committee, letters, .. } in self.honest(Kind::Confirm) {
            assert!(confirmers.insert((party, committee, pass.index)), "party {party} confirmed twice");
            let confirm: Confirm = wire::decode(&letters[0].body).unwrap();
            *confirms.entry((committee, pass.index, confirm)).or_insert(0) += 1;
        }
        // Only a confirm with this many honest voices can reach a quorum.
        confirms.retain(|&(committee, ..), voices| {
            let honest =
                job.committee(committee).members.iter().filter(|party| !self.cheaters.contains(party));
            *voices + job.plan().tree().tolerated >= honest.count()
        });
        let left_out = |committee, pass| -> Vec<usize> {
            let agreed = confirms.keys().filter(|key| key.0 == committee && key.1 <= pass);
            agreed
                .flat_map(|(.., confirm)| &confirm.excluded)
                .map(|&seat| job.committee(committee).members[seat])
                .collect()
        };

        let sums = [self.honest(Kind::Up), self.honest(Kind::Open)].concat();
        let source = |said: &Said| {
            let receiver = job.committee(said.committee);
            let is_source = |committee| match said.kind {
                Kind::Up => receiver.children.contains(&committee),
                _ => committee == said.committee,
            };
            job.tree().places(said.party).find(|place| is_source(place.committee)).unwrap()
        };
        for said in &sums {
            let (place, pass) = (source(said), said.pass.index);
            for child in job.committee(place.committee).children.clone() {
                let senders =
                    sums.iter().filter(|sum| (source(sum).committee, sum.pass.index) == (child, pass));
                assert!(senders.count() >= job.code(child).dimension(), "a sum lacks a child");
            }
            if job.committee(place.committee).level == 0 {
                let gone =
                    left_out(place.committee, if job.plan().on_exit() == OnExit::Fail { 0 } else { pass });
                let dealers =
                    job.committee(place.committee).members.iter().filter(|party| !gone.contains(party));
                let columns = dealers.map(|&dealer| self.columns(dealer, place.committee, pass, place.seat));
                assert!(is_whole(job, said, columns), "party {} sent a partial sum", said.party);
            }
        }

        let finished = (0..job.plan().parties()).filter(|party| !self.cheaters.contains(party));
        let finished: Vec<(usize, &Aggregated)> = finished
            .filter_map(|party| Some((party, run.outcomes[party].as_ref()?.as_ref().ok()?)))
            .collect();
        let Some(&(_, result)) = finished.first() else { return };
        let gone: Vec<usize> =
            (0..job.plan().tree().levels[0]).flat_map(|base| left_out(base, u32::MAX)).collect();
        for &(party, Aggregated { value, counted, excluded, .. }) in &finished {
            let named = left_out(job.tree().places(party).next().unwrap().committee, u32::MAX);
            assert_eq!(BTreeSet::from_iter(excluded), BTreeSet::from_iter(&named));
            assert!(*value == result.value && *counted == job.plan().parties() - gone.len());
        }
        let counted = self.stage.updates.iter().enumerate();
        let counted: Vec<&Update> = counted
            .filter(|(party, _)| !gone.contains(party) && !self.cheaters.contains(party))
            .map(|pair| pair.1)
            .collect();
        assert!(bracket::distance(job.plan(), &counted, None, &result.value) <= 0.25);
    }

    /// Each column that a dealer has made for a seat, whether it sent it or not.
    fn columns(&self, dealer: usize, committee: usize, pass: u32, seat: usize) -> Vec<Vec<F>> {
        let (job, wanted) = (&self.stage.job, (dealer, committee, pass, Kind::Round(DEAL)));
        let dealings =
            self.tap.find(|said| (said.party, said.committee, said.pass.index, said.kind) == wanted);
        let column = |said: &Said| {
            let (code, columns) = (job.code(committee), said.columns(job));
            let sent = columns.iter().find(|column| column.0 == seat).map(|column| column.1.clone());
            sent.or_else(|| {
                let basis = basis(&code, columns.iter().map(|(seat, column, _)| (*seat, &column[..])))?;
                Some(code.encode(&basis, columns[0].1.len(), [seat]).to_vec())
            })
        };
        let mut columns: Vec<Vec<F>> = dealings.iter().filter_map(column).collect();
        columns.dedup();
        columns
    }
}

/// Whether the shares that were sent are the sum of one column from each dealer. Cheats spoil a
/// dealing's first row, so that one proves nothing.
fn is_whole(job: &Job, said: &Said, dealers: impl Iterator<Item = Vec<Vec<F>>>) -> bool {
    let (tally, shares) = (job.tally(said.pass), said.shares(job).0);
    let sums = dealers.fold(vec![vec![F::ZERO; tally.bit_rows()]], |sums, columns| {
        let pairs = sums.iter().flat_map(|sum| columns.iter().map(move |column| (sum.clone(), column)));
        let add = |(mut sum, column): (Vec<F>, &Vec<F>)| {
            vector::add(&mut sum[1..], &column[1..]);
            sum
        };
        pairs.map(add).collect()
    });
    assert!(shares[1] != F::ZERO);
    sums.iter().any(|sum| tally.compress(sum)[1..] == shares[1..])
}

/// Channels let replays through, so a relay's are the same as messages that are sent again.
fn replay(mut rng: StdRng, round: Duration) -> Box<dyn Script> {
    Box::new(move |_: &Scene, letters: &mut Vec<Letter>| {
        let again = letters.choose(&mut rng).cloned().filter(|_| rng.random_ratio(1, 4));
        letters.extend(
            again.map(|letter| Letter { delay: letter.delay + round * rng.random_range(0..9), ..letter }),
        );
    })
}

/// Returns whether some honest party finished.
fn on_a_hostile_network(seed: u64) -> bool {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut trial =
        Trial::new(seed, if seed.is_multiple_of(4) { OnExit::Fail } else { OnExit::Continue }, rng);
    let (parties, round) = (trial.stage.updates.len(), trial.stage.job.session().timeouts.round);
    // Fewer cheaters leave room for honest parties to be left out of a run that finishes.
    trial.cheaters.truncate(if seed.is_multiple_of(3) { trial.cheaters.len() / 2 } else { parties });
    // Faults in ten thousand messages, and in those of one victim.
    let (rate, victims_rate) = (*[0, 10, 50, 300].choose(rng).unwrap(), *[0, 300, 2000].choose(rng).unwrap());
    let (victim, side): (_, Vec<bool>) =
        (rng.random_range(0..parties), rng.random_iter().take(parties).collect());
    let split_at = round * rng.random_range(0..60);
    let (split, heals) = (split_at..split_at + round * rng.random_range(0..8), rng.random::<bool>());
    let (mut dice, mut past) = (StdRng::from_rng(rng), Vec::<Vec<u8>>::new());
    let mut link = |Transit { now, from, to, bytes }: Transit| {
        let usual = round * dice.random_range(0..=2) / 2;
        past.push(bytes.clone());
        if trial.cheaters.contains(&from) || trial.cheaters.contains(&to) {
            return Some(Duration::ZERO);
        }
        if split.contains(&now) && side[from] != side[to] {
            return heals.then(|| split.end - now + usual);
        }
        if !dice.random_ratio(rate + if [from, to].contains(&victim) { victims_rate } else { 0 }, 10_000) {
            return Some(usual);
        }
        match dice.random_range(0..6) {
            0 => return None,
            1 => *bytes = past.choose(&mut dice).unwrap().clone(),
            2 => bytes.truncate(dice.random_range(0..bytes.len())),
            _ => return Some(round * dice.random_range(2..12)),
        }
        Some(usual)
    };
    let run = trial.run(rng, &mut link);
    trial.check(&run);
    (0..parties).any(|party| !trial.cheaters.contains(&party) && matches!(run.outcomes[party], Some(Ok(_))))
}

fn on_a_timely_network(seed: u64) {
    let rng = &mut StdRng::seed_from_u64(!seed);
    let trial = Trial::new(seed, if seed.is_multiple_of(2) { OnExit::Fail } else { OnExit::Continue }, rng);
    let (parties, round) = (trial.stage.updates.len(), trial.stage.job.session().timeouts.round);
    // The extremes strain the timers most: each link is always slow, always instant, or anything.
    let habits: Vec<u32> = (0..parties * parties).map(|_| rng.random_range(0..3)).collect();
    let (mut dice, late) = (StdRng::from_rng(rng), *[0, 1, 20].choose(rng).unwrap());
    let mut link = |Transit { from, to, .. }: Transit| {
        let is_late = trial.cheaters.contains(&from) && dice.random_ratio(late, 100);
        let most = if is_late { 6 } else { 1 };
        Some(round * [0, 1, dice.random_range(0..=most)][habits[from * parties + to] as usize])
    };
    let run = trial.run(rng, &mut link);
    trial.check(&run);
    let left = |party: usize| match &run.outcomes[party] {
        Some(Err(Error::Aggregation(AggregationError::Committee(Failure::Left { parties })))) => {
            Some(parties)
        }
        _ => None,
    };
    let honest = || (0..parties).filter(|party| !trial.cheaters.contains(party));
    if honest().any(|party| left(party).is_some()) {
        assert!(honest().all(|party| matches!(run.outcomes[party], Some(Err(_)))));
        assert!(honest().filter_map(left).flatten().all(|party| trial.cheaters.contains(party)));
    } else {
        trial.stage.verify(&run, &trial.cheaters);
    }
}

/// Runs every seed, and names those that fail.
fn sweep(seeds: std::ops::Range<u64>, trial: impl Fn(u64) + std::panic::RefUnwindSafe) {
    let failed: Vec<u64> = seeds.filter(|&seed| std::panic::catch_unwind(|| trial(seed)).is_err()).collect();
    assert_eq!(failed, [0u64; 0], "these seeds failed");
}

fn hostile_sweep(seeds: std::ops::Range<u64>) {
    let (finished, all) = (std::sync::Mutex::new(0), seeds.clone().count());
    sweep(seeds, |seed| {
        let done = on_a_hostile_network(seed);
        *finished.lock().unwrap() += usize::from(done);
    });
    let finished = finished.into_inner().unwrap();
    println!("{finished} of {all} runs finished");
    assert!(
        (all / 5..all * 9 / 10).contains(&finished),
        "too mild or too harsh a network: {finished} of {all}"
    );
}

#[test]
fn a_hostile_network_can_only_stop_a_run() {
    hostile_sweep(0..50);
}

#[test]
fn a_timely_network_withstands_any_mix_of_cheats() {
    sweep(0..40, on_a_timely_network);
}

#[test]
#[ignore = "takes minutes"]
fn thousands_of_seeds() {
    hostile_sweep(50..1800);
    sweep(40..1300, on_a_timely_network);
}
