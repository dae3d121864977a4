//! Runs seeded schedules, and counts the paths that they reach.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// What happened in one schedule.
#[derive(Default)]
pub struct Paths(BTreeSet<&'static str>);

impl Paths {
    pub fn note(&mut self, path: &'static str, reached: bool) {
        self.0.extend(reached.then_some(path));
    }
}

/// Small parties run fastest without handing their loops to other threads.
pub fn on_one_thread<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap().install(work)
}

/// Runs the `seeds`, or those in the variable `SEEDS`, such as `17..18`. Names all that fail, and any
/// of the `expected` paths that none has reached.
pub fn sweep(schedule: fn(u64) -> Paths, seeds: impl IntoIterator<Item = u64>, expected: &[&str]) {
    let chosen = std::env::var("SEEDS").ok().map(|range| -> Range<u64> {
        let (first, end) = range.split_once("..").expect("SEEDS is a range");
        first.parse().unwrap()..end.parse().unwrap()
    });
    let seeds: Vec<u64> = chosen.clone().map_or_else(|| Vec::from_iter(seeds), Vec::from_iter);
    let (mut counts, mut failed) = (BTreeMap::new(), Vec::new());
    on_one_thread(|| {
        for &seed in &seeds {
            match std::panic::catch_unwind(|| schedule(seed)) {
                Ok(paths) => paths.0.into_iter().for_each(|path| *counts.entry(path).or_insert(0) += 1),
                Err(_) => failed.push(seed),
            }
        }
    });
    println!("of {} schedules: {counts:#?}", seeds.len());
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    let missed: Vec<_> = expected.iter().filter(|path| !counts.contains_key(**path)).collect();
    assert!(missed.is_empty() || chosen.is_some(), "no schedule reached {missed:?}");
}
