//! Whole aggregations by the committee rules, all parties together, per input value.
#![allow(missing_docs)]

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use hushsum::{Inputs, Options, Rule, plain};
use hushsum_sim::{Scenario, generate, simulate};

fn rules(criterion: &mut Criterion) {
    let ten_steps = Options { bits: Some(10), range: Some(1.0), ..Options::default() };
    for (rule, parties, dim, options) in [
        (Rule::Median, 5, 1, ten_steps.clone()),
        (Rule::Median, 5, 1_000_000, ten_steps.clone()),
        (Rule::Median, 100, 20_000, ten_steps),
        (Rule::Sign, 20, 1_000_000, Options::default()),
        (Rule::BoundedMean, 10, 100_000, Options { bits: Some(16), ..Options::default() }),
    ] {
        let (updates, scenario) = (generate(parties, dim, 0), Scenario { options, ..Scenario::new(rule) });
        let inputs = Inputs::new(&updates);
        let mut group = criterion.benchmark_group(format!("{rule}, {parties} parties, {dim} values"));
        group.throughput(Throughput::Elements((parties * dim) as u64)).sample_size(10);
        group.bench_function("protocol", |bench| bench.iter(|| simulate(&scenario, inputs).unwrap()));
        group.bench_function("plain", |bench| bench.iter(|| plain(rule, inputs, &scenario.options).unwrap()));
    }
}

criterion_group!(benches, rules);
criterion_main!(benches);
