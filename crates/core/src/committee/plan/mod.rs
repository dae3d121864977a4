//! Chooses every parameter of an aggregation. All parties derive the same [`Plan`] from the same settings.

mod cost;
mod cost_model;
mod guarantees;
pub mod lengths;
mod schedule;
mod seating;
mod shape;
mod sizing;
mod tally;

use std::sync::Arc;

use hushsum_math::Code;
use hushsum_math::proof::Shape;
use serde::Serialize;

pub use cost::Alternatives;
use cost_model::Batched;
pub use cost_model::CostModel;
pub use schedule::{Pass, Schedule};
pub use seating::{Committee, Seating};
pub use shape::TreeShape;
pub use sizing::{MAX_MEMBERS, Sizing};
pub use tally::Tally;

use super::rule::{self, Definition, Resolution};
use crate::{Cost, InputError, Layout, OnExit, Options, Rule, Seed};

/// Every parameter of a committee rule.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    rule: Rule,
    faulty: usize,
    rank: usize,
    keys: Resolution,
    clip: bool,
    on_exit: OnExit,
    seed: Seed,
    tree: TreeShape,
    failure_probability: f64,
    segments: usize,
    passes: usize,
    #[serde(skip)]
    definition: Arc<dyn Definition>,
    #[serde(skip)]
    schedule: Schedule,
    /// The bytes of columns that a member may be dealt in one pass. It bounds the length of a segment.
    #[serde(skip)]
    column_bytes: usize,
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
        let draft = Self {
            rule,
            faulty,
            rank: definition.reduction().ranks().map_or(parties / 2 + 1, |ranks| *ranks.end()),
            keys: definition.resolution(),
            clip: options.clip,
            on_exit: options.on_exit.unwrap_or_default(),
            seed: options.seed,
            tree: TreeShape { parties, levels: vec![1], upper_members: parties, tolerated: faulty, slots: 1 },
            failure_probability: 0.0,
            segments: 0,
            passes: 0,
            schedule: Schedule::new(&*definition, layout),
            definition,
            column_bytes: (layout.bytes() / 2).clamp(16 << 20, 128 << 20) as usize,
            cost_model,
        };
        let tree = sizing.cheapest(|tree| cost_model.effort(&draft.on(tree.clone())))?;
        Ok(Self { failure_probability: tree.risk(faulty), ..draft.on(tree) })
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
            rule, faulty, rank, keys, clip, on_exit, seed, tree, segments,
            failure_probability: _, passes: _, definition: _, schedule: _, column_bytes: _, cost_model: _,
        } = self;
        (rule, faulty, rank, keys, clip, on_exit, seed, tree, segments)
    }

    /// Whether updates of this layout take the steps that were planned.
    pub(super) fn fits(&self, layout: &Layout) -> bool {
        Schedule::new(&*self.definition, layout) == self.schedule.cut(usize::MAX)
    }

    /// The same rule on another tree, in segments that suit it.
    fn on(&self, tree: TreeShape) -> Self {
        // A large committee gets longer columns than its memory budget allows, or the proofs would outweigh them.
        let rows = (self.column_bytes / (4 * tree.members(0)[1]))
            .max(128 * (tree.tolerated + tree.slots).min(1 << 10));
        let values = (rows / self.definition.reduction().planes()).max(1).saturating_mul(tree.slots);
        Self { tree, ..self.cut(values) }
    }

    /// The same plan in segments of at most this many values.
    fn cut(&self, values: usize) -> Self {
        let schedule = self.schedule.cut(values);
        Self { segments: schedule.segments(), passes: schedule.passes(), schedule, ..self.clone() }
    }

    /// The same plan in fewer, longer segments, if a member may hold this many bytes of columns in a pass.
    /// It is for transports on which a round costs more than memory does. All parties must ask alike.
    pub fn with_columns_of(&self, bytes: usize) -> Self {
        Self { column_bytes: self.column_bytes.max(bytes), ..self.clone() }.on(self.tree.clone())
    }

    /// The same plan in segments of at most this many values, however short. Simulations cross the ends of
    /// segments cheaply with it; otherwise it only costs rounds and proofs.
    #[doc(hidden)]
    pub fn with_segments_of(&self, values: std::num::NonZeroUsize) -> Self {
        self.cut(values.get())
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

    /// Whether a step may end before its agreement has, which saves three of its five hops.
    ///
    /// That is safe where an exit fails the run. The same parties then count in all steps, so each step has only one
    /// possible total, and the agreement only decides whether to fail. A segment's first step never overlaps: in a rule
    /// of one step, a cheater could see the honest total before it deals.
    #[doc(hidden)]
    pub fn overlaps_steps(&self) -> bool {
        self.on_exit == OnExit::Fail && self.tree.levels.len() == 1
    }

    /// Whether members keep each dealer's last vote, to count it again if that dealer leaves.
    #[doc(hidden)]
    pub fn keeps_last_votes(&self) -> bool {
        self.on_exit == OnExit::Continue && self.passes > self.segments
    }

    /// The arithmetic of one step of a segment.
    #[doc(hidden)]
    pub fn tally(&self, segment: usize, step: u32) -> Tally {
        Tally::new(self.definition.reduction(), &self.tree, self.schedule.active(segment, step))
    }

    /// What each member of a committee deals in a step of a segment that has `steps` steps. Base
    /// committees deal in every step; those above deal the random rows for all steps in the first; the
    /// root of a tree deals nothing.
    pub(super) fn dealing(&self, level: usize, members: usize, tally: &Tally, steps: u32) -> Option<Shape> {
        let is_root = level + 1 == self.tree.levels.len();
        let resharings = match level {
            0 => usize::from(!is_root),
            _ if is_root => return None,
            _ => steps as usize,
        };
        let rate = Code::extraction_rate(self.tree.domain_size(), members, self.tree.tolerated);
        let random_rows = (resharings * self.tree.tolerated * tally.blocks()).div_ceil(rate);
        Some(Shape { bit_rows: if level == 0 { tally.bit_rows() } else { 0 }, random_rows })
    }
}
