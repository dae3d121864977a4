//! The sizes of a tree of committees, and the chance that one of them gets too many faulty members.

use hushsum_math::Small;
use serde::Serialize;

use crate::chance::Hypergeometric;

/// The sizes of one committee.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Size {
    /// Its members, `m`.
    pub members: usize,
    /// The most faulty members that it tolerates, `t`.
    pub tolerated: usize,
    /// The number of secrets in a row, `k`.
    pub slots: usize,
}

impl Size {
    /// The number of shares that fix a row.
    pub fn dimension(self) -> usize {
        self.tolerated + self.slots
    }

    /// The number of shares that fix the product of two rows.
    pub fn product_dimension(self) -> usize {
        2 * self.dimension() - 1
    }

    /// The number of honest members among any `m - t`.
    pub fn surely_honest(self) -> usize {
        self.members - 2 * self.tolerated
    }
}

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
    /// The most faulty members that a committee tolerates, `t`.
    pub tolerated: usize,
    /// The number of secrets in a row.
    pub slots: usize,
    /// The small field of a single committee. Without one, shares are in the large field.
    pub prime: Option<Small>,
    /// The root's own sizes, if it compares what committees below it hand up. Products need more members.
    pub root: Option<Size>,
}

impl TreeShape {
    /// One committee of this size, in the large field.
    pub fn single(parties: usize, Size { members, tolerated, slots }: Size) -> Self {
        Self { parties, levels: vec![1], upper_members: members, tolerated, slots, prime: None, root: None }
    }

    /// The root's level.
    pub fn top(&self) -> usize {
        self.levels.len() - 1
    }

    /// The members of the smallest and of the largest committee of a level.
    pub fn members(&self, level: usize) -> [usize; 2] {
        let members = self.size(level).members;
        [if level == 0 { self.parties / self.levels[0] } else { members }, members]
    }

    /// The sizes of the largest committee of a level.
    pub fn size(&self, level: usize) -> Size {
        let members = if level == 0 { self.parties.div_ceil(self.levels[0]) } else { self.upper_members };
        let usual = Size { members, tolerated: self.tolerated, slots: self.slots };
        self.root.filter(|_| level == self.top()).unwrap_or(usual)
    }

    /// The seats in all committees above the leaves.
    pub fn upper_seats(&self) -> usize {
        (1..self.levels.len()).map(|level| self.levels[level] * self.size(level).members).sum()
    }

    /// A bound on the chance that a fair shuffle puts too many of the `faulty` parties into some
    /// committee: the sum of the exact tails.
    pub fn risk(&self, faulty: usize) -> f64 {
        let (leaf, larger) = (self.size(0), self.parties % self.levels[0]);
        let smaller = Size { members: self.members(0)[0], ..leaf };
        let middle = self.levels[..self.top()].iter().skip(1).sum();
        let kinds = [
            (self.levels[0] - larger, smaller),
            (larger, leaf),
            (middle, self.size(1)),
            (self.top().min(1), self.size(self.top())),
        ];
        let tail = |Size { members: drawn, tolerated, .. }| {
            Hypergeometric { parties: self.parties, marked: faulty, drawn }.above(tolerated)
        };
        kinds.into_iter().filter(|&(count, _)| count > 0).map(|(count, size)| count as f64 * tail(size)).sum()
    }
}
