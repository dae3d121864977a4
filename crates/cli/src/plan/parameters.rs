//! A plan's parameters, in plain words.

use hushsum::{Plan, committee, sum};

use crate::text::count;

type Rows = Vec<(&'static str, String)>;

pub fn rows(plan: &Plan) -> Rows {
    match plan {
        Plan::Sum(plan) => sum(plan),
        Plan::Committee(plan) => committee(plan),
    }
}

fn sum(plan: &sum::Plan) -> Rows {
    let graph = if plan.ring().is_some() { "a ring" } else { "complete" };
    let neighbours = count(plan.neighbours(), "neighbour", "neighbours");
    let mut rows = vec![
        ("Server", plan.threat().to_string()),
        ("Faulty", format!("up to {} may collude with it", plan.colluders())),
        ("Dropouts", format!("up to {}, so at least {} stay", plan.dropouts(), plan.minimum_cohort())),
        ("Graph", format!("{graph}: each party masks against {neighbours}")),
        ("Threshold", format!("{} shares rebuild a party's seed", plan.threshold())),
    ];
    if plan.quorum() > 0 {
        rows.push(("Quorum", format!("{} witnesses must sign the list of survivors", plan.quorum())));
    }
    rows
}

fn committee(plan: &committee::Plan) -> Rows {
    let tree = plan.tree();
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
        ("Method", plan.method()),
        ("Committees", committees),
        ("Faulty", format!("up to {} in all, and {} in a committee", plan.faulty(), tree.tolerated)),
        ("Packing", format!("{} to a polynomial", count(tree.slots, "secret", "secrets"))),
        ("Steps", format!("{passes} in all, over {} of the update", count(segments, "segment", "segments"))),
    ]
}
