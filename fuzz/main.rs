//! Runs the target that `FUZZ_TARGET` names. With `FUZZ_SEEDS`, it first writes its seeds into that folder.

#![no_main]

use std::sync::LazyLock;
use std::{env, fs};

use hushsum_harness::fuzz::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    TARGETS.iter().find(|target| target.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|target| println!("{}", target.name));
        eprintln!("Set FUZZ_TARGET to one of the targets.");
        std::process::exit(2)
    })
});

fn start() {
    // Handing work to another thread would take longer than most inputs do.
    rayon::ThreadPoolBuilder::new().num_threads(1).use_current_thread().build_global().unwrap();
    let seeds = (TARGET.seeds)();
    if let Ok(folder) = env::var("FUZZ_SEEDS") {
        (0..).zip(seeds).for_each(|(at, seed)| fs::write(format!("{folder}/seed-{at}"), seed).unwrap());
    }
}

libfuzzer_sys::fuzz_target!(init: start(), |input: &[u8]| (TARGET.run)(input));
