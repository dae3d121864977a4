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
    let (schedule, root) = (plan.schedule(), tree.size(tree.top()));
    let committees = match tree.levels[..] {
        [_] => format!("one, of all {} parties", tree.parties),
        ref levels => format!(
            "a tree with {} in its levels; up to {} members in a leaf, and {} at the root",
            levels.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
            tree.members(0)[1],
            root.members
        ),
    };
    let mut faulty = format!("up to {} in all, and {} in a committee", plan.faulty(), tree.tolerated);
    if root.tolerated != tree.tolerated {
        faulty += &format!("; {} at the root", root.tolerated);
    }
    let bits = tree.prime.map_or(31, |field| field.bits());
    let mut steps = format!(
        "{} in all, over {} of the update",
        plan.passes(),
        count(schedule.segments(), "segment", "segments")
    );
    if schedule.lanes() > 1 {
        steps += &format!(", {} at a time", schedule.lanes());
    }
    if schedule.width() > 1 {
        steps += &format!("; each settles {} bits", schedule.width());
    }
    vec![
        ("Method", plan.method()),
        ("Committees", committees),
        ("Faulty", faulty),
        (
            "Packing",
            format!("{} to a polynomial, in shares of {bits} bits", count(tree.slots, "secret", "secrets")),
        ),
        ("Steps", steps),
    ]
}
