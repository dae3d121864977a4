//! Predicts the traffic of a run without faults, by adding up the lengths of its messages.

use std::ops::Range;

use hushsum_math::proof::Shape;
use hushsum_math::{Code, F};

use super::lengths::{CLAIM, FRAME, packed};
use super::sizing::ladder;
use super::{Format, Pass, Plan, Size, Sizing, Tally};
use crate::chance::Hypergeometric;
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

/// Passes that are alike: these steps of each of these segments.
struct Alike {
    segments: Range<usize>,
    steps: Range<u32>,
    tally: Tally,
}

/// A plan with the sizes of its passes.
struct Model<'a> {
    plan: &'a Plan,
    passes: Vec<Alike>,
}

impl Plan {
    fn model(&self) -> Model<'_> {
        let of_segments = |segments: Range<usize>| {
            self.schedule.alike_steps(segments.start).map(move |steps| {
                let tally =
                    self.tally(Pass { segment: segments.start, step: steps.start, ..Pass::default() });
                Alike { segments: segments.clone(), steps, tally }
            })
        };
        Model { plan: self, passes: self.schedule.alike_segments().flat_map(of_segments).collect() }
    }

    pub(super) fn batched_cost(&self) -> Cost {
        let (model, tree) = (self.model(), &self.tree);
        let seats = |level: usize| tree.levels[level] as f64 * model.mean_members(level);
        let sent = (0..=tree.top()).map(|level| seats(level) * model.typical_seat(level).sent).sum::<f64>();
        // Hellos go once between two parties, whatever seats they have.
        let peers =
            (0..=tree.top()).map(|level| seats(level) * model.contacts(level, false)).sum::<f64>() / seats(0);
        let total = sent + seats(0) * model.distinct(peers) * channel::HELLO_LEN as f64;

        let rounds = 1 + (0..self.lanes).map(|lane| model.rounds(lane)).max().unwrap_or(0);
        let bytes = Traffic { party_max: model.busiest() as u128, server: 0, total: total as u128 };
        Cost { rounds, hops: rounds, bytes, download: Traffic::default() }
    }

    /// How many times the traffic of its heaviest passes, one in each lane, the whole run has, rounded down.
    #[doc(hidden)]
    pub fn full_passes(&self) -> usize {
        let (model, rows) = (self.model(), |tally: &Tally| tally.vote_rows());
        let heaviest = model.passes.iter().map(|alike| rows(&alike.tally)).max().unwrap_or(1);
        (model.sum(|tally| rows(tally) as f64) as usize / (heaviest * self.lanes)).max(1)
    }

    /// The longest message that an honest party can send, faults included.
    pub fn max_message_len(&self) -> usize {
        let longest = |pass| {
            let (tally, levels) = (self.tally(pass), 0..=self.tree.top());
            let sizes = levels.flat_map(|level| self.tree.members(level).map(|members| (level, members)));
            let disputes = sizes.filter_map(|(level, members)| self.dealing(level, members, pass));
            let up = tally.sheets.iter().map(|sheet| size_of::<F>() * sheet.blocks + CLAIM);
            let hops = tally
                .openings
                .iter()
                .flat_map(|opening| opening.hops())
                .map(|len| packed(self.tree.prime, len));
            disputes
                .map(|format| format.dispute_len())
                .chain(up)
                .chain(hops)
                .fold(2 * tally.verdict_len(), usize::max)
        };
        self.kinds_of_pass().map(|pass| FRAME + longest(pass)).fold(channel::HELLO_LEN, usize::max)
    }

    /// The most that an honest party can send another before it needs a message in return.
    pub fn max_burst_len(&self) -> usize {
        let openings =
            |pass| self.tally(pass).openings.iter().map(|opening| opening.bytes(self.tree.prime)).sum();
        self.lanes * (self.max_message_len() + self.kinds_of_pass().map(openings).max().unwrap_or(0))
    }

    /// One pass of each kind, without a stand-in and with one.
    fn kinds_of_pass(&self) -> impl Iterator<Item = Pass> {
        self.model().passes.into_iter().flat_map(|Alike { segments, steps, .. }| {
            let pass = Pass { segment: segments.start, step: steps.start, ..Pass::default() };
            [pass, Pass { has_stand_in: self.has_stand_in(pass.segment), ..pass }]
        })
    }

    /// The bytes of the dealings that a member of this level holds at once, at most.
    #[doc(hidden)]
    pub fn held_bytes(&self, level: usize) -> usize {
        let formats = self
            .schedule
            .firsts()
            .filter_map(|pass| self.dealing(level, self.tree.size(level).members, pass));
        let passes = if level == 0 && self.keeps_last_votes() { 2 } else { 1 };
        formats.map(|format| passes * format.all_dealings()).sum()
    }

    /// What the planner minimises: the busiest party's bytes, plus a little for the time that the large field takes
    /// to encode. Each level adds two rounds to each step, and must save 3% of the bytes to be worth that.
    pub(super) fn batched_effort(&self) -> f64 {
        let (model, size) = (self.model(), if self.tree.prime.is_some() { 1 } else { self.domain_size(0) });
        let encoding = model.sum(|tally| (tally.bit_rows() * size * size.ilog2() as usize) as f64) / 32.0;
        (model.busiest() + encoding) * 1.03f64.powi(self.tree.levels.len() as i32)
    }

    /// The level of the busiest party's highest seat.
    #[doc(hidden)]
    pub fn busiest_level(&self) -> usize {
        let by_level = Vec::from_iter(self.model().busiest_by_level());
        (0..by_level.len()).max_by(|&a, &b| by_level[a].total_cmp(&by_level[b])).unwrap_or(0)
    }

    pub(super) fn batched_alternatives(&self) -> Alternatives {
        let (parties, faulty) = (self.parties(), self.faulty);
        let least = |members: usize, tolerated: usize, bytes: &dyn Fn(Model) -> f64| {
            // A small field cannot hold the count of more parties than the committee has.
            let allows_small_field = self.sizing.allows_small_field && members == parties;
            let shapes = Sizing { parties: members, allows_small_field, ..self.sizing }
                .single_shapes(members, tolerated.max(1));
            shapes.into_iter().map(|shape| bytes(self.on(shape).model())).fold(f64::INFINITY, f64::min)
        };
        let all_to_all = least(parties, faulty, &|model| model.busiest());
        let sampled = ladder(4, parties.min(super::MAX_MEMBERS), 16).map(|members| {
            let tolerated = Hypergeometric { parties, marked: faulty, drawn: members }.most(self.seed.risk());
            least(members, tolerated, &|model| model.as_only_committee(parties))
        });
        let one_committee = sampled.fold(all_to_all, f64::min);
        Alternatives { all_to_all: all_to_all as u128, one_committee: one_committee as u128 }
    }
}

impl Model<'_> {
    /// Sums over all passes.
    fn sum(&self, each: impl Fn(&Tally) -> f64) -> f64 {
        self.passes
            .iter()
            .map(|alike| (alike.segments.len() * alike.steps.len()) as f64 * each(&alike.tally))
            .sum()
    }

    /// A pass deals, reports, votes and confirms, and then goes up, through the root, and down.
    fn rounds(&self, lane: usize) -> usize {
        let (lanes, top) = (self.plan.lanes, self.plan.tree.top());
        let in_lane = |end: usize| (end + lanes - 1 - lane) / lanes;
        let rounds = |Alike { segments, steps, tally }: &Alike| {
            (in_lane(segments.end) - in_lane(segments.start)) * steps.len() * (4 + 2 * top + tally.hops())
        };
        self.passes.iter().map(rounds).sum()
    }

    fn busiest(&self) -> f64 {
        self.busiest_by_level().fold(0.0, f64::max)
    }

    /// For each level, the bytes at a party that sits in its costliest committee, and in a largest leaf.
    fn busiest_by_level(&self) -> impl Iterator<Item = f64> {
        let both_ways = move |level: usize| {
            let Flow { sent, received } =
                self.seat(level, self.plan.tree.size(level).members, self.children(level, true));
            (sent + received, self.contacts(level, true))
        };
        let (leaf, leaf_contacts) = both_ways(0);
        let upper = std::iter::once((0.0, 0.0)).chain((1..=self.plan.tree.top()).map(both_ways));
        upper.map(move |(upper, contacts)| {
            leaf + upper + 2.0 * channel::HELLO_LEN as f64 * self.distinct(leaf_contacts + contacts)
        })
    }

    /// The flow of the average seat of a level.
    fn typical_seat(&self, level: usize) -> Flow {
        let ([small, large], children) = (self.plan.tree.members(level), self.children(level, false));
        let (a, b) = (self.seat(level, small, children), self.seat(level, large, children));
        let share = (self.mean_members(level) - small as f64) * large as f64 / self.mean_members(level);
        Flow {
            sent: a.sent + share * (b.sent - a.sent),
            received: a.received + share * (b.received - a.received),
        }
    }

    fn mean_members(&self, level: usize) -> f64 {
        let tree = &self.plan.tree;
        if level == 0 { tree.parties as f64 / tree.levels[0] as f64 } else { tree.size(level).members as f64 }
    }

    /// The members of all children of a committee: of the one that has most, or on average.
    fn children(&self, level: usize, most: bool) -> f64 {
        let Some(below) = level.checked_sub(1) else { return 0.0 };
        let count = self.plan.tree.levels[below] as f64 / self.plan.tree.levels[level] as f64;
        self.mean_members(below) * if most { count.ceil() } else { count }
    }

    fn parents(&self, level: usize) -> f64 {
        if level < self.plan.tree.top() { self.mean_members(level + 1) } else { 0.0 }
    }

    /// The seats that one seat exchanges messages with.
    fn contacts(&self, level: usize, most: bool) -> f64 {
        self.mean_members(level) - 1.0 + self.children(level, most) + self.parents(level)
    }

    /// About how many different parties sit in that many neighbouring seats, given that some hold two.
    fn distinct(&self, seats: f64) -> f64 {
        let (others, upper) = (self.plan.tree.parties as f64 - 1.0, self.parents(0));
        (seats - upper * (seats - upper) / others).min(others)
    }

    /// The flow of a seat in a committee of `members` whose children have `children` members in all.
    fn seat(&self, level: usize, members: usize, children: f64) -> Flow {
        let tree = &self.plan.tree;
        let mut among_members = self
            .dealings(level, members, |format| format.all_dealings() + (members - 1) * (FRAME + AGREEMENT));
        if level == tree.top() {
            let openings =
                |tally: &Tally| tally.openings.iter().map(|opening| opening.bytes(tree.prime)).sum::<usize>();
            among_members += self.sum(|tally| ((members - 1) * openings(tally)) as f64);
        }
        // A party sends nothing to its own other seat.
        let elsewhere = 1.0 - 1.0 / tree.parties as f64;
        let (parents, children, below) =
            (self.parents(level) * elsewhere, children * elsewhere, level.saturating_sub(1));
        let up = |from: usize| {
            self.sum(|tally| (size_of::<F>() * tally.sheets[from].blocks + CLAIM + FRAME) as f64)
        };
        let down = |from: usize| self.verdict_shares(tree.size(from));
        Flow {
            sent: among_members + parents * up(level) + children * down(level),
            received: among_members + children * up(below) + parents * down(level + 1),
        }
    }

    /// Sums over all dealings of one member.
    fn dealings(&self, level: usize, members: usize, each: impl Fn(Format) -> usize) -> f64 {
        let of = |Alike { segments, steps, tally }: &Alike| {
            let stride = self.plan.stride(level, segments.start)?;
            let dealings =
                (steps.end.div_ceil(stride) - steps.start.div_ceil(stride)) as usize * segments.len();
            (dealings > 0)
                .then(|| dealings as f64 * each(self.plan.format(level, members, tally, stride)) as f64)
        };
        self.passes.iter().filter_map(of).sum()
    }

    /// What a member of a committee of this `size` sends one party below it.
    fn verdict_shares(&self, size: Size) -> f64 {
        self.sum(|tally| {
            (size_of::<F>() * Code::spread_rows(size.dimension(), tally.verdict_len()) + FRAME) as f64
        })
    }

    /// Bytes at a member of this single committee, if it took the dealings of all `parties` and told them the verdicts.
    fn as_only_committee(&self, parties: usize) -> f64 {
        let size = self.plan.tree.size(0);
        let dealing = self.dealings(0, size.members, |format| {
            let shape = Shape { random_rows: 0, zero_rows: 0, ..format.shape };
            Format { shape, ..format }.all_dealings() / (size.members - 1) + FRAME
        });
        let hellos = 2.0 * channel::HELLO_LEN as f64;
        self.busiest() + (parties - size.members) as f64 * (dealing + self.verdict_shares(size) + hellos)
    }
}
