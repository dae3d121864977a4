//! A plan's parameters, in plain words.

use hushsum::committee::{self, Keys};
use hushsum::{Plan, sum};

use crate::text::count;

type Rows = Vec<(&'static str, String)>;

pub fn rows(plan: &Plan) -> Rows {
    match plan {
        Plan::Sum(plan) => sum(plan),
        Plan::Committee(plan) => committee(plan),
    }
}

fn sum(_plan: &sum::Plan) -> Rows {
    Vec::new()
}

fn committee(plan: &committee::Plan) -> Rows {
    let (tree, rank) = (plan.tree(), plan.rank());
    let method = match plan.keys() {
        Keys::Float { bits: 64 } => {
            format!("an exact search for rank {rank}, one step for each bit of a value")
        }
        Keys::Float { bits } => format!("a search for the leading {bits} bits of the value of rank {rank}"),
        Keys::Linear(grid) => {
            format!("a search for rank {rank} within ±{:?}, in {} steps", grid.range, grid.bits)
        }
        Keys::Sign => "one vote on the sign of each value".into(),
        Keys::Mean(grid) => format!("a sum of {}-bit values within ±{:?}", grid.bits, grid.range),
    };
    let committees = match tree.levels[..] {
        [_] => format!("one, of all {} parties", tree.parties),
        ref levels => format!(
            "a tree with {} in its levels; up to {} members at the base, and {} above",
            levels.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
            tree.members(0)[1],
            tree.upper_members
        ),
    };
    let (segments, passes) = (plan.schedule().segments(), plan.passes());
    vec![
        ("Method", method),
        ("Committees", committees),
        ("Faulty", format!("up to {} in all, and {} in a committee", plan.faulty(), tree.tolerated)),
        ("Packing", format!("{} to a polynomial", count(tree.slots, "secret", "secrets"))),
        ("Steps", format!("{passes} in all, over {} of the update", count(segments, "segment", "segments"))),
    ]
}
