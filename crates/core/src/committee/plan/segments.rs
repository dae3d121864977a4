//! How long segments are, how many are under way at once, and how wide their steps are.
//!
//! Long segments need memory, and short ones add proofs and hops. Wide steps trade traffic for hops.

use std::num::NonZeroUsize;

use hushsum_math::proof::Shape;
use hushsum_math::{F, Small};

use super::{Format, Plan, Proof, Schedule, TreeShape};
use crate::OnExit;

/// About the most bytes that the root of a tree holds for one pass. Only few parties pay this.
const ROOT_BYTES: usize = 512 << 20;

/// About how many vectors a member holds for each multiplication: masks as dealt and as extracted, shares and products.
const VECTORS_PER_GATE: usize = 8;

impl Plan {
    /// The same rule on another tree, in segments that suit it.
    pub(super) fn on(&self, tree: TreeShape) -> Self {
        let mut plan = Self { tree, ..self.clone() };
        // Cheaters can then starve one honest member of shares. Going on without it would widen the bracket.
        if plan.can_be_stopped() {
            plan.on_exit = OnExit::Fail;
        }
        let (tree, leaf, pivots) = (&plan.tree, plan.tree.size(0), (1 << self.schedule.width()) - 1);
        let gates = self.circuits.as_ref().map_or(0, |[circuit, _]| pivots * circuit.gates());
        let (planes, element) =
            (pivots * self.definition.reduction().planes(), tree.prime.map_or(size_of::<F>(), |_| 1));

        // A large committee gets longer columns than its memory allows, or the proofs would outweigh them.
        let shape = Shape { bit_rows: 0, random_rows: 0, zero_rows: 0 };
        let format = Format { size: leaf, prime: tree.prime, shape, proof: plan.proof(0), rate: 1 };
        let least_rows = (16 * format.proof_len()).min(1 << 17).div_ceil(planes);
        let row_bytes =
            element * (leaf.members * planes + if tree.top() == 0 { VECTORS_PER_GATE * gates } else { 0 });
        let rows = (self.column_bytes / row_bytes).max(least_rows);
        if tree.top() > 0 {
            let at_root =
                tree.root.map(|root| root.slots * (ROOT_BYTES / (element * VECTORS_PER_GATE * gates)));
            return plan
                .with_schedule(self.schedule.cut((rows * leaf.slots).min(at_root.unwrap_or(usize::MAX)), 1));
        }
        // A lane must move enough in a pass to be worth its hops. Checking a sumcheck also takes time however short it is.
        let worth_proving = if format.proof == Proof::Sumcheck { 4 * least_rows } else { least_rows };
        let (rows, lane_rows) =
            (rows.max(2 * least_rows), worth_proving.max(32 * self.hop_bytes / row_bytes));
        let lanes =
            (rows.min(self.schedule.values() / leaf.slots) / lane_rows).clamp(1, self.sizing.most_lanes);
        plan.with_schedule(self.schedule.cut(rows / lanes * leaf.slots, lanes))
    }

    fn with_schedule(&self, schedule: Schedule) -> Self {
        let (segments, passes, lanes) = (schedule.segments(), schedule.passes(), schedule.lanes());
        Self { segments, passes, lanes, pivots: (1 << schedule.width()) - 1, schedule, ..self.clone() }
    }

    /// The same plan with the width of steps that takes the least time.
    pub(super) fn with_best_width(self) -> Self {
        if self.circuits.is_none() || self.tree.top() > 0 || self.passes == 0 {
            return self;
        }
        let (key_bits, tree) = (self.schedule.steps(0), &self.tree);
        // A leaver's last votes are no answer to the next step's pivots, so none must ever have to stand.
        let widths = (2..=key_bits.min(self.sizing.most_width))
            .filter(|&width| self.on_exit == OnExit::Fail || width == key_bits);
        let widened = widths.map(|width| {
            // The number of pivots that an outcome lies above must be an element.
            let prime = tree
                .prime
                .and_then(|_| Small::with_points((tree.parties + tree.slots.max(2)).max(1 << width)));
            Self { schedule: self.schedule.widened(width), ..self.clone() }
                .on(TreeShape { prime, ..tree.clone() })
        });
        let time = |plan: &Self| plan.cost().bytes.party_max + (plan.cost().hops * self.hop_bytes) as u128;
        [self.clone()].into_iter().chain(widened).min_by_key(time).expect("there is the narrow one")
    }

    /// The same plan in segments of at most this many values, however short. Simulations cross the ends of
    /// segments cheaply with it; otherwise it only costs rounds and proofs.
    #[doc(hidden)]
    pub fn with_segments_of(&self, values: NonZeroUsize, lanes: usize) -> Self {
        self.with_schedule(
            self.schedule.cut(values.get(), if self.tree.top() == 0 { lanes.max(1) } else { 1 }),
        )
    }
}
