//! Who sits in which committee.

use std::ops::Range;

use serde::Serialize;

use crate::chance::{Hypergeometric, shuffle};
use crate::crypto::Digest;

/// The sizes of a tree of committees.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct TreeShape {
    /// The number of parties. The base committees split them evenly.
    #[serde(skip)]
    pub parties: usize,
    /// The number of committees in each level, from the base to the root.
    pub levels: Vec<usize>,
    /// The members of each committee above the base.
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

    /// The three kinds of committee, as their number and size: small and large base ones, and the rest.
    pub(super) fn sizes(&self) -> [(usize, usize); 3] {
        let ([small, large], larger) = (self.members(0), self.parties % self.levels[0]);
        [
            (self.levels[0] - larger, small),
            (larger, large),
            (self.levels[1..].iter().sum(), self.upper_members),
        ]
    }
}

/// A committee, and its place in the tree.
#[derive(Debug, Clone)]
pub struct Committee {
    /// Its height above the base.
    pub level: usize,
    /// The party in each seat.
    pub members: Vec<usize>,
    /// The committee above it, unless it is the root.
    pub parent: Option<usize>,
    /// The committees below it.
    pub children: Range<usize>,
}

/// A committee and a seat in it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize, Serialize)]
pub struct Place {
    /// The committee's number.
    pub committee: usize,
    /// The seat's number.
    pub seat: usize,
}

/// The committees, numbered level by level from the base. Every party sits in one base committee. One
/// more shuffle fills all the committees above, so that nobody has more than two seats.
#[derive(Debug)]
pub struct Tree {
    committees: Vec<Committee>,
    places: Vec<[Option<Place>; 2]>,
}

impl Tree {
    /// Seats the parties. A single committee keeps the roster's order, whatever the seed.
    pub fn new(shape: &TreeShape, seed: &Digest) -> Self {
        let (parties, levels) = (shape.parties, &shape.levels);
        let base = if levels.len() == 1 {
            (0..parties).collect()
        } else {
            shuffle(seed, ("committees", 0), parties, parties)
        };
        let upper = shuffle(
            seed,
            ("committees", 1),
            parties,
            shape.upper_members * levels[1..].iter().sum::<usize>(),
        );
        let mut blocks = (0..levels[0])
            .map(|at| &base[share(parties, levels[0], at)])
            .chain(upper.chunks(shape.upper_members));

        let mut committees: Vec<Committee> = Vec::new();
        for (level, &count) in levels.iter().enumerate() {
            let below = level.checked_sub(1).map_or(0, |below| levels[below]);
            let first_below = committees.len() - below;
            for at in 0..count {
                let (number, children) = (committees.len(), share(below, count, at));
                let children = first_below + children.start..first_below + children.end;
                committees[children.clone()].iter_mut().for_each(|child| child.parent = Some(number));
                let members = blocks.next().expect("a block for each committee").to_vec();
                committees.push(Committee { level, members, parent: None, children });
            }
        }
        let mut places = vec![[None; 2]; parties];
        for (committee, Committee { level, members, .. }) in committees.iter().enumerate() {
            for (seat, &party) in members.iter().enumerate() {
                places[party][usize::from(*level > 0)] = Some(Place { committee, seat });
            }
        }
        Self { committees, places }
    }

    /// All committees; the last is the root.
    pub fn committees(&self) -> &[Committee] {
        &self.committees
    }

    /// A party's seats, the base one first; none if there is no such party.
    pub fn places(&self, party: usize) -> impl Iterator<Item = Place> + use<> {
        self.places.get(party).copied().into_iter().flatten().flatten()
    }

    /// The committees that this one exchanges messages with, itself included.
    pub fn neighbours(&self, committee: usize) -> impl Iterator<Item = usize> + use<> {
        let Committee { parent, children, .. } = &self.committees[committee];
        children.clone().chain([committee]).chain(*parent)
    }

    /// The parties that the holder of these seats exchanges messages with, itself included.
    pub fn peers(&self, places: impl IntoIterator<Item = Place>) -> std::collections::BTreeSet<usize> {
        let committees = places.into_iter().flat_map(|place| self.neighbours(place.committee));
        committees.flat_map(|committee| self.committees[committee].members.iter().copied()).collect()
    }
}

/// One of `parts` nearly equal parts of `0..total`.
fn share(total: usize, parts: usize, part: usize) -> Range<usize> {
    let edge = |part: usize| (total as u64 * part as u64 / parts as u64) as usize;
    edge(part)..edge(part + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyone_has_one_base_seat_and_at_most_one_more() {
        let shape =
            TreeShape { parties: 103, levels: vec![11, 4, 2, 1], upper_members: 8, tolerated: 2, slots: 2 };
        let tree = Tree::new(&shape, &[1; 32]);
        assert_eq!((0..103).map(|party| tree.places(party).count()).sum::<usize>(), 103 + 7 * 8);
        for (number, committee) in tree.committees().iter().enumerate() {
            assert!(shape.members(committee.level).contains(&committee.members.len()));
            assert_eq!(committee.parent.is_none(), number == 17);
            assert!(
                committee.children.clone().all(|child| tree.committees[child].level + 1 == committee.level)
            );
            for (seat, &party) in committee.members.iter().enumerate() {
                assert!(tree.places(party).any(|place| place == Place { committee: number, seat }));
            }
        }
        assert_ne!(tree.committees[0].members, Tree::new(&shape, &[2; 32]).committees[0].members);
    }
}
