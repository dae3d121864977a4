//! What the planner needs to know about the protocol that the committees run.

use super::{Alternatives, Plan};
use crate::{Cost, Reveal};

/// The costs and promises of one way to count on a tree of committees. The defaults are those of a
/// [`Party`](crate::committee::Party). The simulator has another, for Giskard's own steps.
pub trait CostModel: std::fmt::Debug + Sync {
    /// What the planner minimises.
    fn effort(&self, plan: &Plan) -> f64 {
        plan.batched_effort()
    }

    /// What a run without faults costs.
    fn cost(&self, plan: &Plan) -> Cost {
        plan.batched_cost()
    }

    /// What the same job would cost without the tree.
    fn alternatives(&self, plan: &Plan) -> Alternatives {
        plan.batched_alternatives()
    }

    /// The sentence that says when a coalition of `faulty` parties learns no more than the plan reveals.
    fn secrecy(&self, plan: &Plan) -> String {
        let faulty = plan.faulty();
        if plan.reveal() != Some(Reveal::Result) || plan.tree().prime.is_some() {
            return format!("A coalition of up to {faulty} learns no more, even if it controls the network.");
        }
        format!(
            "A coalition of up to {faulty} learns no more while messages arrive in time. If it also controls the \
             network, it may learn how many values lie below each pivot."
        )
    }
}

/// Packed sharing, with one proof for all bits.
#[derive(Debug)]
pub(super) struct Batched;

impl CostModel for Batched {}
