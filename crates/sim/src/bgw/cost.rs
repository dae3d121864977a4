//! The traffic of a run without faults, counted element by element.

use hushsum::chance::Hypergeometric;
use hushsum::committee::internals::{MAX_MEMBERS, Size, TreeShape};
use hushsum::committee::{Alternatives, Plan};
use hushsum::{Cost, InputError, Setting, Traffic};
use hushsum_math::F;

/// The most work that a simulation may take, in bytes sent: some minutes on two cores.
const MOST_WORK: f64 = 5e11;

/// A pass takes as long as if it had this many more values, however few it has.
const PASS_OVERHEAD: f64 = 32.0;

/// How much a search counts.
#[derive(Clone, Copy)]
struct Load {
    passes: f64,
    /// The coordinates of all passes together.
    values: f64,
}

/// The field elements that one seat sends and receives.
#[derive(Clone, Copy, Default)]
struct Flow {
    sent: f64,
    received: f64,
}

impl Flow {
    fn both_ways(self) -> f64 {
        self.sent + self.received
    }
}

impl Load {
    fn of(plan: &Plan) -> Self {
        let schedule = plan.schedule();
        let in_segment = |segment: usize| {
            let values = |step| schedule.segment(segment).active(step).iter().sum::<usize>();
            schedule.alike_steps(segment).map(|steps| (values(steps.start) * steps.len()) as f64).sum::<f64>()
        };
        let values =
            schedule.alike_segments().map(|alike| alike.len() as f64 * in_segment(alike.start)).sum();
        Self { passes: plan.passes() as f64, values }
    }

    /// The flow of a seat in a committee of `members`, whose children have `below` members in all.
    fn seat(self, tree: &TreeShape, level: usize, members: usize, children: f64, below: f64) -> Flow {
        let (m, t, is_root) = (members as f64, tree.tolerated as f64, level + 1 == tree.levels.len());
        let (pair, others, above) =
            (2.0 * (t + 1.0), m - 1.0, if is_root { 0.0 } else { tree.upper_members as f64 });
        let inputs = if level == 0 { others * pair + m * (2.0 * others + bit_check(m, t)) } else { 0.0 };
        // A child's syndrome has as many elements as it has members beyond the first t + 1.
        let resharing = others * (2.0 * below + below - children * (t + 1.0));
        let within = self.values * (inputs + resharing + if is_root { others } else { 0.0 });
        let (up, down) = (self.values * pair + self.passes, self.values + self.passes);
        Flow { sent: within + above * up + below * down, received: within + below * up + above * down }
    }

    /// The flow of a seat above the base, in a committee that has this many children of the mean size.
    fn upper_seat(self, tree: &TreeShape, level: usize, children: f64) -> Flow {
        let size =
            if level == 1 { tree.parties as f64 / tree.levels[0] as f64 } else { tree.upper_members as f64 };
        self.seat(tree, level, tree.upper_members, children, children * size)
    }

    /// Bytes at a party that sits in a largest leaf committee and in the costliest committee above.
    fn busiest(self, tree: &TreeShape) -> f64 {
        let upper = |level| self.upper_seat(tree, level, mean_children(tree, level).ceil()).both_ways();
        let base = self.seat(tree, 0, tree.members(0)[1], 0.0, 0.0).both_ways();
        bytes(base + (1..tree.levels.len()).map(upper).fold(0.0, f64::max))
    }

    /// Bytes that everyone sends.
    fn total(self, tree: &TreeShape) -> f64 {
        let ([small, large], larger) = (tree.members(0), tree.parties % tree.levels[0]);
        let base =
            |count: usize, members| (count * members) as f64 * self.seat(tree, 0, members, 0.0, 0.0).sent;
        let upper = |level: usize| {
            let seats = tree.levels[level] * tree.upper_members;
            seats as f64 * self.upper_seat(tree, level, mean_children(tree, level)).sent
        };
        bytes(
            base(tree.levels[0] - larger, small)
                + base(larger, large)
                + (1..tree.levels.len()).map(upper).sum::<f64>(),
        )
    }

    fn fits(self, tree: &TreeShape) -> bool {
        Self { values: self.values + PASS_OVERHEAD * self.passes, ..self }.total(tree) <= MOST_WORK
    }
}

/// What a member sends, and so receives, to check one shared bit: it deals its product, cross-checks
/// everyone's, and opens a syndrome of `m - 2t - 1` elements and the result.
fn bit_check(m: f64, t: f64) -> f64 {
    (m - 1.0) * (2.0 * (t + 1.0) + 2.0 * m + (m - 2.0 * t - 1.0) + 1.0)
}

fn mean_children(tree: &TreeShape, level: usize) -> f64 {
    tree.levels[level - 1] as f64 / tree.levels[level] as f64
}

fn bytes(elements: f64) -> f64 {
    elements * size_of::<F>() as f64
}

fn one_committee(parties: usize, tolerated: usize) -> TreeShape {
    TreeShape::single(parties, Size { members: parties, tolerated, slots: 1 })
}

/// What the planner minimises.
pub(super) fn busiest(plan: &Plan) -> f64 {
    Load::of(plan).busiest(plan.tree())
}

/// What a run without faults costs.
pub fn cost(plan: &Plan) -> Cost {
    // Sharing takes three rounds, resharing four and opening one; the verdict takes one for each level.
    let rounds = plan.passes() * (3 + 4 + 1 + 1 + (4 + 1) * (plan.tree().levels.len() - 1));
    let total = Load::of(plan).total(plan.tree()) as u128;
    Cost {
        rounds,
        hops: rounds,
        bytes: Traffic { party_max: busiest(plan) as u128, server: 0, total },
        download: Traffic::default(),
    }
}

/// What the same job would cost without the tree.
pub fn alternatives(plan: &Plan) -> Alternatives {
    let risk = plan.seed().risk();
    let (load, parties, faulty) = (Load::of(plan), plan.parties(), plan.faulty());
    let all_to_all = load.busiest(&one_committee(parties, faulty.max(1)));
    let sizes = (1..).map(|tolerated| (4 * tolerated + 1, tolerated));
    let mut sizes = sizes.take_while(|&(members, _)| members <= parties.min(MAX_MEMBERS));
    let safe =
        sizes.find(|&(drawn, most)| Hypergeometric { parties, marked: faulty, drawn }.above(most) <= risk);
    let sampled = safe.map_or(all_to_all, |(members, tolerated)| {
        let (m, t) = (members as f64, tolerated as f64);
        // For each party outside: its pair, the cross-checks, the bit check, and the verdict.
        let outsider =
            load.values * (2.0 * (t + 1.0) + 4.0 * (m - 1.0) + 2.0 * bit_check(m, t) + 1.0) + load.passes;
        load.busiest(&one_committee(members, tolerated)) + (parties - members) as f64 * bytes(outsider)
    });
    Alternatives { all_to_all: all_to_all as u128, one_committee: sampled.min(all_to_all) as u128 }
}

/// Refuses a plan that one machine cannot simulate, and says what would fit.
pub fn check_size(plan: &Plan) -> Result<(), InputError> {
    let (load, tree, dim) = (Load::of(plan), plan.tree(), plan.schedule().values());
    if load.fits(tree) {
        return Ok(());
    }
    let most = |fits: &dyn Fn(usize) -> bool, beyond: usize| {
        let (mut fitting, mut failing) = (0, beyond);
        while fitting + 1 < failing {
            let middle = usize::midpoint(fitting, failing);
            if fits(middle) { fitting = middle } else { failing = middle }
        }
        fitting
    };
    let fewer_values = |fewer| Load { values: load.values * fewer as f64 / dim as f64, ..load };
    let values = most(&|fewer| fewer_values(fewer).fits(tree), dim);
    let parties = most(&|fewer| load.fits(&one_committee(fewer, (fewer - 1) / 4)), plan.parties());
    let remedies = [
        (values > 0).then(|| format!("{values} values with these parties")),
        (parties > 4).then(|| format!("{parties} parties with these values")),
    ];
    let fitting = remedies.into_iter().flatten().reduce(|either, or| format!("{either}, or {or}"));
    let expected = format!(
        "the parties would send {:.1e} bytes, too many for one machine; in this many steps it can finish {}",
        load.total(tree),
        fitting.as_deref().unwrap_or("about 13 parties with 10000 values"),
    );
    Err(InputError::setting(Setting::Engine, "bgw", expected))
}
