//! The parameters of a committee rule.

use hushsum_math::Code;
use hushsum_math::proof::Shape;
use serde::Serialize;

use super::engine::{Batched, Engine};
use super::{Keys, Schedule, Sizing, Tally, TreeShape};
use crate::{InputError, Layout, OnExit, Options, Rule, Seed, Setting};

/// Every parameter of a committee rule.
#[derive(Debug, Clone, Serialize)]
pub struct Plan {
    pub(super) rule: Rule,
    pub(super) faulty: usize,
    pub(super) rank: usize,
    pub(super) keys: Keys,
    pub(super) clip: bool,
    pub(super) on_exit: OnExit,
    pub(super) seed: Seed,
    pub(super) tree: TreeShape,
    failure_probability: f64,
    segments: usize,
    passes: usize,
    #[serde(skip)]
    schedule: Schedule,
    /// The columns that a member holds in a pass fit in this, and so in memory beside its update.
    #[serde(skip)]
    column_bytes: usize,
    #[serde(skip)]
    pub(super) engine: &'static dyn Engine,
}

impl Plan {
    /// Chooses the safe tree with the least traffic at the busiest party.
    pub fn new(rule: Rule, parties: usize, layout: &Layout, options: &Options) -> Result<Self, InputError> {
        Self::sized(rule, layout, options, Sizing::new(parties, options), &Batched)
    }

    /// As [`new`](Self::new), for an engine with other demands on committees and other costs.
    #[doc(hidden)]
    pub fn sized(
        rule: Rule,
        layout: &Layout,
        options: &Options,
        sizing: Sizing,
        engine: &'static dyn Engine,
    ) -> Result<Self, InputError> {
        let Sizing { parties, faulty, .. } = sizing;
        crate::plan::check(rule, parties, layout, options)?;
        let keys = Keys::new(rule, parties, options)?;
        let draft = Self {
            rule,
            faulty,
            rank: parties / 2 + 1,
            keys,
            clip: options.clip,
            on_exit: options.on_exit.unwrap_or_default(),
            seed: options.seed,
            tree: TreeShape { parties, levels: vec![1], upper_members: parties, tolerated: faulty, slots: 1 },
            failure_probability: 0.0,
            segments: 0,
            passes: 0,
            schedule: Schedule::new(keys, layout),
            column_bytes: (layout.bytes() / 2).clamp(16 << 20, 128 << 20) as usize,
            engine,
        };
        let mut plan = draft.on(sizing.cheapest(|tree| engine.effort(&draft.on(tree.clone())))?);
        plan.failure_probability = plan.tree.risk(faulty);
        plan.rank = match rule {
            Rule::Quantile => rank(options.q, parties, faulty)?,
            Rule::Median | Rule::Sign | Rule::BoundedMean | Rule::Sum | Rule::Mean => draft.rank,
        };
        Ok(plan)
    }

    /// What all parties must have alike. Floats that went through a logarithm or a long sum are no part of it.
    pub(super) fn terms(&self) -> impl Serialize {
        #[rustfmt::skip]
        let Self {
            rule, faulty, rank, keys, clip, on_exit, seed, tree, segments,
            failure_probability: _, passes: _, schedule: _, column_bytes: _, engine: _,
        } = self;
        (rule, faulty, rank, keys, clip, on_exit, seed, tree, segments)
    }

    /// The same rule on another tree, in segments that suit it.
    pub(super) fn on(&self, tree: TreeShape) -> Self {
        // Columns are long enough to dwarf the proofs that come with them.
        let rows = (self.column_bytes / (4 * tree.members(0)[1]))
            .max(128 * (tree.tolerated + tree.slots).min(1 << 10));
        let schedule = self.schedule.cut((rows / self.keys.planes()).max(1).saturating_mul(tree.slots));
        Self { tree, segments: schedule.segments(), passes: schedule.passes(), schedule, ..*self }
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
        let schedule = self.schedule.cut(values.get());
        Self { segments: schedule.segments(), passes: schedule.passes(), schedule, ..self.clone() }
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

    /// The same, but for a median of an even number the lower of the two.
    pub fn lowest_rank(&self) -> usize {
        if self.is_median() { self.parties().div_ceil(2) } else { self.rank }
    }

    /// Whether the search finds the middle of those who vote, and not a fixed rank.
    pub fn is_median(&self) -> bool {
        matches!(self.rule, Rule::Median | Rule::Sign)
    }

    /// How values become keys.
    pub fn keys(&self) -> Keys {
        self.keys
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
    pub fn schedule(&self) -> &Schedule {
        &self.schedule
    }

    /// Whether the steps after a segment's first overlap. The same parties count in all of them, or the run
    /// fails, so their counts may be opened, and the search may go on, while the committee still agrees on
    /// which. A first step never does: in a one-step rule, a cheater could see the total before it deals.
    pub fn overlaps_steps(&self) -> bool {
        self.on_exit == OnExit::Fail && self.tree.levels.len() == 1
    }

    /// Whether members keep each dealer's last vote, to count it again if that dealer leaves.
    pub fn keeps_last_votes(&self) -> bool {
        self.on_exit == OnExit::Continue && self.passes > self.segments
    }

    /// The arithmetic of one step of a segment.
    pub fn tally(&self, segment: usize, step: u32) -> Tally {
        Tally::new(self.keys, &self.tree, self.schedule.bands(segment, step))
    }

    /// What each member of a committee deals in a step of a segment that has `steps` steps. Base
    /// committees deal in every step; those above deal the random rows for all steps in the first; the
    /// root of a tree deals nothing.
    pub(super) fn dealing(&self, level: usize, members: usize, tally: &Tally, steps: u32) -> Option<Shape> {
        let is_root = level + 1 == self.tree.levels.len();
        let hand_ups = match level {
            0 => usize::from(!is_root),
            _ if is_root => return None,
            _ => steps as usize,
        };
        let rate = Code::extraction_rate(self.tree.domain_size(), members, self.tree.tolerated);
        let random_rows = (hand_ups * self.tree.tolerated * tally.blocks()).div_ceil(rate);
        Some(Shape { bit_rows: if level == 0 { tally.bit_rows() } else { 0 }, random_rows })
    }
}

/// The rank of a quantile, which faulty parties must be unable to reach on their own.
fn rank(q: Option<f64>, parties: usize, faulty: usize) -> Result<usize, InputError> {
    let q = q.ok_or(InputError::setting(Setting::Q, "unset", "the quantile needs one, such as 0.9"))?;
    // The nudge reads 0.29 of 100 as 29, where binary floats give 28.999...
    let rank = ((q * parties as f64 * (1.0 + 4.0 * f64::EPSILON)) as usize).saturating_add(1);
    if (0.0..1.0).contains(&q) && faulty < rank && rank <= parties - faulty {
        return Ok(rank);
    }
    let expected = format!(
        "with {faulty} faulty of {parties} parties it must be at least {faulty}/{parties} and below {}/{parties}",
        parties - faulty
    );
    Err(InputError::setting(Setting::Q, q, expected))
}
