//! The sizes of a tree of committees, and the chance that one of them gets too many faulty members.

use serde::Serialize;

use crate::chance::Hypergeometric;

/// The sizes of a tree of committees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TreeShape {
    /// The number of parties. The leaf committees split them evenly.
    #[serde(skip)]
    pub parties: usize,
    /// The number of committees in each level, from the leaves to the root.
    pub levels: Vec<usize>,
    /// The members of each committee above the leaves.
    pub upper_members: usize,
    /// The most faulty members that any committee tolerates, `t`.
    pub tolerated: usize,
    /// The number of secrets in a row.
    pub slots: usize,
}

impl TreeShape {
    /// The members of the smallest and of the largest committee of a level.
    pub fn members(&self, level: usize) -> [usize; 2] {
        let base = self.levels[0];
        if level == 0 { [self.parties / base, self.parties.div_ceil(base)] } else { [self.upper_members; 2] }
    }

    /// The number of points in the domain that all committees share.
    pub fn domain_size(&self) -> usize {
        (self.members(0)[1] + self.slots).next_power_of_two()
    }

    /// A bound on the chance that a fair shuffle puts too many of the `faulty` parties into some
    /// committee: the sum of the exact tails.
    pub fn risk(&self, faulty: usize) -> f64 {
        let tail =
            |drawn| Hypergeometric { parties: self.parties, marked: faulty, drawn }.above(self.tolerated);
        self.sizes()
            .into_iter()
            .filter(|&(count, _)| count > 0)
            .map(|(count, members)| count as f64 * tail(members))
            .sum()
    }

    /// The three kinds of committee, as their number and size: small and large leaf ones, and the rest.
    pub(super) fn sizes(&self) -> [(usize, usize); 3] {
        let ([small, large], larger) = (self.members(0), self.parties % self.levels[0]);
        [
            (self.levels[0] - larger, small),
            (larger, large),
            (self.levels[1..].iter().sum(), self.upper_members),
        ]
    }
}
