//! A party that leaves in mid-search gives no more away than one that stays.

use std::collections::BTreeMap;

use hushsum::{Options, Rule, Tensor, Update};
use hushsum_sim::committee::{Batch, Outbound, Role};
use hushsum_sim::network::instant;
use rand::prelude::*;

use crate::drift::{floats, mean, normal};
use crate::fixture::Fixture;

/// The others' result, if party 0 falls silent before it deals in this step.
fn without_the_first_from(fixture: &Fixture, step: u32) -> Update {
    let leave =
        move |batch: &Batch, messages: &mut Vec<Outbound>| messages.retain(|_| batch.pass.index < step);
    let run = fixture
        .run(|party| if party == 0 { Role::Script(Box::new(leave)) } else { Role::Honest }, &mut instant);
    fixture.verify(&run, &[0]);
    run.outcomes[1].clone().unwrap().unwrap().value
}

/// The share of the variance of `secrets` that is explained by knowing the group of each.
fn explained<G: Ord>(secrets: &[f64], groups: impl Iterator<Item = G>) -> f64 {
    let mut grouped = BTreeMap::<G, Vec<f64>>::new();
    groups.zip(secrets).for_each(|(group, &secret)| grouped.entry(group).or_default().push(secret));
    let spread = |values: &[f64]| {
        let centre = mean(values.iter().copied());
        values.iter().map(|value| (value - centre).powi(2)).sum::<f64>()
    };
    1.0 - grouped.values().map(|values| spread(values)).sum::<f64>() / spread(secrets)
}

/// The most that the result explains of the leaver's variance, over these steps for it to leave in.
///
/// An observer uses the size of the result, and the bits that were found after the exit: if one vote goes missing,
/// they run to an end of the interval on the leaver's side. Without the last vote, that explains 0.6.
fn most_explained(deviation: f32, steps: &[u32]) -> f64 {
    let scaled =
        |update: Update| Vec::from_iter(floats(&update).into_iter().map(|x| x as f32 * deviation)).into();
    let updates = normal(5, 20_000, 1).into_iter().map(scaled).collect();
    let fixture = Fixture::packed(Rule::Median, updates, &Options::default(), 1);
    let share = |&step: &u32| {
        let result: Vec<f32> = without_the_first_from(&fixture, step).tensors()[0].to_vec().unwrap();
        let group = |value: &f32| {
            let later = u32::MAX.checked_shr(step).unwrap_or(0);
            let bits = value.to_bits() & later;
            ((value / deviation * 4.0).round() as i32, value.is_sign_negative(), bits == 0, bits == later)
        };
        let share = explained(&floats(&fixture.updates[0]), result.iter().map(group));
        println!("deviation {deviation}, an exit before step {step}: the result explains {share:.3}");
        share
    };
    steps.iter().map(share).fold(0.0, f64::max)
}

/// It explains 0.14 of a party that stays.
#[test]
fn the_result_explains_little_of_a_leavers_update() {
    assert!(most_explained(1.0, &[1, 5, 8, 9, 10, 12, 16, 24, 32]) <= 0.16);
    assert!(most_explained(0.03, &[6, 9, 10, 12, 16]) <= 0.25);
    // The worst case: the search is at the exponent, and an end of its interval lies amid the results.
    assert!(most_explained(0.03, &[7, 8]) <= 0.27);
}

/// Unsigned integers are their own keys. Those of 8 bits end before those of 16, so the last vote must outlast
/// a change in the rows.
#[test]
fn the_search_goes_on_as_if_the_leaver_stood_at_an_end_of_the_interval() {
    let rng = &mut StdRng::seed_from_u64(2);
    let tree = Options { faulty: Some(1), committees: Some(3), ..Options::default() };
    for (parties, options) in [(7, Options::default()), (15, tree)] {
        let mut update = || {
            let narrow = Tensor::from(rng.random_iter().take(50).collect::<Vec<u8>>());
            Update::new([
                ("narrow", narrow),
                ("wide", rng.random_iter().take(41).collect::<Vec<u16>>().into()),
            ])
        };
        let fixture =
            Fixture::packed(Rule::Median, (0..parties).map(|_| update().unwrap()).collect(), &options, 2);
        assert!(fixture.job.plan().tree().slots > 1);
        for step in [1, 3, 7, 8, 9, 15] {
            let result = without_the_first_from(&fixture, step);
            for (index, tensor) in result.tensors().iter().enumerate() {
                let inputs =
                    Vec::from_iter(fixture.updates.iter().map(|update| update.tensors()[index].to_floats()));
                let undecided = tensor.dtype().bits().saturating_sub(step);
                let expected = |at: usize| {
                    with_the_first_at_an_end(inputs.iter().map(|keys| keys[at] as u32).collect(), undecided)
                };
                assert_eq!(
                    tensor.to_floats(),
                    Vec::from_iter((0..tensor.len()).map(expected)),
                    "step {step}"
                );
            }
        }
    }
}

/// The median, if the first key moves to an end of the last interval in which it voted, when this many bits
/// were `undecided` afterwards.
fn with_the_first_at_an_end(mut keys: Vec<u32>, undecided: u32) -> f64 {
    let median = |mut keys: Vec<u32>| {
        keys.sort_unstable();
        keys[keys.len() / 2]
    };
    let (truth, span) = (median(keys.clone()), (1 << undecided) - 1);
    let (low, high) = (truth & !span, truth | span);
    let last_pivot = truth & !(1 << undecided) | span;
    keys[0] = if keys[0] <= last_pivot { low } else { high };
    f64::from(if undecided == 0 { truth } else { median(keys).clamp(low, high) })
}
