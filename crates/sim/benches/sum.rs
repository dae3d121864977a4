//! Whole sums, timed as the CPU of all parties together.
#![allow(missing_docs, reason = "criterion's macros make undocumented functions")]

use std::time::Duration;

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use hushsum::{Inputs, Options, Rule};
use hushsum_sim::{Scenario, generate, simulate};

fn means(criterion: &mut Criterion) {
    let compact = Options { bits: Some(16), range: Some(1.0), ..Options::default() };
    let ring = Options { faulty: Some(10), dropouts: Some(10), ..Options::default() };
    let cases = [
        ("10 clients, 1M values", 10, 1_000_000, 0, Options::default()),
        ("10 clients, 1M 16-bit values", 10, 1_000_000, 0, compact),
        ("50 clients, 100,000 values, 15 drop", 50, 100_000, 15, Options::default()),
        ("200 clients on a ring, 1,000 values, 10 drop", 200, 1000, 10, ring),
    ];
    let mut group = criterion.benchmark_group("mean");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for (name, parties, dim, dropped, options) in cases {
        let updates = generate(parties, dim, 0);
        let scenario = Scenario { options, drop: (0..dropped).collect(), ..Scenario::new(Rule::Mean) };
        let cpu = |_| simulate(&scenario, Inputs::new(&updates)).unwrap().report.cpu_s.total;
        group.bench_function(name, |bencher| {
            bencher.iter_custom(|runs| Duration::from_secs_f64((0..runs).map(cpu).sum()))
        });
    }
}

criterion_group!(benches, means);
criterion_main!(benches);
