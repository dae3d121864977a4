//! The search for the cheapest tree that is safe.
//!
//! A tree is safe if the chance that any committee gets more faulty members than it tolerates is small enough. As in
//! Giskard, that is an exact hypergeometric tail, with a union bound over all committees.

use super::TreeShape;
use crate::chance::Hypergeometric;
use crate::{InputError, Options, Setting};

/// The most members that a committee may have.
pub const MAX_MEMBERS: usize = 1 << 16;

/// What a tree must achieve.
#[derive(Debug, Clone, Copy)]
pub struct Sizing {
    /// The number of parties.
    pub parties: usize,
    /// How many of them may be faulty.
    pub faulty: usize,
    /// The highest acceptable chance that some committee has too many faulty members.
    pub risk: f64,
    /// A committee needs this many members for each faulty one, and one more for each slot.
    pub members_per_fault: usize,
    /// The most slots that the engine can use.
    pub most_slots: usize,
    /// The number of leaf committees, if the user chose it.
    pub committees: Option<usize>,
    /// The most children of a committee, if the user chose it.
    pub fanout: Option<usize>,
}

impl Sizing {
    /// The demands of the batched protocol under these options.
    pub fn new(parties: usize, options: &Options) -> Self {
        Self {
            parties,
            faulty: options.faulty.unwrap_or((parties.saturating_sub(1) / 4).max(1)),
            risk: options.seed.risk(),
            members_per_fault: 3,
            most_slots: usize::MAX,
            committees: options.committees,
            fanout: options.fanout,
        }
    }

    /// The safe tree of least `cost`, or an error that says what would fit.
    pub(super) fn cheapest(self, cost: impl Fn(&TreeShape) -> f64) -> Result<TreeShape, InputError> {
        let mut best: Option<(f64, TreeShape)> = None;
        for committees in self.leaf_counts() {
            // The cost has one broad minimum over the size of committees, so sizes far past the best can be skipped.
            // A single committee is always tried: it needs no margin for chance, and may be cheaper still.
            if committees > 1 && best.as_ref().is_some_and(|(_, best)| best.levels[0] > 3 * committees) {
                continue;
            }
            for shape in self.shapes(committees) {
                let cost = cost(&shape);
                if best.as_ref().is_none_or(|(least, _)| cost < *least)
                    && shape.risk(self.faulty) <= self.risk
                {
                    best = Some((cost, shape));
                }
            }
        }
        best.map(|(_, shape)| shape).ok_or_else(|| self.refusal())
    }

    pub(super) fn check(self) -> Result<(), InputError> {
        let (parties, least) = (self.parties, self.members_per_fault + 1);
        if parties < least {
            return Err(InputError::setting(
                Setting::Parties,
                parties,
                format!("this rule needs at least {least} parties"),
            ));
        }
        let (fewest, most) = (parties.div_ceil(MAX_MEMBERS), parties / least);
        if let Some(committees) = self.committees.filter(|count| !(fewest..=most).contains(count)) {
            return Err(InputError::setting(
                Setting::Committees,
                committees,
                format!("{parties} parties make {fewest} to {most}"),
            ));
        }
        match self.fanout {
            Some(fanout @ ..2) => Err(InputError::setting(Setting::Fanout, fanout, "it must be at least 2")),
            _ if self.faulty >= parties => Err(self.refusal()),
            _ => Ok(()),
        }
    }

    fn refusal(self) -> InputError {
        let fits = |faulty: usize| {
            let sizing = Self { faulty, ..self };
            // The largest committees are the most likely to fit.
            let mut shapes =
                sizing.leaf_counts().into_iter().rev().take(2).flat_map(|count| sizing.shapes(count));
            shapes.any(|shape| shape.risk(faulty) <= self.risk)
        };
        let (mut fitting, mut failing) = (0, self.faulty.min(self.parties));
        while fitting + 1 < failing {
            let middle = fitting.midpoint(failing);
            if fits(middle) { fitting = middle } else { failing = middle }
        }
        let (parties, needed) =
            (self.parties, self.faulty.saturating_mul(self.members_per_fault).saturating_add(1));
        let remedy = match self.committees {
            _ if !fits(fitting) => {
                return InputError::setting(
                    Setting::Fanout,
                    self.fanout.unwrap_or(0),
                    "the levels need more parties than there are; raise it",
                );
            }
            Some(2..) => "; fewer committees would tolerate more".into(),
            _ if needed > parties && needed <= MAX_MEMBERS => {
                format!("; {} would need {needed} parties", self.faulty)
            }
            _ => String::new(),
        };
        InputError::setting(
            Setting::Faulty,
            self.faulty,
            format!("{parties} parties tolerate at most {fitting}{remedy}"),
        )
    }

    /// The numbers of leaf committees to try, falling.
    fn leaf_counts(self) -> Vec<usize> {
        let sizes = ladder(self.members_per_fault + 1, self.parties.min(MAX_MEMBERS), 64);
        let mut counts: Vec<usize> = sizes.map(|members| self.parties / members).collect();
        counts.retain(|&count| self.parties.div_ceil(count) <= MAX_MEMBERS);
        counts.dedup();
        self.committees.map_or(counts, |count| vec![count])
    }

    /// The shapes with this many leaf committees that may be safe.
    fn shapes(self, committees: usize) -> impl Iterator<Item = TreeShape> {
        let Self { parties, members_per_fault, .. } = self;
        let (smallest, largest) = (parties / committees, parties.div_ceil(committees));
        let draw = Hypergeometric { parties, marked: self.faulty, drawn: smallest };
        let least = draw.most(self.risk / committees as f64).max(1);
        // The committees above the leaves add to the risk, which one or two more tolerated faults repay.
        (least..least + if committees == 1 { 1 } else { 3 }).flat_map(move |tolerated| {
            let most = smallest.saturating_sub(members_per_fault * tolerated).min(self.most_slots);
            // The most slots that keep the domain a power of two smaller, which halves the time to encode.
            let snug =
                ((largest + most).next_power_of_two() / 2).checked_sub(largest).filter(|&slots| slots > 0);
            ladder(1, most, 3).chain(snug).flat_map(move |slots| {
                let upper_members = members_per_fault * tolerated + slots;
                let fanouts = self.fanout.map_or((2, committees.max(2)), |fanout| (fanout, fanout));
                let shape = move |fanout: usize| {
                    let levels = std::iter::successors(Some(committees), |&count| {
                        (count > 1).then(|| count.div_ceil(fanout))
                    });
                    TreeShape { parties, levels: levels.collect(), upper_members, tolerated, slots }
                };
                let seated = move |shape: &TreeShape| shape.sizes()[2].0 * upper_members <= parties;
                ladder(fanouts.0, fanouts.1, 4).map(shape).filter(seated)
            })
        })
    }
}

/// Numbers from `low` to `high`, both included, that grow by about one part in `parts`.
pub(super) fn ladder(low: usize, high: usize, parts: usize) -> impl Iterator<Item = usize> {
    let next = move |&rung: &usize| (rung < high).then(|| high.min(rung + 1 + rung / parts));
    std::iter::successors((low <= high).then_some(low), next)
}
