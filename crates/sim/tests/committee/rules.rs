//! Each rule gives the right value.

use std::sync::Arc;

use hushsum::committee::{Aggregated, Job, Party};
use hushsum::{
    DType, Envelope, Error, Inputs, LedgerError, Machine, MemoryLedger, Options, Rng, Rule, Tensor, Time,
    Update, plain,
};
use hushsum_sim::network::{Network, instant};
use hushsum_sim::{Scenario, Simulated, generate, simulate};
use rand::prelude::*;
use strum::VariantArray;

use crate::fixture::{Fixture, identity, short_search};

pub fn run(rule: Rule, options: Options, inputs: Inputs) -> Simulated {
    let simulated =
        simulate(&Scenario { options: options.clone(), repeat: Some(1), ..Scenario::new(rule) }, inputs)
            .unwrap();
    assert_eq!(simulated.value, plain(rule, inputs, &options).unwrap(), "{rule} differs from the plain rule");
    simulated
}

fn of(rule: Rule, options: Options, parties: &[&[f32]]) -> Vec<f32> {
    let updates: Vec<Update> = parties.iter().map(|values| values.to_vec().into()).collect();
    run(rule, options, Inputs::new(&updates)).value.tensors()[0].to_vec().unwrap()
}

#[test]
fn the_median_of_every_dtype_is_exact() {
    let rng = &mut StdRng::seed_from_u64(1);
    let mut tensor = |dtype: DType| loop {
        let tensor = Tensor::from_bytes(
            dtype,
            &[3, 7],
            rng.random_iter().take(21 * dtype.size()).collect::<Vec<u8>>(),
        )
        .unwrap();
        if tensor.to_floats().iter().all(|value| value.is_finite()) {
            return (dtype.to_string(), tensor);
        }
    };
    let updates: Vec<Update> =
        (0..6).map(|_| Update::new(DType::VARIANTS.iter().map(|&dtype| tensor(dtype))).unwrap()).collect();
    let Simulated { value, report } = run(Rule::Median, Options::default(), Inputs::new(&updates));
    assert_eq!((report.max_error, value.layout()), (0.0, updates[0].layout()));
    for (at, median) in value.get("int64").unwrap().to_vec::<i64>().unwrap().into_iter().enumerate() {
        let mut column: Vec<i64> =
            updates.iter().map(|update| update.get("int64").unwrap().to_vec().unwrap()[at]).collect();
        column.sort();
        assert!(column[2..4].contains(&median));
    }
}

#[test]
fn a_short_float_search_rounds_to_the_nearest_key_and_keeps_zero() {
    let values: &[f32] = &[0.0, -0.0, -1e-44, 1.2, 1.4, -1.8, f32::MAX];
    let medians = of(Rule::Median, Options { bits: Some(10), ..Options::default() }, &[values; 4]);
    let expected: [f32; 7] = [0.0, 0.0, 0.0, 1.0, 1.5, -2.0, 1.5 * 2f32.powi(127)];
    assert_eq!(medians.iter().map(|x| x.to_bits()).collect::<Vec<_>>(), expected.map(f32::to_bits));
}

#[test]
fn the_linear_search_ends_on_the_middle_of_a_cell_or_on_zero() {
    let values: &[f32] = &[-9.0, -0.6, -0.4, 0.0, 0.4, 0.6, 9.0];
    let signs = [-1.0, -1.0, -1.0, 0.0, 1.0, 1.0, 1.0];
    for (bits, middles) in [(1, signs), (2, signs), (3, [-1.5, -0.75, -0.25, 0.0, 0.25, 0.75, 1.5])] {
        let options = Options { bits: Some(bits), range: Some(2.0), clip: true, ..Options::default() };
        assert_eq!(of(Rule::Median, options, &[values; 4]), middles);
    }
}

#[test]
fn a_quantile_has_the_stated_rank() {
    let updates: Vec<Update> = (1..=100u8).rev().map(|value| vec![value].into()).collect();
    for (q, rank) in [(0.29, 30), (0.5, 51), (0.999, 0), (0.9, 91), (0.01, 0), (f64::NAN, 0)] {
        let found = plain(
            Rule::Quantile,
            Inputs::new(&updates),
            &Options { q: Some(q), faulty: Some(2), ..Options::default() },
        );
        assert_eq!(found.ok(), (rank > 0).then(|| vec![rank as u8].into()), "q = {q}");
    }
    let options = Options { q: Some(0.2), ..Options::default() };
    assert_eq!(of(Rule::Quantile, options, &[&[5.0], &[1.0], &[4.0], &[2.0], &[3.0]]), [2.0]);
}

#[test]
fn the_sign_vote_goes_with_the_majority() {
    let parties: [&[f32]; 5] =
        [&[1.0, -1.0, 0.0], &[2.0, -2.0, 0.0], &[0.1, -0.1, 0.0], &[-1e9, 1e9, 1.0], &[-1e9, 1e9, 1.0]];
    assert_eq!(of(Rule::Sign, Options::default(), &parties), [1.0, -1.0, 0.0]);
}

#[test]
fn a_step_past_the_end_of_a_dtype_is_no_error() {
    let (base, updates) = (Update::from(vec![7u8, 1, 255]), vec![Update::from(vec![9u8, 0, 255]); 5]);
    let inputs = Inputs { base: Some(&base), ..Inputs::new(&updates) };
    assert_eq!(run(Rule::Sign, Options::default(), inputs).value, Update::from(vec![8u8, 0, 255]));
    let coarse = Options { bits: Some(2), range: Some(1000.0), ..Options::default() };
    let updates = vec![Update::from(vec![255u8; 200]); 5];
    let mean = run(Rule::BoundedMean, coarse, Inputs::new(&updates)).value.tensors()[0].to_floats();
    assert!(mean.contains(&255.0), "three or more of five round up to 500");
}

#[test]
fn the_bounded_mean_is_right_in_one_limb_and_in_two() {
    let updates = generate(9, 333, 2);
    for bits in [1, 16, 26, 27, 32] {
        let report =
            run(Rule::BoundedMean, Options { bits: Some(bits), ..Options::default() }, Inputs::new(&updates))
                .report;
        assert!(report.max_error <= 2.0 / 2f64.powi(bits as i32) + 3e-8, "{bits} bits: {}", report.max_error);
    }
    let top: &[f32] = &[1.0, 0.0, 1.0];
    assert_eq!(of(Rule::BoundedMean, Options { bits: Some(32), ..Options::default() }, &[top; 7]), top);
}

#[test]
fn a_base_model_moves_the_range_and_lets_frozen_infinities_pass() {
    let model = |weight: f32, steps: i64| {
        Update::new([("w", vec![weight, f32::NEG_INFINITY].into()), ("steps", Tensor::from(vec![steps]))])
            .unwrap()
    };
    let (base, updates) =
        (model(100.0, 1000), [0.25, 0.5, 0.5, 0.5, 0.75].map(|change| model(100.0 + change, 1001)));
    let inputs = Inputs { base: Some(&base), ..Inputs::new(&updates) };
    let with = |bits, range| Options { bits, range, ..Options::default() };
    for (rule, options, weight) in [
        (Rule::Median, with(None, None), 100.5),
        (Rule::Median, with(Some(10), None), 100.5),
        (Rule::Median, with(Some(3), Some(1.0)), 100.375),
        (Rule::BoundedMean, with(None, None), 100.5),
        (Rule::Sign, with(None, None), 101.0),
    ] {
        assert_eq!(run(rule, options, inputs).value, model(weight, 1001));
    }
}

#[test]
fn a_long_vector_goes_in_segments() {
    let counter = |(party, update): (usize, Update)| {
        Update::new([("n", vec![party as u8; 3].into()), ("w", update.tensors()[0].clone())])
    };
    let updates: Vec<Update> =
        generate(4, 2_100_001, 3).into_iter().enumerate().map(counter).collect::<Result<_, _>>().unwrap();
    let report = run(
        Rule::Median,
        Options { bits: Some(2), range: Some(1.0), ..Options::default() },
        Inputs::new(&updates),
    )
    .report;
    let hushsum::Plan::Committee(plan) = report.plan else { panic!("a committee plan") };
    assert_eq!((plan.schedule().segments(), plan.passes(), report.max_error <= 0.5), (16, 8 + 15 * 2, true));
}

#[test]
fn empty_tensors_come_back() {
    let updates = vec![Update::from(Vec::<f32>::new()); 4];
    assert_eq!(run(Rule::Median, Options::default(), Inputs::new(&updates)).value, updates[0]);
}

#[test]
fn a_tree_gives_exactly_what_one_committee_gives() {
    for (rule, dim) in [
        (Rule::Median, 1),
        (Rule::Median, 1000),
        (Rule::Quantile, 77),
        (Rule::Sign, 300),
        (Rule::BoundedMean, 90),
    ] {
        let updates = generate(43, dim, 4);
        let bits = (rule != Rule::Sign).then_some(if rule == Rule::BoundedMean { 30 } else { 11 });
        let on = |committees, fanout| {
            let q = (rule == Rule::Quantile).then_some(0.8);
            let options = Options {
                faulty: Some(1),
                bits,
                q,
                committees: Some(committees),
                fanout,
                ..Options::default()
            };
            run(rule, options, Inputs::new(&updates)).value
        };
        let single = on(1, None);
        // Two, three and four levels; each hand-up transposes the counts.
        assert!(
            [(3, 3), (4, 2), (7, 2)]
                .into_iter()
                .all(|(committees, fanout)| on(committees, Some(fanout)) == single)
        );
    }
}

/// A party that is saved and restored between any two steps.
struct Restarting {
    party: Option<Party>,
    job: Arc<Job>,
    me: usize,
    update: Update,
    ledger: MemoryLedger,
}

impl Machine for Restarting {
    type Output = Aggregated;

    fn receive(&mut self, now: Time, inbox: Vec<Envelope>) {
        let saved = self.party.take().unwrap().save();
        let party = Party::restore(
            self.job.clone(),
            identity(self.me).into(),
            self.update.clone(),
            &self.ledger,
            &saved,
        );
        self.party.insert(party.unwrap()).receive(now, inbox);
    }
    fn send(&mut self) -> Vec<Envelope> {
        self.party.as_mut().unwrap().send()
    }
    fn deadline(&self) -> Option<Time> {
        self.party.as_ref()?.deadline()
    }
    fn progress(&self) -> f64 {
        0.0
    }
    fn outcome(&mut self) -> Option<Result<Aggregated, Error>> {
        self.party.as_mut()?.outcome()
    }
}

#[test]
fn a_party_can_be_saved_and_restored_between_any_two_steps() {
    let fixture = Fixture::new(
        Rule::Median,
        20,
        50,
        &Options { committees: Some(4), fanout: Some(2), ..short_search(1) },
        5,
    );
    let mut network = Network::default();
    hushsum_sim::committee::join(
        &mut network,
        &fixture.job,
        identity(0),
        &fixture.updates[0],
        hushsum_sim::committee::Role::Absent,
        Rng::system(),
    );
    for (me, update) in fixture.updates.iter().cloned().enumerate().skip(1) {
        let job = fixture.job.clone();
        let party = Party::new(
            job.clone(),
            identity(me).into(),
            update.clone(),
            &MemoryLedger::default(),
            Rng::insecure_from_seed(99 + me as u64),
        );
        network.add(0, move || {
            Ok(Restarting { party: Some(party?), job, me, update, ledger: MemoryLedger::default() })
        });
    }
    assert_eq!(fixture.verify(&network.run(&mut instant, &mut |_| true), &[0]), [0]);
}

#[test]
fn a_saved_state_is_refused_if_damaged_misplaced_or_used() {
    let [fixture, other] = [1, 2].map(|seed| Fixture::new(Rule::Median, 4, 5, &short_search(1), seed));
    let party = Party::new(
        fixture.job.clone(),
        identity(0).into(),
        fixture.updates[0].clone(),
        &MemoryLedger::default(),
        Rng::system(),
    );
    let (saved, ledger) = (party.unwrap().save(), MemoryLedger::default());
    let restore = |job: &Arc<Job>, party, update: usize, saved: &[u8]| {
        Party::restore(job.clone(), identity(party).into(), fixture.updates[update].clone(), &ledger, saved)
            .err()
    };
    assert_eq!(restore(&fixture.job, 0, 0, &saved), None);
    assert_eq!(restore(&fixture.job, 0, 0, &saved), Some(LedgerError::IdUsed { id: "test 1".into() }.into()));
    assert_eq!(restore(&fixture.job, 0, 1, &saved), Some(hushsum::InputError::OtherUpdate));
    let altered = [&saved[..50], &[!saved[50]], &saved[51..]].concat();
    for refusal in [
        restore(&other.job, 0, 0, &saved),
        restore(&fixture.job, 1, 0, &saved),
        restore(&fixture.job, 0, 0, &altered),
    ] {
        assert_eq!(refusal, Some(hushsum::InputError::SavedState));
    }
}

#[test]
fn a_failure_outlasts_a_save() {
    let (fixture, ledger) = (Fixture::new(Rule::Median, 4, 5, &short_search(1), 0), MemoryLedger::default());
    let update = || fixture.updates[0].clone();
    let mut alone =
        Party::new(fixture.job.clone(), identity(0).into(), update(), &ledger, Rng::system()).unwrap();
    for hour in 0..2 {
        alone.receive(Time::from_secs(3600 * hour), Vec::new());
        while !alone.send().is_empty() {}
    }
    let restored = Party::restore(fixture.job.clone(), identity(0).into(), update(), &ledger, &alone.save());
    let error = restored.unwrap().outcome().unwrap().unwrap_err();
    assert!(error.to_string().contains("only 1 of"), "{error}");
}

#[test]
fn an_id_and_a_vector_are_each_used_once() {
    let [first, second, third] =
        [1, 2, 3].map(|seed| Fixture::new(Rule::Median, 4, 5, &short_search(1), seed));
    let ledger = MemoryLedger::default();
    let join = |fixture: &Fixture, update: &Update| {
        Party::new(fixture.job.clone(), identity(0).into(), update.clone(), &ledger, Rng::system()).err()
    };
    assert_eq!(join(&first, &first.updates[0]), None);
    assert_eq!(join(&first, &first.updates[1]), Some(LedgerError::IdUsed { id: "test 1".into() }.into()));
    assert_eq!(join(&second, &first.updates[0]), Some(LedgerError::VectorUsed.into()));
    assert_eq!(join(&third, &first.updates[1]), None);
}

/// Otherwise whoever knows an update could tell from the rounding errors which party sent it.
#[test]
fn random_rounding_does_not_show_whose_update_is_whose() {
    let options = Options { bits: Some(4), range: Some(1.0), ..Options::default() };
    let updates = generate(4, 200, 0);
    let reversed: Vec<Update> = updates.iter().rev().cloned().collect();
    for rule in [Rule::Mean, Rule::BoundedMean] {
        let [forward, backward] =
            [&updates, &reversed].map(|updates| run(rule, options.clone(), Inputs::new(updates)));
        assert_eq!(forward.value, backward.value);
    }
}
