//! The planner's trees are safe, small, and cost what it says.

use hushsum::committee::Plan;
use hushsum::{DType, Inputs, Layout, OnExit, Options, Reveal, Rule, Seed};
use hushsum_sim::{Scenario, generate, simulate};

fn ten_steps(faulty: usize) -> Options {
    Options {
        faulty: Some(faulty),
        bits: Some(10),
        range: Some(1.0),
        seed: Seed::Beacon,
        ..Options::default()
    }
}

fn plan(parties: usize, dim: usize, options: &Options) -> Result<Plan, String> {
    Plan::new(Rule::Median, parties, &Layout::flat(DType::Float32, dim), options)
        .map_err(|error| error.to_string())
}

#[test]
fn the_busiest_party_meets_the_traffic_targets() {
    let (hidden, counts) = (Reveal::Result, Reveal::Counts);
    for (parties, faulty, reveal, dim, most) in [
        (5, 1, hidden, 1_000_000, 120_000_000),
        (10, 2, hidden, 1_000_000, 330_000_000),
        (16, 3, hidden, 1_000_000, 280_000_000),
        (100, 20, hidden, 1_000_000, 360_000_000),
        (100, 24, hidden, 1_000_000, 1_700_000_000),
        (100, 24, counts, 1_000_000, 150_000_000),
        (1_000_000, 100_000, hidden, 1, 50_000_000),
        (1_000_000, 100_000, counts, 1_000_000, 1_000_000_000),
    ] {
        let options = Options { reveal: Some(reveal), on_exit: Some(OnExit::Fail), ..ten_steps(faulty) };
        let plan = plan(parties, dim, &options).unwrap();
        assert!(plan.cost().bytes.party_max <= most, "{:?}", plan.cost());
        assert!(plan.failure_probability() <= 0.5f64.powi(40));
    }
}

#[test]
fn the_predicted_bytes_are_within_two_percent_of_a_run() {
    let tree = |faulty, committees, fanout| Options {
        committees: Some(committees),
        fanout,
        bits: Some(4),
        ..ten_steps(faulty)
    };
    for (rule, parties, dim, options) in [
        (Rule::Median, 4, 1, Options::default()),
        (Rule::Median, 13, 5000, ten_steps(3)),
        (Rule::Median, 5, 300_000, Options { bits: Some(2), ..ten_steps(1) }),
        (Rule::Median, 8, 3000, ten_steps(1)),
        (Rule::Median, 7, 500, Options { on_exit: Some(OnExit::Fail), ..Options::default() }),
        (Rule::Median, 20, 30_000, Options { reveal: Some(Reveal::Counts), ..ten_steps(4) }),
        (Rule::Median, 96, 3000, Options { reveal: Some(Reveal::Counts), ..tree(2, 8, Some(2)) }),
        (Rule::Sign, 30, 40_000, Options::default()),
        (Rule::BoundedMean, 10, 70_000, Options::default()),
        (Rule::Median, 60, 1, tree(2, 6, None)),
        (Rule::Median, 96, 3000, tree(2, 8, Some(2))),
        (Rule::Median, 101, 3000, tree(3, 5, None)),
        (Rule::BoundedMean, 90, 500, tree(1, 9, Some(3))),
        (Rule::Median, 300, 100, Options { bits: Some(2), ..ten_steps(6) }),
    ] {
        let scenario = Scenario { options, repeat: Some(1), ..Scenario::new(rule) };
        let report = simulate(&scenario, Inputs::new(&generate(parties, dim, 0))).unwrap().report;
        let cost = report.plan.cost();
        for (planned, measured) in
            [(cost.bytes.party_max, report.bytes.party_max), (cost.bytes.total, report.bytes.total)]
        {
            assert!(
                planned.abs_diff(measured) * 50 <= measured,
                "{planned} for {measured} in {:?}",
                report.plan
            );
        }
        assert_eq!(cost.rounds, report.rounds);
    }
}

#[test]
fn a_sampled_run_gives_the_full_runs_result_and_busiest_bytes() {
    for (rule, dim, committees) in
        [(Rule::Median, 1, 27), (Rule::Median, 200, 9), (Rule::BoundedMean, 30, 20), (Rule::Median, 9, 1)]
    {
        let options =
            Options { committees: Some(committees), fanout: Some(3), bits: Some(4), ..ten_steps(2) };
        let updates = generate(9 * committees, dim, 0);
        let [full, sampled] = [false, true].map(|sampled| {
            let scenario =
                Scenario { options: options.clone(), sampled, repeat: Some(1), ..Scenario::new(rule) };
            simulate(&scenario, Inputs::new(&updates)).unwrap()
        });
        assert_eq!((sampled.value, sampled.report.rounds), (full.value, full.report.rounds));
        let [whole, part] = [full.report.bytes, sampled.report.bytes];
        // A party whose seats lie on one path has a few peers less, which shows in committees this small.
        assert!(whole.party_max.abs_diff(part.party_max) * 10 <= whole.party_max, "{whole:?} {part:?}");
        assert_eq!(part.total < whole.total, committees > 1);
        assert!(full.report.sampled.is_none() && sampled.report.sampled.is_some());
    }
}

#[test]
fn a_seed_that_can_be_ground_gets_larger_committees() {
    let [beacon, roster] = [Seed::Beacon, Seed::Roster]
        .map(|seed| plan(100_000, 1, &Options { seed, ..ten_steps(10_000) }).unwrap());
    assert!(
        roster.failure_probability() <= 0.5f64.powi(104) && beacon.failure_probability() > 0.5f64.powi(104)
    );
    assert!(roster.tree().members(0)[0] > 2 * beacon.tree().members(0)[0]);
}

#[test]
fn an_impossible_request_says_what_would_fit() {
    assert_eq!(
        plan(10, 1, &ten_steps(4)).unwrap_err(),
        "faulty 4 does not fit: 10 parties tolerate at most 3; 4 would need 13 parties"
    );
    assert!(plan(3, 1, &Options::default()).unwrap_err().contains("at least 4 parties"));
    for (parties, committees) in [(1_000_000, None), (1000, Some(5))] {
        let with = |faulty| plan(parties, 1, &Options { committees, ..ten_steps(faulty) });
        let error = with(parties / 3).unwrap_err();
        let most: usize = error.split("at most ").nth(1).unwrap().split(';').next().unwrap().parse().unwrap();
        assert!(with(most).is_ok() && with(most + most / 100 + 1).is_err(), "{error}");
    }
}
