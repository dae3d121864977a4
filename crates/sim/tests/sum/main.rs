//! The secure sum, from its results down to single messages.

mod attacker;
mod attacks;
mod certified;
#[path = "../common/mod.rs"]
mod common;
mod driver;
mod faults;
mod hostile;
mod messages;
mod planner;
mod privacy;
mod results;

use hushsum::{Error, Inputs, Options, Rule, Update};
use hushsum_sim::{Scenario, Simulated, simulate};

fn scenario(rule: Rule, options: &Options) -> Scenario {
    Scenario { options: options.clone(), repeat: Some(1), ..Scenario::new(rule) }
}

/// Runs the protocol, and checks that `plain` ends in the very same way.
fn run(rule: Rule, inputs: Inputs, options: &Options) -> Result<Simulated, Error> {
    let simulated = simulate(&scenario(rule, options), inputs);
    let value = simulated.clone().map(|simulated| simulated.value).map_err(|error| error.to_string());
    assert_eq!(value, hushsum::plain(rule, inputs, options).map_err(|error| error.to_string()));
    simulated
}

fn floats(update: &Update) -> Vec<f64> {
    update.tensors()[0].to_floats()
}

fn compact(bits: u32, range: f64) -> Options {
    Options { bits: Some(bits), range: Some(range), ..Options::default() }
}

/// Options under which 40 clients already get a ring.
fn sparse() -> Options {
    Options { faulty: Some(2), dropouts: Some(3), ..Options::default() }
}

#[track_caller]
fn assert_says<T: std::fmt::Debug>(result: Result<T, impl ToString>, words: &str) {
    let message = result.map_err(|error| error.to_string()).unwrap_err();
    assert!(message.contains(words), "{message}");
}
