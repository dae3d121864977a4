//! A plan in plain words.

use super::{Keys, Plan};
use crate::{OnExit, Seed};

impl Plan {
    /// What the plan promises and what it reveals, in plain sentences.
    pub fn guarantees(&self) -> Vec<String> {
        let (parties, faulty) = (self.parties(), self.faulty);
        let seen = match self.keys {
            Keys::Mean(grid) if grid.bits <= super::tally::limb_bits(parties) => "the exact sums",
            Keys::Mean(_) => "the sums of the values' high and low parts",
            Keys::Sign => "how many values are positive and, where most are not, how many are negative",
            Keys::Float { .. } | Keys::Linear(_) => "how many values lie below each pivot of the search",
        };
        let exit = match self.on_exit {
            OnExit::Continue if self.passes() == self.schedule().segments() => "the others finish without it",
            OnExit::Continue => {
                "the others finish, and its last vote stands, as if its values had been rounded to an end of the \
                 interval that was left"
            }
            OnExit::Fail => "the aggregation fails and names it, so that its values stay hidden",
        };
        vec![
            format!(
                "While at most {faulty} of the {parties} parties cheat or crash and messages arrive in time, \
                 every honest party gets the same result. In each coordinate it {}.",
                self.describe_result()
            ),
            format!(
                "Everyone learns the result, and the root committee also learns {seen}. {}",
                self.engine.secrecy(faulty)
            ),
            self.describe_chance(),
            format!("If a party leaves after the first count, {exit}."),
        ]
    }

    fn describe_result(&self) -> String {
        let Self { faulty, rank, .. } = *self;
        let bracket = format!("between the honest values of rank {} and {rank}", self.lowest_rank() - faulty);
        match self.keys {
            Keys::Mean(grid) => format!(
                "is the mean of the honest values and of at most {faulty} more within ±{}, to a step of {:.1e}",
                grid.range,
                grid.step()
            ),
            Keys::Sign => format!("is the sign of a value {bracket}: -1, 0 or 1"),
            Keys::Linear(grid) => {
                format!(
                    "lies {bracket}, give or take {:.1e}, or twice that at the ends of the range",
                    grid.step() / 2.0
                )
            }
            Keys::Float { bits: 64 } => format!("lies {bracket}"),
            Keys::Float { bits } => {
                format!("lies {bracket}, with floats rounded to their leading {bits} bits")
            }
        }
    }

    fn describe_chance(&self) -> String {
        let tolerated = self.tree.tolerated;
        match self.failure_probability() {
            0.0 => format!(
                "Whatever the seed, no committee gets more faulty members than the {tolerated} that it \
                 tolerates, so the failure probability is 0, short of breaking the cryptography."
            ),
            risk => format!(
                "Both fail if some committee gets more than {tolerated} faulty members. If the faulty parties \
                 were fixed before the seed was known, that has a probability of at most 2^{:.1}{}.",
                (risk.log2() * 10.0).ceil() / 10.0,
                if self.seed == Seed::Roster { " for each roster that they try" } else { "" },
            ),
        }
    }
}
