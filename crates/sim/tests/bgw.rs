//! The paper's engine, against the batched one, the rules in the clear, its cheaters and its cost model.

use hushsum::committee::internals::PartyId;
use hushsum::committee::{Failure, Job, Plan};
use hushsum::{
    AggregationError, DType, Error, Identity, Inputs, Layout, OnExit, Options, Rng, Roster, Rule, Seed,
    Session, Tensor, Update, plain,
};
use hushsum_sim::committee::Cheat;
use hushsum_sim::{Engine, Scenario, Simulated, bgw, generate, simulate, simulate_with_progress};
use rand::prelude::*;
use strum::VariantArray;

const BEACON: [u8; 32] = [3; 32];

/// Parties, leaf committees and the faults that each tolerates.
type Network = (usize, usize, usize);

const SINGLE: Network = (9, 1, 2);
const FOUR_LEVELS: Network = (40, 8, 1);
const UNEVEN: Network = (38, 4, 2);

/// Four steps of linear search, which resolve values to 1/16.
fn scenario((_, committees, faulty): Network) -> Scenario {
    let options = Options {
        faulty: Some(faulty),
        committees: Some(committees),
        fanout: Some(2),
        bits: Some(4),
        range: Some(1.0),
        seed: Seed::Beacon,
        ..Options::default()
    };
    Scenario {
        options,
        engine: Engine::Bgw,
        beacon: Some(BEACON),
        repeat: Some(1),
        ..Scenario::new(Rule::Median)
    }
}

fn plan(scenario: &Scenario, updates: &[Update]) -> Plan {
    bgw::plan(scenario.rule, updates.len(), &updates[0].layout(), &scenario.options).unwrap()
}

fn run(scenario: &Scenario, updates: &[Update]) -> Simulated {
    simulate(scenario, Inputs::new(updates)).unwrap_or_else(|error| panic!("{scenario:?}: {error}"))
}

fn cheating(network: Network, cheat: Cheat, cheaters: &[usize]) -> Scenario {
    Scenario { cheat: Some(cheat.to_string()), cheaters: cheaters.to_vec(), ..scenario(network) }
}

/// Parties that fill exactly `t` seats of every committee, as the first repeatable run seats them.
fn worst_cheaters(plan: &Plan, layout: Layout) -> Vec<usize> {
    let keys = &mut Rng::insecure_from_seed(0);
    let roster =
        Roster::new((0..plan.parties()).map(|_| Identity::generate(keys).public()).collect()).unwrap();
    let job =
        Job::new(plan.clone(), Session { beacon: Some(BEACON), ..Session::new("", roster, layout) }).unwrap();
    let tree = job.seating();
    let (mut order, rng) = ((0..plan.parties()).collect::<Vec<_>>(), &mut StdRng::seed_from_u64(0));
    let attempt = |_| {
        let (mut room, mut cheaters) = (vec![plan.tree().tolerated; tree.committees.len()], Vec::new());
        order.shuffle(rng);
        for &party in &order {
            if tree.places(PartyId(party)).all(|place| room[place.committee] > 0) {
                tree.places(PartyId(party)).for_each(|place| room[place.committee] -= 1);
                cheaters.push(party);
            }
        }
        room.iter().all(|&left| left == 0).then_some(cheaters)
    };
    (0..1000).find_map(attempt).unwrap()
}

#[test]
fn it_equals_the_batched_engine_and_the_rule_in_the_clear() {
    for network in [SINGLE, FOUR_LEVELS, UNEVEN] {
        let (updates, linear) = (generate(network.0, 70, 1), scenario(network));
        let rules = [
            (Rule::Median, linear.options.clone()),
            (Rule::Quantile, Options { q: Some(0.7), range: None, bits: Some(11), ..linear.options.clone() }),
            (Rule::Sign, Options { bits: None, range: None, ..linear.options.clone() }),
        ];
        for (rule, options) in rules {
            let expected = plain(rule, Inputs::new(&updates), &options).unwrap();
            for engine in [Engine::Bgw, Engine::Batched] {
                let scenario = Scenario { rule, engine, options: options.clone(), ..linear.clone() };
                assert!(run(&scenario, &updates).value == expected, "{scenario:?}");
            }
        }
    }
}

#[test]
fn by_default_it_finds_the_exact_median_of_any_dtypes() {
    let update = |floats: &Update| {
        let values = floats.tensors()[0].to_floats();
        let tensor = |dtype: DType| {
            let whole: Vec<f64> = values.iter().map(|value| (value * 100.0).round()).collect();
            (dtype.to_string(), Tensor::from_floats(dtype, &[5], &whole).unwrap())
        };
        Update::new([DType::Int8, DType::Float32, DType::Float16].map(tensor)).unwrap()
    };
    let updates: Vec<Update> = generate(6, 5, 2).iter().map(update).collect();
    let Simulated { value, report } =
        run(&Scenario { engine: Engine::Bgw, ..Scenario::new(Rule::Median) }, &updates);
    assert!(value == plain(Rule::Median, Inputs::new(&updates), &Options::default()).unwrap());
    assert_eq!(report.max_error, 0.0);
    assert_eq!(report.bytes, report.plan.cost().bytes);
}

#[test]
fn both_engines_treat_dropouts_and_cheaters_alike() {
    for network in [SINGLE, UNEVEN] {
        let updates = generate(network.0, 40, 3);
        let dropped = |drop: &[usize]| Scenario { drop: drop.to_vec(), ..scenario(network) };
        let cheats = [Cheat::Extreme, Cheat::NonBits, Cheat::WrongShares]
            .map(|cheat| cheating(network, cheat, &[1, 6]));
        for scenario in [dropped(&[4]), dropped(&[0, 5])].into_iter().chain(cheats) {
            let (bgw, batched) = (
                run(&scenario, &updates),
                run(&Scenario { engine: Engine::Batched, ..scenario.clone() }, &updates),
            );
            assert!(bgw.value == batched.value, "{scenario:?}");
            assert_eq!(bgw.report.included, batched.report.included, "{scenario:?}");
        }
    }
}

#[test]
fn cheaters_in_every_committee_keep_to_the_bracket() {
    for (network, repeats) in [(SINGLE, 3), (FOUR_LEVELS, 1), (UNEVEN, 1)] {
        let updates = generate(network.0, 16, 4);
        let (cheaters, honest) = (
            worst_cheaters(&plan(&scenario(network), &updates), updates[0].layout()),
            run(&scenario(network), &updates),
        );
        for (&cheat, repeat) in
            Cheat::VARIANTS.iter().flat_map(|cheat| (0..repeats).map(move |repeat| (cheat, repeat)))
        {
            let scenario = Scenario { repeat: Some(repeat), ..cheating(network, cheat, &cheaters) };
            let Simulated { value, report } = run(&scenario, &updates);
            assert!(report.max_error <= 1.0 / 16.0, "{scenario:?}: {}", report.max_error);
            let left_out: Vec<usize> =
                (0..network.0).filter(|party| !report.included.contains(party)).collect();
            assert!(left_out.iter().all(|party| cheaters.contains(party)), "{scenario:?}: {left_out:?}");
            match cheat {
                // Where t is 1, the seat that a dealer picks on may be its own.
                Cheat::OffPolynomial | Cheat::Equivocate | Cheat::WithholdAnswers if network.2 == 1 => {}
                Cheat::NonBits | Cheat::OffPolynomial | Cheat::Equivocate | Cheat::WithholdAnswers => {
                    assert_eq!(left_out.len(), cheaters.len(), "{scenario:?}");
                }
                // Whatever these do is repaired, so that their own votes count too.
                Cheat::Garble | Cheat::FalseAccusations | Cheat::WrongShares | Cheat::Lies => {
                    assert!(left_out.is_empty() && value == honest.value, "{scenario:?}");
                    assert_eq!(
                        report.rounds > honest.report.rounds,
                        cheat != Cheat::WrongShares,
                        "{scenario:?}"
                    );
                }
                _ => {}
            }
        }
    }
}

#[test]
fn one_fault_too_many_fails_the_run() {
    let updates = generate(SINGLE.0, 16, 5);
    let failure = |scenario: Scenario| match simulate(&scenario, Inputs::new(&updates)) {
        Err(Error::Aggregation(AggregationError::Committee(failure))) => failure,
        other => panic!("{scenario:?}: {other:?}"),
    };
    let three = [0, 1, 2];
    let too_few = Failure::TooFew { stayed: 6, members: 9, needed: 7 };
    assert_eq!(failure(Scenario { drop: three.into(), ..scenario(SINGLE) }), too_few);
    assert_eq!(failure(cheating(SINGLE, Cheat::WrongShares, &three)), Failure::NoVerdict);
    let too_many = Failure::TooManyExcluded { parties: three.into(), tolerated: 2 };
    assert_eq!(failure(cheating(SINGLE, Cheat::NonBits, &three)), too_many);
}

#[test]
fn an_exit_in_mid_search_fails_the_run_if_the_plan_says_so() {
    let (updates, mut scenario) = (generate(SINGLE.0, 4, 6), cheating(SINGLE, Cheat::Silence, &[3]));
    scenario.options.on_exit = Some(OnExit::Fail);
    let outcomes = (0..8).map(|repeat| {
        simulate(&Scenario { repeat: Some(repeat), ..scenario.clone() }, Inputs::new(&updates))
    });
    let errors: Vec<Error> = outcomes.filter_map(Result::err).collect();
    let left = Error::from(AggregationError::from(Failure::Left { parties: vec![3] }));
    assert!(!errors.is_empty() && errors.iter().all(|error| *error == left), "{errors:?}");
}

#[test]
fn the_caller_can_stop_it() {
    let stopped =
        simulate_with_progress(&scenario(SINGLE), Inputs::new(&generate(9, 4, 7)), &mut |done| done < 0.5);
    assert_eq!(stopped.unwrap_err(), AggregationError::Interrupted.into());
}

#[test]
fn the_cost_model_is_within_two_percent_of_a_run() {
    for (network, dim) in [((13, 1, 3), 1), ((20, 1, 1), 9), (FOUR_LEVELS, 1), (UNEVEN, 33), ((63, 7, 2), 5)]
    {
        let (updates, scenario) = (generate(network.0, dim, 8), scenario(network));
        let (planned, report) = (plan(&scenario, &updates).cost(), run(&scenario, &updates).report);
        assert_eq!(planned.rounds, report.rounds);
        for (planned, measured) in
            [(planned.bytes.party_max, report.bytes.party_max), (planned.bytes.total, report.bytes.total)]
        {
            assert!(
                planned.abs_diff(measured) * 50 <= measured,
                "{network:?}: planned {planned}, measured {measured}"
            );
        }
    }
}

#[test]
fn a_million_parties_are_planned_but_not_run() {
    let options = Options {
        faulty: Some(100_000),
        bits: Some(10),
        range: Some(1.0),
        seed: Seed::Beacon,
        ..Options::default()
    };
    let plan = bgw::plan(Rule::Median, 1_000_000, &Layout::flat(DType::Float32, 1), &options).unwrap();
    let (tree, busiest) = (plan.tree(), plan.cost().bytes.party_max);
    assert!(4 * tree.tolerated < tree.members(0)[0].min(tree.upper_members) && tree.slots == 1, "{tree:?}");
    assert!(plan.failure_probability() <= 0.5f64.powi(40));
    let others = plan.alternatives();
    assert!(
        100 * busiest < others.one_committee && 100 * others.one_committee < others.all_to_all,
        "{others:?}"
    );
    let guarantees = plan.guarantees().concat();
    assert!(guarantees.contains("ideal broadcast") && !guarantees.contains("control the network"));
    assert!(bgw::check_size(&plan).is_err());
}

#[test]
fn refusals_say_what_would_fit() {
    let refusal = |rule, parties, dim, faulty| {
        let (layout, options) = (Layout::flat(DType::Float32, dim), Options { faulty, ..Options::default() });
        bgw::plan(rule, parties, &layout, &options)
            .and_then(|plan| bgw::check_size(&plan))
            .err()
            .map(|error| error.to_string())
    };
    assert!(refusal(Rule::BoundedMean, 9, 1, None).unwrap().contains("median, quantile and sign"));
    assert!(refusal(Rule::Median, 4, 1, None).unwrap().contains("at least 5 parties"));
    assert!(refusal(Rule::Median, 12, 1, Some(3)).unwrap().contains("at most 2; 3 would need 13 parties"));

    let too_large = refusal(Rule::Median, 13, 200_000, None).unwrap();
    let fitting: Vec<usize> = too_large.split(' ').filter_map(|word| word.parse().ok()).collect();
    let [values, parties] = fitting[..] else { panic!("{too_large}") };
    let fits = |parties, dim| refusal(Rule::Median, parties, dim, None).is_none();
    assert!(fits(13, values) && !fits(13, values + 1), "{too_large}");
    assert!(fits(parties, 200_000) && !fits(parties + 1, 200_000), "{too_large}");
}
