//! Chooses every parameter of an aggregation. All parties derive the same [`Plan`] from the same settings.

mod cost;
mod cost_model;
mod dealings;
mod guarantees;
pub mod lengths;
mod opening;
mod schedule;
mod seating;
mod segments;
mod shape;
mod sizing;
mod tally;

use std::sync::Arc;

use serde::Serialize;

pub use cost::Alternatives;
use cost_model::Batched;
pub use cost_model::CostModel;
pub use lengths::{Format, Proof};
pub use opening::Opening;
pub use schedule::{Pass, Schedule};
pub use seating::{Committee, Seating};
pub use shape::{Size, TreeShape};
pub use sizing::{MAX_MEMBERS, Sizing};
pub use tally::{Sheet, Tally};

use super::circuit::Circuit;
use super::rule::{self, Definition, Resolution};
use crate::{Cost, InputError, Layout, OnExit, Options, Reveal, Rule, Seed, Setting};

/// The bytes that are taken to cost as much time as one more hop: 25 ms at 20 Mbit/s.
const HOP_BYTES: usize = 1 << 16;

/// In a search of no more steps than these, a result at an end of a leaver's last interval is too likely by chance
/// to tell anything.
const STEPS_WITHOUT_STAND_IN: u32 = 6;

/// Every parameter of a committee rule.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    rule: Rule,
    faulty: usize,
    rank: usize,
    keys: Resolution,
    clip: bool,
    on_exit: OnExit,
    reveal: Option<Reveal>,
    seed: Seed,
    tree: TreeShape,
    failure_probability: f64,
    segments: usize,
    passes: usize,
    lanes: usize,
    pivots: usize,
    #[serde(skip)]
    definition: Arc<dyn Definition>,
    /// The root's circuit without a stand-in and with one, unless it opens the totals.
    #[serde(skip)]
    circuits: Option<[Arc<Circuit>; 2]>,
    #[serde(skip)]
    sizing: Sizing,
    #[serde(skip)]
    schedule: Schedule,
    /// The bytes of shares that a member may hold at once. It bounds the length of a segment.
    #[serde(skip)]
    column_bytes: usize,
    /// The traffic that is worth as much as one hop.
    #[serde(skip)]
    hop_bytes: usize,
    #[serde(skip)]
    cost_model: &'static dyn CostModel,
}

impl Plan {
    /// Chooses the safe tree with the least traffic at the busiest party.
    pub fn new(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Self, InputError> {
        Self::sized(rule, layout, options, Sizing::new(parties, options), &Batched)
    }

    /// As [`new`](Self::new), for a protocol with other demands on committees and other costs.
    #[doc(hidden)]
    pub fn sized(
        rule: Rule,
        layout: &Layout,
        options: &Options,
        sizing: Sizing,
        cost_model: &'static dyn CostModel,
    ) -> Result<Self, InputError> {
        let Sizing { parties, faulty, .. } = sizing;
        crate::plan::check(rule, parties, layout, options)?;
        sizing.check()?;
        let definition = rule::define(rule, parties, faulty, options)?;
        let search = definition.reduction().as_search();
        if search.is_none() && options.reveal.is_some() {
            return Err(InputError::NotForRule { setting: Setting::Reveal, rule });
        }
        let reveal = search.map(|_| options.reveal.unwrap_or_default());
        let hidden = search.filter(|_| reveal == Some(Reveal::Result));
        let allows_small_field = sizing.allows_small_field && search.is_some();
        let draft = Self {
            rule,
            faulty,
            rank: search.map_or(parties / 2 + 1, |search| *search.ranks().end()),
            keys: definition.resolution(),
            clip: options.clip,
            on_exit: options.on_exit.unwrap_or_default(),
            reveal,
            seed: options.seed,
            tree: TreeShape::single(parties, Size { members: parties, tolerated: faulty, slots: 1 }),
            failure_probability: 0.0,
            segments: 0,
            passes: 0,
            lanes: 1,
            pivots: 1,
            circuits: hidden
                .map(|search| [false, true].map(|has_stand_in| Circuit::new(search, has_stand_in).into())),
            sizing: Sizing { compares: hidden.is_some(), allows_small_field, ..sizing },
            schedule: Schedule::new(&*definition, layout),
            column_bytes: (layout.bytes() / 2).clamp(16 << 20, 128 << 20) as usize,
            hop_bytes: HOP_BYTES,
            cost_model,
            definition,
        };
        draft.choose()
    }

    /// Chooses the tree, and then the width of the steps.
    fn choose(&self) -> Result<Self, InputError> {
        let narrow = Self { schedule: self.schedule.widened(1), ..self.clone() };
        let tree = self.sizing.cheapest(|tree| self.cost_model.effort(&narrow.on(tree.clone())))?;
        Ok(Self { failure_probability: tree.risk(self.faulty), ..narrow.on(tree).with_best_width() })
    }

    /// The plan for a transport on which a hop costs as much as `hop_bytes` of traffic, and a member may hold
    /// `column_bytes` of shares to save hops. All parties must ask alike.
    pub fn for_slow_rounds(&self, hop_bytes: usize, column_bytes: usize) -> Self {
        // All lanes would share each exchange of such a transport anyway.
        let (sizing, column_bytes) =
            (Sizing { most_lanes: 1, ..self.sizing }, self.column_bytes.max(column_bytes));
        Self { hop_bytes, column_bytes, sizing, ..self.clone() }.choose().expect("the same trees are safe")
    }

    /// What a run without faults costs.
    pub fn cost(&self) -> Cost {
        self.cost_model.cost(self)
    }

    /// What the same job would cost without the tree.
    pub fn alternatives(&self) -> Alternatives {
        self.cost_model.alternatives(self)
    }

    /// What all parties must have alike. It leaves out computed floats, whose last bits differ between machines.
    pub(super) fn terms(&self) -> impl Serialize {
        #[rustfmt::skip]
        let Self {
            rule, faulty, rank, keys, clip, on_exit, reveal, seed, tree, segments, lanes, pivots, column_bytes, hop_bytes,
            failure_probability: _, passes: _, definition: _, circuits: _, sizing: _, schedule: _, cost_model: _,
        } = self;
        (
            rule,
            faulty,
            rank,
            keys,
            clip,
            on_exit,
            reveal,
            seed,
            tree,
            segments,
            lanes,
            pivots,
            column_bytes,
            hop_bytes,
        )
    }

    /// Whether updates of this layout take the steps that were planned.
    pub(super) fn fits(&self, layout: &Layout) -> bool {
        Schedule::new(&*self.definition, layout).is_like(&self.schedule)
    }

    /// The rule.
    pub fn rule(&self) -> Rule {
        self.rule
    }

    /// The number of parties.
    pub fn parties(&self) -> usize {
        self.tree.parties
    }

    /// How many of them may be faulty.
    pub fn faulty(&self) -> usize {
        self.faulty
    }

    /// How many parties may be absent. In a single committee, that is fewer than [`faulty`](Self::faulty) if a
    /// comparison needs their shares. In a tree it is that many, unless too many of them sit in such a root.
    pub fn dropouts(&self) -> usize {
        if self.tree.top() == 0 { self.faulty.min(self.spare_root_members()) } else { self.faulty }
    }

    /// The fewest parties that a result can cover.
    pub fn minimum_cohort(&self) -> usize {
        self.parties() - self.tree.levels[0] * self.tree.tolerated
    }

    /// Whether the root can notice wrong products, but not always correct them.
    fn can_be_stopped(&self) -> bool {
        self.spare_root_members() < self.tree.size(self.tree.top()).tolerated
    }

    /// How many of the root's members may lie or be missing when it opens something.
    #[doc(hidden)]
    pub fn spare_root_members(&self) -> usize {
        let root = self.tree.size(self.tree.top());
        let dimension = if self.circuits.is_some() { root.product_dimension() } else { root.dimension() };
        root.members.saturating_sub(dimension + root.tolerated).min(root.tolerated)
    }

    /// What each step opens, if the rule is a search.
    pub fn reveal(&self) -> Option<Reveal> {
        self.reveal
    }

    /// The rank that a search finds, counted from 1. For a median of an even number, it is the upper of the two.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// The rule's keys, and how they are combined.
    #[doc(hidden)]
    pub fn definition(&self) -> &dyn Definition {
        &*self.definition
    }

    /// What a party's exit in mid-search does.
    pub fn on_exit(&self) -> OnExit {
        self.on_exit
    }

    /// The kind of seed that the committees are sized for.
    pub fn seed(&self) -> Seed {
        self.seed
    }

    /// The sizes of the committees.
    pub fn tree(&self) -> &TreeShape {
        &self.tree
    }

    /// A bound on the chance that a fair seed gives some committee too many faulty members.
    pub fn failure_probability(&self) -> f64 {
        self.failure_probability
    }

    /// The number of steps, over all segments.
    pub fn passes(&self) -> usize {
        self.passes
    }

    /// The segments and their steps.
    #[doc(hidden)]
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Whether members keep each dealer's last vote, to count it again if that dealer leaves.
    #[doc(hidden)]
    pub fn keeps_last_votes(&self) -> bool {
        self.on_exit == OnExit::Continue && self.passes > self.segments
    }

    /// Whether a stand-in takes over from a party that leaves in this segment.
    #[doc(hidden)]
    pub fn has_stand_in(&self, segment: usize) -> bool {
        let can_compute = self.circuits.is_some() && self.tree.top() == 0;
        can_compute
            && self.on_exit == OnExit::Continue
            && self.schedule.steps(segment) > STEPS_WITHOUT_STAND_IN
    }

    /// The sizes and the arithmetic of one pass.
    #[doc(hidden)]
    pub fn tally(&self, pass: Pass) -> Tally {
        Tally::new(self, pass)
    }
}
