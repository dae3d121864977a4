//! Predicts the traffic of a run without faults, by adding up the lengths of its messages.

use hushsum_math::Code;
use hushsum_math::proof::Shape;

use super::lengths::{self, CLAIM, FRAME};
use super::sizing::ladder;
use super::{Plan, Tally, TreeShape};
use crate::chance::Hypergeometric;
use crate::crypto::Digest;
use crate::{Cost, Traffic, channel};

/// The bytes of an agreement in which all is well: a report, a vote, a confirm and an empty accusation.
const AGREEMENT: usize = 4 * FRAME + 33 + 1 + 33;

/// What one seat sends and receives.
#[derive(Clone, Copy, Default)]
struct Flow {
    sent: f64,
    received: f64,
}

/// What the same job would cost without the tree. These are models: the second cannot be run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub struct Alternatives {
    /// Bytes at the busiest party if all parties form one committee.
    pub all_to_all: u128,
    /// Bytes at the busiest party if all parties deal to one sampled committee.
    pub one_committee: u128,
}

impl Plan {
    pub(super) fn batched_cost(&self) -> Cost {
        let tree = &self.tree;
        let seats = |level: usize| tree.levels[level] as f64 * self.mean_members(level);
        let sent =
            (0..tree.levels.len()).map(|level| seats(level) * self.typical_seat(level).sent).sum::<f64>();
        // Hellos go once between two parties, whatever seats they have.
        let peers =
            (0..tree.levels.len()).map(|level| seats(level) * self.contacts(level, false)).sum::<f64>()
                / seats(0);
        let total = sent + seats(0) * self.distinct(peers) * channel::HELLO_LEN as f64;

        let rounds = 1 + self.passes() * (3 + 2 * tree.levels.len());
        Cost {
            rounds,
            hops: rounds - self.overlapped_hops(),
            bytes: Traffic { party_max: self.busiest() as u128, server: 0, total: total as u128 },
            download: Traffic::default(),
        }
    }

    /// The hops that overlapping saves: one by opening with the reports, and two by dealing the next step with the votes.
    fn overlapped_hops(&self) -> usize {
        let (schedule, segments) = (self.schedule(), self.schedule().segments());
        if !self.overlaps_steps() || segments == 0 {
            return 0;
        }
        3 * (self.passes() - segments) - if schedule.steps(segments - 1) > 1 { 2 } else { 0 }
    }

    /// How many times the traffic of its heaviest pass the whole run has, rounded down.
    #[doc(hidden)]
    pub fn full_passes(&self) -> usize {
        let heaviest = if self.passes() == 0 { 1 } else { self.tally(0, 0).values };
        (self.sum_over_passes(|tally, _| tally.values as f64) as usize / heaviest).max(1)
    }

    /// The longest message that an honest party can send, faults included.
    pub fn max_message_len(&self) -> usize {
        if self.passes() == 0 {
            return channel::HELLO_LEN;
        }
        let (tree, tally) = (&self.tree, self.widest_tally());
        let [members, dimension] = [tree.members(0)[1], tree.tolerated + tree.slots];
        let shapes =
            (0..tree.levels.len()).flat_map(|level| tree.members(level).map(|members| (level, members)));
        let shapes = shapes
            .filter_map(|(level, members)| self.dealing(level, members, &tally, self.schedule().steps(0)));
        let disputes = shapes.map(|shape| lengths::dispute(shape, members, tree.tolerated, dimension));
        FRAME + disputes.chain([4 * tally.rows() + CLAIM, tally.verdict_len() * 2]).max().unwrap_or(0)
    }

    /// The bytes of the dealings that a member of this level holds at once, at most.
    #[doc(hidden)]
    pub fn held_bytes(&self, level: usize) -> usize {
        let (schedule, members) = (self.schedule(), self.tree.members(level)[1]);
        let shape = schedule
            .first()
            .and_then(|_| self.dealing(level, members, &self.widest_tally(), schedule.steps(0)));
        let passes = if level == 0 && self.keeps_last_votes() { 2.0 } else { 1.0 };
        let held = |shape| passes * dealings(shape, members as f64, self.tree.tolerated, self.tree.slots);
        shape.map_or(0, |shape| held(shape) as usize)
    }

    /// The pass with the most rows. A later segment can have more than the first, since each band starts a new row.
    fn widest_tally(&self) -> Tally {
        let firsts = self.schedule().alike_segments().map(|(segment, _)| self.tally(segment, 0));
        firsts.max_by_key(Tally::bit_rows).expect("there is a pass")
    }

    /// What the planner minimises: the busiest party's bytes, plus a little for the time that a large domain takes
    /// to encode. Each level adds two rounds to each step, and must save 3% of the bytes to be worth that.
    pub(super) fn batched_effort(&self) -> f64 {
        let size = self.tree.domain_size();
        let rows = self.sum_over_passes(|tally, _| tally.bit_rows() as f64);
        (self.busiest() + rows * (size * size.ilog2() as usize) as f64 / 32.0)
            * 1.03f64.powi(self.tree.levels.len() as i32)
    }

    /// The level of the busiest party's highest seat.
    #[doc(hidden)]
    pub fn busiest_level(&self) -> usize {
        self.busiest_by_level().enumerate().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(level, _)| level)
    }

    fn busiest(&self) -> f64 {
        self.busiest_by_level().fold(0.0, f64::max)
    }

    /// For each level, the bytes at a party that sits in its costliest committee, and in a largest leaf one.
    fn busiest_by_level(&self) -> impl Iterator<Item = f64> {
        let both_ways = move |level: usize| {
            let Flow { sent, received } =
                self.seat(level, self.tree.members(level)[1] as f64, self.children(level, true));
            (sent + received, self.contacts(level, true))
        };
        let (base, base_contacts) = both_ways(0);
        let upper = std::iter::once((0.0, 0.0)).chain((1..self.tree.levels.len()).map(both_ways));
        upper.map(move |(upper, contacts)| {
            base + upper + 2.0 * channel::HELLO_LEN as f64 * self.distinct(base_contacts + contacts)
        })
    }

    fn typical_seat(&self, level: usize) -> Flow {
        self.seat(level, self.mean_members(level), self.children(level, false))
    }

    fn mean_members(&self, level: usize) -> f64 {
        if level == 0 {
            self.tree.parties as f64 / self.tree.levels[0] as f64
        } else {
            self.tree.upper_members as f64
        }
    }

    /// The members of all children of a committee: of the one that has most, or on average.
    fn children(&self, level: usize, most: bool) -> f64 {
        let Some(below) = level.checked_sub(1) else { return 0.0 };
        let count = self.tree.levels[below] as f64 / self.tree.levels[level] as f64;
        self.mean_members(below) * if most { count.ceil() } else { count }
    }

    fn parents(&self, level: usize) -> f64 {
        if level + 1 < self.tree.levels.len() { self.tree.upper_members as f64 } else { 0.0 }
    }

    /// The seats that one seat exchanges messages with.
    fn contacts(&self, level: usize, most: bool) -> f64 {
        self.mean_members(level) - 1.0 + self.children(level, most) + self.parents(level)
    }

    /// About how many different parties sit in that many neighbouring seats, given that some hold two.
    fn distinct(&self, seats: f64) -> f64 {
        let others = self.tree.parties as f64 - 1.0;
        let upper = if self.tree.levels.len() > 1 { self.tree.upper_members as f64 } else { 0.0 };
        (seats - upper * (seats - upper) / others).min(others)
    }

    /// The flow of a seat in a committee of `members` whose children have `children` members in all.
    fn seat(&self, level: usize, members: f64, children: f64) -> Flow {
        let TreeShape { tolerated, slots, parties, .. } = self.tree;
        let is_root = self.parents(level) == 0.0;
        // A party sends nothing to its own other seat.
        let elsewhere = 1.0 - 1.0 / parties as f64;
        let (parents, children) = (self.parents(level) * elsewhere, children * elsewhere);
        let among_members = self.sum_over_passes(|tally, first_of| {
            let steps = if level == 0 { Some(1) } else { first_of };
            let shape = steps.and_then(|steps| self.dealing(level, members.round() as usize, tally, steps));
            let dealing = shape.map_or(0.0, |shape| dealings(shape, members, tolerated, slots));
            dealing
                + if is_root {
                    (members - 1.0) * (4 * tally.rows() + size_of::<Digest>() + FRAME) as f64
                } else {
                    0.0
                }
        });
        let up = self.sum_over_passes(|tally, _| (4 * tally.blocks() + CLAIM + FRAME) as f64);
        let down = self.sum_over_passes(|tally, _| {
            (4 * Code::spread_rows(tolerated + slots, tally.verdict_len()) + FRAME) as f64
        });
        Flow {
            sent: among_members + parents * up + children * down,
            received: among_members + children * up + parents * down,
        }
    }

    /// Sums over all passes. The first of each segment also gets the segment's number of steps.
    fn sum_over_passes(&self, each: impl Fn(&Tally, Option<u32>) -> f64) -> f64 {
        let schedule = self.schedule();
        let segment = |segment: usize| {
            let steps = schedule
                .alike_steps(segment)
                .map(|(step, steps)| steps as f64 * each(&self.tally(segment, step), None));
            let first = self.tally(segment, 0);
            steps.sum::<f64>() - each(&first, None) + each(&first, Some(schedule.steps(segment)))
        };
        schedule.alike_segments().map(|(first, copies)| copies as f64 * segment(first)).sum()
    }

    pub(super) fn batched_alternatives(&self) -> Alternatives {
        let (parties, faulty) = (self.parties(), self.faulty);
        let single = |members: usize, tolerated: usize| {
            let shape =
                move |slots| TreeShape { parties, levels: vec![1], upper_members: members, tolerated, slots };
            ladder(1, members.saturating_sub(3 * tolerated), 3).map(move |slots| self.on(shape(slots)))
        };
        let all_to_all =
            single(parties, faulty.max(1)).map(|plan| plan.busiest()).fold(f64::INFINITY, f64::min);
        let sampled = ladder(4, parties.min(super::MAX_MEMBERS), 16).flat_map(|members| {
            let risk = self.seed.risk();
            single(members, Hypergeometric { parties, marked: faulty, drawn: members }.most(risk).max(1))
        });
        let one_committee = sampled.map(|plan| plan.as_only_committee()).fold(all_to_all, f64::min);
        Alternatives { all_to_all: all_to_all as u128, one_committee: one_committee as u128 }
    }

    /// Bytes at one of `upper_members` members that take every party's dealing and tell it the verdict.
    fn as_only_committee(&self) -> f64 {
        let TreeShape { parties, upper_members: members, tolerated, slots, .. } = self.tree;
        let others = (parties - members) as f64;
        let from_and_to_others = self.sum_over_passes(|tally, _| {
            let shape = Shape { bit_rows: tally.bit_rows(), random_rows: 0 };
            let dealing =
                dealings(shape, members as f64, tolerated, slots) / (members - 1) as f64 - AGREEMENT as f64;
            dealing + (4 * Code::spread_rows(tolerated + slots, tally.verdict_len()) + FRAME) as f64
        });
        let Flow { sent, received } = self.seat(0, members as f64, 0.0);
        sent + received + others * from_and_to_others + 2.0 * (channel::HELLO_LEN * (parties - 1)) as f64
    }
}

/// What a member sends, and so receives, in dealing and agreeing.
fn dealings(shape: Shape, members: f64, tolerated: usize, slots: usize) -> f64 {
    let len = |seeded| {
        (lengths::dealing(shape, members.round() as usize, tolerated + slots, seeded) + FRAME + AGREEMENT)
            as f64
    };
    tolerated as f64 * len(true) + (members - 1.0 - tolerated as f64) * len(false)
}
