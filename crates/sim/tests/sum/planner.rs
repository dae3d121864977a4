//! The planner's parameters, costs and refusals.

use hushsum::chance::Hypergeometric;
use hushsum::sum::{GraphKind, Plan};
use hushsum::{DType, InputError, Layout, Options, Rule, Seed, Threat};

use crate::{assert_says, compact};

fn plan(parties: usize, values: usize, options: &Options) -> Result<Plan, InputError> {
    Plan::new(Rule::Mean, parties, &Layout::flat(DType::Float32, values), options)
}

fn tenth_may_drop(parties: usize, options: Options) -> Options {
    Options { dropouts: Some(parties / 10), seed: Seed::Beacon, ..options }
}

#[test]
fn traffic_stays_near_the_plain_upload() {
    let expansion = |parties, values: usize, options: &Options| {
        plan(parties, values, options).unwrap().cost().bytes.party_max as f64 / (2 * values) as f64
    };
    let curious = Options { threat: Some(Threat::Curious), ..compact(16, 1.) };
    assert!(expansion(1 << 10, 1 << 20, &curious) <= 1.735);
    assert!(expansion(1 << 10, 1 << 20, &tenth_may_drop(1 << 10, curious)) <= 1.735);
    assert!(expansion(1 << 14, 1 << 24, &tenth_may_drop(1 << 14, compact(16, 1.))) <= 1.89);
}

#[test]
fn thresholds_follow_the_threat_model() {
    let threshold = |faulty, threat| {
        let options = Options { faulty, threat, ..Options::default() };
        Plan::complete(Rule::Sum, 30, &Layout::flat(DType::Float32, 1), &options).unwrap().threshold()
    };
    assert_eq!(threshold(None, None), 20);
    assert_eq!(threshold(Some(0), None), 16);
    assert_eq!(threshold(None, Some(Threat::HonestKeys)), 20);
    assert_eq!(threshold(None, Some(Threat::Curious)), 11);
}

#[test]
fn a_ring_keeps_its_odds() {
    for (parties, seed) in [(1000, Seed::Beacon), (10_000, Seed::Roster), (1_000_000, Seed::Beacon)] {
        let plan =
            plan(parties, 1000, &Options { seed, ..tenth_may_drop(parties, Options::default()) }).unwrap();
        let (ring, degree, witnesses) = (plan.ring().unwrap(), plan.neighbours(), plan.witnesses());
        let risk = |marked, [in_run, among_neighbours, among_witnesses]: [usize; 3]| {
            let above = |parties, drawn, most| Hypergeometric { parties, marked, drawn }.above(most);
            let each = above(parties, ring.run, in_run) + above(parties - 1, degree, among_neighbours);
            parties as f64 * each + above(parties, witnesses, among_witnesses)
        };
        let colluding =
            [ring.most_colluders_in_a_run, plan.threshold() - 1, 2 * plan.quorum() - witnesses - 1];
        assert!(risk(plan.colluders(), colluding) <= 0.5f64.powi(seed.security_bits() as i32));
        let dropping = [
            ring.run - ring.most_colluders_in_a_run - 1,
            degree - plan.threshold(),
            witnesses - plan.quorum(),
        ];
        assert!(risk(plan.dropouts(), dropping) <= 0.5f64.powi(20));

        let complete = plan.on_complete_graph();
        assert_eq!((complete.graph(), complete.neighbours()), (GraphKind::Complete, parties - 1));
        assert!(degree < 700 && plan.cost().bytes.party_max < complete.cost().bytes.party_max);
        assert!(plan.guarantees().iter().any(|sentence| sentence.contains("2^-40")));
    }
}

#[test]
fn bad_settings_say_what_would_fit() {
    let usual = Options::default;
    assert_says(plan(1, 1, &usual()), "at least 2");
    assert_says(plan(10, 1, &Options { dropouts: Some(4), ..usual() }), "at most 3 of 10");
    assert_says(plan(10, 1, &Options { faulty: Some(9), ..usual() }), "at most 8 of 10");
    assert_says(plan(10, 1, &Options { bits: Some(16), ..usual() }), "needs range");
    assert_says(plan(10, 1, &Options { max_weight: Some(0), ..usual() }), "from 1 to");
    assert_says(plan(8, 1, &Options { max_weight: Some(1 << 30), ..compact(40, 1.) }), "room for 31");
    assert_says(
        Plan::new(Rule::Median, 5, &Layout::flat(DType::Float32, 1), &usual()),
        "only the sum or the mean",
    );
}

#[test]
fn integers_take_no_more_bits_than_they_need() {
    let bytes = |dtype, values| {
        Plan::new(Rule::Sum, 4, &Layout::flat(dtype, values), &compact(16, 4.))
            .unwrap()
            .cost()
            .bytes
            .party_max
    };
    let bits = |dtype| (bytes(dtype, 108_000) - bytes(dtype, 100_000)) / 1000;
    assert_eq!(
        [DType::Bool, DType::Int8, DType::Float64, DType::Uint32, DType::Int64].map(bits),
        [3, 10, 18, 34, 64]
    );
}
