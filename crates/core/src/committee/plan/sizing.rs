//! The search for the cheapest tree that is safe.
//!
//! A tree is safe if the chance that any committee gets more faulty members than it tolerates is small enough. As in
//! Giskard, that is an exact hypergeometric tail, with a union bound over all committees.

use hushsum_math::{Field, Small};

use super::{Size, TreeShape};
use crate::chance::Hypergeometric;
use crate::{InputError, Options, Setting};

/// The most members that a committee may have.
pub const MAX_MEMBERS: usize = 1 << 16;

/// A root that compares has this many members for every four faulty ones, in the order of preference. With the first it
/// corrects all their wrong shares. With the second it does without a quarter of them, and with the last it needs all.
const ROOT_MEMBERS: [usize; 3] = [16, 13, 12];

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
    /// The most bits that a step may settle.
    pub most_width: u32,
    /// The most segments that may be under way at once.
    pub most_lanes: usize,
    /// Whether a single committee may take a small field.
    pub allows_small_field: bool,
    /// Whether the root compares the totals, instead of opening them.
    pub compares: bool,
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
            most_width: 7,
            most_lanes: 4,
            allows_small_field: true,
            compares: true,
            committees: options.committees,
            fanout: options.fanout,
        }
    }

    /// The safe tree of least `cost`, or an error that says what would fit.
    pub(super) fn cheapest(self, cost: impl Fn(&TreeShape) -> f64) -> Result<TreeShape, InputError> {
        if !self.compares {
            return self.cheapest_under(None, &cost).ok_or_else(|| self.refusal());
        }
        // Only a small field keeps counts hidden on a hostile network, so it is taken even where a tree costs less.
        let sizing =
            Self { committees: self.committees.or(self.fits_small_field(self.parties).then_some(1)), ..self };
        let best_root = |shape: TreeShape, roots: &[Size]| {
            let shapes =
                roots.iter().map(|&root| TreeShape { root: shape.root.and(Some(root)), ..shape.clone() });
            let safe = shapes
                .filter(|shape| shape.upper_seats() <= self.parties && shape.risk(self.faulty) <= self.risk);
            safe.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(shape.clone())
        };
        // The best root and the best tree below it hardly depend on each other, so two turns find both.
        let found = ROOT_MEMBERS.into_iter().find_map(|members| {
            let roots = Vec::from_iter(self.roots(members));
            let first = best_root(sizing.cheapest_under(Some(*roots.first()?), &cost)?, &roots);
            let second = first
                .root
                .filter(|&root| root != roots[0])
                .and_then(|root| sizing.cheapest_under(Some(root), &cost));
            Some(second.map_or(first, |second| best_root(second, &roots)))
        });
        found.ok_or_else(|| self.refusal())
    }

    fn cheapest_under(self, root: Option<Size>, cost: &impl Fn(&TreeShape) -> f64) -> Option<TreeShape> {
        let mut best: Option<(f64, TreeShape)> = None;
        for committees in self.leaf_counts() {
            // The cost has one broad minimum over the size of committees, so sizes far past the best can be skipped.
            // A single committee is always tried: it needs no margin for chance, and may be cheaper still.
            if committees > 1 && best.as_ref().is_some_and(|(_, best)| best.levels[0] > 3 * committees) {
                continue;
            }
            for shape in self.shapes(committees, root) {
                let cost = cost(&shape);
                if best.as_ref().is_none_or(|(least, _)| cost < *least)
                    && shape.risk(self.faulty) <= self.risk
                {
                    best = Some((cost, shape));
                }
            }
        }
        best.map(|(_, shape)| shape)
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
            let root = sizing.roots(ROOT_MEMBERS[2]).next().filter(|_| self.compares);
            // The largest committees are the most likely to fit.
            let counts =
                sizing.leaf_counts().into_iter().rev().take(2).filter(|_| root.is_some() == self.compares);
            counts.flat_map(|count| sizing.shapes(count, root)).any(|shape| shape.risk(faulty) <= self.risk)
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

    /// Safe roots with more and more slots, that have this many `members` for every four faulty ones.
    fn roots(self, members: usize) -> impl Iterator<Item = Size> {
        let (Self { parties, faulty, .. }, most) = (self, self.parties.min(MAX_MEMBERS));
        ladder(1, most, 2).map_while(move |slots| {
            let size = |tolerated: usize| Size {
                members: (members * tolerated).div_ceil(4) + 2 * slots - 1,
                tolerated,
                slots,
            };
            // The rest of the tree gets most of the risk, since it has many committees.
            let is_safe = |tolerated| {
                Hypergeometric { parties, marked: faulty, drawn: size(tolerated).members }.above(tolerated)
                    <= self.risk / 8.0
            };
            let (mut risky, mut safe) =
                (0, faulty.max(1).min((most + 1).checked_sub(2 * slots)? * 4 / members));
            (safe > 0 && is_safe(safe)).then_some(())?;
            while risky + 1 < safe {
                let middle = risky.midpoint(safe);
                if is_safe(middle) { safe = middle } else { risky = middle }
            }
            Some(size(safe))
        })
    }

    /// A count and the phantom's vote must be an element.
    fn fits_small_field(self, members: usize) -> bool {
        self.allows_small_field && Small::with_points(members + 2).is_some()
    }

    /// The ways for one committee to share, which need not have all parties.
    pub(super) fn single_shapes(self, members: usize, tolerated: usize) -> Vec<TreeShape> {
        let shape = |slots| TreeShape::single(self.parties, Size { members, tolerated, slots });
        let spare = members.saturating_sub(self.members_per_fault * tolerated);
        // Folds need room for products, and a comparison needs room to correct them too, if there is any.
        let most =
            if self.compares { spare.saturating_sub(tolerated).max(spare.min(1)) } else { spare }.div_ceil(2);
        let filling = Small::all().filter_map(|field| (field.order() as usize).checked_sub(members));
        let slots = ladder(1, most, 3).chain(filling.filter(|slots| (1..most).contains(slots)));
        let small = slots.filter(|_| self.allows_small_field).filter_map(|slots| {
            Some(TreeShape { prime: Some(Small::with_points(members + slots.max(2))?), ..shape(slots) })
        });
        let large: Vec<usize> = match self.compares {
            true => ladder(1, most, 3).filter(|_| !self.fits_small_field(members)).collect(),
            false => self.slot_counts(members, members, tolerated).collect(),
        };
        small.chain(large.into_iter().map(shape)).collect()
    }

    /// The numbers of slots to try with the sumcheck, in committees from the `smallest` to the `largest`.
    fn slot_counts(self, smallest: usize, largest: usize, tolerated: usize) -> impl Iterator<Item = usize> {
        let most = smallest.saturating_sub(self.members_per_fault * tolerated).min(self.most_slots);
        // The most slots that keep the domain a power of two smaller, which halves the time to encode.
        let snug = ((largest + most).next_power_of_two() / 2).checked_sub(largest).filter(|&slots| slots > 0);
        ladder(1, most, 3).chain(snug)
    }

    /// The shapes with this many leaf committees and this `root` that may be safe.
    fn shapes(self, committees: usize, root: Option<Size>) -> impl Iterator<Item = TreeShape> {
        let Self { parties, members_per_fault, .. } = self;
        let (smallest, largest) = (parties / committees, parties.div_ceil(committees));
        let draw = Hypergeometric { parties, marked: self.faulty, drawn: smallest };
        let least = draw.most(self.risk / committees as f64).max(1);
        let single = if committees == 1 { self.single_shapes(parties, least) } else { Vec::new() };
        // The committees above the leaves add to the risk, which one or two more tolerated faults repay. One
        // committee that is too large for a small field may still deal with many slots, and hand up to a root.
        let tries =
            if committees > 1 { 3 } else { usize::from(self.compares && !self.fits_small_field(parties)) };
        let trees = (least..least + tries).flat_map(move |tolerated| {
            self.slot_counts(smallest, largest, tolerated).flat_map(move |slots| {
                let upper_members = members_per_fault * tolerated + slots;
                let fanouts = self.fanout.map_or((2, committees.max(2)), |fanout| (fanout, fanout));
                let shape = move |fanout: usize| {
                    let above = std::iter::successors(Some(committees.div_ceil(fanout)), |&count| {
                        (count > 1).then(|| count.div_ceil(fanout))
                    });
                    let levels = [committees].into_iter().chain(above).collect();
                    TreeShape { parties, levels, upper_members, tolerated, slots, prime: None, root }
                };
                ladder(fanouts.0, fanouts.1, 4).map(shape).filter(move |shape| shape.upper_seats() <= parties)
            })
        });
        single.into_iter().chain(trees)
    }
}

/// Numbers from `low` to `high`, both included, that grow by about one part in `parts`.
pub(super) fn ladder(low: usize, high: usize, parts: usize) -> impl Iterator<Item = usize> {
    let next = move |&rung: &usize| (rung < high).then(|| high.min(rung + 1 + rung / parts));
    std::iter::successors((low <= high).then_some(low), next)
}
