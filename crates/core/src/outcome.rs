//! What a party or a server ends with, under any rule.

use crate::sum::{Absence, Certificate};
use crate::{Update, sum};

/// What a [`Party`](crate::Party) or a [`Server`](crate::Server) ends with.
#[derive(Debug, Clone, Default, PartialEq)]
#[non_exhaustive]
pub struct Outcome {
    /// The result. A client of a sum [without delivery](crate::Job::without_delivery) learns neither this nor
    /// anything below.
    pub value: Option<Update>,
    /// The number of parties whose inputs counted to the end.
    pub counted: usize,
    /// The parties that were left out. In a tree of committees, a party knows only those of its own.
    pub excluded: Vec<usize>,
    /// The rounds that were played.
    pub rounds: usize,
    /// In a sum, the signatures on the result. A server that has none could not deliver it.
    pub certificate: Option<Certificate>,
    /// At the server of a sum, the total weight.
    pub weight: Option<u64>,
    /// At the server of a sum, the clients that left, and why. One that left after its upload still counts.
    pub absent: Vec<(usize, Absence)>,
}

impl Outcome {
    /// A sum over the clients `included`, which are in rising order.
    pub(crate) fn of_sum(plan: &sum::Plan, value: Update, included: &[usize]) -> Self {
        Self {
            value: Some(value),
            counted: included.len(),
            excluded: (0..plan.parties()).filter(|party| included.binary_search(party).is_err()).collect(),
            rounds: plan.cost().rounds,
            ..Self::default()
        }
    }
}
