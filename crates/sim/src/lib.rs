//! Runs hushsum's protocols in one process, on a virtual clock, with parties that drop out or cheat.
//!
//! The parties are the state machines that a deployment runs, and they exchange encoded, encrypted
//! messages. A cheat wraps an honest party from outside.

// Some of the internals serve only the tests.
#![cfg_attr(not(feature = "internals"), allow(dead_code, unused_imports))]

mod engine;
mod forecast;
mod limits;
mod links;
mod report;
mod scenario;

use hushsum::{Error, Identity, Inputs, Plan, Rng, Roster, Session, Update};

// Public only with the feature `internals`, and free to change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod bgw;
#[cfg(not(feature = "internals"))]
mod bgw;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod committee;
#[cfg(not(feature = "internals"))]
mod committee;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod network;
#[cfg(not(feature = "internals"))]
mod network;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod sum;
#[cfg(not(feature = "internals"))]
mod sum;

pub use committee::{Cheat as CommitteeCheat, Sample};
pub use engine::Engine;
pub use forecast::{Cheaper, Forecast, LinkTime, WithBase};
pub use limits::{TooLarge, check_limits};
pub use links::{Bandwidth, Latency, LinkError, Links};
pub use report::{Cpu, Report};
pub use scenario::{Scenario, generate};
pub use sum::Cheat as SumCheat;

use crate::network::Usage;

#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct ManualExamples;

/// The result of a simulation.
#[derive(Debug, Clone)]
pub struct Simulated {
    /// What every honest party ended with.
    pub value: Update,
    /// Who took part, and what it cost.
    pub report: Report,
}

/// Aggregates the inputs through the real protocol.
pub fn simulate(scenario: &Scenario, inputs: Inputs) -> Result<Simulated, Error> {
    simulate_with_progress(scenario, inputs, &mut |_| true)
}

/// As [`simulate`]; `progress` hears a number from 0 to 1, and stops the run by returning false.
pub fn simulate_with_progress(
    scenario: &Scenario,
    inputs: Inputs,
    progress: &mut dyn FnMut(f64) -> bool,
) -> Result<Simulated, Error> {
    let plan = scenario.plan(inputs.updates.len(), &inputs.layout(scenario.rule)?, inputs.weights)?;
    simulate_plan(scenario, plan, inputs, progress)
}

/// As [`simulate_with_progress`], on what [`Scenario::plan`] gave for these inputs.
pub fn simulate_plan(
    scenario: &Scenario,
    plan: Plan,
    inputs: Inputs,
    progress: &mut dyn FnMut(f64) -> bool,
) -> Result<Simulated, Error> {
    let (rule, engine, layout) = (scenario.rule, scenario.engine, inputs.layout(scenario.rule)?);
    let (parties, dim) = (inputs.updates.len(), layout.values());
    scenario.check(parties)?;
    let plan = plan.with_base(inputs.base)?;

    let mut rng = scenario.repeat.map_or_else(Rng::system, Rng::insecure_from_seed);
    let identities: Vec<Identity> = (0..parties).map(|_| Identity::generate(&mut rng)).collect();
    let roster = Roster::new(identities.iter().map(Identity::public).collect())?;
    let beacon = scenario.beacon.unwrap_or_else(|| *rng.secret().expose());
    let session = Session {
        base: inputs.base.cloned(),
        beacon: Some(beacon),
        ..Session::new(inputs.id(), roster, layout)
    };

    let setup = Setup { scenario, inputs, session, identities, rng, progress };
    let mut sampled = None;
    let Finished { value, rounds, included, max_error, parties: usage, server } = match plan.clone() {
        Plan::Sum(plan) => sum::run(plan, setup)?,
        Plan::Committee(plan) if scenario.sampled => {
            let (finished, sample) = committee::sampled::run(plan, setup)?;
            sampled = Some(sample);
            finished
        }
        Plan::Committee(plan) if engine == Engine::Bgw => bgw::run(plan, setup)?,
        Plan::Committee(plan) => committee::run(plan, setup)?,
    };
    let (bytes, cpu_s) = report::totals(&usage, server);
    let report = Report { rule, parties, dim, plan, rounds, included, max_error, bytes, cpu_s, sampled };
    Ok(Simulated { value, report })
}

/// What a simulation of either protocol starts from.
struct Setup<'a> {
    scenario: &'a Scenario,
    inputs: Inputs<'a>,
    session: Session,
    identities: Vec<Identity>,
    rng: Rng,
    progress: &'a mut dyn FnMut(f64) -> bool,
}

/// What a simulation of either protocol ends with.
struct Finished {
    value: Update,
    rounds: usize,
    included: Vec<usize>,
    max_error: f64,
    parties: Vec<Usage>,
    server: Usage,
}
