//! One entry to the planners of both protocols.

use std::time::Duration;

use serde::Serialize;

use crate::chance::MAX_PARTIES;
use crate::{InputError, Layout, Options, Rule, Setting, Update, committee, sum};

/// Every parameter of an aggregation. All parties derive the same plan from the same settings.
#[derive(Debug, Clone, Serialize)]
#[serde(untagged)]
#[allow(clippy::large_enum_variant, reason = "there is one for each aggregation")]
pub enum Plan {
    /// For `sum` and `mean`.
    Sum(sum::Plan),
    /// For the other rules.
    Committee(committee::Plan),
}

impl Plan {
    /// Chooses the parameters, or says what would fit if there are none.
    pub fn new(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Self, InputError> {
        Ok(match rule.has_server() {
            true => Self::Sum(sum::Plan::new(rule, parties, layout, options)?),
            false => Self::Committee(committee::Plan::new(rule, parties, layout, options)?),
        })
    }

    /// The same plan for differences from this base model, or from none. Only a sum's traffic depends on it.
    pub fn with_base(self, base: Option<&Update>) -> Result<Self, InputError> {
        match self {
            Self::Sum(plan) => plan.with_base(base).map(Self::Sum),
            Self::Committee(_) => Ok(self),
        }
    }

    /// The rule.
    pub fn rule(&self) -> Rule {
        match self {
            Self::Sum(plan) => plan.rule(),
            Self::Committee(plan) => plan.rule(),
        }
    }

    /// The number of parties.
    pub fn parties(&self) -> usize {
        match self {
            Self::Sum(plan) => plan.parties(),
            Self::Committee(plan) => plan.parties(),
        }
    }

    /// How many parties may cheat or collude.
    pub fn faulty(&self) -> usize {
        match self {
            Self::Sum(plan) => plan.colluders(),
            Self::Committee(plan) => plan.faulty(),
        }
    }

    /// How many parties may be absent, whichever they are. On committees they count as faulty.
    pub fn dropouts(&self) -> usize {
        match self {
            Self::Sum(plan) => plan.dropouts(),
            Self::Committee(plan) => plan.dropouts(),
        }
    }

    /// The fewest parties that a result can cover. A tree can finish without more parties than
    /// [`dropouts`](Self::dropouts), if they are spread over its committees.
    pub fn minimum_cohort(&self) -> usize {
        match self {
            Self::Sum(plan) => plan.minimum_cohort(),
            Self::Committee(plan) => plan.minimum_cohort(),
        }
    }

    /// No honest message is longer.
    pub fn max_message_len(&self) -> usize {
        match self {
            Self::Sum(plan) => plan.max_message_len(),
            Self::Committee(plan) => plan.max_message_len(),
        }
    }

    /// The steps that the traffic is spread over: one for a sum, and the full passes of a search.
    pub fn steps(&self) -> usize {
        match self {
            Self::Sum(_) => 1,
            Self::Committee(plan) => plan.full_passes(),
        }
    }

    /// What a run without faults costs.
    pub fn cost(&self) -> Cost {
        match self {
            Self::Sum(plan) => plan.cost(),
            Self::Committee(plan) => plan.cost(),
        }
    }

    /// What the plan promises and what it reveals, in plain sentences.
    pub fn guarantees(&self) -> Vec<String> {
        match self {
            Self::Sum(plan) => plan.guarantees(),
            Self::Committee(plan) => plan.guarantees(),
        }
    }
}

/// The checks that both planners start with.
pub(crate) fn check(
    rule: Rule,
    parties: usize,
    layout: &Layout,
    options: &Options,
) -> Result<(), InputError> {
    if parties > MAX_PARTIES {
        return Err(InputError::setting(Setting::Parties, parties, format!("the limit is {MAX_PARTIES}")));
    }
    if layout.values() > Layout::MAX_VALUES {
        return Err(InputError::TooLarge { limit: Layout::MAX_VALUES });
    }
    options.check(rule)
}

/// Bytes of whole encoded messages.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Traffic {
    /// Sent plus received at the busiest party. A server is not a party, and the download of its
    /// result is left out.
    pub party_max: u128,
    /// Sent plus received at the server, if there is one.
    pub server: u128,
    /// Sent by everyone together.
    pub total: u128,
}

/// The predicted cost of a run without faults.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Cost {
    /// Rounds of the protocol. One of the sum's is a message to the server and its answer.
    pub rounds: usize,
    /// The longest chain of messages, each of which waits for the one before it.
    pub hops: usize,
    /// The traffic.
    pub bytes: Traffic,
    /// The traffic of handing out a server's result, which comes on top.
    pub download: Traffic,
}

impl Cost {
    /// The time until every party has the result, on links of these bits per second and this one-way
    /// latency. What a site sends and receives share its link. Computation comes on top.
    pub fn time_on_link(&self, party_rate: f64, server_rate: f64, latency: Duration) -> Duration {
        // The download starts only once all uploads are in, and either lasts as long as its slowest link.
        let transfer = |bytes: Traffic| {
            8.0 * f64::max(bytes.party_max as f64 / party_rate, bytes.server as f64 / server_rate)
        };
        let hops = self.hops + usize::from(self.download.total > 0);
        let seconds = hops as f64 * latency.as_secs_f64() + transfer(self.bytes) + transfer(self.download);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}
