//! What a plan promises and reveals, in plain words.

use super::Plan;
use crate::committee::rule::Description;
use crate::{OnExit, Seed};

impl Plan {
    /// What the plan promises and what it reveals, in plain sentences.
    pub fn guarantees(&self) -> Vec<String> {
        let (parties, faulty) = (self.parties(), self.faulty);
        let Description { promise, reveals, .. } = self.definition.describe(faulty);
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
                 every honest party gets the same result. In each coordinate it {promise}."
            ),
            format!(
                "Everyone learns the result, and the root committee also learns {reveals}. {}",
                self.cost_model.secrecy(faulty)
            ),
            self.describe_chance(),
            format!("If a party leaves after the first count, {exit}."),
        ]
    }

    /// How the result is found, in a few words.
    pub fn method(&self) -> String {
        self.definition.describe(self.faulty).method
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
