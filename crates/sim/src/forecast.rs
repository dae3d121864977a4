//! What a rule would guarantee and cost, without running it.

use hushsum::committee::{self, Alternatives};
use hushsum::{Cost, InputError, Layout, OnExit, Options, Plan, Reveal, Rule, Setting, Update};
use serde::{Serialize, Serializer};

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
    /// Committee rules: the changes of one setting that would save much, and what each gives up.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cheaper: Vec<Cheaper>,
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

/// The cost of a committee rule with one setting changed.
#[derive(Debug, Clone, Serialize)]
pub struct Cheaper {
    /// The setting.
    #[serde(serialize_with = "by_name")]
    pub setting: Setting,
    /// Its value.
    pub value: String,
    /// The busiest party's bytes.
    pub party_max: u128,
    /// What is given up for that.
    pub drawback: String,
}

fn by_name<S: Serializer>(setting: &Setting, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(setting)
}

impl Cheaper {
    /// The changes that save at least a tenth, or half where they withstand fewer cheaters.
    fn than(plan: &committee::Plan, scenario: &Scenario, layout: &Layout) -> Vec<Self> {
        let (options, bytes) = (&scenario.options, plan.cost().bytes.party_max);
        let with = |setting, value: &dyn ToString, options: Options, drawback: &str| {
            let other = scenario.engine.plan(plan.rule(), plan.parties(), layout, &options).ok()?;
            let party_max = other.cost().bytes.party_max;
            Some(Self { setting, value: value.to_string(), party_max, drawback: drawback.into() })
                .filter(|_| 10 * party_max <= 9 * bytes)
        };
        if plan.reveal() != Some(Reveal::Result) {
            return Vec::new();
        }
        // The cost climbs steeply as the faulty parties near a quarter.
        let fewer = [20, 10, 5].into_iter().map(|part| plan.faulty() - plan.faulty().div_ceil(part));
        let mut fewer = fewer.filter(|&faulty| faulty > 0).filter_map(|faulty| {
            let options = Options { faulty: Some(faulty), ..options.clone() };
            with(Setting::Faulty, &faulty, options, "withstands fewer cheaters")
        });
        let counts = Options { reveal: Some(Reveal::Counts), ..options.clone() };
        let fail = Options { on_exit: Some(OnExit::Fail), ..options.clone() };
        [
            fewer.find(|cheaper| 2 * cheaper.party_max <= bytes),
            with(Setting::OnExit, &OnExit::Fail, fail, "fails if a party leaves in mid-search"),
            with(Setting::Reveal, &Reveal::Counts, counts, "shows how many values lie below each pivot"),
        ]
        .into_iter()
        .flatten()
        .collect()
    }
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
        let (mut with_base, mut alternatives, mut cheaper, mut complete_graph) =
            (None, None, Vec::new(), None);
        match &plan {
            Plan::Sum(plan) => {
                let with_one =
                    (base.is_none() && plan.double_values() > 0).then(|| plan.cost_with_ordinary_base());
                with_base =
                    with_one.map(|cost| WithBase { party_max: cost.bytes.party_max, time_s: time_s(cost) });
                complete_graph = plan.ring().map(|_| plan.on_complete_graph().cost().bytes.party_max);
            }
            Plan::Committee(plan) => {
                (alternatives, cheaper) = (Some(plan.alternatives()), Cheaper::than(plan, scenario, layout));
            }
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
            cheaper,
            complete_graph,
        })
    }
}
