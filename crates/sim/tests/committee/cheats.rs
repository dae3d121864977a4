//! With at most `t` cheaters in each committee, all honest parties get one result inside the bracket.

use std::collections::BTreeSet;
use std::time::Duration;

use hushsum::committee::Failure;
use hushsum::committee::internals::PartyId;
use hushsum::{AggregationError, Error, OnExit, Options, Rule};
use hushsum_sim::committee::{Batch, Cheat, Outbound, Role};
use hushsum_sim::generate;
use hushsum_sim::network::{Transit, instant};
use rand::prelude::*;
use strum::VariantArray;

use crate::fixture::{Fixture, NOBODY, Tuning, counted, short_search};

/// A network that takes any time up to the round timeout, and so reorders messages.
fn jittery(fixture: &Fixture) -> impl FnMut(Transit) -> Option<Duration> + use<> {
    let (mut rng, most) = (StdRng::seed_from_u64(fixture.seed), fixture.job.session().timeouts.round);
    move |_| Some(most * rng.random_range(0..=3) / 3)
}

fn run(fixture: &Fixture, cheat: Cheat, cheaters: &[usize]) -> Vec<usize> {
    let role = |party| if cheaters.contains(&party) { Role::Cheat(cheat) } else { Role::Honest };
    let run = if fixture.seed.is_multiple_of(2) {
        fixture.run(role, &mut instant)
    } else {
        fixture.run(role, &mut jittery(fixture))
    };
    fixture.verify(&run, cheaters)
}

#[test]
fn one_committee_withstands_every_cheat() {
    for (&cheat, seed) in Cheat::VARIANTS.iter().flat_map(|cheat| (0..24).map(move |seed| (cheat, seed))) {
        let (parties, faulty) = [(4, 1), (7, 2), (11, 3), (5, 1), (9, 2), (15, 3)][seed as usize % 6];
        let options = if parties > 4 * faulty { short_search(faulty) } else { counted(short_search(faulty)) };
        let tuning =
            Tuning { most_slots: true, large_field: seed % 12 >= 6, two_hops: seed % 4 >= 2, extra_width: 0 };
        let fixture = Fixture::tuned(Rule::Median, generate(parties, 40, seed), &options, tuning, seed);
        // The first seats are the first kings.
        let cheaters = if seed < 12 {
            (0..faulty).collect()
        } else {
            (0..parties).sample(&mut StdRng::seed_from_u64(seed), faulty)
        };
        let excluded = run(&fixture, cheat, &cheaters);
        match cheat {
            Cheat::NonBits | Cheat::OffPolynomial | Cheat::Equivocate | Cheat::WithholdAnswers
                if seed < 12 =>
            {
                assert_eq!(excluded, cheaters, "{cheat}")
            }
            Cheat::BadMasks if parties > 4 * faulty => {
                assert_eq!(BTreeSet::from_iter(excluded), BTreeSet::from_iter(cheaters))
            }
            Cheat::Extreme | Cheat::FalseAccusations | Cheat::WrongShares | Cheat::Favouritism => {
                assert_eq!(excluded, NOBODY, "{cheat}")
            }
            Cheat::Garble if faulty == 1 => {
                assert_eq!(excluded, NOBODY, "a dealer that repairs its dealing counts")
            }
            _ => {}
        }
    }
}

/// Cheaters such that committees at every level have `t` of them.
fn crowd(fixture: &Fixture) -> Vec<usize> {
    let (committees, tolerated) = (&fixture.job.seating().committees, fixture.job.plan().tree().tolerated);
    let cheaters = fixture.crowd(
        committees
            .iter()
            .rev()
            .flat_map(|committee| committee.parties_in(&Vec::from_iter(committee.seats()))),
    );
    let seats = cheaters.iter().flat_map(|&party| fixture.job.seating().places(PartyId(party)));
    assert_eq!(seats.count(), tolerated * committees.len());
    cheaters
}

#[test]
fn a_tree_withstands_cheaters_in_every_committee() {
    let rules = [Rule::Median, Rule::BoundedMean, Rule::Quantile, Rule::Sign];
    for (seed, &cheat) in (0..).zip(Cheat::VARIANTS.iter().chain(&[Cheat::Mixed; 7])) {
        let (rule, (parties, faulty, committees)) =
            (rules[seed / 2 % 4], [(31, 1, 6), (44, 2, 4), (40, 1, 3)][seed % 3]);
        let options = Options {
            committees: Some(committees),
            fanout: Some(3),
            q: (rule == Rule::Quantile).then_some(0.4),
            ..short_search(faulty)
        };
        let options =
            if rule == Rule::Sign { Options { bits: None, range: None, ..options } } else { options };
        let options = if rule != Rule::BoundedMean && seed % 5 == 4 { counted(options) } else { options };
        let tuning = Tuning { most_slots: seed % 2 == 1, two_hops: seed % 3 == 1, ..Tuning::default() };
        let fixture = Fixture::tuned(rule, generate(parties, 70, seed as u64), &options, tuning, seed as u64);
        run(&fixture, cheat, &crowd(&fixture));
    }
}

#[test]
fn one_crash_costs_one_wait() {
    let fixture = Fixture::new(Rule::Median, 5, 10, &Options { bits: Some(12), ..short_search(1) }, 0);
    let crash = |batch: &Batch, messages: &mut Vec<Outbound>| messages.retain(|_| batch.pass.index < 2);
    let run = fixture
        .run(|party| if party == 3 { Role::Script(Box::new(crash)) } else { Role::Honest }, &mut instant);
    assert_eq!(fixture.verify(&run, &[3]), [3]);
    assert!(run.elapsed < 2 * 6 * fixture.job.session().timeouts.round, "{:?}", run.elapsed);
}

#[test]
fn an_exit_in_mid_search_fails_the_run_if_the_plan_says_so() {
    for (parties, committees) in [(5, 1), (24, 4)] {
        let options =
            Options { on_exit: Some(OnExit::Fail), committees: Some(committees), ..short_search(1) };
        let fixture = Fixture::new(Rule::Median, parties, 10, &options, 0);
        let leaving = |pass| {
            let leave = move |batch: &Batch, messages: &mut Vec<Outbound>| {
                messages.retain(|_| batch.pass.index < pass)
            };
            fixture.run(
                |party| if party == 3 { Role::Script(Box::new(leave)) } else { Role::Honest },
                &mut instant,
            )
        };
        assert_eq!(
            fixture.verify(&leaving(0), &[3]),
            [3],
            "a party that was never counted gives nothing away"
        );
        let named =
            Some(Err(Error::Aggregation(AggregationError::Committee(Failure::Left { parties: vec![3] }))));
        assert!(
            leaving(1).outcomes.iter().enumerate().all(|(party, outcome)| party == 3 || *outcome == named)
        );
    }
}

#[test]
fn too_many_absent_parties_fail_cleanly() {
    let fixture = Fixture::new(Rule::Median, 7, 10, &short_search(2), 0);
    let run = fixture.run(|party| if party < 3 { Role::Absent } else { Role::Honest }, &mut instant);
    for outcome in &run.outcomes[3..] {
        assert_eq!(
            outcome.clone().unwrap().unwrap_err().to_string(),
            "only 4 of a committee's 7 members stayed, and it needs 5"
        );
    }
}

#[test]
fn a_seed_repeats_a_run_byte_for_byte() {
    let trace = |seed| {
        let (fixture, mut trace) = (Fixture::new(Rule::Median, 9, 30, &short_search(2), seed), Vec::new());
        let mut link = |transit: Transit| {
            trace.push((transit.now, transit.from, transit.to, transit.bytes.clone()));
            Some(Duration::ZERO)
        };
        fixture.run(|party| if party < 2 { Role::Cheat(Cheat::Mixed) } else { Role::Honest }, &mut link);
        trace
    };
    assert!(trace(1) == trace(1) && trace(1) != trace(2));
}
