//! What a plan needs to know of the way in which its committees count.

use super::{Alternatives, Plan};
use crate::Cost;

/// A way of counting on a tree of committees. The defaults describe the one that a
/// [`Party`](super::Party) runs, and the simulator has another.
pub trait Engine: std::fmt::Debug + Sync {
    /// What the planner minimises.
    fn effort(&self, plan: &Plan) -> f64 {
        plan.effort()
    }

    /// What a run without faults costs.
    fn cost(&self, plan: &Plan) -> Cost {
        plan.batched_cost()
    }

    /// What the same job would cost without the tree.
    fn alternatives(&self, plan: &Plan) -> Alternatives {
        plan.batched_alternatives()
    }

    /// The sentence that says what a coalition of `faulty` parties learns.
    fn secrecy(&self, faulty: usize) -> String {
        format!("A coalition of up to {faulty} sees only such totals, even if it controls the network.")
    }
}

/// Packed sharing, with one proof for all bits.
#[derive(Debug)]
pub(super) struct Batched;

impl Engine for Batched {}

impl Plan {
    /// What a run without faults costs.
    pub fn cost(&self) -> Cost {
        self.engine.cost(self)
    }

    /// What the same job would cost without the tree.
    pub fn alternatives(&self) -> Alternatives {
        self.engine.alternatives(self)
    }
}
