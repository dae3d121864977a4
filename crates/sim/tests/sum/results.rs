//! Right results, or clear errors, for honest clients.

use hushsum::{AggregationError, DType, Element, Error, Inputs, Options, Rule, Tensor, Threat, Update};
use hushsum_sim::{generate, simulate, simulate_with_progress};
use strum::VariantArray;

use crate::{assert_says, compact, floats, run, scenario, sparse};

fn scalars<T: Element>(values: &[T]) -> Vec<Update> {
    values.iter().map(|&value| Update::from(vec![value])).collect()
}

fn one<T: Element>(rule: Rule, values: &[T], weights: &[u64], options: &Options) -> Result<T, Error> {
    let updates = scalars(values);
    let inputs = Inputs { weights: (!weights.is_empty()).then_some(weights), ..Inputs::new(&updates) };
    Ok(run(rule, inputs, options)?.value.tensors()[0].to_vec().unwrap()[0])
}

fn mean<T: Element>(values: &[T], weights: &[u64]) -> Result<T, Error> {
    one(Rule::Mean, values, weights, &Options::default())
}

#[test]
fn ordinary_means_need_no_tuning() {
    assert_eq!(mean(&[9f32, 10., 11.], &[]), Ok(10.));
    assert_eq!(mean(&[3000f32, 4000., 5000.], &[]), Ok(4000.));
    assert_eq!(mean(&[0.5f32; 3], &[60_000; 3]), Ok(0.5));
    assert_eq!(mean(&[1f32, 2., 4.], &[1, 2, 5]), Ok(3.125));
    assert_eq!(mean(&[1000f32, 2000., 4000.], &[1_000_000, 2_000_000, 5_000_000]), Ok(3125.));
    assert_eq!(mean(&[1f32, 1e30, 3.], &[1, 0, 1]), Ok(2.));
    assert_eq!(mean(&[100i64, 200, 300], &[]), Ok(200));
    assert_eq!(mean(&[1u8, 2], &[]), Ok(2));
    (2..=9).for_each(|parties| assert_eq!(mean(&vec![-1f32; parties], &[]), Ok(-1.)));
}

/// The mean of three copies of `values`, and the values that took two words.
fn mean_of_copies(values: &[f32], base: Option<&[f32]>) -> (Vec<f64>, usize) {
    let (updates, base) = (vec![Update::from(values.to_vec()); 3], base.map(|base| base.to_vec().into()));
    let inputs = Inputs { weights: Some(&[1, 1, 2]), base: base.as_ref(), ..Inputs::new(&updates) };
    let simulated = run(Rule::Mean, inputs, &Options::default()).unwrap();
    let hushsum::Plan::Sum(plan) = simulated.report.plan else { panic!("a sum's plan") };
    (floats(&simulated.value), plan.double_values())
}

#[test]
fn tiny_values_keep_their_digits() {
    let sizes = (-20..10).flat_map(|power| [1.2, -7.7].map(|digits| digits * 10f32.powi(power)));
    let values = Vec::from_iter([10002.0, 1.2e-8, 5e-9, 3e-10].into_iter().chain(sizes).cycle().take(3000));
    let exact = Vec::from_iter(values.iter().copied().map(f64::from));
    assert_eq!(mean_of_copies(&values, None), (exact.clone(), 3000));
    assert_eq!(mean_of_copies(&values, Some(&[0.0; 3000])), (exact, 3000));
}

#[test]
fn a_base_sets_the_precision_and_an_ordinary_one_keeps_one_word() {
    let values = floats(&generate(1, 3000, 5)[0]);
    for (size, doubles) in [(30.0, 0), (0.02, 0), (1e-3, 0), (1e-5, 3000), (1e-12, 3000)] {
        let base = Vec::from_iter(values.iter().map(|value| (value * size) as f32));
        let update = Vec::from_iter(base.iter().rev().enumerate().map(|(at, value)| value / (1 + at) as f32));
        let (mean, found) = mean_of_copies(&update, Some(&base));
        let worst = mean
            .iter()
            .zip(update)
            .fold(0.0, |worst, (mean, exact)| (mean - f64::from(exact)).abs().max(worst));
        assert!(found == doubles && worst <= 0.5e-6 * size, "{size}: {found} doubles, off by {worst}");
    }
}

#[test]
fn what_does_not_fit_names_its_cause() {
    assert_says(mean(&[1f32, 1e30, 3.], &[]), "party 1: tensor \"arr_0\" has the value 1.0");
    assert_says(mean(&[1f32, 1e30, 3.], &[]), "with range");
    assert_says(mean(&[1., 2., f32::NAN], &[]), "party 2: tensor \"arr_0\" holds NaN");
    assert_says(mean(&[1f32; 3], &[0; 3]), "all 0");
    assert_says(mean(&[1f32; 3], &[1, u64::MAX, 1]), "scale all weights down");
    assert_says(mean(&[1f32; 3], &[1, 1 << 50, 1]), "max_weight");
    assert_says(mean(&[0, u64::MAX, 0], &[]), "18446744073709551615");
    assert_says(mean(&[0, i64::MIN, 0], &[]), "pass a base");
    assert_says(one(Rule::Sum, &[100i8; 3], &[], &Options::default()), "does not fit its dtype");
    assert_says(
        one(Rule::Sum, &[1f32; 3], &[], &Options { clip: true, ..Options::default() }),
        "needs range",
    );
    assert_says(one(Rule::Sum, &[1f32; 3], &[], &compact(8, 0.5)), "outside the range");
}

#[test]
fn a_range_moves_the_point_and_clips_if_asked() {
    let range = |range, max_weight| Options { range: Some(range), max_weight, ..Options::default() };
    let near = |found: Result<f64, Error>, exact: f64| assert!((found.unwrap() / exact - 1.).abs() < 1e-7);
    near(one(Rule::Mean, &[1e30, 2e30, 3e30], &[], &range(3e30, None)), 2e30);
    near(one(Rule::Mean, &[1e-30, 2e-30, 3e-30], &[], &range(3e-30, None)), 2e-30);
    near(one(Rule::Mean, &[1., 2., 3.], &[5_000_000; 3], &range(4., None)), 2.);
    near(one(Rule::Mean, &[1e6, 2e6, 3e6], &[1 << 50; 3], &range(3e6, Some(1 << 50))), 2e6);
    near(one(Rule::Sum, &[-9., 2., 1e300], &[], &Options { clip: true, ..range(4., None) }), 2.);
}

#[test]
fn the_top_of_the_range_does_not_carry() {
    for (parties, bits) in [(4, 16), (5, 1), (8, 29), (8, 30), (3, 48)] {
        let lowest = 4. / 2f64.powi(bits as i32 - 1) - 4.;
        let updates = vec![Update::from([4., 0., lowest, 0.].repeat(300)); parties];
        assert_eq!(run(Rule::Mean, Inputs::new(&updates), &compact(bits, 4.)).unwrap().value, updates[0]);
    }
    let top = i64::MAX / 4;
    let updates = vec![Update::from(vec![top, 0, -top, 0]); 4];
    let sum = run(Rule::Sum, Inputs::new(&updates), &Options::default()).unwrap().value;
    assert_eq!(sum, Update::from(vec![4 * top, 0, -4 * top, 0]));
}

#[test]
fn compact_rounding_has_no_bias() {
    let step = 1. / 128.;
    let updates = vec![Update::from(vec![0.3 * step; 10_000]); 3];
    let mean = floats(&run(Rule::Mean, Inputs::new(&updates), &compact(8, 1.)).unwrap().value);
    assert!((mean.iter().sum::<f64>() / 1e4 / step - 0.3).abs() < 0.01);
}

#[test]
fn every_dtype_comes_back_and_integers_stay_exact() {
    let model = |party: usize| {
        let tensor = |&dtype: &DType| {
            let far = if dtype.is_float() { -3. } else { (*dtype.integers().start() as f64).max(-1e12) };
            let high = if dtype.is_float() { 4. } else { (*dtype.integers().end() as f64).min(1e12) };
            let values = [far, high, [1., 0., 1.][party]].repeat(400);
            (dtype.to_string(), Tensor::from_floats(dtype, &[400, 3], &values).unwrap())
        };
        let empty = ("empty".into(), Tensor::new::<f32>(&[0, 3], vec![]).unwrap());
        Update::new(DType::VARIANTS.iter().map(tensor).chain([empty])).unwrap()
    };
    let (updates, base) = ([0, 1, 2].map(model), model(1));
    for options in [Options::default(), Options { max_weight: Some(4), ..compact(16, 4.) }] {
        for base in [None, Some(&base)] {
            let done = run(
                Rule::Mean,
                Inputs { updates: &updates, weights: Some(&[4, 2, 2]), base, id: None },
                &options,
            )
            .unwrap();
            assert_eq!(done.value.layout(), updates[0].layout());
            assert_eq!(done.report.max_error, 0.);
        }
    }
}

#[test]
fn a_base_is_taken_off_and_added_back_once() {
    let model = |float: f64, large: u64, small: i8| {
        let floats = Tensor::from(vec![1e15 + float, f64::NEG_INFINITY]);
        Update::new([("f", floats), ("i", vec![u64::MAX - large].into()), ("s", vec![small].into())]).unwrap()
    };
    let (base, updates) = (model(0., 20, 5), [model(1., 19, 6), model(2., 18, 7), model(3., 17, 8)]);
    for options in [Options::default(), compact(16, 4.)] {
        let inputs = Inputs { base: Some(&base), ..Inputs::new(&updates) };
        assert_eq!(run(Rule::Mean, inputs, &options).unwrap().value, updates[1]);
        assert_eq!(run(Rule::Sum, inputs, &options).unwrap().value, model(6., 14, 11));
    }
}

#[test]
fn the_plan_predicts_the_bytes() {
    for &threat in Threat::VARIANTS {
        for (parties, dim, options) in [
            (2, 0, Options::default()),
            (9, 5, Options::default()),
            (40, 100, sparse()),
            (3, 600_000, compact(13, 1.)),
        ] {
            let options = Options { threat: Some(threat), ..options };
            let report = run(Rule::Mean, Inputs::new(&generate(parties, dim, 2)), &options).unwrap().report;
            assert_eq!(report.bytes, report.plan.cost().bytes);
            assert!(report.max_error < if options.bits.is_some() { 3e-4 } else { 1e-7 });
        }
    }
}

#[test]
fn many_clients() {
    let options = Options { faulty: Some(3), dropouts: Some(3), ..Options::default() };
    assert_eq!(one(Rule::Mean, &[0.5f32; 1100], &[], &options), Ok(0.5));
}

#[test]
fn a_run_can_be_interrupted() {
    let (updates, scenario) = (generate(5, 10, 3), scenario(Rule::Sum, &Options::default()));
    let stopped = simulate_with_progress(&scenario, Inputs::new(&updates), &mut |done| done < 0.5);
    assert_eq!(stopped.unwrap_err(), AggregationError::Interrupted.into());
    assert!(simulate(&scenario, Inputs::new(&updates)).is_ok());
}
