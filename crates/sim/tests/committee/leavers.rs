//! A party that leaves in mid-search gives no more away than one that stays.

use std::collections::BTreeMap;

use hushsum::committee::internals::Kind;
use hushsum::committee::internals::round::DEAL;
use hushsum::{Inputs, Options, Rule, Tensor, Update, plain};
use hushsum_sim::committee::{Batch, Outbound, Role};
use hushsum_sim::network::instant;
use rand::prelude::*;

use crate::drift::{floats, mean, normal};
use crate::fixture::{Fixture, counted};
use crate::tap::attack;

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
    // Here an end of the interval lies amid the results after 7 steps. A last vote alone would explain 0.26.
    assert!(most_explained(0.03, &[1, 6, 7, 8, 9, 10, 12, 16]) <= 0.16);
}

/// Keys of 16 bits, beside some of 8 that end sooner.
fn random_keys(parties: usize, len: usize, rng: &mut StdRng) -> Vec<Update> {
    let mut update = || {
        let narrow = Tensor::from(rng.random_iter().take(50).collect::<Vec<u8>>());
        Update::new([("narrow", narrow), ("wide", rng.random_iter().take(len).collect::<Vec<u16>>().into())])
    };
    (0..parties).map(|_| update().unwrap()).collect()
}

fn wide_keys(update: &Update) -> Vec<u16> {
    update.tensors()[1].to_vec().unwrap()
}

/// Where a leaver's own value was the median, its last vote takes the search to an end of the interval. The first parties
/// leave after 9 of 16 steps, so by chance 2 results in 128 lie at an end.
#[test]
fn no_more_of_the_result_sticks_to_an_end_than_chance_gives() {
    const LEN: usize = 20_000;
    let rng = &mut StdRng::seed_from_u64(3);
    for (parties, faulty, leavers) in [(5, 1, 1), (6, 1, 1), (7, 1, 1), (9, 2, 2), (11, 2, 2)] {
        let (updates, hidden) =
            (random_keys(parties, LEN, rng), Options { faulty: Some(faulty), ..Options::default() });
        let [with_stand_in, without] = [hidden.clone(), counted(hidden)].map(|options| {
            let fixture = Fixture::packed(Rule::Median, updates.clone(), &options, 3);
            let (run, _) = attack(&fixture, |_, batch, messages| {
                messages.retain(|_| batch.me >= leavers || batch.pass.step < 9)
            });
            assert_eq!(fixture.verify(&run, &Vec::from_iter(0..leavers)).len(), leavers);
            let result = wide_keys(&run.outcomes[leavers].clone().unwrap().unwrap().value);
            result.iter().filter(|&key| matches!(key % 128, 0 | 127)).count() as f64
        });
        let chance = LEN as f64 / 64.0;
        assert!(
            (with_stand_in - chance).abs() < 4.0 * chance.sqrt(),
            "{parties} parties: {with_stand_in} for {chance}"
        );
        assert!(without > 5.0 * chance, "{parties} parties: {without} for {chance}");
    }
}

/// The result is the true one wherever the leaver's value was outside the last interval in which it voted. Where it was
/// the median, the later bits are coins, and other ones in each run.
#[test]
fn a_stand_in_changes_only_what_the_leaver_would_have_decided() {
    let rng = &mut StdRng::seed_from_u64(4);
    for (parties, step) in [(5, 1), (5, 7), (5, 8), (7, 1), (7, 7), (7, 9)] {
        let updates = random_keys(parties, 2000, rng);
        let [one, other] = [1, 2].map(|seed| {
            let fixture = Fixture::packed(Rule::Median, updates.clone(), &Options::default(), seed);
            wide_keys(&without_the_first_from(&fixture, step))
        });
        let truth = wide_keys(&plain(Rule::Median, Inputs::new(&updates), &Options::default()).unwrap());
        let (leaver, mut differences) = (wide_keys(&updates[0]), Vec::new());
        for at in 0..truth.len() {
            assert_eq!(one[at] >> (16 - step), truth[at] >> (16 - step));
            let was_inside = u32::from(leaver[at] ^ truth[at]) >> (16 - step) == 0;
            assert!(was_inside || one[at] == truth[at], "{parties} parties, step {step}");
            differences.extend((leaver[at] == truth[at]).then_some((one[at] ^ other[at]) & 1));
        }
        let differing = mean(differences.iter().map(|&bit| f64::from(bit)));
        assert!(
            step == 1 || (0.38..0.62).contains(&differing),
            "{parties} parties, step {step}: {differing}"
        );
    }
}

/// A party sees where the result is its own value. If a stand-in never dropped out of the interval, that would
/// happen only where the leaver was outside it. Uniform keys go on just as a stand-in does.
#[test]
fn a_result_that_is_a_stayers_value_tells_no_more_of_the_leaver_than_before() {
    let rng = &mut StdRng::seed_from_u64(6);
    for (parties, step) in [(5, 1), (5, 3), (7, 1), (7, 3)] {
        let updates = random_keys(parties, 10_000, rng);
        let (leaver, stayer) = (wide_keys(&updates[0]), wide_keys(&updates[1]));
        let truth = plain(Rule::Median, Inputs::new(&updates), &Options::default()).unwrap();
        let fixture = Fixture::packed(Rule::Median, updates, &Options::default(), 6);
        let [staying, leaving] = [truth, without_the_first_from(&fixture, step)].map(|result| {
            let own = wide_keys(&result).into_iter().enumerate().filter(|&(at, key)| key == stayer[at]);
            let was_inside =
                Vec::from_iter(own.map(|(at, key)| f64::from((key ^ leaver[at]) >> (16 - step) == 0)));
            mean(was_inside)
        });
        assert!(
            staying > 0.07 && (staying - leaving).abs() < 0.03,
            "{parties} parties, step {step}: {leaving} for {staying}"
        );
    }
}

/// The second leaves while the step is taken again, or later. The next segment goes on without both.
#[test]
fn a_stand_in_takes_over_from_one_leaver_after_another() {
    for (parties, second) in [(9, 4), (9, 9), (11, 4), (11, 5)] {
        let options = Options { faulty: Some(2), ..Options::default() };
        let updates = random_keys(parties, 100, &mut StdRng::seed_from_u64(5));
        let fixture = Fixture::packed(Rule::Median, updates, &options, 5).in_segments(60, 1);
        let (run, tap) = attack(&fixture, |_, batch, messages| {
            messages.retain(|_| batch.pass.index < *[3, second].get(batch.me).unwrap_or(&u32::MAX))
        });
        assert_eq!(fixture.verify(&run, &[0, 1]), [0, 1]);
        let dealt = tap.find(|sent| (sent.party, sent.kind) == (2, Kind::Round(DEAL)));
        assert_eq!(dealt.len(), fixture.job.plan().passes() + 1);
        assert_eq!(dealt.iter().filter(|sent| sent.pass.has_stand_in).count(), 16 - 3);
        assert!(tap.find(|sent| sent.pass.index == 3 && matches!(sent.kind, Kind::Open(_))).is_empty());
    }
}

/// Unsigned integers are their own keys. Those of 8 bits end before those of 16, so the last vote must outlast
/// a change in the rows.
#[test]
fn without_a_stand_in_the_search_goes_on_as_if_the_leaver_stood_at_an_end_of_the_interval() {
    let rng = &mut StdRng::seed_from_u64(2);
    let tree = Options { faulty: Some(1), committees: Some(3), ..Options::default() };
    for (parties, options) in [(7, counted(Options::default())), (15, tree)] {
        let fixture = Fixture::packed(Rule::Median, random_keys(parties, 41, rng), &options, 2);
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
