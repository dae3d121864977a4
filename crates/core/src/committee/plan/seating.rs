//! Who sits in which committee: Giskard's `BuildTree`, with a seed that is given instead of agreed on.

use std::collections::BTreeSet;
use std::ops::Range;

use super::TreeShape;
use crate::chance::shuffle;
use crate::committee::id::{CommitteeId, PartyId, Place, SeatId};
use crate::crypto::Digest;

/// A committee, and its place in the tree.
#[derive(Debug, Clone)]
pub struct Committee {
    /// Its height above the leaves.
    pub level: usize,
    /// The party in each seat.
    pub members: Vec<PartyId>,
    /// The committee above it, unless it is the root.
    pub parent: Option<CommitteeId>,
    /// The committees below it, in rising order.
    pub children: Vec<CommitteeId>,
}

impl Committee {
    /// Its seats.
    pub fn seats(&self) -> impl Iterator<Item = SeatId> + use<> {
        SeatId::all(self.members.len())
    }

    /// The parties in these seats, by the plain numbers that reports give.
    pub fn parties_in<'a>(&self, seats: impl IntoIterator<Item = &'a SeatId>) -> Vec<usize> {
        seats.into_iter().map(|&seat| self.members[seat].0).collect()
    }
}

/// The tree of committees. Every party sits in one committee in a leaf. A second shuffle fills all committees
/// above, so nobody has more than two seats.
#[derive(Debug)]
pub struct Seating {
    /// All committees, level by level from the leaves.
    pub committees: Vec<Committee>,
    /// Each party's seat in a leaf, and its seat above.
    places: Vec<[Option<Place>; 2]>,
}

impl Seating {
    /// Seats the parties. A single committee keeps the roster's order, whatever the seed.
    pub fn new(shape: &TreeShape, seed: &Digest) -> Self {
        let (parties, levels) = (shape.parties, &shape.levels);
        let draw = |purpose, take| shuffle(seed, ("committees", purpose), parties, take);
        let lowest = if levels.len() == 1 { (0..parties).collect() } else { draw(0, parties) };
        let upper = draw(1, shape.upper_seats());
        let (middle, root) = upper.split_at(upper.len().saturating_sub(shape.size(shape.top()).members));
        let leaves = (0..levels[0]).map(|at| &lowest[part(parties, levels[0], at)]);
        let mut groups = leaves.chain(middle.chunks(shape.upper_members)).chain([root]);

        let (mut committees, mut places) = (Vec::<Committee>::new(), vec![[None; 2]; parties]);
        for (level, &count) in levels.iter().enumerate() {
            let below = level.checked_sub(1).map_or(0, |below| levels[below]);
            let first_below = committees.len() - below;
            for at in 0..count {
                let committee = CommitteeId(committees.len());
                let children =
                    Vec::from_iter(part(below, count, at).map(|child| CommitteeId(first_below + child)));
                children.iter().for_each(|&child| committees[child].parent = Some(committee));
                let members = Vec::from_iter(
                    groups.next().expect("a group for each committee").iter().copied().map(PartyId),
                );
                for (seat, &party) in SeatId::all(members.len()).zip(&members) {
                    places[party][usize::from(level > 0)] = Some(Place { committee, seat });
                }
                committees.push(Committee { level, members, parent: None, children });
            }
        }
        Self { committees, places }
    }

    /// A party's seats, the leaf one first; none if there is no such party.
    pub fn places(&self, party: PartyId) -> impl Iterator<Item = Place> + use<> {
        self.places.get(party.0).copied().into_iter().flatten().flatten()
    }

    /// The committees that this one exchanges messages with, itself included.
    pub fn neighbours(&self, committee: CommitteeId) -> impl Iterator<Item = CommitteeId> {
        let Committee { parent, children, .. } = &self.committees[committee];
        children.iter().copied().chain([committee]).chain(*parent)
    }

    /// The plain numbers of the parties that the holder of these seats exchanges messages with, itself included.
    pub fn peers(&self, places: impl IntoIterator<Item = Place>) -> BTreeSet<usize> {
        let committees = places.into_iter().flat_map(|place| self.neighbours(place.committee));
        committees.flat_map(|committee| &self.committees[committee].members).map(|party| party.0).collect()
    }
}

/// One of `parts` nearly equal parts of `0..total`.
fn part(total: usize, parts: usize, index: usize) -> Range<usize> {
    let edge = |index: usize| (total as u64 * index as u64 / parts as u64) as usize;
    edge(index)..edge(index + 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::committee::plan::Size;

    #[test]
    fn everyone_has_one_base_seat_and_at_most_one_more() {
        let (usual, root) =
            (Size { members: 8, tolerated: 2, slots: 2 }, Size { members: 13, tolerated: 3, slots: 1 });
        let shape =
            TreeShape { levels: vec![11, 4, 2, 1], root: Some(root), ..TreeShape::single(103, usual) };
        let seating = Seating::new(&shape, &[1; 32]);
        assert_eq!(PartyId::all(103).flat_map(|party| seating.places(party)).count(), 103 + 6 * 8 + 13);
        for (id, committee) in CommitteeId::all(18).zip(&seating.committees) {
            assert!(shape.members(committee.level).contains(&committee.members.len()));
            assert_eq!(committee.parent.is_none(), id == CommitteeId(17));
            assert!(
                committee
                    .children
                    .iter()
                    .all(|&child| seating.committees[child].level + 1 == committee.level)
            );
            for (seat, &party) in committee.seats().zip(&committee.members) {
                assert!(seating.places(party).any(|place| place == Place { committee: id, seat }));
            }
        }
        assert_ne!(seating.committees[0].members, Seating::new(&shape, &[2; 32]).committees[0].members);
    }
}
