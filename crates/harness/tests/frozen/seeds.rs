//! A short turn of each fuzz target, which keeps them all working.

use hushsum_harness::fuzz::TARGETS;
use rand::prelude::*;

/// The most seeds that a target gets.
const SEEDS: usize = 40;

#[test]
fn every_target_survives_its_seeds_whole_and_damaged() {
    let rng = &mut StdRng::seed_from_u64(1);
    for target in TARGETS {
        let seeds = (target.seeds)();
        assert!(!seeds.is_empty(), "{}", target.name);
        for seed in seeds.sample(rng, SEEDS) {
            let (mut altered, at) = (seed.clone(), rng.random_range(0..seed.len()));
            altered[at] = rng.random();
            [seed, &altered, &seed[..at]].into_iter().for_each(target.run);
        }
    }
}
