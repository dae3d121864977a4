//! What a simulation measured.

use hushsum::{Plan, Rule, Traffic};
use serde::Serialize;

use crate::network::Usage;

/// Who took part in a simulation, how right its result is, and what it cost.
#[derive(Debug, Clone, Serialize)]
pub struct Report {
    /// The rule.
    pub rule: Rule,
    /// The number of parties.
    pub parties: usize,
    /// The number of values in an update.
    pub dim: usize,
    /// The parameters.
    pub plan: Plan,
    /// The rounds that the run took.
    pub rounds: usize,
    /// The parties whose inputs counted to the end.
    pub included: Vec<usize>,
    /// The largest distance from the result computed in the clear, or, if parties cheated or left a
    /// committee, from the bracket that the rule guarantees.
    pub max_error: f64,
    /// The traffic.
    pub bytes: Traffic,
    /// The CPU time.
    pub cpu_s: Cpu,
    /// What was real, if the run was sampled.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sampled: Option<crate::committee::Sample>,
}

/// Seconds of CPU time inside the parties' own calls, on all threads, key agreement included.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Cpu {
    /// The mean over the parties.
    pub party_mean: f64,
    /// That of the busiest party.
    pub party_max: f64,
    /// That of the server, if there is one.
    pub server: f64,
    /// All together.
    pub total: f64,
}

pub(crate) fn totals(parties: &[Usage], server: Usage) -> (Traffic, Cpu) {
    let both_ways = |usage: &Usage| u128::from(usage.sent + usage.received);
    let bytes = Traffic {
        party_max: parties.iter().map(both_ways).max().unwrap_or(0),
        server: both_ways(&server),
        total: parties.iter().chain([&server]).map(|usage| u128::from(usage.sent)).sum(),
    };
    let seconds = || parties.iter().map(|usage| usage.cpu.as_secs_f64());
    let (all, server) = (seconds().sum::<f64>(), server.cpu.as_secs_f64());
    let party_max = seconds().fold(0.0, f64::max);
    (bytes, Cpu { party_mean: all / parties.len() as f64, party_max, server, total: all + server })
}
