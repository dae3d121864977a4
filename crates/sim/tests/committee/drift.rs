//! No rule moves a model unless the parties do.

use std::f64::consts::TAU;

use hushsum::{DType, Inputs, Options, Rule, Tensor, Update, plain};
use hushsum_sim::{Scenario, simulate};
use rand::prelude::*;

use crate::rules::run;

/// One update of standard normal values for each party.
pub fn normal(parties: usize, dim: usize, seed: u64) -> Vec<Update> {
    let rng = &mut StdRng::seed_from_u64(seed);
    let mut draw = || ((-2.0 * rng.random::<f64>().ln()).sqrt() * (TAU * rng.random::<f64>()).cos()) as f32;
    (0..parties).map(|_| Vec::from_iter((0..dim).map(|_| draw())).into()).collect()
}

pub fn floats(update: &Update) -> Vec<f64> {
    update.tensors()[0].to_floats()
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, count), value| (sum + value, count + 1.0));
    sum / count
}

/// Every rule, with each kind of key.
fn rules() -> [(Rule, Options); 6] {
    let with = |bits, range| Options { bits, range, ..Options::default() };
    [
        (Rule::Median, with(None, None)),
        (Rule::Median, with(Some(12), None)),
        (Rule::Median, with(Some(6), Some(8.0))),
        (Rule::Quantile, Options { q: Some(0.3), ..with(Some(6), Some(8.0)) }),
        (Rule::Sign, with(None, None)),
        (Rule::BoundedMean, with(Some(6), Some(8.0))),
    ]
}

/// Always taking the same middle value gives a mean of 0.3, or 0.37 for the sign.
#[test]
fn an_even_number_of_voters_leans_to_neither_side() {
    for (rule, options) in rules().into_iter().filter(|(rule, _)| matches!(rule, Rule::Median | Rule::Sign)) {
        let even = run(rule, options.clone(), Inputs::new(&normal(4, 20_000, 1))).value;
        let scenario = Scenario { options, drop: vec![2], ..Scenario::new(rule) };
        let one_absent = simulate(&scenario, Inputs::new(&normal(5, 20_000, 2))).unwrap().value;
        for drift in [even, one_absent].map(|result| mean(floats(&result))) {
            assert!(drift.abs() < 0.02, "{rule} drifts by {drift}");
        }
    }
}

#[test]
fn a_coordinates_coin_changes_from_round_to_round() {
    let is_upper = |round: usize, id: Option<&str>| {
        let updates = [0, 1, 2, 3].map(|party| Update::from(vec![(round + party) as u8]));
        let median = plain(Rule::Median, Inputs { id, ..Inputs::new(&updates) }, &Options::default());
        floats(&median.unwrap())[0] - round as f64 - 1.0
    };
    let by_inputs = mean((0..200).map(|round| is_upper(round, None)));
    let by_id = mean((0..200).map(|round| is_upper(0, Some(&round.to_string()))));
    assert!([by_inputs, by_id].iter().all(|share| (0.4..0.6).contains(share)), "{by_inputs}, {by_id}");
}

/// Cutting the other bits off loses 4% at 12 bits, and 15% at 10.
#[test]
fn a_short_search_keeps_the_norm() {
    let updates = normal(5, 20_000, 3);
    let norm = |bits| {
        let median = run(Rule::Median, Options { bits, ..Options::default() }, Inputs::new(&updates)).value;
        mean(floats(&median).into_iter().map(|value| value * value)).sqrt()
    };
    let exact = norm(None);
    for (bits, tolerance) in [(12, 0.002), (10, 0.01)] {
        let ratio = norm(Some(bits)) / exact;
        assert!((ratio - 1.0).abs() < tolerance, "{bits} bits give {ratio} of the norm");
    }
}

#[test]
fn what_nobody_changes_stays_exactly() {
    let frozen = [
        ("weights", Tensor::from(vec![0.3f32, -1e-9, 0.0, f32::NEG_INFINITY])),
        ("half", Tensor::from_floats(DType::Bfloat16, &[2], &[0.3, -7.0]).unwrap()),
        ("counters", vec![i64::MAX, i64::MIN, (1 << 60) + 1].into()),
        ("unsigned", vec![u64::MAX, 0].into()),
        ("mask", Tensor::from_bytes(DType::Bool, &[2], vec![1, 0]).unwrap()),
    ];
    let base = Update::new(frozen).unwrap();
    for (rule, options) in rules() {
        let inputs = [(); 4].map(|()| base.clone());
        assert_eq!(
            run(rule, options, Inputs { base: Some(&base), ..Inputs::new(&inputs) }).value,
            base,
            "{rule}"
        );
    }
}

#[test]
fn a_large_counter_moves_by_what_the_parties_added() {
    let (base, updates) = (Update::from(vec![1i64 << 60]), vec![Update::from(vec![(1i64 << 60) + 1]); 4]);
    for rule in [Rule::Sign, Rule::BoundedMean] {
        let inputs = Inputs { base: Some(&base), ..Inputs::new(&updates) };
        assert_eq!(run(rule, Options::default(), inputs).value, updates[0], "{rule}");
    }
}

#[test]
fn tied_weights_are_sent_once_and_equal_copies_stay_equal() {
    let model = |weights: &Update, is_tied: bool| {
        let weights = &weights.tensors()[0];
        let head = if is_tied { weights.clone() } else { weights.to_vec::<f32>().unwrap().into() };
        Update::new([("embedding", weights.clone()), ("head", head)]).unwrap()
    };
    let (weights, base) = (normal(5, 30_000, 4), model(&normal(1, 30_000, 5)[0], false));
    let compact = Options { bits: Some(8), range: Some(8.0), ..Options::default() };
    for (rule, options) in rules().into_iter().chain([(Rule::Mean, compact), (Rule::Sum, Options::default())])
    {
        let [tied, copied] = [true, false].map(|is_tied| {
            let updates = Vec::from_iter(weights.iter().map(|weights| model(weights, is_tied)));
            run(rule, options.clone(), Inputs { base: Some(&base), ..Inputs::new(&updates) })
        });
        assert_eq!(tied.value.layout(), model(&weights[0], true).layout(), "{rule}");
        assert_eq!(copied.value.get("embedding"), copied.value.get("head"), "{rule}");
        assert!(4 * tied.report.bytes.total < 3 * copied.report.bytes.total, "{rule}");
    }
}
