//! What a rule would guarantee and cost, without running it.

use hushsum::committee::Alternatives;
use hushsum::{Cost, InputError, Layout, Plan, Rule, Setting, Update};
use serde::Serialize;

use crate::{Links, Scenario};

/// A plan, its guarantees and its predicted cost: the report of `hushsum plan`.
#[derive(Debug, Clone, Serialize)]
pub struct Forecast {
    /// The rule.
    pub rule: Rule,
    /// The number of parties.
    pub parties: usize,
    /// The number of values in an update.
    pub dim: usize,
    /// The parameters.
    pub plan: Plan,
    /// What the plan promises and what it reveals.
    pub guarantees: Vec<String>,
    /// The cost of a run without faults.
    #[serde(flatten)]
    pub cost: Cost,
    /// The size of one update in the clear.
    pub update_bytes: u128,
    /// The time that the traffic takes.
    pub link: LinkTime,
    /// A sum without a base: about what an ordinary one would make of it, if that is less.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub with_base: Option<WithBase>,
    /// Committee rules: the busiest party's bytes without the tree.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub alternatives: Option<Alternatives>,
    /// A sum on the ring: the busiest party's bytes on the complete graph.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub complete_graph: Option<u128>,
}

/// The links that were assumed, and the time on them.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct LinkTime {
    /// A party's bandwidth.
    pub bits_per_s: f64,
    /// The server's, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_bits_per_s: Option<f64>,
    /// The latency, one way.
    pub latency_s: f64,
    /// The time until every party has the result, without computation.
    pub time_s: f64,
}

/// The cost of a sum that had a base model.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct WithBase {
    /// The busiest party's bytes.
    pub party_max: u128,
    /// The time on the same links.
    pub time_s: f64,
}

impl Forecast {
    /// Plans the scenario's rule for updates of this layout, or for their differences from `base`. The
    /// scenario's faults play no part.
    pub fn new(
        scenario: &Scenario,
        parties: usize,
        layout: &Layout,
        base: Option<&Update>,
        links: Links,
    ) -> Result<Self, InputError> {
        let rule = scenario.rule;
        if links.server_bandwidth.is_some() && !rule.has_server() {
            return Err(InputError::NotForRule { setting: Setting::ServerBandwidth, rule });
        }
        if let Some(base) = base {
            layout.check_tensors(&base.layout()).map_err(|error| InputError::Base(error.into()))?;
        }
        let plan = scenario.engine.plan(rule, parties, layout, &scenario.options)?.with_base(base)?;

        let (bits_per_s, latency) =
            (links.bandwidth.unwrap_or_default().bits_per_s, links.latency.unwrap_or_default().0);
        let server_bits_per_s = links.server_bandwidth.map_or(bits_per_s, |server| server.bits_per_s);
        let time_s = |cost: Cost| cost.time_on_link(bits_per_s, server_bits_per_s, latency).as_secs_f64();
        let (mut with_base, mut alternatives, mut complete_graph) = (None, None, None);
        match &plan {
            Plan::Sum(plan) => {
                let cheaper =
                    (base.is_none() && plan.double_values() > 0).then(|| plan.cost_with_ordinary_base());
                with_base =
                    cheaper.map(|cost| WithBase { party_max: cost.bytes.party_max, time_s: time_s(cost) });
                complete_graph = plan.ring().map(|_| plan.on_complete_graph().cost().bytes.party_max);
            }
            Plan::Committee(plan) => alternatives = Some(plan.alternatives()),
        }
        let cost = plan.cost();
        let link = LinkTime {
            bits_per_s,
            server_bits_per_s: rule.has_server().then_some(server_bits_per_s),
            latency_s: latency.as_secs_f64(),
            time_s: time_s(cost),
        };
        Ok(Self {
            rule,
            parties,
            dim: layout.values(),
            guarantees: plan.guarantees(),
            plan,
            cost,
            update_bytes: layout.bytes(),
            link,
            with_base,
            alternatives,
            complete_graph,
        })
    }
}
